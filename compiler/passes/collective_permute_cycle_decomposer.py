"""The pass `collective-permute-cycle-decomposer`."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from ...common.arrays import Ids
from ..ir import Instruction, Module
from ..ir.attributes import int_lists_text
from ..ir.builder import Builder
from ..ir.groups import GroupMode, group_mode, id_count, validation_windows
from ..p2p.pairs import odd_edges, pairs_of, wrap_edges
from ..p2p.permutes import computations_in_loops, is_permute, make_plain, why_not_decomposed
from ..p2p.windows import set_windows
from .base import Bytes, Context

_CUTS = {"wrap": (wrap_edges, ("wrap", "line")), "alternate": (odd_edges, ("odd", "even"))}


@dataclass(frozen=True)
class CollectivePermuteCycleDecomposer:
    """Cut each collective-permute that forms rings into two that do not, and a select.

    `cut=wrap` splits off each ring's wrap-around edge and leaves an open line, as XLA does.
    `cut=alternate` takes every second hop, of open lines too, so that no device receives and sends
    in the same half: on a GPU, the hops of one half would then run one after another.
    A permute smaller than `threshold` is left alone, and with `loops_only` one outside loops.
    """

    name: ClassVar[str] = "collective-permute-cycle-decomposer"
    cut: Literal["wrap", "alternate"] = "wrap"
    threshold: Bytes = 0
    loops_only: bool = False

    def run(self, module: Module, context: Context) -> Module:
        builder = Builder(module)
        in_loops = computations_in_loops(module)
        choose, suffixes = _CUTS[self.cut]

        def is_wanted(permute: Instruction) -> bool:
            is_cut = choose(pairs_of(permute)).any()
            return bool(is_cut) and not why_not_decomposed(permute, self.threshold)

        scope = in_loops if self.loops_only else module.computations(fused=False)
        make_plain(scope, is_wanted, builder, context.changed)
        for computation in module.computations(fused=False):
            replacements = {}
            for permute in filter(is_permute, computation.instructions):
                pairs = pairs_of(permute)
                if not (chosen := choose(pairs)).any():
                    continue
                if self.loops_only and computation not in in_loops:
                    context.skipped(permute.name, "it is not in a loop")
                elif reason := why_not_decomposed(permute, self.threshold):
                    context.skipped(permute.name, reason)
                else:
                    replacements[permute] = _cut(permute, chosen, suffixes, module, builder)
                    more = f" and {chosen.sum() - 1} more" * bool(chosen.sum() > 1)
                    source, target = pairs[chosen][0]
                    context.changed(permute.name, f"split off the edge {source}->{target}{more}")
            computation.replace(replacements)
        return module


def _cut(
    permute: Instruction,
    chosen: NDArray[np.bool_],
    suffixes: tuple[str, str],
    module: Module,
    builder: Builder,
) -> Instruction:
    builder = builder.at(permute)
    part = _part(permute, chosen, suffixes[0], builder)
    rest = _part(permute, ~chosen, suffixes[1], builder)
    if "channel_id" in permute.attrs:
        rest.attrs["channel_id"] = builder.fresh_channel()
    is_target = _is_one_of(pairs_of(part)[:, 1], group_mode(permute), module, builder)
    merged = builder.select(is_target, part, rest)
    merged.shape = permute.shape
    return merged


def _part(
    permute: Instruction, chosen: NDArray[np.bool_], suffix: str, builder: Builder
) -> Instruction:
    part = permute.copy(builder.fresh_name(f"{permute.name}-{suffix}"))
    part.attrs["source_target_pairs"] = int_lists_text(pairs_of(permute)[chosen].tolist())
    if windows := validation_windows(permute):
        set_windows(part, [windows[index] for index in np.flatnonzero(chosen)])
    return part


def _is_one_of(ids: Ids, mode: GroupMode, module: Module, builder: Builder) -> Instruction:
    own = builder.replica_id() if mode is GroupMode.CROSS_REPLICA else builder.partition_id()
    if len(ids) == 1:
        return builder.compare("EQ", own, builder.constant(ids[0], "u32"))
    count = id_count(mode, module.replica_count, module.num_partitions)
    return builder.look_up(np.isin(np.arange(count), ids), own, "pred")
