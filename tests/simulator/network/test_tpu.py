from pytest import approx

import hlosim
from support.ideal import GB, Program, tier

RUNTIME = {"library": "tpu", "multi_axis_efficiency": 0.5, "launch_time": "1 ms"}


def time_s(kind, peers=None):
    program = Program(16)
    program.collective(kind, 16 * GB, peers)
    axis = tier("ring", 4, 10, efficiency=0.8, p2p_efficiency=0.4)
    return program.time_s(axis, axis, runtime=RUNTIME)


def test_one_axis_runs_both_ways_at_the_efficiency_of_its_links():
    rows = [range(first, first + 4) for first in range(0, 16, 4)]
    assert time_s("all-gather", rows) == approx(1e-3 + 12 / (2 * 8))


def test_two_axes_at_once_attain_less_of_their_four_links():
    assert time_s("all-gather") == approx(1e-3 + 15 / (4 * 8 * 0.5))


def test_a_permute_has_its_own_efficiency():
    assert time_s("collective-permute", [(0, 1)]) == approx(1e-3 + 16 / 4)


def test_a_preset_without_measurements_says_so_once():
    program = Program(8)
    program.collective("all-reduce", GB)
    assumptions = hlosim.simulate(program.text, "tpu-v4").assumptions
    assert sum("collectives of tpu-v4" in text for text in assumptions) == 1
