"""What an all-reduce or a reduce-scatter computes."""

from ..ir import Instruction
from ..sharding.reducers import reducer_opcodes


def reduction_opcode(collective: Instruction) -> str | None:
    """The one commutative op that it applies, if it does nothing else, not even a conversion."""
    if "to_apply" not in collective.called:
        return None
    types = [operand.shape.dtype for operand in collective.operands]
    if types != [leaf.dtype for leaf in collective.shape.leaves]:
        return None
    opcodes = reducer_opcodes(collective.callee("to_apply")) or ()
    return opcodes[0] if len(opcodes) == 1 else None
