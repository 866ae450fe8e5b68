"""The neutral values that fill the padding of a partial reduction."""

import numpy as np

from ..ir.literal import numpy_dtype
from ..ir.shape import integer_bounds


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
    if dtype == "pred":
        return 0, 1
    if dtype[0] in "su":
        return integer_bounds(dtype)
    if "fn" not in dtype:
        return -np.inf, np.inf
    import ml_dtypes

    finite = ml_dtypes.finfo(numpy_dtype(dtype))
    return float(finite.min), float(finite.max)
