"""A class of devices runs its steps in program order."""

from collections import defaultdict, deque
from collections.abc import Generator, Hashable
from dataclasses import dataclass

import numpy as np
import simpy

from ...compiler.analysis.control_flow import Decisions
from ...compiler.ir import Computation, Instruction
from ..plan import Compute, Copy, Enter, Issue, Plan, Spawn, Wait
from .collectives import CollectiveEngine, Future, Port
from .records import COMPUTE_STREAM, Run, Stall, Track, Transfer
from .sharing import Progress

Process = Generator[simpy.Event, None, None]


@dataclass(frozen=True)
class Speed:
    """How long a device computes, against its op costs."""

    factor: float
    can_be_slowed: bool  # by transfers in flight
    jitter_sigma: float = 0.0
    random: np.random.Generator | None = None


@dataclass
class _Thread:
    """The compute stream, or an asynchronous call beside it."""

    stream: str
    last: Run | Transfer | None = None


class DeviceProcess:
    def __init__(
        self, engine: CollectiveEngine, port: Port, plan: Plan, path: Decisions, speed: Speed
    ) -> None:
        self.track = Track()
        self.port = port
        self.waits: dict[str, tuple[Instruction, Future]] = {}  # by stream
        self._env = engine.env
        self._engine = engine
        self._plan = plan
        self._speed = speed
        self._decisions = {instruction: iter(made) for instruction, made in path.items()}
        self._started: dict[Hashable, deque[tuple[Instruction, Future]]] = defaultdict(deque)
        self._last_copy: Run | None = None
        self._env.process(self._main())

    def _main(self) -> Process:
        thread = _Thread(COMPUTE_STREAM)
        yield from self._execute(self._plan.module.entry, thread)
        for started in list(self._started.values()):  # work that no done awaits must still end
            while started:
                yield from self._wait(*started.popleft(), thread)
        self.port.set_computing(False)
        self.track.finish_s, self.track.last = self._env.now, thread.last

    def _execute(self, computation: Computation, thread: _Thread) -> Process:
        for step in self._plan.steps[computation]:
            if isinstance(step, Compute):
                yield self._compute(step, thread)
                self._end_compute(thread)
            elif isinstance(step, Issue):
                future = self._issue(step, thread)
                if step.blocks:
                    yield from self._wait(step.op.instruction, future, thread)
            elif isinstance(step, Wait):
                if started := self._started[step.channel]:
                    yield from self._wait(step.instruction, started.popleft()[1], thread)
            elif isinstance(step, Enter):
                yield from self._enter(step.instruction, thread)
            elif isinstance(step, Copy):
                self._copy(step, thread)
            else:
                self._spawn(step, thread)

    def _enter(self, instruction: Instruction, thread: _Thread) -> Process:
        if instruction.opcode == "while":
            condition, body = instruction.callee("condition"), instruction.callee("body")
            for _ in range(next(self._decisions[instruction])):
                yield from self._execute(condition, thread)
                yield from self._execute(body, thread)
            yield from self._execute(condition, thread)
        elif instruction.opcode == "conditional":
            yield from self._execute(
                instruction.branches[next(self._decisions[instruction])], thread
            )
        else:
            yield from self._execute(instruction.callees[0], thread)

    def _new_run(self, step: Compute, stream: str, after: Run | Transfer | None) -> Run:
        speed = self._speed
        run = Run(step, self.port.index, stream, self._env.now, after)
        run.work_s = step.time_s * speed.factor
        if speed.random:
            sigma = speed.jitter_sigma  # log-normal with mean 1
            factors = speed.random.lognormal(-(sigma**2) / 2, sigma, len(step.times_s))
            run.times_s = step.times_s * factors
            run.work_s = float(run.times_s.sum()) * speed.factor
        self.track.runs.append(run)
        return run

    def _compute(self, step: Compute, thread: _Thread) -> simpy.Event:
        run = thread.last = self._new_run(step, thread.stream, thread.last)
        if thread.stream != COMPUTE_STREAM:
            return self._env.timeout(run.work_s)
        self.port.set_computing(True)
        if not self._speed.can_be_slowed:
            return self._env.timeout(run.work_s)
        finished = self._env.event()

        def finish() -> None:
            self.port.compute = None
            finished.succeed()

        self.port.compute = run, Progress(self._env, run.work_s, finish)
        self.port.adjust_compute(run.start_s)
        return finished

    def _end_compute(self, thread: _Thread) -> None:
        assert thread.last
        thread.last.end_s = self._env.now

    def _issue(self, step: Issue, thread: _Thread) -> Future:
        # What an asynchronous call posts is one group, whose parts progress together.
        queues = not step.blocks and thread.stream == COMPUTE_STREAM
        future = self._engine.post(self.port, step.op, step.blocks, queues, thread.last)
        if future.post and not future.done.triggered:
            self.track.posts.append(future.post)
        if step.channel is not None:
            self._started[step.channel].append((step.op.instruction, future))
        return future

    def _copy(self, step: Copy, thread: _Thread) -> None:
        run = self._new_run(step.work, "copy", thread.last)
        if self._last_copy and self._last_copy.end_s > run.start_s:
            run.start_s, run.after = self._last_copy.end_s, self._last_copy
        done = self._env.timeout(run.start_s - self._env.now + run.work_s)
        run.end_s = self._env.now + (run.start_s - self._env.now + run.work_s)
        self._last_copy = run
        self._started[step.channel].append((step.work.instructions[0], Future(done, run)))

    def _spawn(self, step: Spawn, parent: _Thread) -> None:
        thread = _Thread("async", parent.last)

        def run() -> Process:
            yield from self._execute(step.instruction.callees[0], thread)
            future.after = thread.last

        future = Future(self._env.process(run()), parent.last)
        self._started[step.channel].append((step.instruction, future))

    def _wait(self, instruction: Instruction, future: Future, thread: _Thread) -> Process:
        if future.done.processed:
            return
        start_s, is_main = self._env.now, thread.stream == COMPUTE_STREAM
        if is_main:
            self.port.set_computing(False)
        self.waits[thread.stream] = instruction, future
        yield future.done
        self.waits.pop(thread.stream, None)
        if self._env.now > start_s:
            thread.last = future.after
            if is_main or future.post:
                self.track.stalls.append(Stall(instruction, start_s, self._env.now, future.post))
