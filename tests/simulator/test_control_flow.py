import re

import pytest
from pytest import approx

import hlosim
from hlosim.compiler.analysis.control_flow import trace_control_flow
from hlosim.compiler.hlo.reader import read_hlo
from hlosim.compiler.ir.attributes import known_trip_count
from support.ideal import DOT_S, Program
from support.shared import read, shared_files


def unknown(program):
    return program.op("s32[] constant({...})")


def test_each_device_has_its_own_trip_count():
    program = Program(4)
    program.loop(program.device_id, program.dot)
    result = program.simulate()
    assert result.finish_times_s == approx([0, DOT_S, 2 * DOT_S, 3 * DOT_S])
    assert result.idle_s == approx(1.5 * DOT_S)
    assert result.flops == approx(3 * 2e12)


def test_each_device_takes_its_own_branch_and_an_index_past_the_end_takes_the_last():
    program = Program(4)
    program.switch(program.device_id(), *(lambda n=n: program.dot(n) for n in (3, 1, 2)))
    result = program.simulate()
    assert result.finish_times_s == approx([3 * DOT_S, DOT_S, 2 * DOT_S, 2 * DOT_S])
    assert result.assumptions == []


def test_nested_loops_multiply():
    program = Program(1)
    program.loop(3, lambda: program.loop(5, program.dot))
    assert program.time_s() == approx(15 * DOT_S)


def test_a_trip_count_that_depends_on_data_is_reported_and_can_be_given():
    program = Program(1)
    loop = program.loop(lambda: unknown(program), program.dot)
    [assumption] = program.simulate().assumptions
    assert f"trip_counts: {{{loop}: N}}" in assumption
    result = program.simulate(trip_counts={loop: 9})
    assert (result.step_time_s, result.assumptions) == (approx(9 * DOT_S), [])


def test_a_branch_that_depends_on_data_is_the_slowest_unless_given():
    program = Program(1)
    switch = program.switch(unknown(program), program.dot, lambda: program.loop(4, program.dot))
    guessed = program.simulate()
    assert guessed.step_time_s == approx(4 * DOT_S)
    assert f"branches: {{{switch}: N}}" in guessed.assumptions[0]
    assert program.time_s(branches={switch: 0}) == approx(DOT_S)
    with pytest.raises(hlosim.InputError, match="no branch 2; choose 0 to 1"):
        program.simulate(branches={switch: 2})


LOOPS = ["gpipe_*", "circular_*", "ring_attention*", "fsdp_scan_tiny", "decode*"]


@pytest.mark.parametrize(
    "path", shared_files(*(f"corpus/{w}/{form}.hlo" for w in LOOPS for form in ("cpu", "gpu-h100")))
)
def test_inferred_trip_counts_equal_those_that_xla_wrote(path):
    text = read(path)
    known = {i.name: known_trip_count(i) for i in read_hlo(text).instructions()}
    known = {name: trips for name, trips in known.items() if trips is not None}
    assert known
    stripped = read_hlo(re.sub("known_trip_count", "removed", text))
    found = trace_control_flow(stripped, {}, lambda _: 0)
    inferred = {(i.name, n) for path in found.paths for i, made in path.items() for n in made}
    assert {pair for pair in inferred if pair[0] in known} == set(known.items())
    assert not any(loop.name in known for loop in found.guesses)
