"""Proposes orders for all computations of a module, within one estimate of its memory."""

from collections.abc import Mapping

from ..ir import Computation, Instruction, Module
from ..passes.base import Timings
from .graph import Graph, GraphBuilder, Kind, Node
from .list_scheduler import Limits, Schedule, Tactics, schedule
from .orders import as_given, critical_first, frugal, on_demand, starts_first
from .pressure import Pressure

Plan = Mapping[Computation, list[Instruction]]

_TACTICS = (
    Tactics(feeder_share=1e9, filler_ratio=1e9),
    Tactics(feeder_share=0.5, filler_ratio=4.0),
    Tactics(feeder_share=0.5, filler_ratio=1e9),
    Tactics(feeder_share=1e9, filler_ratio=1e9, yields=True),
)
# A schedule is worth simulating if its estimate is within this share of the best.
_CLOSE = 0.1
# Each plan costs a simulation, so large modules get fewer: this many instructions in all.
_SIMULATED_INSTRUCTIONS = 40_000
_MAX_PLANS = 6


class Planner:
    def __init__(self, module: Module, timings: Timings, max_in_flight: float) -> None:
        builder = GraphBuilder(module, timings)
        self._graphs = [builder.build(c) for c in module.computations(fused=False)]
        self._max_in_flight = max_in_flight
        size = sum(len(graph.nodes) for graph in self._graphs)
        self._plan_count = min(max(_SIMULATED_INSTRUCTIONS // size, 1), _MAX_PLANS)
        self._orders = {graph.computation: _distinct_orders(graph) for graph in self._graphs}
        peaks: dict[Computation, float] = {}
        pressures = []
        for graph in self._graphs:
            pressures.append(Pressure(graph, as_given(graph), _scratch_bytes(graph, peaks)))
            peaks[graph.computation] = pressures[-1].peak_bytes
        self._given_peak_bytes = peaks[module.entry]
        # What the callers of each computation hold while it runs.
        self._outside_bytes = dict.fromkeys(peaks, 0.0)
        for graph, pressure in zip(self._graphs[::-1], pressures[::-1], strict=True):
            for node, scratch_bytes in _scratch_bytes(graph, peaks).items():
                held_bytes = pressure.live_bytes[pressure.place[node.index]] - scratch_bytes
                held_bytes += self._outside_bytes[graph.computation]
                for callee in filter(peaks.__contains__, node.op.callees):
                    self._outside_bytes[callee] = max(self._outside_bytes[callee], held_bytes)

    @property
    def has_transfers(self) -> bool:
        return any(map(_has_transfers, self._graphs))

    def leanest(self) -> Plan:
        """The order with the least memory, whatever its speed."""
        peaks: dict[Computation, float] = {}
        plan = {}
        for graph in self._graphs:
            orders, scratch_bytes = self._orders[graph.computation], _scratch_bytes(graph, peaks)
            sizes = [Pressure(graph, order, scratch_bytes).peak_bytes for order in orders]
            peaks[graph.computation] = min(sizes)
            plan[graph.computation] = _instructions(graph, orders[sizes.index(min(sizes))])
        return plan

    def fastest(self, headroom_bytes: float) -> tuple[list[Plan], bool]:
        """Promising plans whose peak exceeds the given order's by at most `headroom_bytes`.

        The best comes first. Also says whether memory held anything back.
        """
        peaks: dict[Computation, float] = {}
        ranked, was_limited = [], False
        for graph in self._graphs:
            outside_bytes = self._outside_bytes[graph.computation]
            budget_bytes = self._given_peak_bytes + headroom_bytes - outside_bytes
            limits = Limits(budget_bytes, _scratch_bytes(graph, peaks), self._max_in_flight)
            found = self._schedules(graph, limits)
            was_limited |= any(each.was_limited for each in found)
            ranked.append(_shortlist(graph, found, budget_bytes))
            peaks[graph.computation] = ranked[-1][0].peak_bytes
        plans: list[Plan] = []
        for rank in range(min(max(map(len, ranked)), self._plan_count)):
            chosen = (found[rank if rank < len(found) else 0] for found in ranked)
            pairs = zip(self._graphs, chosen, strict=True)
            plans.append({g.computation: _instructions(g, each.order) for g, each in pairs})
        return plans, was_limited

    def _schedules(self, graph: Graph, limits: Limits) -> list[Schedule]:
        """The first tactics on every order, and the others on the orders that did best."""
        orders = self._orders[graph.computation]
        if not _has_transfers(graph):
            peaks = (Pressure(graph, order, limits.scratch_bytes).peak_bytes for order in orders)
            return [Schedule(order, 0.0, peak) for order, peak in zip(orders, peaks, strict=True)]
        found = {schedule(graph, order, _TACTICS[0], limits): order for order in orders}
        best = sorted(found, key=lambda s: (max(s.peak_bytes, limits.budget_bytes), s.time_s))
        return [*found] + [
            schedule(graph, found[each], tactics, limits)
            for each in best[: self._plan_count]
            for tactics in _TACTICS[1:]
        ]


def _shortlist(graph: Graph, found: list[Schedule], budget_bytes: float) -> list[Schedule]:
    allowed_bytes = max(budget_bytes, min(each.peak_bytes for each in found))
    found = [each for each in found if each.peak_bytes <= allowed_bytes]
    if not _has_transfers(graph):
        return found[:1]
    found.sort(key=lambda each: (each.time_s, each.peak_bytes))
    close = (each for each in found if each.time_s <= found[0].time_s * (1 + _CLOSE))
    return list({tuple(each.order): each for each in close}.values())


def _has_transfers(graph: Graph) -> bool:
    return any(node.kind in (Kind.START, Kind.DONE) for node in graph.nodes)


def _distinct_orders(graph: Graph) -> list[list[Node]]:
    orders = (build(graph) for build in (as_given, on_demand, frugal, starts_first, critical_first))
    return list({tuple(order): order for order in orders}.values())


def _instructions(graph: Graph, order: list[Node]) -> list[Instruction]:
    if order == as_given(graph):
        return [node.op for node in graph.nodes]
    return graph.instructions(order)


def _scratch_bytes(graph: Graph, peaks: Mapping[Computation, float]) -> dict[Node, float]:
    return {
        node: max(peaks.get(callee, 0.0) for callee in node.op.callees)
        for node in graph.nodes
        if node.op.called and node.kind is not Kind.VIEW and node.op.callees[0] in peaks
    }
