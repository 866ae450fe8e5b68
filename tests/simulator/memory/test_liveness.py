"""Peak memory of small programs, counted in arrays of 4 MB."""

import random

import pytest

from hlosim.simulator.memory import memory_profile
from support.costs import DOT, device, module

M = "f32[1000,1000]"
ARRAY_BYTES = 4 * 10**6
X = f"x = {M} parameter(0)\n"


def profile(entry, callees="", header=""):
    return memory_profile(module(entry, callees, header), device(kind="gpu"))


def arrays(*program):
    return round(profile(*program).peak_bytes / ARRAY_BYTES, 3)


def dots(*triples):
    return "\n".join(f"{name} = {M} dot({a}, {b}), {DOT}" for name, a, b in triples)


def test_a_temporary_lives_from_its_definition_to_its_last_use():
    # The argument and the output, and two temporaries while b and c are computed.
    assert arrays(X + dots("axx", "baa", "cbb", "dcc")) == 4
    # Here a waits for the end.
    found = profile(X + dots("axx", "baa", "cbb", "dca"))
    assert (found.peak_bytes, found.peak_instruction.name) == (5 * ARRAY_BYTES, "c")
    kinds = sorted(buffer.kind for buffer in found.buffers_at_peak)
    assert kinds == ["argument", "output", "temporary", "temporary", "temporary"]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("", 2),
        ("input_output_alias={ {}: (0, {}, may-alias) }", 1),
        ("buffer_donor={ (0, {}) }", 1),
    ],
)
def test_a_donated_argument_holds_the_result(header, expected):
    assert arrays(X + f"y = {M} negate(x)", "", header) == expected


def test_values_inside_a_kernel_take_no_room():
    assert arrays(X + f"a = {M} negate(x)\nb = {M} abs(a)\nc = {M} add(a, b)") == 2


def test_an_update_takes_the_room_of_an_operand_that_is_no_longer_needed():
    update = f"""z = s32[] constant(0)
        row = f32[1,1000] slice(x), slice={{[0:1], [0:1000]}}
        b = {M} dynamic-update-slice(a, row, z, z)
        """
    before = X + dots("axx") + "\n" + update
    assert arrays(before + dots("cbb")) == 3
    assert arrays(before + dots("cba")) == 4


def test_loop_state_is_updated_in_place():
    state = f"(s32[], {M})"
    callees = f"""body {{
          s = {state} parameter(0)
          i = s32[] get-tuple-element(s), index=0
          v = {M} get-tuple-element(s), index=1
          {dots("tvv", "wtt")}
          next = {state} tuple(i, w)
        }}
        test {{
          c = {state} parameter(0)
          go = pred[] constant(false)
        }}"""
    entry = f"""{X}{dots("axx")}
        z = s32[] constant(0)
        first = {state} tuple(z, a)
        loop = {state} while(first), condition=test, body=body
        e = {M} get-tuple-element(loop), index=1
        {dots("oee")}"""
    # The argument, the output, the state and t.
    assert arrays(entry, callees) == 4


def test_a_collective_in_flight_holds_its_operand_and_result():
    pairs = "source_target_pairs={{0,1},{1,0}}"
    start = f"s = ({M}, {M}) collective-permute-start(a), {pairs}\n"
    done, compute = f"r = {M} collective-permute-done(s)\n", dots("bxx") + "\n"
    before = X + dots("axx") + "\n" + start
    assert arrays(before + done + compute + dots("crb")) == 4
    assert arrays(before + compute + done + dots("crb")) == 5


def test_tiles_pad_and_other_memories_do_not_count():
    shape = "f32[1000,1]{1,0:T(8,128)%s}"
    entry = f"""x = {shape % ""} parameter(0)
        chip = {shape % "S(1)"} copy(x)
        host = {shape % "S(5)"} copy(chip)"""
    assert profile(entry).peak_bytes == 1000 * 128 * 4


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_of_dots_agree_with_a_direct_count(seed):
    rng = random.Random(seed)
    names = ["x", *(f"v{n}" for n in range(20))]
    triples = [(names[n], *rng.choices(names[:n], k=2)) for n in range(1, len(names))]

    def is_live(value, step):
        return value == step or any(names[value + 1] in t[1:] for t in triples[step:])

    temporaries = range(len(triples) - 1)
    most = max(sum(is_live(v, step) for v in temporaries[: step + 1]) for step in range(20))
    assert arrays(X + dots(*triples)) == 2 + most
