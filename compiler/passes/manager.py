"""Runs passes in order, on copies, and verifies each result."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...common.errors import InputError
from ...common.units import format_bytes, format_time
from ..ir import Module
from ..ir.verifier import verify
from ..target import Costs
from .base import Context, Pass, Remark
from .registry import ANY_PROGRAM_PASSES, GLOBAL_PASSES
from .selection import PassList, Step, select


@dataclass(frozen=True)
class Stage:
    """One pass and the program after it. If nothing changed, `module` is the one that came in."""

    step: Pass
    module: Module
    remarks: tuple[Remark, ...]

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def changed(self) -> bool:
        return any(remark.kind == "changed" for remark in self.remarks)


def run_passes(module: Module, passes: PassList, costs: Costs) -> list[Stage]:
    """`module` stays as it is. A global one is partitioned before the first pass that needs it."""
    stages: list[Stage] = []
    for steps in select(passes):
        stages += _run(_latest(stages, module), steps, stages, costs)
    return stages


def partitioning_steps(module: Module, earlier: Sequence[Stage]) -> list[Pass]:
    """Whatever `earlier` has left undone on the way to a per-device program."""
    if module.partitioned is not False:
        return []
    done = [GLOBAL_PASSES.index(stage.name) for stage in earlier if stage.name in GLOBAL_PASSES]
    steps = select("partition")[0][max(done, default=-1) + 1 :]
    return [step for step in steps if not isinstance(step, list)]


def finish_partitioning(module: Module, earlier: Sequence[Stage], costs: Costs) -> list[Stage]:
    stages: list[Stage] = []
    for step in partitioning_steps(module, earlier):
        stages.append(_apply(step, _latest(stages, module), costs))
    return stages


def _latest(stages: Sequence[Stage], module: Module) -> Module:
    return stages[-1].module if stages else module


def _run(module: Module, steps: list[Step], earlier: list[Stage], costs: Costs) -> list[Stage]:
    stages: list[Stage] = []
    for index, step in enumerate(steps):
        if isinstance(step, list) or step.name not in (*GLOBAL_PASSES, *ANY_PROGRAM_PASSES):
            stages += finish_partitioning(_latest(stages, module), earlier + stages, costs)
        current = _latest(stages, module)
        if isinstance(step, list):
            return stages + _try(current, step, steps[index + 1 :], costs)
        stages.append(_apply(step, current, costs))
    return stages


def _try(module: Module, trial: list[Step], rest: list[Step], costs: Costs) -> list[Stage]:
    try:
        tried = _run(module, trial, [], costs)
    except InputError as refusal:
        refused = (Remark("note", "", f"not applied: {refusal}"),)
        stages = [Stage(step, module, refused) for step in trial if not isinstance(step, list)]
        return stages + _run(module, rest, [], costs)
    with_trial = tried + _run(_latest(tried, module), rest, [], costs)
    if not any(stage.changed for stage in tried):
        return with_trial
    without = _run(module, rest, [], costs)
    rewritten, plain = _latest(with_trial, module), _latest(without, module)
    with_s, without_s = costs.step_time_s(rewritten), costs.step_time_s(plain)
    if with_s >= without_s * (1 - 1e-9):  # rounding is no gain
        reason = f"the step takes {format_time(with_s)} with it, {format_time(without_s)} without"
    elif limit_bytes := _limit_broken(rewritten, plain, rest, costs):
        reason = f"with it, the program needs more than {format_bytes(limit_bytes)} of memory"
    else:
        return with_trial
    undone = (Remark("note", "", f"not applied: {reason}"),)
    return [Stage(s.step, module, undone if s.changed else s.remarks) for s in tried] + without


def _limit_broken(tried: Module, plain: Module, rest: list[Step], costs: Costs) -> float | None:
    """The device's memory if only `plain` fits it, or a pass's limit if `plain` comes closer."""
    limits = (getattr(step, "memory_limit", None) for step in rest)
    asked_bytes = min(filter(None, limits), default=None)
    limit_bytes: float = asked_bytes or costs.memory_capacity_bytes
    if (tried_bytes := costs.peak_memory_bytes(tried)) <= limit_bytes:
        return None
    plain_bytes = costs.peak_memory_bytes(plain)
    is_better = plain_bytes < tried_bytes if asked_bytes else plain_bytes <= limit_bytes
    return limit_bytes if is_better else None


def _apply(step: Pass, module: Module, costs: Costs) -> Stage:
    context = Context(costs)
    if step.name in GLOBAL_PASSES and module.partitioned is not False:
        return Stage(step, module, (Remark("skipped", "", "the program is per-device"),))
    stage = Stage(step, step.run(module.clone(), context), tuple(context.remarks))
    if not stage.changed:
        return Stage(step, module, stage.remarks)
    try:
        verify(stage.module)
    except InputError as error:
        raise AssertionError(f"{step.name} made an invalid program: {error}") from error
    return stage
