"""Where XLA's answers differ from NumPy's. JAX on the CPU is the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlosim.compiler.interpreter import evaluate
from hlosim.compiler.load import load_program
from support.values import assert_close

INTEGERS = np.array([-(2**31), -7, -1, 0, 1, 2, 7, 31, 32, 2**31 - 1], np.int32)
FLOATS = np.array([-np.inf, -3e9, -2.5, -0.5, -0.0, 0.5, 1.5, 3e9, np.inf, np.nan], np.float32)
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


def integer_arithmetic(x, y):
    shifts = lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical
    binary = [op(x, y) for op in (lax.div, lax.rem, lax.mul, *shifts)]
    return *binary, lax.clz(x), lax.population_count(x), x.astype(np.uint8)


def float_arithmetic(x, y):
    roundings = [lax.round(x, method) for method in lax.RoundingMethod]
    conversions = [x.astype(dtype) for dtype in (np.int32, np.uint8, bool, jnp.bfloat16)]
    binary = [op(x, y) for op in (lax.max, lax.min, lax.rem, lax.lt, lax.ne)]
    return *roundings, *conversions, *binary, lax.sign(x), lax.reduce_precision(x, 5, 2)


def ordering(x):
    return jnp.sort(x), jnp.argsort(x), *lax.top_k(x[:-1], 3), jnp.argmax(x), lax.cummax(x)


def indexing(rows, at):
    return (
        lax.dynamic_slice(rows, (at[0], at[1]), (2, 2)),
        lax.dynamic_update_slice(rows, -rows[:2, :2], (at[0], at[1])),
        rows.at[at].get(mode="clip"),
        rows.at[at].add(1.0, mode="drop"),
        lax.pad(rows, 9.0, [(-1, 2, 1), (1, -2, 2)]),
    )


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (integer_arithmetic, np.meshgrid(INTEGERS, INTEGERS)),
        (float_arithmetic, np.meshgrid(FLOATS, FLOATS)),
        (ordering, [np.array([2, -0.0, 2, -np.inf, 0, 5, np.nan], np.float32)]),
        (indexing, [ROWS, np.array([9, 1, 1, 3], np.int32)]),
    ],
)
def test_the_answer_is_xlas(function, inputs):
    jitted = jax.jit(function)
    outputs = evaluate(load_program(jitted.lower(*inputs)), list(inputs))
    assert_close(outputs, [np.asarray(output) for output in jitted(*inputs)])
