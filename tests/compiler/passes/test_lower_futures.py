import numpy as np
import pytest
from pytest import approx

import hlosim
from hlosim.compiler.emit import print_program
from hlosim.compiler.interpreter import evaluate
from hlosim.compiler.load import load_program
from support.cli import command
from support.ideal import tier, topology
from support.passes import apply
from support.values import assert_same_values
from support.xla import xla_parse

T = "tensor<NxNxf32>"
FUTURE = f"!stablehlo.future<{T}>"
PERMUTE = (
    '"stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1], [1, 0]]> '
    f": tensor<2x2xi64>}} : ({T}) -> {T}"
)
DOT = f"%square = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}"


def start(work=PERMUTE, returned="%out"):
    return f"""%future = "stablehlo.async_start"(%x) ({{ ^bb0(%in: {T}):
      %out = {work.replace("%x", "%in")}
      stablehlo.return {returned} : {T} }}) : ({T}) -> {FUTURE}"""


def done(name="%moved"):
    return f'{name} = "stablehlo.async_done"(%future) : ({FUTURE}) -> {T}'


def program(*lines, size=4, functions=""):
    return "\n".join(
        [
            "module attributes {mhlo.num_replicas = 2 : i32} {",
            f"func.func @main(%x: {T}) -> ({T}, {T}) {{",
            *lines,
            f"return %moved, %square : {T}, {T} }} {functions} }}",
        ]
    ).replace("N", str(size))


def test_a_future_becomes_a_start_and_a_done():
    text = program(start(), DOT, done())
    lowered, _ = apply(text, "lower-futures")
    printed = print_program(lowered)
    xla_parse(printed)
    assert printed.splitlines()[4:7] == [
        "  %collective-permute-start = (f32[4,4], f32[4,4], u32[], u32[]) "
        "collective-permute-start(%arg0), source_target_pairs={{0,1},{1,0}}",
        "  %dot = f32[4,4] dot(%arg0, %arg0), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "  %collective-permute-done = f32[4,4] collective-permute-done(%collective-permute-start)",
    ]
    assert_same_values(load_program(program(f"%moved = {PERMUTE}", DOT)), load_program(printed))


def test_a_program_without_futures_stays_stablehlo():
    module, remarks = apply(program(f"%moved = {PERMUTE}", DOT), "lower-futures")
    assert (module.dialect, [remark.kind for remark in remarks]) == ("stablehlo", ["skipped"])


@pytest.mark.parametrize("passes", [[], ["lower-futures"]])
def test_a_future_overlaps(passes):
    # 400 MB at 10 GB/s takes 40 ms, and 2 x 10,000^3 FLOPs at 100 TFLOP/s take 20 ms.
    def time_s(*lines):
        text = program(*lines, size=10_000)
        return hlosim.simulate(text, topology(tier("switch", 2)), passes=passes).step_time_s

    assert time_s(start(), DOT, done()) == approx(0.04)
    assert time_s(start(), done(), DOT) == approx(0.06)
    assert time_s(f"%moved = {PERMUTE}", DOT) == approx(0.06)


def test_a_slice_is_lowered_too():
    text = program(start(f"stablehlo.slice %x [0:N, 0:N] : ({T}) -> {T}"), DOT, done())
    printed = print_program(apply(text, "lower-futures")[0])
    assert "slice-start(%arg0)" in printed
    xla_parse(printed)
    x = np.arange(32, dtype=np.float32).reshape(2, 4, 4)
    np.testing.assert_array_equal(evaluate(load_program(printed), [x])[0], x)
    assert hlosim.simulate(printed, "h100").step_time_s > 0


def test_a_future_may_cross_a_call():
    wait = f"func.func private @wait(%future: {FUTURE}) -> {T} {{ {done()}\n return %moved : {T} }}"
    text = program(
        start(), DOT, f"%moved = call @wait(%future) : ({FUTURE}) -> {T}", functions=wait
    )
    assert_same_values(load_program(program(f"%moved = {PERMUTE}", DOT)), load_program(text))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([start(), DOT, done(), done("%again")], r":8: .* a second time"),
        ([start(), DOT, f"%moved = {PERMUTE}"], r":3: collective-permute-start is never awaited"),
        ([start(returned="%in"), DOT, done()], r":3: .* must return the one result"),
        ([start(f"stablehlo.negate %x : {T}"), DOT, done()], ":3: .* a collective or slice"),
    ],
)
def test_misuse_is_explained(lines, message):
    with pytest.raises(hlosim.InputError, match=message):
        load_program(program(*lines))


SEVERAL_RESULTS = """HloModule m, replica_count=2
ENTRY main {
  x = f32[2] parameter(0)
  start = ((f32[2], f32[2]), (f32[4], f32[4])) all-gather-start(x, x), dimensions={0}
  ROOT done = (f32[4], f32[4]) all-gather-done(start)
}"""
IN_FLIGHT = "(f32[2], f32[2], u32[], u32[])"
CARRIED = f"""HloModule m, replica_count=2
body {{
  state = (s32[], {IN_FLIGHT}) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  next = s32[] add(i, one)
  future = {IN_FLIGHT} get-tuple-element(state), index=1
  value = f32[2] collective-permute-done(future)
  again = {IN_FLIGHT} collective-permute-start(value), source_target_pairs={{{{0,1}},{{1,0}}}}
  ROOT updated = (s32[], {IN_FLIGHT}) tuple(next, again)
}}
condition {{
  tested = (s32[], {IN_FLIGHT}) parameter(0)
  j = s32[] get-tuple-element(tested), index=0
  two = s32[] constant(2)
  ROOT more = pred[] compare(j, two), direction=LT
}}
ENTRY main {{
  x = f32[2] parameter(0)
  zero = s32[] constant(0)
  start = {IN_FLIGHT} collective-permute-start(x), source_target_pairs={{{{0,1}},{{1,0}}}}
  initial = (s32[], {IN_FLIGHT}) tuple(zero, start)
  loop = (s32[], {IN_FLIGHT}) while(initial), condition=condition, body=body
  last = {IN_FLIGHT} get-tuple-element(loop), index=1
  ROOT done = f32[2] collective-permute-done(last)
}}"""


@pytest.mark.parametrize(
    ("text", "cause", "first_result", "time_s"),
    [
        # Each device gets 2 x 8 bytes from the other; three swaps of 8 bytes. At 10 GB/s.
        (SEVERAL_RESULTS, "has several results", [[1, 2, 3, 4]] * 2, 1.6e-9),
        (CARRIED, "crosses a loop iteration", [[3, 4], [1, 2]], 2.4e-9),
    ],
    ids=["several results", "carried by a loop"],
)
def test_futures_that_only_hlo_can_hold(text, cause, first_result, time_s):
    module = load_program(text)
    assert evaluate(module, [np.float32([[1, 2], [3, 4]])])[0].tolist() == first_result
    assert hlosim.simulate(text, topology(tier("switch", 2))).step_time_s == approx(time_s)
    with pytest.raises(hlosim.InputError, match=f"start is a future that {cause}.*--emit hlo"):
        print_program(module, "stablehlo")


def test_the_shipped_futures_beat_their_synchronous_form():
    result = command("compare", "futures-synchronous", "futures", "--json").json
    assert result["before"]["flops"] == result["after"]["flops"]
    assert result["speedup"] > 1.2
