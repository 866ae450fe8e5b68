"""Stragglers, slow links, jitter, placement and given times. Links carry 10 GB/s unless stated."""

import numpy as np
import pytest
from pytest import approx

import hlosim
from support.ideal import DOT_S, GB, Program, tier

NODES = tier("switch", 4, 100, name="node"), tier("switch", 2, name="nic")


def test_everyone_idles_for_a_straggler():
    program = Program(8)
    program.dot()
    program.collective("all-reduce", GB)
    result = program.simulate(slow_devices={3: 1.5})
    assert result.step_time_s == approx(1.5 * DOT_S + 0.175)
    assert result.compute_s == approx((7 + 1.5) / 8 * DOT_S)
    assert result.exposed_comm_s == approx(0.175)
    assert result.idle_s == approx(7 / 8 * 0.5 * DOT_S)
    assert result.device_classes == 2


def test_a_straggler_holds_up_only_its_own_group():
    program = Program(4)
    program.dot()
    program.collective("all-reduce", GB, [[0, 1], [2, 3]])
    expected = [0.12, 0.12, 0.14, 0.14]
    assert program.simulate(slow_devices={3: 2}).finish_times_s == approx(expected)


@pytest.mark.parametrize(
    ("fault", "first_s", "second_s"),
    [
        ({"tier": "nic", "slowdown": 2}, 0.2, 0.2),
        ({"tier": 1, "bandwidth": "2 GB/s"}, 0.5, 0.5),
        ({"tier": "node", "slowdown": 50}, 0.1, 0.1),
        ({"device": 4, "tier": "nic", "slowdown": 4}, 0.4, 0.1),
        ({"between": [1, 5], "slowdown": 3}, 0.1, 0.3),
    ],
)
def test_a_slow_link_slows_what_crosses_it(fault, first_s, second_s):
    program = Program(8)
    program.collective("collective-permute", GB, [(0, 4), (1, 5)])
    finish_s = program.simulate(*NODES, slow_links=[fault]).finish_times_s
    assert finish_s[4:6] == approx([first_s, second_s])


def test_a_ring_runs_at_the_pace_of_its_slowest_link():
    program = Program(8)
    program.collective("all-reduce", GB)
    assert program.time_s(slow_links={"device": 2, "slowdown": 2}) == approx(2 * 0.175)


@pytest.mark.parametrize(
    ("placement", "gb_per_s"),
    [
        (None, 10),
        ([0, 2, 4, 6, 1, 3, 5, 7], 100),
        ([[n % 2 * 2 + n // 4, n // 2 % 2] for n in range(8)], 100),
        ({"mesh": {"a": 2, "b": 4}, "axes": {"a": "node", "b": ["node", "nic"]}}, 100),
        ({"mesh": {"a": 2, "b": 4}, "axes": {"b": "node", "a": "nic"}}, 10),
    ],
)
def test_placement_decides_which_tier_a_group_crosses(placement, gb_per_s):
    program = Program(8)
    program.collective("all-reduce", GB, [[n, n + 4] for n in range(4)])
    assert program.time_s(*NODES, placement=placement) == approx(1 / gb_per_s)


def test_jitter_makes_a_step_as_slow_as_its_unluckiest_device():
    program = Program(16)
    program.dot()
    program.collective("all-reduce", 64)
    jitter = {"sigma": "10%", "repeats": 101, "seed": 1}
    # The median of the largest of 16 normal draws is the quantile 0.5^(1/16): 1.72 sigma.
    expected_s = DOT_S * np.exp(0.1 * 1.72 - 0.1**2 / 2)
    assert program.time_s(jitter=jitter) == approx(expected_s, rel=0.02)


def test_jitter_follows_its_seed():
    program = Program(4)
    program.dot()
    a, b, c = (program.time_s(jitter={"sigma": "5%", "seed": n, "repeats": 3}) for n in (1, 1, 2))
    assert a == b != c


def test_op_times_replace_the_model():
    program = Program(2)
    dot, reduction = program.dot(), program.collective("all-reduce", GB)
    result = program.simulate(op_times={dot: "3 ms", f"%{reduction}": "4 ms"})
    assert (result.compute_s, result.exposed_comm_s) == approx((0.003, 0.004))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"slow_devices": {8: 2}}, "no device 8; the program has 0 to 7"),
        ({"slow_links": {"tier": "nix", "slowdown": 2}}, 'did you mean "nic"'),
        ({"slow_links": {"tier": "nic"}}, "give either slowdown"),
        ({"slow_links": {"between": [1, 1], "slowdown": 2}}, "matches no link"),
        ({"placement": [0, 1]}, "places 2 devices; the program has 8"),
        ({"placement": [0, 0, 1, 2, 3, 4, 5, 6]}, "devices 0 and 1 are in one place"),
        ({"placement": {"mesh": {"a": 8}, "axes": {"a": "node"}}}, "has 4 left"),
        ({"op_times": {"op33": "1 ms"}}, 'no timed op "op33"; did you mean "op3"'),
        ({"jitter": 5}, "needs a unit"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message):
    program = Program(8)
    program.dot()
    with pytest.raises(hlosim.InputError, match=message):
        program.simulate(*NODES, **settings)
