"""The figures of a topology that collective timings can determine."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...topologies.topology import Topology


class Figure(NamedTuple):
    tier: int | None  # None for the runtime
    field: str

    def read(self, topology: Topology) -> float:
        if self.tier is None:
            return float(getattr(topology.runtime, self.field))
        tier = topology.network[self.tier]
        value = getattr(tier, self.field)
        return float(tier.efficiency if value is None else value)

    @property
    def limit(self) -> float:
        return 1.0 if self.field.endswith("efficiency") else math.inf


def with_figures(
    topology: Topology, figures: Sequence[Figure], values: Iterable[float]
) -> Topology:
    for figure, value in zip(figures, values, strict=True):
        change = {figure.field: float(value)}
        if figure.tier is None:
            runtime = topology.runtime.model_copy(update=change)
            topology = topology.model_copy(update={"runtime": runtime})
        else:
            topology = topology.with_tier(figure.tier, **change)
    return topology
