"""Reorders each computation so that transfers run behind compute."""

from dataclasses import dataclass
from math import inf, isinf
from typing import ClassVar

from ...common.units import format_bytes, format_time
from ..ir import Module
from ..scheduling.planner import Plan, Planner
from .base import Bytes, Context, Costs

# Without a limit, a program that is too large for the device already may grow by this factor.
_OVERSIZE_GROWTH = 1.25
_MEMORY_ATTEMPTS = 4
_LEAST_GAIN = 1e-9


@dataclass(frozen=True)
class _Outcome:
    plan: Plan
    time_s: float
    peak_bytes: int


@dataclass(frozen=True)
class LatencyHidingScheduler:
    """Start transfers early and wait for them late, within a memory limit.

    `memory_limit` bounds the peak per device; it defaults to the device's memory.
    `max_in_flight` bounds the transfers that are started and not yet awaited on one stream;
    0 sets no bound. The old order stays unless a new one simulates faster or holds a memory
    limit that the old one breaks.
    """

    name: ClassVar[str] = "latency-hiding-scheduler"
    memory_limit: Bytes | None = None
    max_in_flight: int = 0

    def run(self, module: Module, context: Context) -> Module:
        costs = context.costs
        planner = Planner(module, costs.timings(module), self.max_in_flight or inf)
        if not planner.has_transfers and self.memory_limit is None:
            context.skipped("", "nothing is asynchronous; run async-collective-creator first")
            return module
        given = {c: c.instructions for c in module.computations(fused=False)}
        old = _Outcome(given, costs.step_time_s(module), costs.peak_memory_bytes(module))
        outcomes = [old]
        if self.memory_limit is not None and old.peak_bytes > self.memory_limit:
            lean = planner.leanest()
            peak_bytes = costs.peak_memory_bytes(_arranged(module, lean))
            outcomes.append(_Outcome(lean, costs.step_time_s(module), peak_bytes))
        # Hide what can be hidden even under a limit that cannot be held.
        limit_bytes = max(
            self._limit_bytes(old, costs), min(outcome.peak_bytes for outcome in outcomes)
        )
        outcomes += _search(module, planner, costs, limit_bytes - old.peak_bytes, limit_bytes)
        best = self._choose(outcomes, limit_bytes)
        self._report(context, outcomes, best)
        return _arranged(module, best.plan)

    def _limit_bytes(self, old: _Outcome, costs: Costs) -> float:
        if self.memory_limit is not None:
            return self.memory_limit
        fits = old.peak_bytes <= costs.memory_capacity_bytes
        return costs.memory_capacity_bytes if fits else _OVERSIZE_GROWTH * old.peak_bytes

    def _choose(self, outcomes: list[_Outcome], limit_bytes: float) -> _Outcome:
        """The first of `outcomes` is the old order, which wins a tie."""
        finishing = [outcome for outcome in outcomes if not isinf(outcome.time_s)]
        if not finishing:
            return outcomes[0]
        if self.memory_limit is not None:
            limit_bytes = max(self.memory_limit, min(outcome.peak_bytes for outcome in finishing))
        allowed = [o for o in finishing if o.peak_bytes <= limit_bytes] or finishing
        least_s = min(outcome.time_s for outcome in allowed)
        fastest = [o for o in allowed if o.time_s <= least_s * (1 + _LEAST_GAIN)]
        return fastest[0] if fastest[0] is outcomes[0] else min(fastest, key=lambda o: o.peak_bytes)

    def _report(self, context: Context, outcomes: list[_Outcome], best: _Outcome) -> None:
        old, *new = outcomes
        if self.memory_limit is not None and best.peak_bytes > self.memory_limit:
            context.note(
                "",
                f"cannot hold the memory limit of {format_bytes(self.memory_limit)}: "
                f"the leanest order found needs {format_bytes(best.peak_bytes)}",
            )
        if isinf(best.time_s):
            context.note("", "kept the old order: the program deadlocks in every order tried")
        elif best is old:
            rival_s = min((outcome.time_s for outcome in new), default=inf)
            rival = "no other order was found that fits in memory and finishes"
            if not isinf(rival_s):
                rival = f"the best new order takes {format_time(rival_s)}"
            context.note("", f"kept the old order: it takes {format_time(old.time_s)}, and {rival}")
        else:
            before = "a deadlock" if isinf(old.time_s) else format_time(old.time_s)
            context.changed(
                "",
                f"reordered: the step goes from {before} to {format_time(best.time_s)}, and peak "
                f"memory from {format_bytes(old.peak_bytes)} to {format_bytes(best.peak_bytes)}",
            )


def _arranged(module: Module, plan: Plan) -> Module:
    for computation, instructions in plan.items():
        computation.instructions = instructions
    return module


def _search(
    module: Module, planner: Planner, costs: Costs, headroom_bytes: float, limit_bytes: float
) -> list[_Outcome]:
    """Plans within the limit. The planner only estimates memory, so it may need a tighter one."""
    for attempt in range(_MEMORY_ATTEMPTS):
        outcomes, excesses = [], []
        for plan in planner.fastest(headroom_bytes):
            peak_bytes = costs.peak_memory_bytes(_arranged(module, plan))
            if peak_bytes <= limit_bytes:
                outcomes.append(_Outcome(plan, costs.step_time_s(module), peak_bytes))
            excesses.append(peak_bytes - limit_bytes)
        if outcomes:
            return outcomes
        headroom_bytes -= min(excesses) * 2**attempt
    return []
