"""Which slot each of the program's devices sits in."""

import math

import numpy as np

from ..common.arrays import Ids
from ..common.errors import InputError, excerpt, suggest
from ..common.schema import Count, Strict
from .topology import Topology


class MeshPlacement(Strict):
    mesh: dict[str, Count]  # the program's mesh, major axis first
    # The tiers that each axis lies along. Axes that share a tier fill it in this order.
    axes: dict[str, str | int | list[str | int]]


# An order of slots, or each device's coordinates (innermost first), or a mesh.
Placement = list[int] | list[list[int]] | MeshPlacement


def place(placement: Placement | None, topology: Topology, devices: int) -> Ids:
    if placement is None:
        return np.arange(devices)
    count = (
        math.prod(placement.mesh.values())
        if isinstance(placement, MeshPlacement)
        else len(placement)
    )
    if count != devices:
        raise InputError(f"placement: it places {count:,} devices; the program has {devices:,}")
    if isinstance(placement, MeshPlacement):
        return _place_mesh(placement, topology)
    slots = np.array([_slot(entry, topology) for entry in placement])
    taken = np.bincount(slots)
    if taken.max() > 1:
        first, second = np.flatnonzero(slots == taken.argmax())[:2]
        raise InputError(f"placement: devices {first} and {second} are in one place; move one")
    return slots


def _slot(entry: int | list[int], topology: Topology) -> int:
    sizes = [tier.size for tier in topology.network]
    if isinstance(entry, int):
        entry, sizes = [entry], [topology.slots]
    # JAX gives [x, y, z, core] on every TPU, with zeros for what the chip lacks.
    bounds = sizes + [1] * (len(entry) - len(sizes))
    if len(entry) < len(sizes) or any(not 0 <= c < n for c, n in zip(entry, bounds, strict=True)):
        raise InputError(
            f"placement: {excerpt(entry)} lies outside {topology.name}, which counts from 0 to "
            f"{[size - 1 for size in sizes]}; correct it or name another topology"
        )
    return sum(coordinate * math.prod(bounds[:axis]) for axis, coordinate in enumerate(entry))


def _place_mesh(placement: MeshPlacement, topology: Topology) -> Ids:
    mesh, sizes = placement.mesh, [tier.size for tier in topology.network]
    for axis in placement.axes:
        if axis not in mesh:
            raise InputError(f"placement: no mesh axis {excerpt(axis)}; {suggest(axis, mesh)}")
    for axis, size in mesh.items():
        if size > 1 and not placement.axes.get(axis) and placement.axes.get(axis) != 0:
            raise InputError(
                f"placement: the mesh axis {excerpt(axis)} has no tier; add it to axes"
            )
    devices = np.arange(math.prod(mesh.values()))
    slots, filled = np.zeros_like(devices), [1] * len(sizes)
    for axis, names in placement.axes.items():
        tiers = names if isinstance(names, list) else [names]
        minor = list(mesh.values())[list(mesh).index(axis) + 1 :]
        rank, left = devices // math.prod(minor) % mesh[axis], mesh[axis]
        for number, name in enumerate(tiers, 1):
            tier = topology.tier_index(name, "placement")
            room = sizes[tier] // filled[tier]
            part = left if number == len(tiers) else math.gcd(left, room)
            if part > room:
                raise InputError(
                    f"placement: the mesh axis {excerpt(axis)} needs {part} places along "
                    f"{topology.tier_names[tier]}, which has {room} left; give it another tier too"
                )
            slots += rank % part * filled[tier] * math.prod(sizes[:tier])
            rank, left, filled[tier] = rank // part, left // part, filled[tier] * part
    return slots
