"""All that reports are made from."""

from dataclasses import dataclass
from functools import cached_property

from ..compiler.passes.base import Remark
from .explanation import Explanation
from .explanation.changes import MovedOp, Side, moved_ops
from .simulation import Simulation


@dataclass(frozen=True)
class PassOutcome:
    name: str
    changed: bool
    remarks: tuple[Remark, ...]
    # After the pass. Only a comparison measures these; a time of None there means deadlock.
    step_time_s: float | None = None
    exposed_comm_s: float | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Outcome:
    name: str
    simulation: Simulation
    passes: list[PassOutcome]
    assumptions: list[str]
    notes: list[str]  # choices made for the user, such as the default topology
    mesh: dict[str, int]  # named axes, major first, where the scenario or the program has them

    @cached_property
    def explanation(self) -> Explanation:
        return Explanation(self.simulation, self.mesh)


@dataclass(frozen=True)
class ComparedOutcomes:
    before: Outcome
    after: Outcome
    passes: list[PassOutcome]  # empty for two programs

    @property
    def speedup(self) -> float | None:
        """None if only the second step takes no time."""
        before_s, after_s = (side.simulation.step_time_s for side in (self.before, self.after))
        return before_s / after_s if after_s else None if before_s else 1.0

    @cached_property
    def moved_ops(self) -> list[MovedOp]:
        sides = (Side(side.simulation, side.explanation) for side in (self.before, self.after))
        return moved_ops(*sides)
