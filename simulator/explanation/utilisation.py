"""How much of the devices' time, FLOPs, links and memory a step uses."""

import math
from dataclasses import dataclass

import numpy as np

from ..simulation import Simulation
from .sources import Sources


@dataclass(frozen=True)
class Bubbles:
    share: float  # of the step in which a device is idle; a mean over devices, like the next two
    waiting_s: float
    finished_s: float
    worst_device: int
    worst_share: float


@dataclass(frozen=True)
class TierUse:
    tier: str
    mean: float  # over the links that carry anything
    busiest: float
    busiest_link: str


@dataclass(frozen=True)
class Buffer:
    name: str
    shape: str
    size_bytes: int
    kind: str
    source: str | None
    op_name: str | None


@dataclass(frozen=True)
class MemoryUse:
    capacity_bytes: int | None
    fits: bool
    peak_at: str
    bytes_by_kind: dict[str, int]


def bubbles(simulation: Simulation) -> Bubbles:
    step_s, idle_s = simulation.step_time_s, simulation.breakdown.idle_s
    early_s = step_s - simulation.execution.finish_times_s
    finished_s = min(float(np.average(early_s, weights=simulation.engine.class_sizes)), idle_s)
    idle_times_s = [breakdown.idle_s for breakdown in simulation.class_breakdowns]
    worst = int(np.argmax(idle_times_s))
    return Bubbles(
        idle_s / (step_s or 1),
        idle_s - finished_s,
        finished_s,
        int(simulation.engine.classes.devices[worst]),
        idle_times_s[worst] / (step_s or 1),
    )


def mean_flops(simulation: Simulation) -> float:
    engine, costs = simulation.engine, simulation.plan.costs
    flops = {c: sum(costs[i].flops for i in c.instructions) for c in simulation.plan.steps}
    by_path = [sum(n * flops[c] for c, n in counts.items()) for counts in engine.counts]
    return float(np.array(by_path, float)[engine.control_flow.path_of].mean())


def tier_uses(simulation: Simulation) -> dict[int, TierUse]:
    """By the number of each tier that carries anything. A use is a share of the step."""
    cluster, classes = simulation.cluster, simulation.engine.classes
    busy_s = np.array(simulation.execution.carried_bytes) / cluster.link_bytes_per_s[classes.links]
    shares, tiers = busy_s / (simulation.step_time_s or 1), cluster.links.tier_of(classes.links)
    found = {}
    for tier in np.unique(tiers[busy_s > 0]).tolist():
        used = np.flatnonzero((tiers == tier) & (busy_s > 0))
        busiest = used[shares[used].argmax()]
        found[tier] = TierUse(
            cluster.links.names[tier],
            float(np.average(shares[used], weights=classes.link_counts[used])),
            float(shares[busiest]),
            cluster.describe_link(int(classes.links[busiest])),
        )
    return found


def memory_use(simulation: Simulation) -> MemoryUse:
    memory, capacity_bytes = simulation.memory, simulation.cluster.topology.device.memory_bytes
    bytes_by_kind = dict.fromkeys(("argument", "output", "temporary"), 0)
    for buffer in memory.buffers_at_peak:
        bytes_by_kind[buffer.kind] += buffer.size_bytes
    return MemoryUse(
        int(capacity_bytes) if math.isfinite(capacity_bytes) else None,
        memory.peak_bytes <= capacity_bytes,
        memory.peak_instruction.name,
        bytes_by_kind,
    )


def largest_buffers(simulation: Simulation, sources: Sources, count: int) -> list[Buffer]:
    """Of those live at the peak."""
    found = []
    for buffer in simulation.memory.buffers_at_peak[:count]:
        instruction, source = buffer.instruction, sources.of(buffer.instruction)
        # A buffer is one leaf of its instruction's result, which its size mostly tells.
        leaves = instruction.shape.leaves
        alike = [s for s in leaves if len(leaves) == 1 or s.size_bytes == buffer.size_bytes]
        shapes = {f"{s.dtype}[{','.join(map(str, s.dims))}]" for s in alike}
        found.append(
            Buffer(
                instruction.name,
                shapes.pop() if len(shapes) == 1 else "part of a tuple",
                buffer.size_bytes,
                buffer.kind,
                source.location or None,
                source.op_name or None,
            )
        )
    return found
