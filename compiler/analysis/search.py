"""Looks for an instruction in all that another one calls."""

from collections.abc import Callable

from ..ir import Computation, Instruction


class Search:
    """Finds an instruction that passes a test, looking into callees. Each is searched once."""

    def __init__(self, test: Callable[[Instruction], bool]) -> None:
        self._test = test
        self._found: dict[Computation, Instruction | None] = {}

    def at(self, instruction: Instruction) -> Instruction | None:
        return instruction if self._test(instruction) else self.below(instruction)

    def below(self, instruction: Instruction) -> Instruction | None:
        for callee in instruction.callees:
            if callee not in self._found:
                self._found[callee] = next(filter(None, map(self.at, callee.instructions)), None)
            if self._found[callee]:
                return self._found[callee]
        return None
