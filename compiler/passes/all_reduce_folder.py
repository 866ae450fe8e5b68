"""The pass `all-reduce-folder`."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from ..analysis.device_classes import by_multiset, classes_by, covers
from ..analysis.reductions import reduction_opcode
from ..ir import Instruction, Module
from ..ir.attributes import int_lists_text
from ..ir.builder import Builder
from ..ir.groups import Groups, device_groups, groups_text
from ..rewriting.matching import Uses, collectives_in, why_fixed
from .base import Context


@dataclass(frozen=True)
class AllReduceFolder:
    """Turn an all-reduce of an all-reduce into one over the joined groups."""

    name: ClassVar[str] = "all-reduce-folder"

    def run(self, module: Module, context: Context) -> Module:
        builder = Builder(module)
        for computation, reductions in collectives_in(module, ["all-reduce"]):
            uses = Uses(computation)
            folded: dict[Instruction, Instruction] = {}
            for first in reductions:
                second = uses.sole_user(uses.chain(first, lambda op: op.opcode == "copy")[-1])
                if second is None or not _are_alike(first, second):
                    continue
                inner = folded.get(first, first)
                joined = _joined(device_groups(inner, module), device_groups(second, module))
                if joined is None:
                    context.skipped(second.name, f"its groups do not cross those of {first.name}")
                    continue
                folded[second] = _over(joined, second, inner.operands, module, builder)
                context.changed(second.name, f"also does the work of {first.name}")
            computation.replace(folded)
            computation.remove_unused(folded.values())
        return module


def _are_alike(first: Instruction, second: Instruction) -> bool:
    if second.opcode != "all-reduce" or why_fixed(first) or why_fixed(second):
        return False
    opcode = reduction_opcode(first)
    return opcode is not None and opcode == reduction_opcode(second)


@lru_cache(maxsize=128)
def _joined(first: Groups, second: Groups) -> str | None:
    """Groups of device ids, if the two steps count each member of them exactly once."""
    subtotals = classes_by(first.group_index[np.argsort(first.ids)])
    met = second.group_index * subtotals.count + subtotals.labels[second.ids]
    totals = by_multiset(subtotals, second)
    if len(np.unique(met)) < len(met) or not covers(totals, first):
        return None
    groups = totals.groups()
    return groups_text(groups.matrix) if groups.is_uniform else int_lists_text(totals.to_lists())


def _over(
    groups: str, like: Instruction, operands: list[Instruction], module: Module, builder: Builder
) -> Instruction:
    made = like.copy()
    made.operands = operands.copy()
    made.attrs["replica_groups"] = groups
    if "channel_id" in made.attrs or module.num_partitions > 1:
        made.attrs |= {"channel_id": builder.fresh_channel(), "use_global_device_ids": "true"}
    return made
