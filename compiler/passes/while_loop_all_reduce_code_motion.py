"""The pass `while-loop-all-reduce-code-motion`."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from ..analysis.replication import Replication
from ..ir import Instruction, Module
from ..ir.attributes import integer
from ..ir.builder import Builder
from ..loops.editing import Expansion, splice
from ..rewriting.accumulators import Accumulator, Accumulators, is_zero, reduction_of
from ..rewriting.blocks import remake
from ..rewriting.editing import expansion_of, without_operands
from ..rewriting.matching import inline_calls_to
from .base import Context

# A sum over several mesh axes is a chain of all-reduces, and each sweep moves the last of them.
_MAX_SWEEPS = 8


@dataclass(frozen=True)
class WhileLoopAllReduceCodeMotion:
    """Accumulate locally in a loop, and all-reduce once after it.

    A summing all-reduce moves if its result is only added to an element of the loop's state that
    nothing else in the loop reads, as in gradient accumulation. Linear ops may lie between. Their
    factors, predicates and offsets, and the trip count, must provably be equal within each group.
    """

    name: ClassVar[str] = "while-loop-all-reduce-code-motion"

    def run(self, module: Module, context: Context) -> Module:
        if not any(op.opcode == "while" for op in module.instructions(fused=False)):
            return module
        builder = Builder(module)
        inline_calls_to(["all-reduce"], module, builder)
        for _ in range(_MAX_SWEEPS):
            has_moved, reasons = _sweep(module, builder, context)
            if not has_moved:
                break
        for reduction, reason in reasons.items():
            context.skipped(reduction.name, reason)
        return module


def _sweep(
    module: Module, builder: Builder, context: Context
) -> tuple[bool, dict[Instruction, str]]:
    """Whether anything moved, and why the rest did not. Inner loops go first."""
    callers = Counter(c for op in module.instructions(fused=False) for c in op.callees)
    # It is made before the first move, and asked only about values that moves do not change.
    replication = cache(lambda: Replication(module))
    has_moved = False
    reasons: dict[Instruction, str] = {}
    for computation in module.computations(fused=False):
        expansions, known = {}, set(computation.instructions)
        for loop in [op for op in computation.instructions if op.opcode == "while"]:
            body = loop.callee("body")
            reductions = [op for op in body.instructions if op.opcode == "all-reduce"]
            if callers[body] > 1:
                reasons |= dict.fromkeys(reductions, "several loops share its body")
            elif reductions:
                accumulators = Accumulators(loop, module, replication)
                reasons |= accumulators.reasons
                if accumulators.found:
                    result = _reduce_after(loop, accumulators.found, builder.at(loop))
                    expansions[loop] = expansion_of(result, known)
                    _keep_local(loop, accumulators.found, builder, context)
        splice(computation, expansions)
        if expansions:
            has_moved = True
            made = (op for expansion in expansions.values() for op in expansion.instructions)
            elements = [op for op in made if op.opcode == "get-tuple-element"]
            computation.remove_unused([*elements, *(loop.operands[0] for loop in expansions)])
    return has_moved, reasons


def _keep_local(
    loop: Instruction, found: list[Accumulator], builder: Builder, context: Context
) -> None:
    local: dict[Instruction, dict[int, Instruction]] = defaultdict(dict)
    for term in (term for accumulator in found for term in accumulator.terms):
        reduction, index = reduction_of(term), integer(term, "index")
        local[reduction][index] = reduction.operands[index]
    body = loop.callee("body")
    known = set(body.instructions)
    expansions: dict[Instruction, Expansion] = {}
    for reduction, values in local.items():
        expansions[reduction] = expansion_of(without_operands(reduction, values, builder), known)
        count = len(reduction.operands)
        part = f" for {len(values)} of its {count} operands" if len(values) < count else ""
        context.changed(reduction.name, f"runs once, after {loop.name}{part}")
    splice(body, expansions)


def _reduce_after(loop: Instruction, found: list[Accumulator], builder: Builder) -> Instruction:
    """The loop starts from zeros, and the initial values are added to the reduced sums."""
    state, slots = loop.operands[0], range(len(loop.shape.elements))
    is_tuple = state.opcode == "tuple"
    initial = state.operands if is_tuple else [builder.element(state, slot) for slot in slots]
    starts = initial.copy()
    for accumulator in found:
        if not is_zero(initial[accumulator.slot]):
            starts[accumulator.slot] = builder.full(initial[accumulator.slot].shape, 0)
    local = loop.copy()
    local.operands = [builder.tuple(starts)]
    results = [builder.element(local, slot) for slot in slots]
    for accumulator in found:
        slot = accumulator.slot
        results[slot] = _reduced(results[slot], reduction_of(accumulator.terms[0]), builder)
        if starts[slot] is not initial[slot]:
            results[slot] = builder.binary("add", initial[slot], results[slot])
    return builder.tuple(results)


def _reduced(total: Instruction, like: Instruction, builder: Builder) -> Instruction:
    """In the accumulator's type, so that no precision is lost."""
    reduction = remake(like, [total], total.shape, builder)
    if "channel_id" in reduction.attrs:
        reduction.attrs["channel_id"] = builder.fresh_channel()
    if like.callee("to_apply").root.shape.dtype != total.shape.dtype:
        reduction.called = {"to_apply": (builder.reducer("add", total.shape.dtype),)}
    return reduction
