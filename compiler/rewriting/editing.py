"""Edits that several collective rewrites make."""

from collections.abc import Container, Mapping

from ..ir import Instruction, tuple_shape
from ..ir.builder import Builder
from ..ir.splicing import Expansion
from .blocks import remake


def without_operands(
    collective: Instruction, results: Mapping[int, Instruction], builder: Builder
) -> Instruction:
    """The collective's value, with `results` for those operands and a collective for the rest."""
    shapes = collective.shape.leaves
    kept = [index for index in range(len(shapes)) if index not in results]
    values = dict(results)
    if kept:
        shape = tuple_shape(shapes[i] for i in kept) if len(kept) > 1 else shapes[kept[0]]
        rest = remake(collective, [collective.operands[i] for i in kept], shape, builder)
        rest.control_predecessors = collective.control_predecessors
        for place, index in enumerate(kept):
            values[index] = builder.element(rest, place) if len(kept) > 1 else rest
    if not collective.shape.is_tuple:
        return values[0]
    return builder.tuple([values[index] for index in range(len(shapes))])


def expansion_of(result: Instruction, known: Container[Instruction]) -> Expansion:
    """`result`, and the few instructions under it that are not `known`."""
    new: dict[Instruction, None] = {}

    def visit(op: Instruction) -> None:
        if op not in known and op not in new:
            for operand in op.operands:
                visit(operand)
            new[op] = None

    visit(result)
    return Expansion(list(new), result)
