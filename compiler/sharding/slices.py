"""How the dimensions of a gather or a scatter correspond, and the rules that follow."""

from dataclasses import dataclass

from ..analysis.reductions import reducer_opcodes
from ..ir import Instruction, Shape
from ..ir.attributes import INDEXING_KEYS, integer, ints
from .factors import Kind, RuleBuilder


@dataclass(frozen=True)
class SliceDims:
    """The slices are a gather's result or a scatter's updates."""

    operand: Shape
    indices: Shape
    slices: Shape
    to_operand: dict[int, int]  # from dimensions of the slices: windows and explicit batches
    to_indices: dict[int, int]  # from dimensions of the slices: all batches
    collapsed: tuple[int, ...]  # of the operand
    indexed: tuple[int, ...]  # of the operand, one for each entry of an index vector
    index_vector_dim: int


def slice_dims(op: Instruction) -> SliceDims:
    is_gather = op.opcode == "gather"
    windows, collapsed, indexed, operand_batch, indices_batch = (
        ints(op, key) for key in INDEXING_KEYS[op.opcode]
    )
    operand, indices = op.operands[0].shape, op.operands[len(op.operands) // 2].shape
    slices = op.shape if is_gather else op.operands[-1].shape
    vector_dim = integer(op, "index_vector_dim")
    batches = [dim for dim in range(slices.rank) if dim not in windows]
    to_indices = {dim: number + (number >= vector_dim) for number, dim in enumerate(batches)}
    windowed = [dim for dim in range(operand.rank) if dim not in collapsed + operand_batch]
    to_operand = dict(zip(windows, windowed, strict=True))
    explicit = dict(zip(indices_batch, operand_batch, strict=True))
    to_operand |= {dim: explicit[own] for dim, own in to_indices.items() if own in explicit}
    return SliceDims(
        operand, indices, slices, to_operand, to_indices, collapsed, indexed, vector_dim
    )


def gather_rule(op: Instruction, builder: RuleBuilder) -> None:
    dims = slice_dims(op)
    for dim, size in enumerate(dims.slices.dims):
        source = dims.to_operand.get(dim)
        if source is None or size == dims.operand.dims[source]:
            builder.add(size, [source, dims.to_indices.get(dim), dim])
        elif size == 1:
            builder.add_to(0, source, Kind.REDUCTION)
            builder.add_to(2, dim, Kind.NEED_REPLICATION)
        else:
            builder.add(dims.operand.dims[source], [source, None, dim], Kind.NEED_REPLICATION)
    for source in dims.collapsed:
        is_single = dims.operand.dims[source] == 1
        builder.add_to(0, source, Kind.NEED_REPLICATION if is_single else Kind.REDUCTION)
    if dims.index_vector_dim < dims.indices.rank:
        builder.add_to(1, dims.index_vector_dim, Kind.NEED_REPLICATION)


def scatter_rule(op: Instruction, builder: RuleBuilder) -> None:
    dims, count = slice_dims(op), len(op.operands) // 2
    combines = reducer_opcodes(op.callee("to_apply")) is not None

    def add(size: int, target: int | None, index: int | None, own: int | None, kind: Kind) -> None:
        builder.add(size, [target] * count + [index] + [own] * count + [target] * count, kind)

    for dim, size in enumerate(dims.slices.dims):
        target, index = dims.to_operand.get(dim), dims.to_indices.get(dim)
        if target is None:
            add(size, None, index, dim, Kind.REDUCTION if combines else Kind.NEED_REPLICATION)
        elif size == dims.operand.dims[target]:
            add(size, target, index, dim, Kind.PASS_THROUGH)
        else:
            add(dims.operand.dims[target], target, None, None, Kind.NEED_REPLICATION)
            add(size, None, None, dim, Kind.NEED_REPLICATION)
    for target in dims.collapsed:
        add(dims.operand.dims[target], target, None, None, Kind.PASS_THROUGH)
    if dims.index_vector_dim < dims.indices.rank:
        builder.add_to(count, dims.index_vector_dim, Kind.NEED_REPLICATION)
