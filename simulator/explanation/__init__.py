"""Why a step takes as long as it does. Each part is worked out when first asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..engine.collectives import WhatIf
from ..simulation import Simulation
from . import utilisation
from .critical_path import CriticalPath
from .exposure import ExposedCollective, exposed_collectives
from .sources import Sources


@dataclass(frozen=True)
class Bounds:
    """Step times with the same schedule on a better network."""

    free_network_s: float
    doubled_bandwidth_s: dict[str, float]  # by tier


class Explanation:
    def __init__(self, simulation: Simulation, mesh: Mapping[str, int]) -> None:
        self._simulation = simulation
        self._mesh = mesh
        self.sources = Sources(simulation.module)
        self.peak_flops_per_s = simulation.cluster.topology.device.peak_flops_per_s("bf16")

    @cached_property
    def critical_path(self) -> CriticalPath:
        return CriticalPath(self._simulation, self.sources)

    @cached_property
    def exposed_collectives(self) -> list[ExposedCollective]:
        return exposed_collectives(self._simulation, self.sources, self._mesh)

    @cached_property
    def bubbles(self) -> utilisation.Bubbles:
        return utilisation.bubbles(self._simulation)

    @cached_property
    def mfu(self) -> float:
        possible = self.peak_flops_per_s * self._simulation.step_time_s
        return utilisation.mean_flops(self._simulation) / possible if possible else 0.0

    @cached_property
    def tier_uses(self) -> dict[int, utilisation.TierUse]:
        return utilisation.tier_uses(self._simulation)

    @cached_property
    def memory(self) -> utilisation.MemoryUse:
        return utilisation.memory_use(self._simulation)

    def largest_buffers(self, count: int) -> list[utilisation.Buffer]:
        return utilisation.largest_buffers(self._simulation, self.sources, count)

    @cached_property
    def bounds(self) -> Bounds | None:
        """None after a long run, since each bound takes as long again."""
        simulation, engine = self._simulation, self._simulation.engine
        if engine.is_long:
            return None

        def step_time_s(what_if: WhatIf, matters: bool) -> float:
            execution = engine.run(what_if, simulation.repeat) if matters else simulation.execution
            return execution.step_time_s

        return Bounds(
            step_time_s(WhatIf(free_network=True), bool(simulation.plan.communications)),
            {
                name: step_time_s(WhatIf(doubled_tier=tier), tier in self.tier_uses)
                for tier, name in enumerate(simulation.cluster.links.names)
            },
        )
