"""One program's run on one cluster, and the figures that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..common.intervals import union_s
from ..compiler.ir import Instruction
from ..compiler.ir.attributes import string
from .assumptions import assumptions_of
from .engine.execution import Engine
from .engine.records import Track
from .memory import MemoryProfile, memory_profile


@dataclass(frozen=True)
class Breakdown:
    """Idle is the rest of the step: waiting for other devices, or finished."""

    compute_s: float
    exposed_comm_s: float
    idle_s: float


@dataclass(frozen=True)
class Unpriced:
    name: str
    op: str  # its opcode, or a custom call's target
    time_s: float  # the fallback price, over all executions


class Simulation:
    """With jitter, `execution` is the repeat of median step time."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.plan = engine.plan
        self.module = engine.plan.module
        self.cluster = engine.cluster
        self.repeat, repeats = 0, engine.conditions.repeats
        self.repeat_times_s: list[float] = []
        if repeats > 1:
            self.repeat_times_s = [engine.run(repeat=n).step_time_s for n in range(repeats)]
            self.repeat = int(np.argsort(self.repeat_times_s)[(repeats - 1) // 2])
        self.execution = engine.run(repeat=self.repeat)
        self.step_time_s = self.execution.step_time_s

    @cached_property
    def class_breakdowns(self) -> list[Breakdown]:
        return [_breakdown(track, self.step_time_s) for track in self.execution.tracks]

    @cached_property
    def breakdown(self) -> Breakdown:
        """The mean over devices."""
        rows = [(b.compute_s, b.exposed_comm_s, b.idle_s) for b in self.class_breakdowns]
        return Breakdown(*np.average(rows, axis=0, weights=self.engine.class_sizes).tolist())

    @cached_property
    def memory(self) -> MemoryProfile:
        return memory_profile(self.module, self.cluster.topology.device, self.plan.fusing)

    def largest_total(self, amount: Callable[[Instruction], float]) -> float:
        """The sum of `amount` over all that a device executes, on the device where it is most."""
        sums = {c: sum(map(amount, c.instructions)) for c in self.plan.steps}
        return max(sum(n * sums[c] for c, n in counts.items()) for counts in self.engine.counts)

    @cached_property
    def flops(self) -> float:
        return self.largest_total(lambda instruction: self.plan.costs[instruction].flops)

    @cached_property
    def sent_bytes(self) -> float:
        """By the device that sends the most."""
        ops = self.plan.communications
        return self.largest_total(lambda i: ops[i].sent_bytes if i in ops else 0.0)

    @cached_property
    def unpriced(self) -> list[Unpriced]:
        """Longest first."""
        found = []
        for computation in self.plan.steps:
            runs = max(counts.get(computation, 0) for counts in self.engine.counts)
            for i in computation.instructions if runs else ():
                if not self.plan.costs[i].priced:
                    op = string(i, "custom_call_target") or i.opcode
                    found.append(Unpriced(i.name, op, runs * self.plan.costs[i].time_s))
        return sorted(found, key=lambda entry: -entry.time_s)

    @cached_property
    def assumptions(self) -> list[str]:
        return assumptions_of(self.engine)


def _breakdown(track: Track, step_time_s: float) -> Breakdown:
    computing = [(run.start_s, run.end_s) for run in track.runs]
    moving = [(t.start_s, t.end_s) for post in track.posts for t in post.transfers]
    compute_s, busy_s = union_s(computing), union_s(computing + moving)
    idle_s = step_time_s - busy_s
    if idle_s < 1e-12 * step_time_s:  # rounding
        idle_s, busy_s = 0.0, step_time_s
    return Breakdown(compute_s, max(busy_s - compute_s, 0.0) if moving else 0.0, idle_s)
