"""Which collective-permutes can become send/recv."""

from ...common.units import format_bytes
from ..ir import Computation, Instruction, Module
from .pairs import pairs_of


def is_permute(instruction: Instruction) -> bool:
    return instruction.opcode in ("collective-permute", "collective-permute-start")


def computations_in_loops(module: Module) -> set[Computation]:
    """Loop bodies, and what they call."""
    found: set[Computation] = set()
    for computation in reversed(module.computations(fused=False)):
        for instruction in computation.instructions:
            if instruction.opcode == "while":
                found.add(instruction.callee("body"))
            elif instruction.opcode == "call" and computation in found:
                found.update(instruction.callees)
    return found


def why_not_decomposed(permute: Instruction, threshold_bytes: int) -> str | None:
    pairs = pairs_of(permute)
    if permute.opcode != "collective-permute":
        return "it is asynchronous already"
    if len(permute.operands) != 1 or permute.shape.is_tuple:
        return "it does not move a single array"
    if not len(pairs):
        return "it has no pairs"
    if (pairs[:, 0] == pairs[:, 1]).any():
        return "a device sends to itself, which send/recv on one stream cannot do"
    return why_too_small(permute, threshold_bytes)


def why_too_small(collective: Instruction, threshold_bytes: int) -> str | None:
    """Its size is that of its operands or its result, whichever is larger."""
    operand_bytes = sum(operand.shape.size_bytes for operand in collective.operands)
    size_bytes = max(operand_bytes, collective.shape.size_bytes)
    if size_bytes >= threshold_bytes:
        return None
    return f"{format_bytes(size_bytes)} is under the threshold of {format_bytes(threshold_bytes)}"
