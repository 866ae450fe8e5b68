"""The figures of a topology that collective timings can determine."""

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
    def bounds(self) -> tuple[float, float]:
        """What hardware could have. A figure that the timings do not pin down would drift away."""
        if self.field.endswith("efficiency"):
            return 0.1, 1.0
        if self.field == "channel_bytes_per_s":
            return 1e9, 1e11
        return (1e4, 1e14) if self.field == "bytes_per_s" else (1e-9, 1.0)

    def clipped(self, value: float) -> float:
        return min(max(value, self.bounds[0]), self.bounds[1])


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
