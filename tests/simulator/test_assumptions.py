"""Ops of an unfused program whose compiled form may cost something else."""

import pytest

import hlosim
from support.costs import text

OPERANDS = "x = f32[64,32] parameter(0)\nw = f32[4,32,16] parameter(1)\nn = s32[4] parameter(2)\n"
RAGGED = "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}"


@pytest.mark.parametrize(
    ("op", "doubts"),
    [
        (f"ragged-dot(x, w, n), {RAGGED}, rhs_group_dims={{0}}", 1),
        ('custom-call(x), custom_call_target="CustomSPMDPartitioning"', 1),
        ('custom-call(x), custom_call_target="mine"', 0),
    ],
)
def test_a_result_names_the_ops_that_only_compiling_settles(op, doubts):
    result = hlosim.simulate(text(f"{OPERANDS}y = f32[64,16] {op}"), "h100")
    found = [line for line in result.assumptions if "give the compiled program" in line]
    assert [line.partition(":")[0] for line in found] == ["y"] * doubts
