"""Runs devices side by side, and lets them meet and pass messages. Buffers are unbounded."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from ...common.errors import DeadlockError
from ..ir import Instruction
from .values import Future, Value

# Yields where it has to wait and for what, and returns its result.
Task = Generator[tuple[Instruction, Future], None, Value]

_DEVICES_NAMED = 8


@dataclass
class _Meeting:
    absent: set[int]
    brought: dict[int, Value] = field(default_factory=dict)
    results: dict[int, Future] = field(default_factory=dict)


def wait(op: Instruction, value: Value) -> Task:
    if not isinstance(value, Future):
        return value
    if value.value is None:
        yield op, value
    return value.value


class Network:
    def __init__(self) -> None:
        self._ready: deque[Callable[[], None]] = deque()
        self._blocked: dict[Future, tuple[int, Instruction]] = {}
        self._meetings: dict[Hashable, _Meeting] = {}
        self._attended: Counter[Hashable] = Counter()
        # By source, target and lane. At most one of the two has entries.
        self._sent: dict[tuple[int, int, Hashable], deque[tuple[Instruction, Value]]]
        self._posted: dict[tuple[int, int, Hashable], deque[Future]]
        self._sent, self._posted = defaultdict(deque), defaultdict(deque)

    def run(self, programs: Sequence[Task]) -> list[Value]:
        """The result of each device's program, or a `DeadlockError`."""
        results = [self.spawn(device, program) for device, program in enumerate(programs)]
        while self._ready:
            self._ready.popleft()()
        if self._blocked:
            stuck = [result for result in results if result in self._blocked]
            raise DeadlockError(self._describe(stuck or list(self._blocked)))
        for (source, target, _), messages in self._sent.items():
            if messages:
                raise DeadlockError(
                    f"deadlock: device {source} waits at {messages[0][0].name} for device "
                    f"{target}, which finishes without receiving it"
                )
        return [result.value for result in results]

    def spawn(self, device: int, task: Task) -> Future:
        """Run `task` until it has to wait, and on from there whenever it can."""
        result = Future()

        def advance() -> None:
            try:
                op, awaited = next(task)
            except StopIteration as stop:
                self._blocked.pop(result, None)
                self._fulfil(result, stop.value)
            else:
                self._blocked[result], result.peers = (device, op), awaited.peers
                awaited.callbacks.append(advance)

        advance()
        return result

    def _fulfil(self, future: Future, value: Value) -> None:
        future.value = value
        self._ready.extend(future.callbacks)
        future.callbacks.clear()

    def meet(
        self,
        device: int,
        group: tuple[int, ...],
        purpose: Hashable,
        brought: Value,
        combine: Callable[[list[Value]], Sequence[Value]],
    ) -> Future:
        """Join the group's next meeting for this purpose. `combine` goes by group order."""
        self._attended[device, group, purpose] += 1
        key = (group, purpose, self._attended[device, group, purpose])
        if key not in self._meetings:
            self._meetings[key] = _Meeting(set(group))
        meeting = self._meetings[key]
        meeting.absent.remove(device)
        meeting.brought[device], meeting.results[device] = brought, Future(meeting.absent)
        if not meeting.absent:
            del self._meetings[key]
            results = combine([meeting.brought[member] for member in group])
            for member, result in zip(group, results, strict=True):
                self._fulfil(meeting.results[member], result)
        return meeting.results[device]

    def send(self, source: int, target: int, lane: Hashable, op: Instruction, value: Value) -> None:
        if posted := self._posted[source, target, lane]:
            self._fulfil(posted.popleft(), value)
        else:
            self._sent[source, target, lane].append((op, value))

    def receive(self, source: int, target: int, lane: Hashable) -> Future:
        if sent := self._sent[source, target, lane]:
            return Future(value=sent.popleft()[1])
        future = Future({source})
        self._posted[source, target, lane].append(future)
        return future

    def _describe(self, stuck: list[Future]) -> str:
        lines = []
        for result in stuck[:_DEVICES_NAMED]:
            device, op = self._blocked[result]
            peers = sorted(result.peers)
            named = chain(map(str, peers[:_DEVICES_NAMED]), ["..."][: len(peers) > _DEVICES_NAMED])
            plural = "s" * (len(peers) > 1)
            lines.append(
                f"device {device} waits at {op.name} for device{plural} {', '.join(named)}"
            )
        if len(stuck) > _DEVICES_NAMED:
            lines.append(f"and {len(stuck) - _DEVICES_NAMED} more devices wait")
        return "deadlock: " + ";\n          ".join(lines)
