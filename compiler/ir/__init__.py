"""The one IR that HLO and StableHLO both become."""

from .graph import Computation, CycleError, Instruction, Module
from .shape import TOKEN, Shape, array_shape, tuple_shape

__all__ = [
    "TOKEN",
    "Computation",
    "CycleError",
    "Instruction",
    "Module",
    "Shape",
    "array_shape",
    "tuple_shape",
]
