"""When transfers end, if they queue for one stream or share the same links."""

from collections.abc import Iterator

from .graph import Node


class Queue:
    """One transfer at a time, in order."""

    def __init__(self, ends_s: dict[Node, float]) -> None:
        self.free_s = 0.0
        self._ends_s = ends_s

    def post(self, node: Node, now_s: float) -> None:
        self._ends_s[node] = self.free_s = max(self.free_s, now_s) + node.time_s

    def delays(self, node: Node, now_s: float) -> Iterator[tuple[Node, float]]:
        """How much later each transfer in flight would end, if `node` were posted now."""
        yield from ()


class SharedLinks(Queue):
    """All transfers at once, each at an equal share of the bandwidth."""

    def __init__(self, ends_s: dict[Node, float]) -> None:
        super().__init__(ends_s)
        self._in_flight: list[Node] = []  # by their ends

    def post(self, node: Node, now_s: float) -> None:
        delays = dict(self.delays(node, now_s))
        for other, delay_s in delays.items():
            self._ends_s[other] += delay_s
        self._ends_s[node] = now_s + node.time_s + sum(delays.values())
        self._in_flight = sorted([*delays, node], key=self._ends_s.__getitem__)
        self.free_s = self._ends_s[self._in_flight[-1]]

    def delays(self, node: Node, now_s: float) -> Iterator[tuple[Node, float]]:
        sharing = [other for other in self._in_flight if self._ends_s[other] > now_s]
        left_s, previous_s = 0.0, now_s  # what is left of a transfer, at the full bandwidth
        for ended, other in enumerate(sharing):
            left_s += (self._ends_s[other] - previous_s) / (len(sharing) - ended)
            previous_s = self._ends_s[other]
            yield other, min(left_s, node.time_s)
