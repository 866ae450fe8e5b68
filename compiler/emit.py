"""Prints a program in either dialect."""

from dataclasses import replace
from typing import Literal

from .hlo.printer import print_hlo
from .ir import Instruction, Module
from .ir.attributes import ints, ints_text
from .ir.builder import Builder


def print_program(module: Module, emit: Literal["hlo", "stablehlo"] | None = None) -> str:
    """In the dialect that came in, unless `emit` names one.

    Raises `InputError` for a program that StableHLO cannot express.
    """
    if (emit or module.dialect) == "stablehlo":
        from .stablehlo.writers import print_stablehlo

        return print_stablehlo(module)
    if module.partitioned is False or any(map(_grows_a_dimension, module.instructions())):
        module = module.clone()
        _squeeze_broadcasts(module)
    if module.partitioned is False:
        from .stablehlo.to_hlo import export_shardings

        export_shardings(module)
    return print_hlo(module)


def _grows_a_dimension(op: Instruction) -> bool:
    return op.opcode == "broadcast" and op.operands[0].shape.dims != tuple(
        op.shape.dims[axis] for axis in ints(op, "dimensions")
    )


def _squeeze_broadcasts(module: Module) -> None:
    """StableHLO lets a dimension of size 1 grow. In HLO a reshape has to remove it first."""
    builder = Builder(module)
    for computation in module.computations():
        growing = list(filter(_grows_a_dimension, computation.instructions))
        for op in growing:
            (operand,), targets = op.operands, ints(op, "dimensions")
            dims = operand.shape.dims
            kept = [axis for axis, to in enumerate(targets) if dims[axis] == op.shape.dims[to]]
            squeezed = builder.at(op).reshape(operand, [dims[axis] for axis in kept])
            squeezed.shardings = tuple(
                replace(s, dims=tuple(s.dims[axis] for axis in kept)) if s and s.dims else s
                for s in operand.shardings
            )
            op.operands = [squeezed]
            op.attrs["dimensions"] = ints_text(targets[axis] for axis in kept)
        if growing:
            computation.sort()
