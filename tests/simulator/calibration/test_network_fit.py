import pandas as pd
import pytest
import yaml
from pytest import approx

import hlosim
from hlosim.common.units import BANDWIDTH, TIME
from hlosim.simulator.calibration.calibrate import calibrate_topology
from support.ideal import Program, tier, topology
from support.nccl_logs import SIZES, nccl_log, textbook_times_s
from support.shared import ROOT, SHARED, needs_shared


@pytest.fixture
def calibrate(tmp_path):
    def calibrate(*logs, start=None):
        (tmp_path / "run.log").write_text("".join(logs))
        if isinstance(start, dict):
            (tmp_path / "start.yaml").write_text(yaml.safe_dump(start))
            start = str(tmp_path / "start.yaml")
        return calibrate_topology([tmp_path / "run.log"], start)

    return calibrate


def links(result, index):
    found = result.data["network"][index]
    return BANDWIDTH.parse(found["bandwidth"]), TIME.parse(found["latency"])


def simulated_s(cluster, kind, devices, size_bytes, peers=None):
    program = Program(devices)
    program.collective(kind, size_bytes, peers)
    return hlosim.simulate(program.text, cluster).step_time_s


def simulated_log(cluster, kind, hosts, per_host=8):
    times_s = {size: simulated_s(cluster, kind, hosts * per_host, size) for size in SIZES[::2]}
    return nccl_log(kind, times_s, hosts, per_host)


@pytest.mark.parametrize(
    ("kind", "hosts", "per_host", "bytes_per_s", "latency_s"),
    [
        ("all-reduce", 1, 8, 123e9, 3e-6),
        ("reduce-scatter", 1, 4, 900e9, 0.2e-6),
        ("all-gather", 16, 1, 1.25e9, 40e-6),
        ("all-reduce", 1, 32, 50e9, 5e-6),
    ],
)
def test_recovers_a_textbook_ring(calibrate, kind, hosts, per_host, bytes_per_s, latency_s):
    times_s = textbook_times_s(kind, hosts * per_host, bytes_per_s, latency_s)
    result = calibrate(nccl_log(kind, times_s, hosts, per_host))
    assert links(result, int(hosts > 1)) == approx((bytes_per_s, latency_s), rel=0.002)


def test_recovers_a_ring_from_noisy_timings(calibrate):
    times_s = textbook_times_s("all-reduce", 8, 200e9, 2e-6)
    noisy_s = {size: s * (1 + 0.02 * (-1) ** n) for n, (size, s) in enumerate(times_s.items())}
    assert links(calibrate(nccl_log("all-reduce", noisy_s)), 0) == approx((200e9, 2e-6), rel=0.02)


def test_two_group_sizes_tell_the_launch_from_the_steps(calibrate):
    logs = [
        nccl_log("all-reduce", textbook_times_s("all-reduce", n, 80e9, 2e-6, 15e-6), per_host=n)
        for n in (2, 8)
    ]
    result = calibrate(*logs)
    assert links(result, 0) == approx((80e9, 2e-6), rel=0.002)
    assert TIME.parse(result.data["runtime"]["launch_time"]) == approx(15e-6, rel=0.002)


@pytest.mark.parametrize("hosts", [(1, 4), (2, 8)])
def test_recovers_both_tiers_of_an_ideal_cluster(calibrate, hosts):
    cluster = topology(
        tier("switch", 4, 150, latency="2 us"), tier("switch", 8, 12, latency="9 us")
    )
    result = calibrate(*(simulated_log(cluster, "all-reduce", n, 4) for n in hosts))
    assert result.data["network"][0]["size"] == 4
    assert (*links(result, 0), *links(result, 1)) == approx((150e9, 2e-6, 12e9, 9e-6), rel=0.005)


@pytest.mark.parametrize("kind", ["all-reduce", "all-gather", "all-to-all"])
def test_recovers_the_network_under_nccl_and_leaves_the_node_alone(calibrate, kind):
    cluster = yaml.safe_load((ROOT / "topologies" / "presets" / "h100.yaml").read_text())
    cluster["network"][1] |= {"bandwidth": "100 Gb/s", "latency": "17 us"}
    result = calibrate(simulated_log(cluster, kind, 4))
    assert links(result, 1) == approx((12.5e9, 17e-6), rel=0.005)
    assert [change.key for change in result.changes] == ["NIC.bandwidth", "NIC.latency"]
    assert f"calibrated on {kind}, with up to 32" in result.data["network"][1]["unvalidated"]


def test_starts_from_a_topology_file_and_keeps_its_shape(calibrate):
    log = simulated_log(topology(tier("ring", 8, 37, latency="4 us")), "all-gather", 1)
    result = calibrate(log, start=topology(tier("ring", 8, 10)))
    assert links(result, 0) == approx((37e9, 4e-6), rel=0.002)
    assert result.data["network"][0]["kind"] == "ring"


def test_held_out_rows_do_not_move_the_fit(calibrate):
    times_s = textbook_times_s("all-gather", 8, 100e9, 1e-6)
    result = calibrate(nccl_log("all-gather", times_s))
    held = [size for size, sample in zip(times_s, result.samples, strict=True) if sample.held_out]
    assert len(held) == len(times_s) // 3
    spoiled_s = times_s | {size: 3 * times_s[size] for size in held}
    assert calibrate(nccl_log("all-gather", spoiled_s)).data == result.data


@pytest.mark.parametrize(
    ("kind", "per_host", "groups", "peers"),
    [
        ("all-reduce", 8, 8, [[n, n + 8] for n in range(8)]),
        ("all-to-all", 2, 1, [[n, n + 1, n + 8, n + 9] for n in range(0, 8, 2)]),
        ("collective-permute", 8, 1, [[n, (n + 1) % 16] for n in range(16)]),
    ],
)
def test_its_predictions_are_those_of_a_run(calibrate, kind, per_host, groups, peers):
    times_s = {2**12: 50e-6, 2**22: 300e-6, 2**28: 9e-3}
    result = calibrate(nccl_log(kind, times_s, 2, per_host, groups=groups), start="h100")
    for size, sample in zip(times_s, result.samples, strict=True):
        assert simulated_s("h100", kind, 16, size, peers) == approx(sample.before_s)
        assert simulated_s(result.data, kind, 16, size, peers) == approx(sample.after_s)


@needs_shared
@pytest.mark.parametrize(("system", "gpu"), [("h100_efa_p5", "H100"), ("a100_efa_p4de", "A100")])
def test_lowers_the_error_on_a_real_cluster(calibrate, system, gpu):
    rows = pd.read_csv(SHARED / "measurements" / "collectives.csv").query("system == @system")
    times_s = dict(zip(rows.bytes, rows.time_us / 1e6, strict=True))
    result = calibrate(nccl_log("all-reduce", times_s, hosts=2, gpu=gpu))
    held = pd.DataFrame(result.samples).query("held_out")
    before, after = (
        (s / held.measured_s - 1).abs().median() for s in (held.before_s, held.after_s)
    )
    assert after < min(before / 2, 0.15)
    assert all(change.key.startswith("NIC.") for change in result.changes)


def test_says_when_the_logs_do_not_show_a_bandwidth(calibrate):
    def is_said(nic_bandwidth):
        cluster = {"preset": "h100", "nic_bandwidth": nic_bandwidth}
        notes = calibrate(simulated_log(cluster, "all-reduce", 2)).notes
        return any("limited by NIC's bandwidth" in note for note in notes)

    assert is_said("1600 Gb/s")
    assert not is_said("100 Gb/s")
