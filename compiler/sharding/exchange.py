"""Gives each device a window of a sharded array, moving only the ranges that it lacks."""

from collections.abc import Sequence

import numpy as np

from ...common.arrays import Ids
from ..ir import Instruction
from ..ir.sharding import Mesh
from .axes import shard_count
from .emitter import Emitter, Start
from .rounds import Round, Window, plan_rounds
from .tiling import Tiling


def fetch(
    emit: Emitter, local: Instruction, mesh: Mesh, windows: Sequence[Window]
) -> Instruction | None:
    """None if that takes too many rounds. Outside what is needed, the result holds anything."""
    rounds = plan_rounds(mesh, windows)
    if rounds is None:
        return None
    messages = []
    for one in rounds:
        starts = _by_device(emit, mesh, one.sources, one.taken_at)
        box = {w.dim: (at, int(n)) for w, at, n in zip(windows, starts, one.sizes, strict=True)}
        messages.append(emit.permute(emit.cut(local, box), one.sources, one.targets))
    return _joined(emit, windows, rounds, messages) or _pasted(
        emit, local, mesh, windows, rounds, messages
    )


def fetch_along(
    emit: Emitter,
    local: Instruction,
    tiling: Tiling,
    dim: int,
    starts: Ids,
    size: int,
    needed: range,
) -> Instruction:
    """A halo exchange in one dimension, or a gather if the windows reach over many shards."""
    mesh, axes = tiling.mesh, tiling.dims[dim]
    if axes:
        window = Window(dim, axes, local.shape.dims[dim], axes, starts, size, needed)
        if fetched := fetch(emit, local, mesh, [window]):
            return fetched
        local = emit.collective("all-gather", local, mesh, axes, dim)
    low = max(-int(starts.min()), 0)
    high = max(int(starts.max()) + size - local.shape.dims[dim], 0)
    start = emit.by_shard(mesh, axes, starts + low)
    return emit.cut(emit.pad(local, dim, (low, high, 0)), {dim: (start, size)})


def realign(
    emit: Emitter, local: Instruction, tiling: Tiling, dim: int, block: int, size: int
) -> Instruction:
    """Cut a dimension of `size` into shards of `block` instead: padding makes the two differ."""
    if local.shape.dims[dim] == block:
        return local
    starts = np.arange(shard_count(tiling.dims[dim])) * block
    return fetch_along(emit, local, tiling, dim, starts, block, range(size))


def _by_device(emit: Emitter, mesh: Mesh, devices: Ids, rows: Ids) -> list[Start]:
    """Devices that take no part follow the first, so that equal entries make a constant."""
    tables = np.repeat(rows[:, :1], mesh.device_count, axis=1)
    tables[:, devices] = rows
    return [emit.by_partition(mesh, table) for table in tables]


def _joined(
    emit: Emitter, windows: Sequence[Window], rounds: list[Round], messages: list[Instruction]
) -> Instruction | None:
    """One concatenate, if the messages lie end to end and alike on every device."""
    if not rounds or any((one.put_at != one.put_at[:, :1]).any() for one in rounds):
        return None
    sizes, places = np.array([r.sizes for r in rounds]), np.array([r.put_at[:, 0] for r in rounds])
    partial = np.flatnonzero((places != 0).any(0) | (sizes != [w.size for w in windows]).any(0))
    if len(partial) > 1:
        return None
    row = int(partial.sum())
    order = np.argsort(places[:, row])
    begins, ends = places[order, row], (places + sizes)[order, row]
    window = windows[row]
    if (begins[1:] != ends[:-1]).any() or begins[0] < 0 or ends[-1] > window.size:
        return None
    parts = [messages[index] for index in order]
    whole = emit.build.concatenate(parts, window.dim) if parts[1:] else parts[0]
    return emit.pad(whole, window.dim, (int(begins[0]), window.size - int(ends[-1]), 0))


def _pasted(
    emit: Emitter,
    local: Instruction,
    mesh: Mesh,
    windows: Sequence[Window],
    rounds: list[Round],
    messages: list[Instruction],
) -> Instruction:
    """What a message has too much of is true data as well, so it may overlap its neighbours."""
    shape, box = local.shape, {}
    for row, window in enumerate(windows):
        low = min([0, *(int(one.put_at[row].min()) for one in rounds)])
        high = max([window.size, *(int(one.put_at[row].max() + one.sizes[row]) for one in rounds)])
        shape, box[window.dim] = shape.with_dim(window.dim, high - low), (-low, window.size)
    buffer = emit.build.full(shape, 0)
    margins = np.array([[margin] for margin, _ in box.values()])
    for one, message in zip(rounds, messages, strict=True):
        places = _by_device(emit, mesh, one.targets, one.put_at + margins)
        starts = dict(zip(box, places, strict=True))
        if len(one.targets) < mesh.device_count:
            table = np.bincount(one.targets, minlength=mesh.device_count)
            receives = emit.build.convert(emit.scalar(emit.by_partition(mesh, table)), "pred")
            old = emit.cut(buffer, {d: (at, message.shape.dims[d]) for d, at in starts.items()})
            message = emit.build.select(receives, message, old)
        buffer = emit.paste(buffer, message, starts)
    return emit.cut(buffer, box)
