"""What instructions yield: arrays, tuples, and results that are still on their way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..ir import Instruction, Shape
from ..ir.literal import Array, numpy_dtype

# An array, a tuple of values, or a `Future`. The instruction's shape tells which.
Value: TypeAlias = Any
# Computes one opcode from its operands' values.
Kernel: TypeAlias = Callable[..., Value]

TOKEN_VALUE = np.zeros((), bool)


class Unsupported(Exception):
    """What the interpreter lacks, as a noun phrase."""


@dataclass(eq=False, slots=True)
class Future:
    """A result that other devices have a hand in."""

    peers: set[int] = field(default_factory=set)  # those that it still waits for
    value: Value = None
    callbacks: list[Callable[[], None]] = field(default_factory=list)


def leaves(value: Value) -> list[Array]:
    if isinstance(value, Future):
        return [] if value.value is None else leaves(value.value)
    if isinstance(value, tuple):
        return [leaf for element in value for leaf in leaves(element)]
    return [value]


def build(shape: Shape, arrays: Iterator[Array]) -> Value:
    """The inverse of `leaves`."""
    if shape.is_tuple:
        return tuple(build(element, arrays) for element in shape.elements)
    return next(arrays)


def zeros(shape: Shape) -> Value:
    return build(shape, (np.zeros(leaf.dims, numpy_dtype(leaf.dtype)) for leaf in shape.leaves))


def unwritten(shape: Shape) -> Value:
    """Memory that nothing wrote: NaN or a conspicuous integer, so that reading it shows."""
    return build(shape, (np.full(leaf.dims, _junk(leaf.dtype)) for leaf in shape.leaves))


def _junk(dtype: str) -> Array:
    return np.array(np.nan if is_inexact(dtype) else 0x5A5A5A5B).astype(numpy_dtype(dtype))


def is_inexact(dtype: str) -> bool:
    return dtype[0] in "bfc"


def widen(array: Array) -> Array:
    """Narrow floats as f32 and narrow integers as bytes, which NumPy can compute with."""
    if array.dtype.kind in "biuc" or array.dtype in (np.float32, np.float64):
        return array
    name = array.dtype.name
    return array.astype(np.float32 if "float" in name else np.uint8 if name[0] == "u" else np.int8)


def typed(array: Array, op: Instruction) -> Array:
    """`array` in the element type of `op`'s result."""
    return np.asarray(array).astype(numpy_dtype(op.shape.dtype), copy=False)


def conform(array: Array | np.generic, shape: Shape) -> Array:
    """As the instruction declares it. In optimised HLO, any op may change a float's precision."""
    dtype = numpy_dtype(shape.dtype)
    is_castable = array.dtype == dtype or (is_inexact(shape.dtype) and "float" in array.dtype.name)
    if array.shape != shape.dims or not is_castable:
        raise ValueError(f"it yields {array.dtype}{list(array.shape)}, not {shape}")
    return np.asarray(array, dtype)
