"""An unfused computation as the compiler sees it before fusing.

Calls are inlined; tuples, copies and reshapes are looked through; repeated work is done once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from enum import IntEnum

from ...compiler.ir import Computation, Instruction, Module, Shape, opcodes
from .library import VIEW_TARGETS, target_of
from .operations import DOT_OPCODES, FLOP_OPCODES, MOVING_OPCODES

# A callee with several callers is inlined up to this many instructions, which bounds the graph.
_MAX_SHARED_CALLEE = 400


class Role(IntEnum):
    LOOP = 0  # can be computed inside the kernel of any user
    ROOT = 1  # can take loop ops into its kernel, but must store its result
    LIBRARY = 2  # reads and writes memory only
    EFFECT = 3  # likewise, and runs even if nothing uses it
    GIVEN = 4  # in memory at no cost


class Node:
    """One array, or the several results of one op. Fusion fills in the later fields."""

    __slots__ = (
        "inputs",
        "instruction",
        "kernels",
        "operands",
        "role",
        "shape",
        "stage",
        "stored",
        "uses",
    )

    def __init__(self, instruction: Instruction, role: Role, operands: list[Node]) -> None:
        self.instruction = instruction
        self.shape: Shape = instruction.shape
        self.role = role
        self.operands = operands
        self.uses = 0
        self.stored = role is not Role.LOOP
        self.stage = 0
        self.inputs: frozenset[Node] = _NONE
        self.kernels: frozenset[Node] = _NONE


_NONE: frozenset[Node] = frozenset()
Value = Node | tuple["Value", ...]

VIEW_OPCODES = frozenset({"bitcast", "bitcast-convert", "copy", "domain", "reshape"})
_ROLES = {
    **dict.fromkeys(opcodes.ELEMENTWISE | MOVING_OPCODES | {"gather", "map"}, Role.LOOP),
    **dict.fromkeys(("dynamic-update-slice", "reduce", "reduce-window", "scatter"), Role.ROOT),
    **dict.fromkeys(DOT_OPCODES | {"convolution", "fft", "select-and-scatter"}, Role.LIBRARY),
    **dict.fromkeys(("rng-bit-generator", "sort", "topk"), Role.LIBRARY),
    **dict.fromkeys(("constant", "parameter", "partition-id", "replica-id"), Role.GIVEN),
}
_PLAIN_OPCODES = (FLOP_OPCODES | opcodes.TRANSCENDENTAL) - {"compare", "reduce-precision"}


def inlined_callees(computations: list[Computation]) -> set[Computation]:
    """Of computations in callee-first order, those whose every use is a call to be inlined."""
    calls: Counter[Computation] = Counter()
    others: set[Computation] = set()
    sizes: dict[Computation, int] = {}
    for computation in computations:
        sizes[computation] = len(computation.instructions)
        for instruction in computation.instructions:
            if not instruction.called:
                continue
            if instruction.opcode == "call":
                callee = instruction.callee("to_apply")
                calls[callee] += 1
                sizes[computation] += sizes[callee]
            else:
                others.update(instruction.callees)
    return {c for c, n in calls.items() if n == 1 or sizes[c] <= _MAX_SHARED_CALLEE} - others


class Dataflow:
    """The nodes of one computation, each after its operands."""

    def __init__(self, computation: Computation, inlined: set[Computation], merge: bool) -> None:
        self.nodes: list[Node] = []
        self.repeats: dict[Instruction, Instruction] = {}  # to the first that did the same
        self._inlined = inlined
        self._known: dict[Hashable, Node] | None = {} if merge else None
        self.results = _flatten([self._walk(computation, None)])

    def _walk(self, computation: Computation, arguments: list[Value] | None) -> Value:
        values: dict[Instruction, Value] = {}
        for instruction in computation.instructions:
            opcode = instruction.opcode
            if opcode in VIEW_OPCODES:
                values[instruction] = values[instruction.operands[0]]
                continue
            operands = [values[operand] for operand in instruction.operands]
            value: Value
            if opcode == "tuple":
                value = tuple(operands)
            elif opcode == "get-tuple-element" and isinstance(operands[0], tuple):
                value = operands[0][int(instruction.attrs["index"])]
            elif opcode == "parameter" and arguments is not None:
                value = arguments[int(instruction.literal)]
            elif opcode == "call" and instruction.callee("to_apply") in self._inlined:
                value = self._walk(instruction.callee("to_apply"), operands)
            elif opcode == "custom-call" and operands and target_of(instruction) in VIEW_TARGETS:
                value = operands[0]
            else:
                value = self._node(instruction, operands)
            values[instruction] = value
        return values[computation.root]

    def _node(self, instruction: Instruction, values: list[Value]) -> Node:
        opcode = instruction.opcode
        role = _ROLES.get(opcode, Role.GIVEN if opcode == "get-tuple-element" else Role.EFFECT)
        operands = _flatten(values)
        known = self._known if role is not Role.EFFECT and opcode != "parameter" else None
        if known is not None:
            if opcode in _PLAIN_OPCODES:
                key: Hashable = (opcode, instruction.shape.dtype, *operands)
            else:
                key = (opcode, *operands, *_details(instruction))
            if node := known.get(key):
                self.repeats[instruction] = node.instruction
                return node
        node = Node(instruction, role, operands)
        self.nodes.append(node)
        if known is not None:
            known[key] = node
        return node


def _details(instruction: Instruction) -> list[Hashable]:
    """All that tells two ops on the same arrays apart."""
    details: list[Hashable] = [instruction.shape.text, instruction.literal]
    details += [operand.shape.dims for operand in instruction.operands]
    details += [item for item in instruction.attrs.items() if item[0] != "metadata"]
    if instruction.called:
        for callee in instruction.callees:
            is_simple = callee.root.opcode in _PLAIN_OPCODES and len(callee.instructions) == 3
            details.append(callee.root.opcode if is_simple else callee)
    elif "..." in instruction.literal:
        details.append(instruction)
    return details


def _flatten(values: list[Value]) -> list[Node]:
    nodes: list[Node] = []
    for value in values:
        if isinstance(value, Node):
            nodes.append(value)
        else:
            nodes += _flatten(list(value))
    return nodes


def is_compiled(module: Module, computations: list[Computation]) -> bool:
    """Whether a back end has already chosen the program's kernels."""
    if "T(" in module.entry.root.shape.text:
        return True
    return any(
        i.opcode == "fusion" or (i.opcode == "custom-call" and target_of(i).startswith("__cu"))
        for computation in computations
        for i in computation.instructions
    )
