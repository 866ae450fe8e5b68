"""Operations whose shards read beyond their own range: pad, slice, concatenate and windows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...common.arrays import Ids
from ..ir import Instruction, Shape
from ..ir.attributes import (
    WindowDim,
    dim_labels,
    integer,
    ints,
    padding,
    padding_text,
    slice_ranges,
    slice_text,
    window,
    window_text,
)
from .axes import Axes, shard_count
from .choice import Plan
from .emitter import Emitter, Value
from .exchange import fetch, fetch_along
from .resharding import reshard
from .rounds import Window
from .tiling import replicated

Widths = tuple[int, int, int]  # low, high and interior padding


def _firsts(axes: Axes, block: int) -> Ids:
    return np.arange(shard_count(axes)) * block


def _padded_range(
    emit: Emitter,
    value: Value,
    local: Instruction,
    dim: int,
    starts: Ids,
    length: int,
    dilation: int,
    fill: Instruction,
) -> tuple[Instruction, Widths]:
    """Each shard's range of the operand as dilated and padded, and what is still to be padded."""
    size = value.shape.dims[dim]
    firsts = -(-starts // dilation)
    phases = firsts * dilation - starts
    count = max(-(-(length - int(phases.min())) // dilation), 1)
    local = fetch_along(emit, local, value.tiling, dim, firsts, count, range(size))
    local = emit.mask(local, value.tiling, dim, firsts, size, fill)
    low = int(phases.max())
    high = length - int(phases.min()) - (count - 1) * dilation - 1
    if phases.min() == low:
        return local, (low, high, dilation - 1)
    local = emit.pad(local, dim, (low, high, dilation - 1), fill)
    start = emit.by_shard(value.tiling.mesh, value.tiling.dims[dim], low - phases)
    return emit.cut(local, {dim: (start, length)}), (0, 0, 0)


def _under_windows(
    emit: Emitter,
    value: Value,
    local: Instruction,
    dim: int,
    own: WindowDim,
    starts: Ids,
    count: int,
    fill: Instruction,
) -> tuple[Instruction, WindowDim]:
    """What `count` windows from `starts` read, and the window to apply to it."""
    length = (count - 1) * own.stride + (own.size - 1) * own.rhs_dilate + 1
    local, (low, high, interior) = _padded_range(
        emit, value, local, dim, starts - own.pad_low, length, own.lhs_dilate, fill
    )
    return local, replace(own, pad_low=low, pad_high=high, lhs_dilate=interior + 1)


def lower_pad(
    emit: Emitter, op: Instruction, operands: Sequence[Value], plan: Plan, shape: Shape
) -> Instruction:
    return _padded(emit, op, operands, padding(op), shape)


def _padded(
    emit: Emitter, op: Instruction, operands: Sequence[Value], rows: list[Widths], shape: Shape
) -> Instruction:
    value, fill = operands
    local = value.local
    for dim, axes in enumerate(value.tiling.dims):
        if axes and any(rows[dim]):
            low, _, interior = rows[dim]
            starts = _firsts(axes, shape.dims[dim]) - low
            local, rows[dim] = _padded_range(
                emit, value, local, dim, starts, shape.dims[dim], interior + 1, fill.local
            )
    if not any(map(any, rows)):
        return local
    return emit.like(op, [local, fill.local], shape, padding=padding_text(rows))


def _unmoved_source(value: Value, opcode: str) -> tuple[Instruction, Value] | None:
    """The operation that made `value` and its operand, if that is tiled as `value` is."""
    op = value.made_by(opcode)
    source = op and value.sources[0]
    source = source and source.copies.get(value.tiling, source)
    return (op, source) if op and source and source.tiling == value.tiling else None


def _shifted(emit: Emitter, op: Instruction, value: Value, shape: Shape) -> Instruction | None:
    """A slice of a pad is one pad, so a shift moves its data once."""
    found, ranges = _unmoved_source(value, "pad"), slice_ranges(op)
    if not found or not shape.element_count or any(taken.step != 1 for taken in ranges):
        return None
    (pad, source), fill = found, value.sources[1]
    rows = [
        (low - taken.start, high - size + taken.stop, interior)
        for (low, high, interior), taken, size in zip(
            padding(pad), ranges, value.shape.dims, strict=True
        )
    ]
    return _padded(emit, pad, [source, reshard(emit, fill, [replicated(0)])], rows, shape)


def lower_slice(
    emit: Emitter, op: Instruction, operands: Sequence[Value], plan: Plan, shape: Shape
) -> Instruction:
    (value,) = operands
    if shifted := _shifted(emit, op, value, shape):
        return shifted
    local, ranges = value.local, slice_ranges(op)
    for dim, axes in enumerate(value.tiling.dims):
        if axes:
            taken, block = ranges[dim], shape.dims[dim]
            length = max((block - 1) * taken.step + 1, 0)
            if taken != range(value.shape.dims[dim]):
                starts = taken.start + _firsts(axes, block * taken.step)
                needed = range(taken.start, taken.stop)
                local = fetch_along(emit, local, value.tiling, dim, starts, length, needed)
            ranges[dim] = range(0, length, taken.step)
    if local.shape.dims == shape.dims:
        return local
    return emit.like(op, [local], shape, slice=slice_text(ranges))


def lower_concatenate(
    emit: Emitter, op: Instruction, operands: Sequence[Value], plan: Plan, shape: Shape
) -> Instruction:
    (dim,), (tiling,) = ints(op, "dimensions"), plan.results
    axes, block = tiling.dims[dim], shape.dims[dim]
    if not axes or not block:
        return emit.like(op, [value.local for value in operands], shape)
    parts = [_range_of(value, dim) for value in operands if value.shape.dims[dim]]
    starts, result = _firsts(axes, block), None
    if rotated := _rotated(emit, parts, dim, starts):
        return rotated
    for value, taken in parts:
        part = fetch_along(emit, value.local, tiling, dim, starts + taken.start, block, taken)
        if result:
            begun = emit.reaches(shape.dims, dim, emit.by_shard(tiling.mesh, axes, -starts))
            part = emit.build.select(begun, part, result)
        starts, result = starts - len(taken), part
    assert result
    return result


def _range_of(value: Value, dim: int) -> tuple[Value, range]:
    """A slice along `dim` alone is read from its operand, so that its data moves once."""
    if found := _unmoved_source(value, "slice"):
        op, source = found
        taken = slice_ranges(op)[dim]
        if taken.step == 1 and source.shape.with_dim(dim, len(taken)) == value.shape:
            return source, taken
    return value, range(value.shape.dims[dim])


def _rotated(
    emit: Emitter, parts: Sequence[tuple[Value, range]], dim: int, starts: Ids
) -> Instruction | None:
    """The end of an array followed by its beginning goes round the ring of shards."""
    if len(parts) != 2:
        return None
    (value, end), (other, beginning) = parts
    size, block, axes = value.shape.dims[dim], value.local.shape.dims[dim], value.tiling.dims[dim]
    is_rotation = other.local is value.local and (end.stop, beginning) == (size, range(end.start))
    if not is_rotation or size != block * len(starts):
        return None
    window = Window(dim, axes, block, axes, starts + end.start, block, range(2 * size))
    return fetch(emit, value.local, value.tiling.mesh, [window])


def lower_reduce_window(
    emit: Emitter, op: Instruction, operands: Sequence[Value], plan: Plan, shape: Shape
) -> Instruction:
    count, given = len(operands) // 2, window(op)
    inputs, dims = [value.local for value in operands], given.copy()
    for dim, axes in enumerate(plan.results[0].dims):
        if axes and given[dim] != WindowDim(1):
            block = shape.leaves[0].dims[dim]
            starts = _firsts(axes, block * given[dim].stride)
            for index, value in enumerate(operands[:count]):
                inputs[index], dims[dim] = _under_windows(
                    emit,
                    value,
                    inputs[index],
                    dim,
                    given[dim],
                    starts,
                    block,
                    inputs[count + index],
                )
    return emit.like(op, inputs, shape, window=window_text(dims))


def lower_convolution(
    emit: Emitter, op: Instruction, operands: Sequence[Value], plan: Plan, shape: Shape
) -> Instruction:
    """A spatial dimension is split by its outputs or, for a kernel's gradient, by its window."""
    lhs_labels, rhs_labels, out_labels = dim_labels(op)
    (image, kernel), dims = operands, window(op)
    summed = [dim for dim, label in enumerate(rhs_labels) if label != "o"]
    lhs, rhs = image.local, emit.without_padding(kernel, summed, 0)
    if kernel.tiling.dims[rhs_labels.index("i")]:
        lhs = emit.without_padding(image, [lhs_labels.index("f")], 0)
    for index, own in enumerate(dims):
        dim, rhs_dim, out_dim = (labels.index(str(index)) for labels in dim_labels(op))
        axes, count = image.tiling.dims[dim], shape.dims[out_dim]
        if not axes:
            continue
        starts = _firsts(axes, count * own.stride)
        if kernel.tiling.dims[rhs_dim]:
            block = rhs.shape.dims[rhs_dim]
            taps = _firsts(axes, block)
            starts = (own.size - block - taps if own.rhs_reversal else taps) * own.rhs_dilate
            own = replace(own, size=block)
        zero = emit.build.constant(0, lhs.shape.dtype)
        lhs, dims[index] = _under_windows(emit, image, lhs, dim, own, starts, count, zero)
    attrs = {"window": window_text(dims)} if dims else {}
    feature_shards = shard_count(plan.results[0].dims[out_labels.index("f")])
    for key in ("feature_group_count", "batch_group_count"):
        if key in op.attrs:
            attrs[key] = str(-(-integer(op, key) // feature_shards))
    return emit.like(op, [lhs, rhs], shape, **attrs)
