"""The pass `while-loop-all-reduce-code-motion`."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from ..analysis.replication import Replication
from ..ir import Computation, Instruction, Module
from ..ir.attributes import integer
from ..ir.builder import Builder
from ..loops.editing import Expansion, splice
from ..rewriting.accumulators import Accumulator, find_accumulators, is_zero
from ..rewriting.blocks import remake
from ..rewriting.matching import inline_calls_to
from .base import Context


@dataclass(frozen=True)
class WhileLoopAllReduceCodeMotion:
    """Accumulate locally in a loop, and all-reduce once after it."""

    name: ClassVar[str] = "while-loop-all-reduce-code-motion"

    def run(self, module: Module, context: Context) -> Module:
        if not any(op.opcode == "while" for op in module.instructions(fused=False)):
            return module
        builder = Builder(module)
        inline_calls_to(["all-reduce"], module, builder)
        callers = Counter(c for op in module.instructions() if op.called for c in op.callees)
        # It is asked only about values that the rewrite does not change.
        original = Replication(module)
        for computation in module.computations(fused=False):
            expansions = {}
            for loop in [op for op in computation.instructions if op.opcode == "while"]:
                found, reasons = find_accumulators(loop, module, original)
                if callers[loop.callee("body")] > 1:
                    moved = (r for accumulator in found for r in accumulator.reductions)
                    found, reasons = [], dict.fromkeys(moved, "its loop body has several callers")
                for reduction, reason in reasons.items():
                    context.skipped(reduction.name, reason)
                if found:
                    expansions[loop] = _reduce_after(loop, found, builder)
                    _localise(loop, found, builder, context)
            splice(computation, expansions)
        return module


def _localise(
    loop: Instruction, found: list[Accumulator], builder: Builder, context: Context
) -> None:
    expansions = {}
    for reduction in dict.fromkeys(r for accumulator in found for r in accumulator.reductions):
        if reduction.shape.is_tuple:
            operands = builder.tuple(reduction.operands)
            expansions[reduction] = Expansion([operands], operands)
        else:
            expansions[reduction] = Expansion([], reduction.operands[0])
        context.changed(reduction.name, f"runs once, after {loop.name}")
    splice(loop.callee("body"), expansions)


def _reduce_after(loop: Instruction, found: list[Accumulator], builder: Builder) -> Expansion:
    """The loop starts from zeros, and the initial values are added to the reduced sums."""
    builder = builder.at(loop)
    state, slots = loop.operands[0], range(len(loop.shape.elements))
    is_tuple = state.opcode == "tuple"
    initial = state.operands if is_tuple else [builder.element(state, slot) for slot in slots]
    old = {state, *state.operands}
    starts = initial.copy()
    for accumulator in found:
        if not is_zero(initial[accumulator.slot]):
            starts[accumulator.slot] = builder.full(initial[accumulator.slot].shape, 0)
    local = loop.copy()
    local.operands = [builder.tuple(starts)]
    results = [builder.element(local, slot) for slot in slots]
    for accumulator in found:
        slot = accumulator.slot
        results[slot] = _reduced(results[slot], accumulator.reductions[0], builder)
        if starts[slot] is not initial[slot]:
            results[slot] = builder.binary("add", initial[slot], results[slot])
    result = builder.tuple(results)
    return Expansion(new_instructions(result, old), result)


def _reduced(total: Instruction, like: Instruction, builder: Builder) -> Instruction:
    """In the accumulator's type, so that no precision is lost."""
    reduction = remake(like, [total], total.shape, builder)
    if "channel_id" in reduction.attrs:
        reduction.attrs["channel_id"] = builder.fresh_channel()
    if like.callee("to_apply").root.shape.dtype != total.shape.dtype:
        reduction.called = {"to_apply": (builder.reducer("add", total.shape.dtype),)}
    return reduction
