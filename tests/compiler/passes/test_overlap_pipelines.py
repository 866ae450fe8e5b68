"""The pipelines `pipeline-p2p` and `overlap`, as a whole."""

import pytest
from pytest import approx

from hlosim.compiler.load import load_program
from support.loops import SCHEMES, RandomProgram, check, line, messages, relay, ring
from support.p2p import ideal_ring, simulate
from support.passes import apply
from support.shared import shared_files

SHAPES = [pytest.param(line(4), id="line"), pytest.param(ring(4), id="ring")]
PIPELINES = ["overlap", *(f"pipeline-p2p:scheme={scheme}" for scheme in SCHEMES)]
COMPILED = ["corpus/ring_attention_tiny/gpu-h100.hlo", "corpus/gpipe_forward_tiny/tpu-v5e.hlo"]
PIPELINES += ["pipeline-p2p:cut=alternate"]


@pytest.mark.parametrize("transfer_s", [0.4e-3, 2.5e-3])
@pytest.mark.parametrize("pairs", SHAPES)
def test_the_relay_loop_takes_the_time_of_its_formula(pairs, transfer_s):
    trips, dot_s = 10, 1e-3
    program, topology = relay(pairs, trips, size=1000), ideal_ring(4e6 / transfer_s)
    in_turn_s = trips * (2 * dot_s + transfer_s)
    pipelined_s = transfer_s + (trips + 1) * dot_s + (trips - 1) * max(dot_s, transfer_s)
    for passes, expected_s in (
        ([], in_turn_s),
        ("async-collective-creator,latency-hiding-scheduler", in_turn_s),
        ("pipeline-p2p", pipelined_s),
        ("pipeline-p2p:scheme=whole-chain", pipelined_s),
    ):
        assert simulate(program, topology, passes).step_time_s == approx(expected_s, rel=1e-3)


def test_the_alternate_cut_keeps_ordered_streams_from_taking_hops_in_turn():
    """Each device's send queues behind its recv, so a line's three hops follow each other."""
    trips, dot_s, transfer_s = 10, 1e-3, 0.9e-3
    topology = {**ideal_ring(4e6 / transfer_s), "runtime": {"ordered_streams": True}}
    wrap_s, alternate_s = (
        simulate(relay(ring(4), trips, 1000), topology, f"pipeline-p2p:cut={cut}").step_time_s
        for cut in ("wrap", "alternate")
    )
    assert alternate_s == approx(transfer_s + 2 * trips * dot_s, rel=1e-3)
    assert wrap_s > trips * 3 * transfer_s


@pytest.mark.parametrize("trips", [0, 1, 2, 3, 9])
@pytest.mark.parametrize("pairs", SHAPES)
@pytest.mark.parametrize("passes", PIPELINES)
def test_the_relay_loop_keeps_its_values(passes, pairs, trips):
    _, remarks = check(relay(pairs, trips), passes)
    is_pipelined = any("stay in the loop" in text for text in messages(remarks, "changed"))
    assert is_pipelined == (passes != "overlap" and trips >= 2)


@pytest.mark.parametrize("seed", range(15))
def test_random_programs_keep_their_values(seed):
    check(RandomProgram(seed).text, PIPELINES[seed % len(PIPELINES)])


@pytest.mark.parametrize("path", shared_files("corpus/*_tiny/spmd.hlo", *COMPILED))
def test_tiny_real_programs_keep_their_values(path):
    """benchmarks/overlap.py tries each pass and pipeline by itself."""
    check(load_program(path), "collective-pipeliner,pipeline-p2p")


@pytest.mark.parametrize(
    ("scenario", "loops"), [("gpipe", 2), ("circular-pipeline", 2), ("ring-attention", 1)]
)
def test_the_loops_of_real_pipelines_are_rewritten(scenario, loops):
    _, remarks = apply(scenario, "pipeline-p2p")
    assert sum("stay in the loop" in text for text in messages(remarks, "changed")) == loops


@pytest.mark.parametrize("scenario", ["fsdp-overlap", "ring-attention"])
def test_overlap_saves_a_good_part_of_the_communication(scenario):
    before, after = (simulate(scenario, "h100", passes) for passes in ([], "overlap"))
    assert after.step_time_s < before.step_time_s - before.breakdown.exposed_comm_s / 3
