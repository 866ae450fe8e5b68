"""The pass `collective-quantizer`."""

from dataclasses import dataclass
from typing import ClassVar

from ..ir import Instruction, Module
from ..ir.builder import Builder
from ..ir.shape import ELEMENT_BITS
from ..rewriting.blocks import REARRANGING, remake
from ..rewriting.matching import Uses, collectives_in, why_fixed
from .base import Context


@dataclass(frozen=True)
class CollectiveQuantizer:
    """Gather or exchange data in the narrower type of a neighbouring convert."""

    name: ClassVar[str] = "collective-quantizer"

    def run(self, module: Module, context: Context) -> Module:
        builder = Builder(module)
        for computation, collectives in collectives_in(module, ["all-gather", "all-to-all"]):
            uses = Uses(computation)
            replacements = {}
            for collective in collectives:
                if why_fixed(collective) or collective in uses.tied:
                    continue
                chain = uses.chain(collective, lambda op: op.opcode in REARRANGING)
                before, after = collective.operands[0], uses.sole_user(chain[-1])
                if after and _bits_gained(after) < 0:
                    narrow = builder.at(after).convert(before, after.shape.dtype)
                    replacements[after] = _retyped(chain, narrow, builder)
                elif _bits_gained(before) > 0:
                    narrow = before.operands[0]
                    moved = _retyped([collective], narrow, builder)
                    replacements[collective] = remake(before, [moved], collective.shape, builder)
                else:
                    continue
                message = f"moves {narrow.shape.dtype} in place of {collective.shape.dtype}"
                context.changed(collective.name, message)
            computation.replace(replacements)
        return module


def _bits_gained(op: Instruction) -> int:
    if op.opcode != "convert":
        return 0
    return ELEMENT_BITS[op.shape.dtype] - ELEMENT_BITS[op.operands[0].shape.dtype]


def _retyped(chain: list[Instruction], value: Instruction, builder: Builder) -> Instruction:
    """The chain again, on a value of another type."""
    for op in chain:
        value = remake(op, [value], op.shape.with_dtype(value.shape.dtype), builder)
        value.name = op.name
    return value
