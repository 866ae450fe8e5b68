"""Reductions, windows and sorting."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..ir import Instruction
from ..ir.attributes import WindowDim, ints, window
from ..ir.literal import Array
from .elementwise import total_order
from .movement import pad
from .scalars import apply, fold
from .values import Kernel, Value, build


def _reduce(op: Instruction, *operands: Array) -> Value:
    count, axes = len(operands) // 2, ints(op, "dimensions")
    kept = op.shape.leaves[0].dims
    length = math.prod(operands[0].shape[axis] for axis in axes)
    columns = []
    for x, initial in zip(operands[:count], operands[count:], strict=True):
        rows = np.moveaxis(x, sorted(axes), range(len(axes))).reshape(length, *kept)
        columns.append(np.concatenate([np.broadcast_to(initial, (1, *kept)), rows]))
    return build(op.shape, iter(fold(op.callee("to_apply"), columns)))


def window_taps(x: Array, fill: Array, dims: Sequence[WindowDim]) -> Iterator[Array]:
    """For each place in the window, in row-major order, what every window holds there."""
    padded = pad(x, fill, [(d.pad_low, d.pad_high, d.lhs_dilate - 1) for d in dims])
    spans = [
        max(size - (d.size - 1) * d.rhs_dilate, 0)
        for size, d in zip(padded.shape, dims, strict=True)
    ]
    for place in np.ndindex(*(d.size for d in dims)):
        cuts = (
            slice(at * d.rhs_dilate, at * d.rhs_dilate + span, d.stride)
            for at, d, span in zip(place, dims, spans, strict=True)
        )
        yield np.asarray(padded[tuple(cuts)])


def _reduce_window(op: Instruction, *operands: Array) -> Value:
    count, dims = len(operands) // 2, window(op)
    inputs, initials = operands[:count], operands[count:]
    totals = [np.broadcast_to(initial, op.shape.leaves[0].dims) for initial in initials]
    taps = (window_taps(x, initial, dims) for x, initial in zip(inputs, initials, strict=True))
    for tap in zip(*taps, strict=True):
        totals = apply(op.callee("to_apply"), [*totals, *tap])
    return build(op.shape, iter(totals))


def _select_and_scatter(op: Instruction, x: Array, source: Array, initial: Array) -> Array:
    if not x.size:
        return x
    flat, outside = x.ravel(), np.array(-1)
    chosen = np.full(source.shape, outside)
    for rival in window_taps(np.arange(x.size).reshape(x.shape), outside, window(op)):
        (stays,) = apply(op.callee("select"), [flat[chosen], flat[rival]])
        chosen = np.where((rival == outside) | (stays & (chosen != outside)), chosen, rival)
    result, inside = np.full(x.size, initial), chosen != outside
    combine_at(op, "scatter", [result], chosen[inside], [source[inside]])
    return result.reshape(x.shape)


def combine_at(
    op: Instruction, key: str, targets: list[Array], places: Array, updates: list[Array]
) -> None:
    """Combine updates into flat targets, in order where a place repeats."""
    order = np.argsort(places, kind="stable")
    repeat = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    by_repeat = order[np.argsort(repeat, kind="stable")]
    for batch in np.split(by_repeat, np.cumsum(np.bincount(repeat))[:-1]):
        at = places[batch]
        arguments = [target[at] for target in targets] + [update[batch] for update in updates]
        for target, combined in zip(targets, apply(op.callee(key), arguments), strict=True):
            target[at] = combined


def _sorting_network(length: int) -> Iterator[tuple[Array, Array]]:
    """The rounds of a bitonic sort in which the lesser always moves down, so any length works."""
    places = np.arange(length)
    for level in range(1, max(length - 1, 0).bit_length() + 1):
        for mask in (2**level - 1, *(2**bit for bit in reversed(range(level - 1)))):
            partners = places ^ mask
            compared = (places < partners) & (partners < length)
            yield places[compared], partners[compared]


def _sort(op: Instruction, *operands: Array) -> Value:
    (axis,) = ints(op, "dimensions")
    arrays = [np.moveaxis(x, axis, -1) for x in operands]
    length = arrays[0].shape[-1]
    order = np.broadcast_to(np.arange(length), arrays[0].shape).copy()

    def less(left: Array, right: Array) -> Array:
        sides = [np.take_along_axis(x, side, -1) for x in arrays for side in (left, right)]
        return apply(op.callee("to_apply"), sides)[0]

    for low, high in _sorting_network(length):
        first, second = order[..., low], order[..., high]
        backward, forward = less(second, first), less(first, second)
        swap = np.where(backward == forward, second < first, backward)
        order[..., low] = np.where(swap, second, first)
        order[..., high] = np.where(swap, first, second)
    ordered = (np.moveaxis(np.take_along_axis(x, order, -1), -1, axis) for x in arrays)
    return build(op.shape, ordered)


def top_k(op: Instruction, x: Array) -> Value:
    keys = total_order(x) if op.attrs.get("largest") == "false" else ~total_order(x)
    order = np.argsort(keys, kind="stable")[..., : op.shape.leaves[0].dims[-1]]
    return np.take_along_axis(x, order, -1), order.astype(np.int32)


KERNELS: dict[str, Kernel] = {
    "map": lambda op, *operands: apply(op.callee("to_apply"), operands)[0],
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "select-and-scatter": _select_and_scatter,
    "sort": _sort,
    "topk": top_k,
}
