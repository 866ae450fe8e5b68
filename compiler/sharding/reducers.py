"""Recognises the reductions whose partial results an all-reduce can combine."""

import numpy as np

from ..ir import Computation
from ..ir.literal import numpy_dtype
from ..ir.shape import ELEMENT_BITS

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


def reducer_opcodes(reducer: Computation) -> tuple[str, ...] | None:
    """Per result, the one commutative operation that it applies to its pair of parameters."""
    root, parameters = reducer.root, reducer.parameters
    results = root.operands if root.opcode == "tuple" else [root]
    for index, result in enumerate(results):
        pair = set(parameters[index :: len(results)])
        if result.opcode not in _COMMUTATIVE or set(result.operands) != pair:
            return None
    return tuple(result.opcode for result in results)


def identity(opcode: str, dtype: str) -> float:
    """The value that leaves the other operand of `opcode` as it is."""
    if opcode in ("add", "or", "xor"):
        return 0
    if opcode == "multiply":
        return 1
    lowest, highest = _extremes(dtype)
    if opcode == "and":
        return -1 if dtype[0] == "s" else highest
    return lowest if opcode == "maximum" else highest


def _extremes(dtype: str) -> tuple[float, float]:
    bits = 1 if dtype == "pred" else ELEMENT_BITS[dtype]
    if dtype[0] == "s":
        return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    if dtype[0] in "up":
        return 0, 2**bits - 1
    if "fn" not in dtype:
        return -np.inf, np.inf
    import ml_dtypes

    finite = ml_dtypes.finfo(numpy_dtype(dtype))
    return float(finite.min), float(finite.max)
