"""Finds the elements of a loop's state that only add up all-reduced values."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ..analysis.reductions import reduction_opcode
from ..analysis.replication import Replication
from ..ir import Computation, Instruction, Module
from ..ir.attributes import flag, integer
from ..ir.groups import device_groups
from ..ir.literal import literal_value
from .matching import Uses, peers_of

# Ops that are linear in the operands at these places while the other operands are held fixed.
_LINEAR = {
    **dict.fromkeys(("add", "concatenate", "subtract"), slice(None)),
    **dict.fromkeys(("bitcast", "convert", "copy", "divide", "dynamic-slice"), slice(1)),
    **dict.fromkeys(("negate", "reshape", "reverse", "slice", "transpose"), slice(1)),
    "multiply": slice(None),  # in either one
    "select": slice(1, None),
}
_NOT_ACCUMULATED = "it does not just feed a sum that the loop carries"


@dataclass(frozen=True)
class Accumulator:
    slot: int  # in the loop's state
    terms: list[Instruction]  # all-reduces, or elements of variadic ones


def reduction_of(term: Instruction) -> Instruction:
    return term.operands[0] if term.opcode == "get-tuple-element" else term


def is_zero(value: Instruction) -> bool:
    while value.opcode in ("broadcast", "convert", "copy", "reshape"):
        value = value.operands[0]
    literal = literal_value(value) if value.opcode == "constant" else None
    return literal is not None and not literal.any()


class Accumulators:
    """Of one loop. `reasons` tells why each other all-reduce of its body has to stay."""

    def __init__(
        self, loop: Instruction, module: Module, replication: Callable[[], Replication]
    ) -> None:
        body, self._condition = loop.callee("body"), loop.callee("condition")
        self._module, self._replication = module, replication
        self._uses = Uses(body)
        self._position = {op: position for position, op in enumerate(body.instructions)}
        self._reduced: set[Instruction] = set()
        for op in body.instructions:
            linear = op.operands[_LINEAR.get(op.opcode, slice(0))]
            if _is_term(op) or not self._reduced.isdisjoint(linear):
                self._reduced.add(op)
        self.found: list[Accumulator] = []
        self.reasons = {i: _NOT_ACCUMULATED for i in body.instructions if i.opcode == "all-reduce"}
        reads, tested = _reads(body), _reads(self._condition)
        if body.root.opcode != "tuple" or reads is None or tested is None:
            return
        for slot, output in enumerate(body.root.operands):
            if output in self._reduced and reads[slot] and not tested[slot]:
                self._examine(slot, output, reads[slot])
        for accumulator in self.found:
            for term in accumulator.terms:
                self.reasons.pop(reduction_of(term), None)

    def _examine(self, slot: int, output: Instruction, reads: set[Instruction]) -> None:
        inputs = self._linear_inputs(output, reads)
        if inputs is None or _weight_of(reads, inputs) != 1:
            return
        terms = [op for op in inputs if _is_term(op)]
        factors = [o for op, ins in inputs.items() if ins for o in op.operands if o not in ins]
        reason = self._why_seen(inputs, reads, output) or self._why_unequal(terms, factors)
        if reason:
            self.reasons |= {reduction_of(term): reason for term in terms}
        else:
            self.found.append(Accumulator(slot, terms))

    def _linear_inputs(
        self, output: Instruction, reads: set[Instruction]
    ) -> dict[Instruction, list[Instruction]] | None:
        """`output` as a linear function of terms, `reads` and zeros, in program order."""
        inputs: dict[Instruction, list[Instruction]] = {}
        pending = [output]
        while pending:
            op = pending.pop()
            if op in inputs:
                continue
            if op in reads or _is_term(op) or is_zero(op):
                inputs[op] = []
                continue
            linear = op.operands[_LINEAR.get(op.opcode, slice(0))]
            if op.opcode == "multiply":
                linear = [o for o in linear if o in self._reduced and linear.count(o) == 1][:1]
            if not linear or _rounds_or_wraps(op):
                return None
            inputs[op] = linear
            pending += linear
        return dict(sorted(inputs.items(), key=lambda item: self._position[item[0]]))

    def _why_seen(
        self,
        inputs: dict[Instruction, list[Instruction]],
        reads: set[Instruction],
        output: Instruction,
    ) -> str | None:
        """Values that will hold one device's share must not be seen from outside the sum."""
        uses = self._uses
        for op in sorted({*inputs, *reads}, key=self._position.__getitem__):
            if is_zero(op):
                continue
            if op in uses.tied or (_is_term(op) and reduction_of(op) in uses.tied):
                return f"a control edge holds {op.name} in place"
            for user in uses.users[op]:
                allowed = [output] if user is uses.root else inputs.get(user, [])
                if user.operands.count(op) > allowed.count(op):
                    return f"{user.name} also reads {op.name}"
            if _is_term(op) and op.opcode != "all-reduce" and not self._is_only_reader(op):
                return f"more than {op.name} reads that element"
        return None

    def _is_only_reader(self, element: Instruction) -> bool:
        return all(
            user is element
            or (user.opcode == element.opcode and user.attrs["index"] != element.attrs["index"])
            for user in self._uses.users[element.operands[0]]
        )

    def _why_unequal(self, terms: list[Instruction], factors: list[Instruction]) -> str | None:
        reductions = [reduction_of(term) for term in terms]
        if any(reduction_opcode(r) != "add" or flag(r, "constrain_layout") for r in reductions):
            return "it is no plain sum, or its layout is constrained"
        if len({peers_of(reduction, self._module) for reduction in reductions}) > 1:
            return "its accumulator also takes sums over other groups"
        groups = device_groups(reductions[0], self._module)
        if not self._replication().is_equal_within(self._condition.root, groups):
            return "the devices of a group may not make the same number of trips"
        for factor in factors:
            if not self._replication().is_equal_within(factor, groups):
                return f"{factor.name} may differ within a group"
        return None


def _is_term(op: Instruction) -> bool:
    return reduction_of(op).opcode == "all-reduce" and not op.shape.is_tuple


def _rounds_or_wraps(op: Instruction) -> bool:
    """Whether it fails to commute with a sum by more than floating-point rounding."""
    types = {op.shape.dtype, op.operands[-1].shape.dtype}
    changes_type = op.opcode in ("bitcast", "convert") and len(types) > 1
    if op.opcode == "divide" or (changes_type and op.opcode == "convert"):
        return not types <= {"bf16", "f16", "f32", "f64"}
    return changes_type


def _reads(computation: Computation) -> dict[int, set[Instruction]] | None:
    """Who takes each element out of the state. None if the state is also used whole."""
    (state,) = computation.parameters
    users = computation.users()
    reads: dict[int, set[Instruction]] = defaultdict(set)
    for user in users[state]:
        if user.opcode != "get-tuple-element":
            return None
        if users[user] or user is computation.root:
            reads[integer(user, "index")].add(user)
    return reads


def _weight_of(reads: set[Instruction], inputs: dict[Instruction, list[Instruction]]) -> float:
    """How many times the last of `inputs` holds the old sum. NaN if it holds it in another form."""
    weights: dict[Instruction, float] = {}
    for op, operands in inputs.items():
        given = [weights[operand] for operand in operands]
        if not any(given):
            weight = float(op in reads)
        elif op.opcode in ("add", "subtract"):
            weight = given[0] + (given[1] if op.opcode == "add" else -given[1])
        elif op.opcode in ("convert", "copy", "reshape", "select") and len(set(given)) == 1:
            weight = given[0]
        else:
            weight = math.nan
        weights[op] = weight
    return weight
