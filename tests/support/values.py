"""Whether a rewrite kept a program's values."""

import numpy as np

from hlosim.compiler.hlo.reader import read_hlo
from hlosim.compiler.interpreter import evaluate, random_inputs


def assert_close(actual, expected, rtol=2e-3, atol=2e-4):
    """Lists of arrays: integers are equal, and floats equal up to the order of summation."""
    assert len(actual) == len(expected)
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), f"out{number}"
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted, f"out{number}")
            continue
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        slack = 16 if got.itemsize <= 2 else 1
        np.testing.assert_allclose(
            got.astype(wide),
            wanted.astype(wide),
            rtol * slack,
            atol * slack,
            err_msg=f"out{number}",
        )


def assert_same_values(before, after, seed=0):
    """Of two modules, or HLO texts, on random inputs. Also fails if either deadlocks."""
    before, after = (read_hlo(m) if isinstance(m, str) else m for m in (before, after))
    inputs = random_inputs(before, seed)
    assert_close(evaluate(after, inputs), evaluate(before, inputs))
