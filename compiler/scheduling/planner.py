"""Proposes orders for all computations of a module, within one estimate of its memory."""

from collections.abc import Mapping

from ..ir import Computation, Instruction, Module
from ..passes.base import Timings
from .graph import Graph, GraphBuilder, Kind, Node
from .list_scheduler import Limits, Schedule, Tactics, schedule
from .orders import as_given, frugal, starts_first
from .pressure import Pressure

Plan = Mapping[Computation, list[Instruction]]

_TACTICS = (
    Tactics(feeder_share=1e9, filler_ratio=1e9),
    Tactics(feeder_share=0.5, filler_ratio=4.0),
    Tactics(feeder_share=0.5, filler_ratio=1e9),
)
# A schedule is worth simulating if its estimate is within this share of the best.
_CLOSE = 0.1
_MAX_PLANS = 3


class Planner:
    def __init__(self, module: Module, timings: Timings, max_in_flight: float) -> None:
        builder = GraphBuilder(module, timings)
        self._graphs = [builder.build(c) for c in module.computations(fused=False)]
        self._max_in_flight = max_in_flight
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

    def fastest(self, headroom_bytes: float) -> list[Plan]:
        """Promising plans whose peak exceeds the given order's by at most `headroom_bytes`."""
        peaks: dict[Computation, float] = {}
        ranked = []
        for graph in self._graphs:
            outside_bytes = self._outside_bytes[graph.computation]
            budget_bytes = self._given_peak_bytes + headroom_bytes - outside_bytes
            limits = Limits(budget_bytes, _scratch_bytes(graph, peaks), self._max_in_flight)
            ranked.append(self._rank(graph, limits))
            peaks[graph.computation] = ranked[-1][0].peak_bytes
        return [
            {
                graph.computation: _instructions(
                    graph, found[rank if rank < len(found) else 0].order
                )
                for graph, found in zip(self._graphs, ranked, strict=True)
            }
            for rank in range(min(max(map(len, ranked)), _MAX_PLANS))
        ]

    def _rank(self, graph: Graph, limits: Limits) -> list[Schedule]:
        orders = self._orders[graph.computation]
        if _has_transfers(graph):
            found = [schedule(graph, o, tactics, limits) for o in orders for tactics in _TACTICS]
        else:
            peaks = (Pressure(graph, o, limits.scratch_bytes).peak_bytes for o in orders)
            found = [Schedule(order, 0.0, peak) for order, peak in zip(orders, peaks, strict=True)]
        allowed_bytes = max(limits.budget_bytes, min(each.peak_bytes for each in found))
        found = [each for each in found if each.peak_bytes <= allowed_bytes]
        if not _has_transfers(graph):
            return found[:1]
        found.sort(key=lambda each: (each.time_s, each.peak_bytes))
        close = (each for each in found if each.time_s <= found[0].time_s * (1 + _CLOSE))
        return list({tuple(each.order): each for each in close}.values())


def _has_transfers(graph: Graph) -> bool:
    return any(node.kind in (Kind.START, Kind.DONE) for node in graph.nodes)


def _distinct_orders(graph: Graph) -> list[list[Node]]:
    orders = (build(graph) for build in (as_given, frugal, starts_first))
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
