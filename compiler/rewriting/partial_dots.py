"""A dot that is cut into blocks along one of its dimensions."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..ir import Instruction
from ..ir.attributes import AxisPair, dot_axes
from ..ir.builder import Builder
from .blocks import Start, block_of, block_shape, remake


@dataclass(frozen=True)
class DotCut:
    """Where the cut dimension lies in each operand and in the result, if it is there at all."""

    dot: Instruction
    operands: AxisPair
    result: int | None

    def partial(
        self, given: Mapping[int, Instruction], count: int, start: Start, builder: Builder
    ) -> Instruction:
        """One of `count` partial dots. `given` holds the blocks that exist already, by operand."""
        operands = [
            given.get(side)
            or (whole if axis is None else block_of(whole, axis, count, start, builder))
            for side, (whole, axis) in enumerate(zip(self.dot.operands, self.operands, strict=True))
        ]
        shape = self.dot.shape
        if self.result is not None:
            shape = block_shape(shape, self.result, count)
        return remake(self.dot, operands, shape, builder)


def cuts_of(dot: Instruction) -> list[DotCut]:
    """One for each dimension of the result, in order, then one for each contracted pair."""
    kept, contracted = dot_axes(dot)
    return [
        *(DotCut(dot, pair, axis) for axis, pair in enumerate(kept)),
        *(DotCut(dot, pair, None) for pair in contracted),
    ]
