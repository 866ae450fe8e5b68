import numpy as np
import pytest
import yaml
from pytest import approx

import hlosim
from support.ideal import DOT_S, GB, Program, tier, topology
from support.sweeps import BANDWIDTHS, HUNDRED, RING, SLOWDOWNS, dot_then_all_reduce, step_s

PROGRAM = dot_then_all_reduce()


def times_s(grid, program=PROGRAM, **settings):
    table = hlosim.sweep(program, grid, **{"topology": RING, **settings})
    assert not table.error.any(), table.error.tolist()
    return table.step_time_s.tolist()


def test_every_combination_with_the_last_key_fastest():
    assert times_s(HUNDRED) == approx([step_s(b, s) for b in BANDWIDTHS for s in SLOWDOWNS])


@pytest.mark.parametrize(
    ("key", "value", "settings", "expected_s"),
    [
        ("topology.network.0.bandwidth", "30 GB/s", {}, step_s(30)),
        ("topology.network.FABRIC.bandwidth", "30 GB/s", {}, step_s(30)),
        ("topology.device.flops", "50 TFLOP/s", {}, step_s(slowdown=2)),
        ("topology", topology(tier("switch", 4, 5)), {}, step_s(5)),
        ("slow_devices", {1: 3}, {}, step_s(slowdown=3)),
        ("slow_devices.1", 2, {"slow_devices": {1: 9}}, step_s(slowdown=2)),
        ("slow_devices.1", 2, {"slow_devices": {0: 4}}, step_s(slowdown=4)),
        ("slow_devices.1", None, {"slow_devices": {1: 9}}, step_s()),
        ("slow_devices", "none", {"slow_devices": {1: 9}}, step_s()),
        ("slow_links.0.slowdown", 2, {"slow_links": {"tier": 0, "slowdown": 9}}, step_s(5)),
        ("jitter.sigma", "0%", {"jitter": "50%"}, step_s()),
        ("op_times.op3", "1 s", {}, 1 + 0.15),
        ("program", dot_then_all_reduce(2), {}, 2 * step_s()),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_key_reaches_its_setting(key, value, settings, expected_s):
    assert times_s({key: [value]}, **settings) == approx([expected_s])


def test_a_preset_takes_parts_whichever_key_comes_first():
    program = Program(16)
    program.collective("all-reduce", GB)
    grid = {"topology.nic_bandwidth": ["1 GB/s", "2 GB/s"], "topology": ["h100:16", "a100:16"]}
    expected_s = [
        hlosim.simulate(program.text, {"preset": preset, "nic_bandwidth": nic}).step_time_s
        for nic in grid["topology.nic_bandwidth"]
        for preset in grid["topology"]
    ]
    assert times_s(grid, program.text) == expected_s
    assert len(set(expected_s)) == 4


def test_an_option_of_a_pass_or_of_a_pipeline():
    passes = ["async-collective-creator", "latency-hiding-scheduler"]
    # The all-reduce is asynchronous, and hides the dot, unless it is below the threshold.
    expected_s = approx([0.15, 0.15 + DOT_S])
    sizes = ["1 MB", "2 GB"]
    assert times_s({f"passes.{passes[0]}.threshold": sizes}, passes=passes) == expected_s
    assert times_s({"passes.overlap.threshold": sizes}, passes="overlap") == expected_s
    switch = {f"passes.{passes[0]}.all_reduce": [True, False]}
    assert times_s(switch, passes="overlap") == expected_s


def test_labels():
    grid = {"passes": {"plain": [], "hidden": "overlap"}, "slow_devices": [None, {3: 2}]}
    table = hlosim.sweep(PROGRAM, grid, topology=RING)
    assert table.passes.tolist() == ["plain", "plain", "hidden", "hidden"]
    assert table.slow_devices.tolist() == ["none", "{3: 2}"] * 2


@pytest.mark.parametrize("values", [range(1, 3), np.array([1.0, 2.0]), (1, np.int64(2))])
def test_values_as_python_users_hold_them(values):
    assert times_s({"slow_devices.0": values}) == approx([step_s(), step_s(slowdown=2)])


def test_paths_in_a_sweep_are_relative_to_its_file(tmp_path):
    for repeats in (1, 2):
        (tmp_path / f"{repeats}.hlo").write_text(dot_then_all_reduce(repeats))
    (tmp_path / "net.yaml").write_text(yaml.safe_dump(RING))
    (tmp_path / "s.yaml").write_text(
        "program: 1.hlo\ntopology: net.yaml\nsweep:\n  program: [1.hlo, 2.hlo, 3.hlo]\n"
        "  topology.network.0.bandwidth: [5 GB/s]\n"
    )
    table = hlosim.sweep(tmp_path / "s.yaml")
    assert table.step_time_s[:2].tolist() == approx([step_s(5), 2 * step_s(5)])
    assert "3.hlo: no such file" in table.error[2]


def test_a_failing_point_is_a_row_with_its_error():
    ring = Program(4)
    pairs = [(n, (n + 1) % 4) for n in range(4)]
    ring.message("recv", 4, pairs)()
    ring.message("send", 4, pairs)()
    programs = {"good": PROGRAM, "stuck": ring.text, "broken": "HloModule m\nENTRY {"}
    grid = {"program": programs, "slow_devices": [{0: 1}, {7: 2}, {0: "x"}]}
    table = hlosim.sweep(PROGRAM, grid, topology=RING)
    assert table.step_time_s[0] == approx(step_s())
    assert table.step_time_s[1:].isna().all() and table.peak_memory_bytes[1:].isna().all()
    assert table.error[0] == ""
    assert "there is no device 7" in table.error[1]
    assert "slow_devices" in table.error[2]
    assert "deadlock" in table.error[3]
    assert "<program>:2" in table.error[6]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (None, "nothing to vary"),
        ({"pases": [[]]}, 'did you mean "passes"'),
        ({"nic_bandwidth": ["1 GB/s"]}, "write topology.nic_bandwidth"),
        ({"topology.nic_bandwith": ["1 GB/s"]}, 'did you mean "nic_bandwidth"'),
        ({"passes": "overlap"}, "needs values"),
        ({"passes": []}, "needs values"),
        ({"passes": ["all", "all"]}, "twice"),
        ({"passes.threshold": [0]}, "write passes.PASS.OPTION"),
        ({"passes.simplify.threshold": [0]}, "simplify is not among the passes"),
        ({"passes.collective-pipeliner.threshold": [0]}, "also reaches async-collective-creator"),
        ({"symmetry.x": [1]}, "has no parts"),
        ({"slow_links.4.slowdown": [2]}, 'no entry "4"'),
        ({"slow_devices.0": range(10**12)}, "more than 10,000 values"),
        ({f"slow_devices.{n}": range(1, 100) for n in range(40)}, "past the limit of 10,000"),
    ],
)
def test_a_grid_that_cannot_be_used(grid, message):
    with pytest.raises(hlosim.InputError, match=message):
        hlosim.sweep(PROGRAM, grid, passes="overlap")


def test_an_error_names_the_line_of_the_sweep(tmp_path):
    (tmp_path / "p.hlo").write_text(PROGRAM)
    (tmp_path / "s.yaml").write_text("program: p.hlo\n\nsweep: {speed: [1]}\n")
    with pytest.raises(hlosim.InputError, match=r"s\.yaml:3: sweep: "):
        hlosim.sweep(tmp_path / "s.yaml")
