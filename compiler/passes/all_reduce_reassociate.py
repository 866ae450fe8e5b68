"""The pass `all-reduce-reassociate`."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from ..analysis.reductions import reduction_opcode
from ..analysis.symbolic_values import REORDERABLE
from ..ir import Computation, Instruction, Module
from ..ir.builder import Builder
from ..loops.editing import Expansion, splice
from ..rewriting.matching import Uses, collectives_in, inline_calls_to, kind_of, why_fixed
from .base import Context

_OPCODES = ("all-reduce", "reduce-scatter")


@dataclass(frozen=True)
class AllReduceReassociate:
    """Turn a sum of all-reduces, or of reduce-scatters, into one of a local sum."""

    name: ClassVar[str] = "all-reduce-reassociate"

    def run(self, module: Module, context: Context) -> Module:
        builder = Builder(module)
        inline_calls_to(_OPCODES, module, builder)
        for computation, collectives in collectives_in(module, _OPCODES):
            totals = _totals(computation)
            terms: dict[Hashable, list[Instruction]] = defaultdict(list)
            for term in collectives:
                total = totals.get(term)
                if total and not why_fixed(term) and reduction_opcode(term) == total.opcode:
                    terms[total, kind_of(term, module)].append(term)
            expansions: dict[Instruction, Expansion] = {}
            absorbed: set[Instruction] = set()
            for *others, last in (found for found in terms.values() if len(found) > 1):
                expansions |= _merge([*others, last], totals[last].opcode, builder)
                absorbed.update(others)
                context.changed(last.name, f"also does the work of {len(others)} before it")
            splice(computation, expansions | _without(absorbed, computation))
        return module


def _totals(computation: Computation) -> dict[Instruction, Instruction]:
    """For each value that is only a term, the whole sum (or maximum, or ...) that it is part of."""
    uses = Uses(computation)
    totals: dict[Instruction, Instruction] = {}
    for value in reversed(computation.instructions):
        user = uses.sole_user(value)
        if user is None or user.operands.count(value) > 1:
            continue
        outer = totals.get(user)
        if outer and user.opcode in ("copy", outer.opcode):
            totals[value] = outer
        elif user.opcode in REORDERABLE:
            totals[value] = user
    return totals


def _merge(terms: list[Instruction], opcode: str, builder: Builder) -> dict[Instruction, Expansion]:
    """Each operand joins the local sum where its collective stood, so none lives longer."""
    so_far = terms[0].operands[0]
    expansions = {terms[0]: Expansion([], so_far)}
    for term in terms[1:]:
        so_far = builder.at(term).binary(opcode, so_far, term.operands[0])
        expansions[term] = Expansion([so_far], so_far)
    merged = terms[-1].copy()
    merged.operands = [so_far]
    return expansions | {terms[-1]: Expansion([so_far, merged], merged)}


def _without(absorbed: set[Instruction], computation: Computation) -> dict[Instruction, Expansion]:
    """Takes terms out of their sums."""
    gone, expansions = set(absorbed), {}
    for op in computation.instructions if absorbed else ():
        if not gone.isdisjoint(op.operands):
            left = [operand for operand in op.operands if operand not in gone]
            expansions[op] = Expansion([], (left or op.operands)[0])
            if not left:
                gone.add(op)
    return expansions
