"""Where each partition lies in a mesh, as arrays over all partitions."""

from functools import lru_cache

import numpy as np

from ...common.arrays import Ids
from ..ir.sharding import AxisRef, Mesh
from .axes import Axes, shard_count, without
from .tiling import Tiling, same_devices


def all_axes(mesh: Mesh) -> Axes:
    return tuple(AxisRef(name, 1, size) for name, size in mesh.axes)


@lru_cache(maxsize=16)
def partitions(mesh: Mesh) -> Ids:
    """The partition at each position of the mesh."""
    return np.array(mesh.device_ids) if mesh.device_ids else np.arange(mesh.device_count)


@lru_cache(maxsize=16)
def positions(mesh: Mesh) -> Ids:
    return np.argsort(partitions(mesh))


def shard_index(mesh: Mesh, axes: Axes) -> Ids:
    """Of each partition, in a dimension sharded along `axes`."""
    index = np.zeros(mesh.device_count, np.int64)
    for axis in axes:
        index = index * axis.size + positions(mesh) // mesh.stride(axis) % axis.size
    return index


def displacement(mesh: Mesh, axes: Axes, index: Ids) -> Ids:
    """From the position of shard 0 to that of shard `index`."""
    total = np.zeros_like(index)
    for axis in reversed(axes):
        index, coordinate = np.divmod(index, axis.size)
        total += coordinate * mesh.stride(axis)
    return total


def origin(mesh: Mesh, axes: Axes) -> Ids:
    """For each partition, the position of the first in its group along `axes`."""
    return positions(mesh) - displacement(mesh, axes, shard_index(mesh, axes))


def groups(mesh: Mesh, axes: Axes) -> Ids:
    """One row per group of partitions that differ only along `axes`, in shard order."""
    order = np.lexsort((shard_index(mesh, axes), origin(mesh, axes)))
    return order.reshape(-1, shard_count(axes))


def permute_sources(source: Tiling, target: Tiling) -> Ids:
    """For each partition, a different one that holds its shard; itself wherever it does."""
    held, wanted = (shard_index(tiling.mesh, tiling.axes) for tiling in (source, target))
    if same_devices(source.mesh, target.mesh):
        # Along the other axes the data may differ: they can be manual or unreduced.
        group = origin(source.mesh, source.axes + without(target.axes, source.axes))
        held, wanted = (group * len(group) + index for index in (held, wanted))
    sources = np.arange(len(held))
    moving = np.flatnonzero(held != wanted)
    senders, receivers = (moving[np.argsort(key[moving], kind="stable")] for key in (held, wanted))
    sources[receivers] = senders
    return sources
