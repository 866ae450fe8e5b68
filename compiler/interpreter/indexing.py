"""Gather and scatter, which address their operand in the same way."""

from dataclasses import dataclass

import numpy as np

from ..ir import Instruction
from ..ir.attributes import INDEXING_KEYS, integer, ints
from ..ir.literal import Array
from .movement import spread
from .reductions import combine_at
from .values import Kernel, Value, build, widen


@dataclass(frozen=True)
class _Axis:
    """Along one operand dimension. The arrays broadcast to the shape of the slices."""

    start: Array
    offset: Array
    last_start: int  # of a window that fits


def _address(
    op: Instruction, operand: tuple[int, ...], indices: Array, slices: tuple[int, ...]
) -> list[_Axis]:
    window_dims, collapsed, index_map, batching, index_batching = (
        ints(op, key) for key in INDEXING_KEYS[op.opcode]
    )
    rank, vector_dim = len(slices), integer(op, "index_vector_dim")
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, np.iinfo(np.int64).max)
    indices = widen(indices).astype(np.int64)
    vectors = indices[None] if vector_dim == indices.ndim else np.moveaxis(indices, vector_dim, 0)
    batch_dims = [dim for dim in range(rank) if dim not in window_dims]
    windowed = [dim for dim in range(len(operand)) if dim not in collapsed + batching]

    def count_along(dim: int) -> Array:
        return spread(np.arange(slices[dim]), [dim], rank)

    axes = []
    for dim, size in enumerate(operand):
        start = offset = np.zeros((), np.int64)
        if dim in index_map:
            start = spread(vectors[index_map.index(dim), ...], batch_dims, rank)
        if dim in batching:
            index_dim = index_batching[batching.index(dim)]
            start = count_along(batch_dims[index_dim - (index_dim > vector_dim)])
        if dim in windowed:
            offset = count_along(window_dims[windowed.index(dim)])
        axes.append(_Axis(start, offset, size - offset.size))
    return axes


def _gather(op: Instruction, x: Array, indices: Array) -> Array:
    axes = _address(op, x.shape, indices, op.shape.dims)
    places = tuple(np.clip(axis.start, 0, axis.last_start) + axis.offset for axis in axes)
    return np.broadcast_to(x[places], op.shape.dims)


def _scatter(op: Instruction, *operands: Array) -> Value:
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    dims, slices = inputs[0].shape, updates[0].shape
    places, fits = np.zeros(slices, np.int64), np.ones(slices, bool)
    for size, axis in zip(dims, _address(op, dims, indices, slices), strict=True):
        places = places * size + axis.start + axis.offset
        # A window that sticks out anywhere is dropped whole.
        fits &= (axis.start >= 0) & (axis.start <= axis.last_start)
    targets = [x.flatten() for x in inputs]
    combine_at(op, "to_apply", targets, places[fits], [update[fits] for update in updates])
    return build(op.shape, (target.reshape(dims) for target in targets))


KERNELS: dict[str, Kernel] = {"gather": _gather, "scatter": _scatter}
