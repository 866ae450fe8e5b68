"""On ideal topologies, times are those of the textbook. Links carry 10 GB/s unless stated."""

import pytest
from pytest import approx

import hlosim
from support.ideal import DOT_S, GB, Program, tier, topology


def alone_s(kind, devices, *tiers, peers=None, **settings):
    """Of one collective of 1 GB."""
    program = Program(devices)
    program.collective(kind, GB, peers)
    return program.time_s(*tiers, **settings)


def test_a_dot_takes_its_flops_over_the_peak():
    program = Program(1)
    program.dot()
    result = program.simulate()
    assert result.flops == 2 * 10_000**3
    assert result.step_time_s == result.compute_s == approx(2e12 / 100e12)


def test_an_elementwise_op_takes_its_bytes_over_the_memory_bandwidth():
    text = "HloModule m\nENTRY e {\n p = f32[250000000] parameter(0)\n"
    text += " ROOT n = f32[250000000] negate(p)\n}"
    device = {"flops": "100 TFLOP/s", "memory_bandwidth": "2 TB/s"}
    # 1 GB read and 1 GB written.
    assert hlosim.simulate(text, {"device": device}).step_time_s == approx(2e9 / 2e12)


@pytest.mark.parametrize("n", [2, 5, 8, 64])
@pytest.mark.parametrize(
    ("kind", "passes_over_data"),
    [("all-reduce", 2), ("all-gather", 1), ("reduce-scatter", 1), ("all-to-all", 1)],
)
def test_collectives_on_a_switch(kind, passes_over_data, n):
    assert alone_s(kind, n) == approx(passes_over_data * (n - 1) / n * 0.1)


def test_latency_is_paid_at_each_step_of_a_ring():
    # 2 x 7 steps of 1 ms.
    assert alone_s("all-reduce", 8, tier("switch", 8, latency="1 ms")) == approx(0.175 + 0.014)


def test_a_ring_gathers_in_both_directions_and_a_line_in_one():
    assert alone_s("all-gather", 8, tier("ring", 8)) == approx(7 / 8 * 0.1 / 2)
    assert alone_s("all-gather", 8, tier("line", 8)) == approx(7 / 8 * 0.1)


def test_a_torus_gathers_over_all_its_links():
    # Each device takes in 15/16 of the result over 4 links.
    assert alone_s("all-gather", 16, tier("ring", 4), tier("ring", 4)) == approx(15 / 16 * 0.1 / 4)


def test_a_full_mesh_sends_each_shard_over_its_own_link():
    assert alone_s("all-gather", 4, tier("full", 4)) == approx(0.1 / 4)


def test_an_all_to_all_on_a_ring_is_bound_by_its_bisection():
    # 4 x 4 shards of 1/8 GB cross each way, over 2 links.
    assert alone_s("all-to-all", 8, tier("ring", 8)) == approx(16 / 8 * 0.1 / 2)


def test_an_all_reduce_over_two_tiers_sends_only_shards_across_the_outer():
    inner_s, outer_s = 2 * 7 / 8 * GB / 100e9, 2 * 3 / 4 * (GB / 8) / 10e9
    tiers = tier("switch", 8, 100), tier("switch", 4)
    assert alone_s("all-reduce", 32, *tiers) == approx(inner_s + outer_s)


def test_a_reducing_switch_takes_each_buffer_once():
    assert alone_s("all-reduce", 8, tier("switch", 8, in_switch_reduction=True)) == approx(0.1)


def test_groups_of_one_are_free():
    assert alone_s("all-reduce", 2, peers=[[0], [1]]) == 0


@pytest.mark.parametrize("kind", ["switch", "ring", "line", "full"])
def test_a_permute_takes_its_size_over_the_bandwidth(kind):
    assert alone_s("collective-permute", 4, tier(kind, 4), peers=[(0, 1), (1, 2)]) == approx(0.1)


def test_a_permute_pays_latency_per_hop_of_the_shortest_route():
    ring, line = (tier(kind, 8, latency="1 ms") for kind in ("ring", "line"))
    assert alone_s("collective-permute", 8, ring, peers=[(0, 6)]) == approx(0.102)
    assert alone_s("collective-permute", 8, line, peers=[(0, 6)]) == approx(0.106)


def test_two_pairs_over_one_link_take_twice_as_long():
    assert alone_s("collective-permute", 4, tier("line", 4), peers=[(0, 2), (1, 3)]) == approx(0.2)


def test_opposite_directions_do_not_share():
    assert alone_s("collective-permute", 2, tier("line", 2), peers=[(0, 1), (1, 0)]) == approx(0.1)


def test_an_oversubscribed_uplink_is_shared_by_its_block():
    tiers = tier("switch", 4, 100), tier("switch", 2, oversubscription=2)
    # The uplink carries 4 x 10 / 2 GB/s.
    assert alone_s("collective-permute", 8, *tiers, peers=[(0, 4)]) == approx(0.1)
    everyone = [(n, n + 4) for n in range(4)]
    assert alone_s("collective-permute", 8, *tiers, peers=everyone) == approx(4 / 20)


def test_two_transfers_on_one_link_take_twice_as_long():
    program = Program(2)
    for done in [program.collective("collective-permute", GB, [(0, 1)], True) for _ in range(2)]:
        done()
    assert program.time_s() == approx(0.2)


def test_a_flow_speeds_up_when_another_leaves_its_link():
    program = Program(3)
    short = program.collective("collective-permute", GB, [(0, 2)], True)
    long = program.collective("collective-permute", 3 * GB, [(1, 2)], True)
    short(), long()
    # 5 GB/s each until 0.2 s, then the other 2 GB at 10 GB/s.
    assert program.simulate().finish_times_s == approx([0.2, 0.4, 0.4])


@pytest.mark.parametrize("kind", ["all-reduce", "all-gather", "reduce-scatter", "all-to-all"])
@pytest.mark.parametrize("dots", [1, 10])
def test_async_takes_the_larger_time_and_synchronous_the_sum(kind, dots):
    transfer_s, compute_s = 0.15 if kind == "all-reduce" else 0.075, dots * DOT_S
    overlapped, serial = Program(4), Program(4)
    done = overlapped.collective(kind, GB, start=True)
    overlapped.dot(dots)
    done()
    serial.collective(kind, GB)
    serial.dot(dots)
    result = overlapped.simulate()
    assert result.step_time_s == approx(max(transfer_s, compute_s))
    assert result.exposed_comm_s == approx(max(transfer_s - compute_s, 0))
    assert serial.time_s() == approx(transfer_s + compute_s)


@pytest.mark.parametrize("trips", [0, 1, 7, 1000])
def test_a_loop_takes_its_trips_times_its_body(trips):
    program = Program(4)
    program.loop(trips, lambda: (program.dot(), program.collective("all-reduce", GB)))
    result = program.simulate()
    assert result.step_time_s == approx(trips * (DOT_S + 0.15))
    # XLA counts one FLOP per element that an all-reduce adds.
    assert result.flops == approx(trips * (2e12 + GB / 4), rel=1e-6, abs=10)
    assert result.assumptions == []


def test_overlap_slows_compute_only_while_a_transfer_is_in_flight():
    program = Program(2)
    done = program.collective("collective-permute", GB, [(0, 1), (1, 0)], True)
    program.dot(10)
    done()
    slowed = topology(tier("switch", 2), device={"flops": "100 TFLOP/s", "compute_slowdown": 2})
    # In the transfer's 0.1 s, 0.05 s of the dot's 0.2 s get done.
    assert hlosim.simulate(program.text, slowed).step_time_s == approx(0.1 + 0.15)


def test_overlap_slows_a_transfer_only_while_its_devices_compute():
    program = Program(2)
    done = program.collective("collective-permute", GB, [(0, 1), (1, 0)], True)
    program.dot()
    done()
    slowed = topology(tier("switch", 2), device={"flops": "100 TFLOP/s", "collective_slowdown": 2})
    # In the dot's 0.02 s, 0.01 s of the transfer's 0.1 s get done.
    assert hlosim.simulate(program.text, slowed).step_time_s == approx(0.02 + 0.09)


@pytest.mark.parametrize(("channel", "is_alone"), [("", True), (", channel_id=1", False)])
def test_empty_groups_that_leave_each_device_alone_are_pointed_out(channel, is_alone):
    result = hlosim.simulate(
        "HloModule m, num_partitions=4\nENTRY e {\n x = f32[8] parameter(0)\n"
        f" y = f32[8] all-to-all(x), dimensions={{0}}, replica_groups={{}}{channel}\n}}"
    )
    assert (result.to_dict()["sent_bytes"] == 0) == is_alone
    assert any("Check its channel_id" in line for line in result.assumptions) == is_alone
