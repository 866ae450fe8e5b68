"""The pass `collective-permute-cycle-decomposer`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..ir import Instruction, Module
from ..ir.attributes import int_lists_text
from ..ir.builder import Builder
from ..ir.groups import GroupMode, Ids, group_mode, id_count, validation_windows
from ..p2p.pairs import has_ring, pairs_of, wrap_edges
from ..p2p.permutes import computations_in_loops, is_permute, why_not_decomposed
from ..p2p.windows import set_windows
from .base import Bytes, Context


@dataclass(frozen=True)
class CollectivePermuteCycleDecomposer:
    """Cut each ring of a collective-permute into its wrap-around edge and an open line."""

    name: ClassVar[str] = "collective-permute-cycle-decomposer"
    threshold: Bytes = 0
    loops_only: bool = False

    def run(self, module: Module, context: Context) -> Module:
        builder = Builder(module)
        in_loops = computations_in_loops(module)
        for computation in module.computations(fused=False):
            replacements = {}
            for permute in filter(is_permute, computation.instructions):
                pairs = pairs_of(permute)
                if not has_ring(pairs):
                    continue
                if reason := why_not_decomposed(permute, self.threshold):
                    context.skipped(permute.name, reason)
                elif self.loops_only and computation not in in_loops:
                    context.skipped(permute.name, "it is not in a loop")
                else:
                    wraps = wrap_edges(pairs)
                    replacements[permute] = _cut(permute, wraps, module, builder.at(permute))
                    more = f" and {wraps.sum() - 1} more" * bool(wraps.sum() > 1)
                    source, target = pairs[wraps][0]
                    context.changed(permute.name, f"split off the edge {source}->{target}{more}")
            computation.replace(replacements)
        return module


def _cut(
    permute: Instruction, wraps: NDArray[np.bool_], module: Module, builder: Builder
) -> Instruction:
    wrap, line = _part(permute, wraps, "wrap", builder), _part(permute, ~wraps, "line", builder)
    if "channel_id" in permute.attrs:
        line.attrs["channel_id"] = builder.fresh_channel()
    is_target = _is_one_of(pairs_of(wrap)[:, 1], group_mode(permute), module, builder)
    merged = builder.select(is_target, wrap, line)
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
