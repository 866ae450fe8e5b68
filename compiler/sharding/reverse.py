"""Three ways to reverse dimensions that are sharded."""

from typing import Literal

import numpy as np

from ..ir import Instruction
from ..ir.attributes import ints, ints_text
from .axes import shard_count
from .emitter import Emitter, Value
from .exchange import fetch, fetch_along
from .resharding import reshard
from .rounds import Window
from .tiling import Tiling, replicated, same_devices

ReverseMethod = Literal["direct", "mirror", "naive"]


def lower_reverse(
    emit: Emitter, op: Instruction, value: Value, target: Tiling, via: Tiling, method: ReverseMethod
) -> Value:
    """`via` is the tiling to reverse in, unless the data can go straight to `target`."""
    dims = frozenset(ints(op, "dimensions"))
    if method == "naive":
        via = replicated(op.shape.rank)
    elif method == "direct":
        if earlier := value.made_by("reverse"):
            (value,), dims = value.sources, dims ^ frozenset(ints(earlier, "dimensions"))
        if not dims:
            return value
        for goal in (target, via):
            source = value if goal is target else reshard(emit, value, [via])
            if local := _direct(emit, source, goal, dims):
                return _reversed(emit, op, local, goal, value, dims)
    local = _mirrored(emit, reshard(emit, value, [via]), dims)
    return _reversed(emit, op, local, via, value, dims)


def _reversed(
    emit: Emitter,
    op: Instruction,
    local: Instruction,
    tiling: Tiling,
    source: Value,
    dims: frozenset[int],
) -> Value:
    made = emit.like(op, [local], local.shape, dimensions=ints_text(sorted(dims)))
    return Value(made, op.shape, (tiling,), maker=made, sources=[source])


def _windows(
    source: Tiling, target: Tiling, sizes: tuple[int, ...], dims: frozenset[int]
) -> list[Window]:
    """The range of the operand that each shard of the result shows. Empty if that is no use."""
    if (
        not any(source.dims[dim] or target.dims[dim] for dim in dims)
        or not (source.is_sharded and same_devices(source.mesh, target.mesh))
        or source.unreduced
        or target.unreduced
        or 0 in sizes
    ):
        return []
    windows = []
    for dim, (size, held, axes) in enumerate(zip(sizes, source.dims, target.dims, strict=True)):
        if held != axes or (axes and dim in dims):
            held_block, block = (-(-size // shard_count(own)) for own in (held, axes))
            starts = np.arange(shard_count(axes)) * block
            if dim in dims:
                starts = size - block - starts
            windows.append(Window(dim, held, held_block, axes, starts, block, range(size)))
    return windows


def _direct(
    emit: Emitter, value: Value, target: Tiling, dims: frozenset[int]
) -> Instruction | None:
    windows = _windows(value.tiling, target, value.shape.dims, dims)
    return fetch(emit, value.local, target.mesh, windows) if windows else None


def _mirrored(emit: Emitter, value: Value, dims: frozenset[int]) -> Instruction:
    """Shift the padding to the low end; then shard j trades places with shard k - 1 - j."""
    local, tiling, windows = value.local, value.tiling, []
    for dim in sorted(dims):
        axes, size, block = tiling.dims[dim], value.shape.dims[dim], local.shape.dims[dim]
        if axes and size:
            starts = np.arange(shard_count(axes)) * block
            padded = len(starts) * block
            if padded > size:
                shifted = starts - (padded - size)
                local = fetch_along(emit, local, tiling, dim, shifted, block, range(size))
            windows.append(Window(dim, axes, block, axes, starts[::-1], block, range(padded)))
    mirrored = fetch(emit, local, tiling.mesh, windows) if windows else local
    assert mirrored, "a mirror is one round"
    return mirrored
