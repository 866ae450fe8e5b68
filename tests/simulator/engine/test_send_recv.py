"""Messages of 1 GB over links of 10 GB/s take 0.1 s."""

import pytest
from pytest import approx

import hlosim
from support.ideal import DOT_S, GB, Program, tier, topology
from support.p2p import CASES

ORDERED = {"ordered_streams": True}
CHAIN = [(0, 1), (1, 2), (2, 3)]


def exchange(pairs):
    program = Program(4)
    for done in [program.message(kind, GB, pairs) for kind in ("recv", "send")]:
        done()
    return program


def test_a_transfer_starts_when_both_ends_are_posted():
    program = Program(2)
    received = program.message("recv", GB, [(0, 1)])
    program.dot()
    program.message("send", GB, [(0, 1)])()
    received()
    assert program.simulate(slow_devices={0: 3}).finish_times_s == approx([3 * DOT_S + 0.1] * 2)


def test_sends_and_receives_progress_independently_on_ideal_devices():
    assert exchange(CHAIN).time_s() == approx(0.1)
    assert exchange([*CHAIN, (3, 0)]).time_s() == approx(0.1)


def test_a_transfer_that_says_it_is_not_to_the_host_crosses_the_network():
    text = exchange(CHAIN).text.replace(
        "channel_id=1000", "channel_id=1000, is_host_transfer=false"
    )
    assert hlosim.simulate(text, topology(tier("switch", 4))).step_time_s == approx(0.1)


def test_an_ordered_stream_serialises_a_chain():
    assert exchange(CHAIN).simulate(runtime=ORDERED).finish_times_s == approx([0.1, 0.2, 0.3, 0.3])


@pytest.mark.parametrize("topology", ["h100", "a100", "gb200"])
def test_a_ring_on_one_gpu_stream_deadlocks(topology):
    with pytest.raises(hlosim.DeadlockError, match=r"device 0 waits at op\d+ .* for device 3"):
        hlosim.simulate(exchange([*CHAIN, (3, 0)]).text, topology)


def test_a_ring_split_over_two_streams_runs():
    program = Program(4)
    parts = [([(3, 0)], 1000, 0), (CHAIN, 1001, 1)]
    for done in [program.message(kind, GB, *part) for part in parts for kind in ("recv", "send")]:
        done()
    assert program.time_s(runtime=ORDERED) == approx(0.3)


def test_a_send_that_nobody_receives_is_a_deadlock_even_without_its_done():
    program = Program(2)
    program.message("send", GB, [(0, 1)])
    with pytest.raises(hlosim.DeadlockError, match="for device 1, which has finished"):
        program.simulate()


def test_a_collective_that_one_device_skips_is_a_deadlock():
    program = Program(4)
    program.switch(program.device_id(), program.dot, lambda: program.collective("all-reduce", GB))
    with pytest.raises(hlosim.DeadlockError, match=r"3 of 4 devices stuck\n.*device 0, which has"):
        program.simulate()


def test_messages_of_different_sizes_do_not_meet_in_silence():
    program = Program(2)
    sent = program.message("send", GB, [(0, 1)])
    program.message("recv", 2 * GB, [(0, 1)], channel=1001)()
    sent()
    with pytest.raises(hlosim.InputError, match="post both ends in the same order"):
        program.simulate()


@pytest.mark.parametrize("topology", ["h100", "tpu-v5p"])
@pytest.mark.parametrize("number", ["17", "18"])
def test_a_deadlock_names_who_waits_for_whom_and_where(number, topology):
    (path,) = CASES.glob(f"{number}_*.hlo")
    expected = {
        "17": r"device 0 waits at ring_rx_done \(line 13\) for device 3",
        "18": r"device 2 waits at hop_rx_done \(line 19\) for device 0, which waits at everyone",
    }
    with pytest.raises(hlosim.DeadlockError, match=expected[number]):
        hlosim.simulate(path, topology)
