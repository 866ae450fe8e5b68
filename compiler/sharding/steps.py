"""Breaks a reshard into slices, permutes, all-to-alls and gathers."""

from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import permutations
from typing import Literal, get_args

from ..ir.sharding import AxisRef
from .axes import Axes, merged, prime_parts, shard_count
from .tiling import Tiling, in_axes_of, same_devices

# What a route does after its slices. The one that sends the least wins.
_Opening = Literal["move", "permute", "even out"]


@dataclass(frozen=True)
class Step:
    kind: Literal["all_slice", "collective_permute", "all_to_all", "all_gather"]
    result: Tiling
    axes: tuple[Axes, ...] = ()  # per dimension: those sliced, gathered, or moved away
    target_dim: int = 0  # of an all-to-all


@lru_cache(maxsize=4096)
def reshard_steps(source: Tiling, target: Tiling, sizes: tuple[int, ...]) -> tuple[Step, ...]:
    """Slices come first and gathers last, so that the least data moves.

    Unreduced axes stay as they are in `source`.
    """
    target = target.with_unreduced(source.unreduced)
    if source.same_placement(target):
        return ()
    if target.is_replicated:
        target = target._replace(mesh=source.mesh)
    start = in_axes_of(source, target.mesh)
    parts = start and prime_parts([*start.dims, *target.dims])
    if not start or not parts:
        whole = [()] * len(sizes)
        return (
            Step("all_gather", source.with_dims(whole), source.dims),
            Step("all_slice", target, target.dims),
        )
    if not source.is_replicated and source.mesh.device_ids != target.mesh.device_ids:
        reordered = replace(target.mesh, device_ids=source.mesh.device_ids)
        same_axes = source.mesh.axes == target.mesh.axes
        start = start._replace(mesh=source.mesh if same_axes else reordered)
    routes = (
        _Planner(start, target, parts, sizes, keeps_together).plan(opening)
        for keeps_together in (True, False)
        for opening in get_args(_Opening)
    )
    return min(routes, key=lambda steps: (_sent_share(steps), len(steps)))


def _sent_share(steps: tuple[Step, ...]) -> Fraction:
    """What a device sends, as a share of the whole array."""
    total = Fraction()
    for step in steps:
        moved = shard_count(axis for axes in step.axes for axis in axes)
        if step.kind != "all_slice":
            stays = Fraction(1, moved) if step.axes else 0
            total += (1 - stays) / Fraction(shard_count(step.result.axes))
    return total


class _Planner:
    """Works on sub-axes of prime size, which a permute can exchange one for one."""

    def __init__(
        self,
        source: Tiling,
        target: Tiling,
        parts: list[Axes],
        sizes: tuple[int, ...],
        keeps_together: bool,
    ) -> None:
        self.tiling, self.target, self.sizes = source, target, sizes
        self.keeps_together = keeps_together
        self.dims = range(len(sizes))
        self.held, self.wanted = parts[: len(sizes)], parts[len(sizes) :]
        self.steps: list[Step] = []

    def plan(self, opening: _Opening) -> tuple[Step, ...]:
        self._slice(early=True)
        if opening == "even out":
            self._even_out()
        if opening != "move":
            self._permute()
        self._move()
        if not self._only_gathers_remain() or not same_devices(self.tiling.mesh, self.target.mesh):
            self._permute()
            self._move()
        while not self._only_gathers_remain():
            # Sizes with different prime factors can block each other.
            blocked = [dim for dim in self.dims if self._extra(dim) and self._missing(dim)]
            blocked = blocked or [dim for dim in self.dims if self._extra(dim)]
            self._gather([min(blocked, key=lambda dim: shard_count(self._extra(dim)))])
            self._slice(early=False)
            self._move()
        self._gather([dim for dim in self.dims if self._extra(dim)])
        return tuple(self.steps)

    def _settled(self, dim: int) -> int:
        pairs = zip(self.held[dim], self.wanted[dim], strict=False)
        shorter = min(len(self.held[dim]), len(self.wanted[dim]))
        return next((index for index, (a, b) in enumerate(pairs) if a != b), shorter)

    def _extra(self, dim: int) -> Axes:
        return self.held[dim][self._settled(dim) :]

    def _missing(self, dim: int) -> Axes:
        return self.wanted[dim][self._settled(dim) :]

    def _only_gathers_remain(self) -> bool:
        return not any(self._missing(dim) for dim in self.dims)

    def _record(self, step: Step) -> None:
        self.tiling = step.result.with_dims(self.held)
        self.steps.append(replace(step, result=self.tiling, axes=tuple(map(merged, step.axes))))

    def _slice(self, *, early: bool) -> None:
        """Add the axes that can take their final place; if `early`, all that must be added."""
        lengths = [len(axes) for axes in self.held]
        held = {axis for axes in self.held for axis in axes}
        for dim in self.dims:
            while not self._extra(dim) and (missing := self._missing(dim)):
                if missing[0] in held:
                    break
                self.held[dim] += missing[:1]
                held.add(missing[0])
        lacking = _sizes(*self.wanted) - _sizes(*self.held) if early else Counter()
        for axes in self.wanted:
            for index, axis in enumerate(axes):
                if axis not in held and lacking[axis.size] > 0:
                    lacking[axis.size] -= 1
                    self.held[self._room_for(axis, axes[:index][-1:])] += (axis,)
        added = tuple(axes[length:] for axes, length in zip(self.held, lengths, strict=True))
        if any(added):
            self._record(Step("all_slice", self.tiling, added))

    def _room_for(self, axis: AxisRef, predecessor: Axes) -> int:
        """Behind its predecessor, so that they move together, or else where its size is short."""
        for dim in self.dims if self.keeps_together else ():
            fits = self.sizes[dim] % (shard_count(self.held[dim]) * axis.size) == 0
            if predecessor and self.held[dim][-1:] == predecessor and fits:
                return dim
        short = (_sizes(self.wanted[dim]) - _sizes(self.held[dim]) for dim in self.dims)
        return next(dim for dim, sizes in enumerate(short) if sizes[axis.size])

    def _move(self) -> None:
        while found := self._next_move():
            self._all_to_all(*found)
            self._slice(early=False)

    def _even_out(self) -> None:
        """Move any axes that give a dimension its shard count. A permute then puts them right."""
        for source, target in permutations(self.dims, 2):
            spare = _sizes(self.held[source]) - _sizes(self.wanted[source])
            useful = spare & (_sizes(self.wanted[target]) - _sizes(self.held[target]))
            ends = (self.held[source][start:] for start in range(len(self.held[source])))
            if axes := next((axes for axes in ends if _sizes(axes) <= useful), ()):
                self._all_to_all(source, target, axes)

    def _all_to_all(self, source: int, target: int, axes: Axes) -> None:
        self.held[source] = self.held[source][: -len(axes)]
        self.held[target] += axes
        moved = tuple(axes if dim == source else () for dim in self.dims)
        self._record(Step("all_to_all", self.tiling, moved, target))

    def _next_move(self) -> tuple[int, int, Axes] | None:
        for target in self.dims:
            if self._extra(target) or not (missing := self._missing(target)):
                continue
            for source in self.dims:
                extra = self._extra(source)
                if missing[0] in extra:
                    axes = extra[extra.index(missing[0]) :]
                    if missing[: len(axes)] == axes:
                        return source, target, axes
        return None

    def _permute(self) -> None:
        """Keep each dimension's shard count, and line the axes up for the moves and gathers."""
        slots = [_sizes(axes) for axes in self.held]
        wanted = [axis for axes in self.wanted for axis in axes]
        spare = [axis for axes in self.held for axis in axes if axis not in wanted]
        staying = [_fill(slots[dim], list(self.wanted[dim])) for dim in self.dims]
        homeless = [a for dim in self.dims for a in self.wanted[dim] if a not in staying[dim]]
        for dim in self.dims:
            passing = _fill(slots[dim], homeless)
            self.held[dim] = (*staying[dim], *_fill(slots[dim], spare), *passing)
        arranged = self.tiling._replace(mesh=self.target.mesh).with_dims(self.held)
        if not arranged.same_placement(self.tiling):
            self._record(Step("collective_permute", arranged))

    def _gather(self, dims: list[int]) -> None:
        gathered = tuple(self._extra(dim) if dim in dims else () for dim in self.dims)
        for dim in dims:
            self.held[dim] = self.held[dim][: self._settled(dim)]
        if dims:
            self._record(Step("all_gather", self.tiling, gathered))


def _sizes(*lists: Axes) -> Counter[int]:
    return Counter(axis.size for axes in lists for axis in axes)


def _fill(slots: Counter[int], pool: list[AxisRef]) -> Axes:
    """Take from `pool`, in order, the axes for whose size a slot is left."""
    taken = []
    for axis in pool.copy():
        if slots[axis.size] > 0:
            slots[axis.size] -= 1
            pool.remove(axis)
            taken.append(axis)
    return tuple(taken)
