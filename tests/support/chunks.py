"""A reference network that moves every chunk over every link. It shares no code with hlosim.

Links serve one chunk at a time, in turn, and a hop holds back the one before it.
"""

import math
from collections import defaultdict

import simpy


class ChunkNetwork:
    """`tiers` are (kind, size, bytes per second), innermost first."""

    def __init__(self, tiers, chunk_bytes):
        self.env = simpy.Environment()
        self._tiers = tiers
        self._chunk_bytes = chunk_bytes
        self._links = defaultdict(lambda: simpy.Resource(self.env))
        self._mail = defaultdict(self.env.event)

    def _route(self, at, target, tie=1):
        """Outermost tier first. Half way round a ring, `tie` gives the direction."""
        route = []
        for index in reversed(range(len(self._tiers))):
            kind, size, rate = self._tiers[index]
            stride = math.prod(inner[1] for inner in self._tiers[:index])
            while (here := at // stride % size) != (there := target // stride % size):
                if kind == "switch":
                    return [*route, ((index, "out", at), rate), ((index, "in", target), rate)]
                ahead = (there - here) % size
                way = 1 if there > here else -1
                if kind == "ring":
                    way = tie if 2 * ahead == size else 1 if 2 * ahead < size else -1
                step = there if kind == "full" else (here + way) % size
                route.append(((index, at, step, way), rate))
                at += (step - here) * stride
        return route

    def send(self, source, target, size_bytes, tie=1):
        """An event: the last chunk's arrival."""
        chunks = max(1, round(size_bytes / self._chunk_bytes))

        def hop(link, rate, inbox, outbox):
            for _ in range(chunks):
                if inbox:
                    yield inbox.get()
                with self._links[link].request() as turn:
                    yield turn
                    yield self.env.timeout(size_bytes / chunks / rate)
                if outbox:
                    yield outbox.put(None)

        route = self._route(source, target, tie)
        boxes = [None, *(simpy.Store(self.env, 2) for _ in route[1:]), None]
        hops = [hop(*link, *boxes[n : n + 2]) for n, link in enumerate(route)]
        return self.env.all_of([self.env.process(process) for process in hops])

    def ring_pass(self, ring, device, size_bytes, tag):
        """One device's part in a ring gather or scatter of `size_bytes` in all."""
        following = ring[(ring.index(device) + 1) % len(ring)]
        for step in range(len(ring) - 1):
            yield self.send(device, following, size_bytes / len(ring))
            self._mail[tag, following, step].succeed()
            yield self._mail[tag, device, step]

    def run(self, processes=()):
        for process in processes:
            self.env.process(process)
        self.env.run()
        return self.env.now
