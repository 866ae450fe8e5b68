"""What an instruction is, and which line of the model it came from."""

from ...compiler.ir import Instruction, Module
from ...compiler.ir.source import Source, source_of
from ..network.communication import Communication

SEND_RECV = "send/recv"


def op_class_of(op: Communication) -> str:
    """A transfer has both ends, so which of them names it would be chance."""
    return SEND_RECV if op.is_send_recv else op.kind


class Sources:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._by_metadata: dict[str, Source] = {}  # unrolled layers repeat theirs
        self._by_caller: dict[Instruction, Source] = {}

    def of(self, instruction: Instruction) -> Source:
        """A fusion without a line of its own takes that of its last instruction with one."""
        own = self._own(instruction)
        if own.file or "calls" not in instruction.called:
            return own
        if instruction not in self._by_caller:
            inner = map(self.of, reversed(instruction.callee("calls").instructions))
            self._by_caller[instruction] = next((found for found in inner if found.file), own)
        return self._by_caller[instruction]

    def _own(self, instruction: Instruction) -> Source:
        metadata = instruction.attrs.get("metadata", "")
        if metadata not in self._by_metadata:
            self._by_metadata[metadata] = source_of(instruction, self._module)
        return self._by_metadata[metadata]
