"""The chain of work, across devices, in which each link waited for the one before it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...common.arrays import Floats
from ...compiler.ir import Instruction
from ..engine.records import Run, Transfer
from ..plan import Compute
from ..simulation import Simulation
from .sources import Sources, op_class_of


class OpTime(NamedTuple):
    instruction: Instruction
    op_class: str
    time_s: float  # over all its executions on the path


@dataclass(frozen=True)
class ClassTime:
    op_class: str
    time_s: float


@dataclass(frozen=True)
class SourceTime:
    source: str | None
    time_s: float
    comm_s: float  # the part of `time_s` in transfers
    # Of the instruction that takes the longest:
    name: str
    op_class: str
    op_name: str | None


@dataclass(frozen=True)
class DeviceTime:
    device: int  # the first of its class
    time_s: float
    comm_s: float


class CriticalPath:
    def __init__(self, simulation: Simulation, sources: Sources) -> None:
        self._simulation = simulation
        self._sources = sources
        execution = simulation.execution
        self.records: list[Run | Transfer] = []
        record = execution.tracks[int(execution.finish_times_s.argmax())].last
        while record:
            self.records.append(record)
            record = record.after
        self.records.reverse()

    @property
    def length_s(self) -> float:
        return sum((record.end_s - record.start_s for record in self.records), 0.0)

    @cached_property
    def ops(self) -> list[OpTime]:
        """Longest first."""
        found = [*self._compute_ops(), *self._transfers]
        return sorted((op for op in found if op.time_s > 0), key=lambda op: -op.time_s)

    def _compute_ops(self) -> list[OpTime]:
        even_s: dict[Compute, float] = defaultdict(float)  # of runs at one speed throughout
        times_s: dict[Compute, Floats] = {}
        for run in self.records:
            if isinstance(run, Run):
                if run.times_s is None and run.speed_changes is None:
                    even_s[run.step] += run.end_s - run.start_s
                else:
                    times_s[run.step] = times_s.get(run.step, 0) + np.diff(run.boundaries_s())
        for step, time_s in even_s.items():
            times_s[step] = times_s.get(step, 0) + step.times_s * (time_s / (step.time_s or 1))
        costs = self._simulation.plan.costs
        return [
            OpTime(instruction, costs[instruction].op_class, time_s)
            for step, times in times_s.items()
            for instruction, time_s in zip(step.instructions, times.tolist(), strict=True)
        ]

    @cached_property
    def _transfers(self) -> list[OpTime]:
        times_s: dict[tuple[Instruction, str], float] = defaultdict(float)
        for record in self.records:
            if isinstance(record, Transfer):
                key = record.op.instruction, op_class_of(record.op)
                times_s[key] += record.end_s - record.start_s
        return [OpTime(*key, time_s) for key, time_s in times_s.items()]

    @cached_property
    def by_op_class(self) -> list[ClassTime]:
        times_s: dict[str, float] = defaultdict(float)
        for op in self.ops:
            times_s[op.op_class] += op.time_s
        return [ClassTime(*entry) for entry in sorted(times_s.items(), key=lambda e: -e[1])]

    @cached_property
    def by_source(self) -> list[SourceTime]:
        lines: dict[str, list[OpTime]] = defaultdict(list)
        for op in self.ops:
            lines[self._sources.of(op.instruction).location].append(op)
        transfers = set(self._transfers)
        found = [
            SourceTime(
                location or None,
                sum(op.time_s for op in ops),
                sum((op.time_s for op in ops if op in transfers), 0.0),
                ops[0].instruction.name,
                ops[0].op_class,
                self._sources.of(ops[0].instruction).op_name or None,
            )
            for location, ops in lines.items()
        ]
        return sorted(found, key=lambda line: -line.time_s)

    @cached_property
    def by_device(self) -> list[DeviceTime]:
        """A transfer counts for the device that arrived last."""
        times_s: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])  # compute, transfers
        for record in self.records:
            times_s[record.device_class][type(record) is Transfer] += record.end_s - record.start_s
        devices = self._simulation.engine.classes.devices
        found = [DeviceTime(int(devices[n]), sum(both), both[1]) for n, both in times_s.items()]
        return sorted(found, key=lambda entry: -entry.time_s)
