"""The pass `all-reduce-simplifier`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.reductions import reduction_opcode
from ..analysis.replication import Replication
from ..analysis.symbolic_values import IDEMPOTENT
from ..ir import Instruction, Module, Shape, tuple_shape
from ..ir.attributes import flag, ints
from ..ir.builder import Builder
from ..ir.groups import Groups, device_groups
from ..rewriting.blocks import block_of
from ..rewriting.matching import collectives_in
from ..rewriting.positions import Positions
from .base import Context

_OPCODES = ("all-reduce", "all-gather", "reduce-scatter")


@dataclass(frozen=True)
class AllReduceSimplifier:
    """Compute a collective locally when all devices of a group hold the same operand."""

    name: ClassVar[str] = "all-reduce-simplifier"

    def run(self, module: Module, context: Context) -> Module:
        found = list(collectives_in(module, _OPCODES))
        # Without a device count, a group of everyone only seems to be a group of one.
        if not found or module.device_count_origin == "unknown":
            return module
        replication, builder = Replication(module), Builder(module)
        for computation, collectives in found:
            positions = Positions(module, builder)
            replacements = {}
            for collective in collectives:
                groups = device_groups(collective, module)
                local = [replication.is_equal_within(o, groups) for o in collective.operands]
                if not any(local):
                    continue
                if reason := _why_it_stays(collective, groups):
                    context.skipped(collective.name, reason)
                    continue
                rewrite = _Rewrite(collective, groups, positions, builder.at(collective))
                replacements[collective] = rewrite.result(local)
                context.changed(collective.name, _describe(groups, local))
            computation.replace(replacements)
        return module


def _why_it_stays(collective: Instruction, groups: Groups) -> str | None:
    if flag(collective, "constrain_layout"):
        return "its layout is constrained"
    if any(leaf.dynamic_dims or leaf.dtype == "token" for leaf in collective.shape.leaves):
        return "its shape is dynamic or holds a token"
    if groups.size == 1:
        return None
    if collective.opcode != "all-reduce" and not groups.is_uniform:
        return "its groups differ in size"
    if collective.called and reduction_opcode(collective) not in {"add", *IDEMPOTENT}:
        return "its operand is replicated, but it is not a sum, minimum, maximum, and or or"
    return None


def _describe(groups: Groups, local: list[bool]) -> str:
    if groups.size == 1:
        return "removed: each group is one device"
    if all(local):
        return "removed: its operand is equal within each group"
    return f"{sum(local)} of {len(local)} operands removed: they are equal within each group"


@dataclass(frozen=True)
class _Rewrite:
    collective: Instruction
    groups: Groups
    positions: Positions
    builder: Builder

    def result(self, local: list[bool]) -> Instruction:
        collective, builder = self.collective, self.builder
        entries = list(zip(collective.operands, collective.shape.leaves, local, strict=True))
        kept = [(operand, shape) for operand, shape, is_local in entries if not is_local]
        rest = builder.copy(collective, [operand for operand, _ in kept])
        rest.shape = kept[0][1] if len(kept) == 1 else tuple_shape(shape for _, shape in kept)
        rest.attrs.pop("sharding", None)
        remote = (builder.element(rest, n) if len(kept) > 1 else rest for n in range(len(kept)))
        results = [self._locally(o, shape) if here else next(remote) for o, shape, here in entries]
        return builder.tuple(results) if collective.shape.is_tuple else results[0]

    def _locally(self, operand: Instruction, shape: Shape) -> Instruction:
        collective, groups, builder = self.collective, self.groups, self.builder
        if groups.size == 1:
            return builder.convert(operand, shape.dtype)
        if collective.opcode == "all-gather":
            return builder.convert(self._repeated(operand, shape), shape.dtype)
        if collective.opcode == "reduce-scatter":
            (dimension,) = ints(collective, "dimensions")
            start = self.positions.start(groups)
            operand = block_of(operand, dimension, groups.size, start, builder)
        if reduction_opcode(collective) != "add" or shape.dtype == "pred":
            return operand
        factor = builder.broadcast(builder.convert(self._group_size(), shape.dtype), shape.dims)
        return builder.binary("multiply", operand, factor)

    def _repeated(self, operand: Instruction, shape: Shape) -> Instruction:
        (dimension,) = ints(self.collective, "dimensions")
        dims = list(operand.shape.dims)
        dims.insert(dimension, self.groups.size)
        kept = [axis for axis in range(len(dims)) if axis != dimension]
        return self.builder.reshape(self.builder.broadcast(operand, dims, kept), shape.dims)

    def _group_size(self) -> Instruction:
        groups = self.groups
        if groups.is_uniform:
            return self.builder.constant(groups.size)
        sizes = np.empty_like(groups.ids)
        sizes[groups.ids] = groups.sizes[groups.group_index]
        return self.positions.look_up(sizes)
