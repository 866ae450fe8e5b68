"""Chooses the axes of each factor when an operation's tensors disagree, as Shardy does."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..ir.sharding import Mesh
from .axes import (
    Axes,
    before_overlap,
    dividing_prefix,
    extends,
    in_mesh_order,
    merged,
    overlap,
    shard_count,
)
from .factors import Dim, Kind, Rule
from .tiling import NO_MESH, Tiling

Projection = dict[int, Axes]  # one tensor's axes, by factor


class Plan(NamedTuple):
    """The tilings in which an operation runs."""

    operands: tuple[Tiling, ...]
    results: tuple[Tiling, ...]
    reduced: Axes  # its results are partial along these

    @property
    def mesh(self) -> Mesh:
        return commonest_mesh(self.operands)


def project(rule: Rule, tilings: Sequence[Tiling]) -> list[Projection]:
    """Axes that follow a partly sharded factor belong to no factor, and are left out."""
    projections = []
    for tensor, tiling in zip(rule.tensors, tilings, strict=True):
        projection: Projection = {}
        for factors, axes in zip(tensor, tiling.dims, strict=True):
            for factor in factors[:-1]:
                projection[factor], axes = _take(axes, rule.sizes[factor])
            projection[factors[-1]] = axes
        projections.append(projection)
    return projections


def _take(axes: Axes, size: int) -> tuple[Axes, Axes]:
    """The axes of a major factor of `size`, and those left for the next one.

    Parts of later axes may jump the queue, but only if they fill the factor.
    """
    taken: Axes = ()
    left: Axes = ()
    for axis in axes:
        own, rest = dividing_prefix((axis,), size // shard_count(taken))
        taken, left = taken + own, left + rest
    return (taken, left) if shard_count(taken) == size else (dividing_prefix(axes, size)[0], ())


def plan_for(rule: Rule, chosen: Sequence[Axes], mesh: Mesh) -> Plan:
    def joined(factors: Dim) -> Axes:
        axes: Axes = ()
        for factor in factors:
            axes += chosen[factor]
            if shard_count(chosen[factor]) != rule.sizes[factor]:
                break
        return merged(axes)

    tilings = tuple(Tiling(mesh, tuple(map(joined, tensor))) for tensor in rule.tensors)
    reduced = [axis for factor in rule.of_kind(Kind.REDUCTION) for axis in chosen[factor]]
    count = rule.operand_count
    return Plan(tilings[:count], tilings[count:], in_mesh_order(reduced, mesh))


def commonest_mesh(tilings: Sequence[Tiling]) -> Mesh:
    """Of the tensors that are not replicated. The first to reach the highest count wins."""
    counts: Counter[Mesh] = Counter()
    best = next((tiling.mesh for tiling in tilings if tiling.mesh.axes), NO_MESH)
    for tiling in tilings:
        if not tiling.is_replicated:
            counts[tiling.mesh] += 1
            if counts[tiling.mesh] > counts[best]:
                best = tiling.mesh
    return best


def shardy_axes(rule: Rule, tilings: Sequence[Tiling], element_counts: Sequence[int]) -> list[Axes]:
    projections = project(rule, tilings)
    if (agreed := _agreed(rule, projections)) is not None:
        return agreed
    arrays = [index for index, tensor in enumerate(rule.tensors) if tensor]
    if len(arrays) == 2 and Kind.NEED_REPLICATION not in rule.kinds and not rule.compound_dims:

        def preference(index: int) -> tuple[bool, int, int]:
            permuted = any(projections[index].get(f) for f in rule.of_kind(Kind.PERMUTATION))
            return not permuted, element_counts[index], shard_count(tilings[index].axes)

        arrays.sort(key=preference, reverse=True)
        return first_come_axes(rule, [projections[index] for index in arrays])
    return _spread_over_batch(rule, _greedy(rule, projections, element_counts))


def first_come_axes(rule: Rule, projections: Sequence[Projection]) -> list[Axes]:
    """Each factor follows the first tensor that has it, as far as those axes are still free."""
    chosen: Projection = {}
    for projection in projections:
        taken = [axis for axes in chosen.values() for axis in axes]
        for factor, axes in projection.items():
            if factor not in chosen and rule.kinds[factor] is not Kind.NEED_REPLICATION:
                chosen[factor] = before_overlap(axes, taken)
    return [chosen.get(factor, ()) for factor in range(len(rule.sizes))]


def _agreed(rule: Rule, projections: Sequence[Projection]) -> list[Axes] | None:
    chosen: Projection = dict.fromkeys(rule.of_kind(Kind.NEED_REPLICATION), ())
    for projection in projections:
        if any(chosen.setdefault(factor, axes) != axes for factor, axes in projection.items()):
            return None
    used = [axis for axes in chosen.values() for axis in axes]
    if any(overlap(a, b) for index, a in enumerate(used) for b in used[:index]):
        return None
    return [chosen.get(factor, ()) for factor in range(len(rule.sizes))]


def _greedy(
    rule: Rule, projections: Sequence[Projection], element_counts: Sequence[int]
) -> list[Axes]:
    def support(factor: int, prefix: Axes) -> int:
        held = (projection.get(factor, ()) for projection in projections)
        pairs = zip(held, element_counts, strict=True)
        return sum(count for axes, count in pairs if axes == prefix or extends(axes, prefix))

    prefixes = {
        (factor, axes[: length + 1])
        for projection in projections
        for factor, axes in projection.items()
        for length in range(len(axes))
    }
    candidates = [(factor, axes, support(factor, axes)) for factor, axes in prefixes]
    chosen: list[Axes] = [()] * len(rule.sizes)

    def rank(candidate: tuple[int, Axes, int]) -> tuple[int, int, int, int, int, Axes]:
        factor, axes, count = candidate
        gain = shard_count(axes) // shard_count(chosen[factor])
        return count, rule.kinds[factor], gain, factor, len(axes), axes

    while eligible := [c for c in candidates if follows_full_factors(rule, c[0], chosen)]:
        picked, picked_axes, _ = max(eligible, key=rank)
        chosen[picked] = picked_axes
        trimmed = [
            (factor, axes if factor == picked else before_overlap(axes, picked_axes), count)
            for factor, axes, count in candidates
        ]
        candidates = [c for c in trimmed if extends(c[1], chosen[c[0]])]
    return chosen


def follows_full_factors(rule: Rule, factor: int, chosen: Sequence[Axes]) -> bool:
    """Whether it may be sharded: otherwise a shard would be a strided view of its dimension."""
    majors = (dim[dim.index(factor) - 1] for dim in rule.compound_dims if factor in dim[1:])
    return all(shard_count(chosen[major]) == rule.sizes[major] for major in majors)


def _spread_over_batch(rule: Rule, chosen: list[Axes]) -> list[Axes]:
    """Clears what needs replication, and keeps its devices busy on batch factors if it can."""
    batch = [f for f in rule.of_kind(Kind.PASS_THROUGH) if rule.is_in_every_tensor(f)]
    for cleared in rule.of_kind(Kind.NEED_REPLICATION):
        spare, chosen[cleared] = chosen[cleared], ()
        if not rule.is_in_every_tensor(cleared):
            continue
        for factor in batch:
            size = rule.sizes[factor]
            while spare and size and size % shard_count((*chosen[factor], spare[0])) == 0:
                chosen[factor], spare = merged((*chosen[factor], spare[0])), spare[1:]
    return chosen
