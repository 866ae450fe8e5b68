"""Elementwise opcodes that also apply to counters, on NumPy arrays and with XLA's answers."""

from collections.abc import Callable

import numpy as np

from .literal import Array


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iu":
        return np.asarray(x / y)
    # Towards zero. Dividing by zero sets all bits.
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Array:
    remainder: Array = np.fmod(x, y)
    return np.where(y == 0, x, remainder) if x.dtype.kind in "iu" else remainder


def _select(pred: Array, on_true: Array, on_false: Array) -> Array:
    return np.where(pred, on_true, on_false)


ARITHMETIC: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "clamp": lambda low, x, high: np.minimum(np.maximum(low, x), high),
    "divide": _divide,
    "floor": np.floor,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "remainder": _remainder,
    "select": _select,
    "sign": lambda x: _select(x == 0, x, np.sign(x)),
    "subtract": np.subtract,
    "xor": np.bitwise_xor,
}

# By the `direction` of a compare.
COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def branch_index(selector: Array, count: int) -> Array:
    """True selects the first branch, and a number out of range the last."""
    if selector.dtype == bool:
        return np.where(selector, 0, 1)
    return np.where((selector >= 0) & (selector < count), selector, count - 1)
