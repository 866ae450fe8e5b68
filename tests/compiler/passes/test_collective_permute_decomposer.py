import pytest

from hlosim.compiler.hlo.printer import print_hlo
from hlosim.compiler.ir.attributes import frontend_attributes
from hlosim.compiler.ir.groups import PIPELINE
from hlosim.compiler.p2p.pairs import pairs_of
from support.loops import DECOMPOSE, check, counted_loop, line, messages, relay, ring
from support.p2p import case, must_precede, named, with_opcode

PASS = "collective-permute-decomposer"


def permute(name, sent, channel, pairs=None):
    attrs = f"channel_id={channel}, source_target_pairs={pairs or line(4)}"
    return f"{name} = f32[2] collective-permute({sent}), {attrs}\n"


def test_a_permute_becomes_a_chain():
    module, _ = check(counted_loop(permute("next_x", "x", 1), {"x": "f32[2]"}, 3), PASS)
    stream = '_xla_send_recv_pipeline="0"'
    start = f'channel_id=1, frontend_attributes={{{stream},_xla_send_recv_source_target_pairs="{line(4)}"}}'  # noqa: E501
    done = f"channel_id=1, frontend_attributes={{{stream}}}"
    assert f"""
  %after-all = token[] after-all()
  %next_x-recv = (f32[2], u32[], token[]) recv(%after-all), {start}
  %next_x-send = (f32[2], u32[], token[]) send(%x, %after-all), {start}, \
control-predecessors={{%next_x-recv}}
  %next_x-recv-done = (f32[2], token[]) recv-done(%next_x-recv), {done}, \
control-predecessors={{%next_x-send}}
  %next_x-send-done = token[] send-done(%next_x-send), {done}
  %next_x = f32[2] get-tuple-element(%next_x-recv-done), index=0
""" in print_hlo(module)


def test_a_ring_must_be_cut_first_and_then_takes_two_streams():
    before, expected = case(19)
    _, remarks = check(before, PASS)
    assert bool(messages(remarks, "changed")) == expected["permute_decomposer_alone_changes"]
    assert "run collective-permute-cycle-decomposer first" in messages(remarks, "skipped")[0]
    sends = with_opcode(check(before, DECOMPOSE)[0], "send")
    streams = {frontend_attributes(s)[PIPELINE]: pairs_of(s).tolist() for s in sends}
    assert streams == expected["streams"]


def test_chains_are_linked_and_a_conflicting_collective_waits_for_them():
    body = f"""next_z = f32[2] all-reduce(z), channel_id=3, replica_groups={{{{0,1,2,3}}}}, \
use_global_device_ids=true, to_apply=plus
{permute("next_x", "x", 1)}{permute("next_y", "y", 2)}"""
    ops = named(check(counted_loop(body, dict.fromkeys("xyz", "f32[2]"), 3), PASS)[0])
    assert must_precede(ops["next_x-send"], ops["next_y-recv"])
    assert must_precede(ops["next_x-send-done"], ops["next_y-recv-done"])
    assert must_precede(ops["next_y-send-done"], ops["next_z"])


@pytest.mark.parametrize(("combine", "sends"), [("false", 2), ("true", 1)])
def test_permutes_with_the_same_pairs_may_share_a_message(combine, sends):
    body = permute("next_x", "x", 1) + permute("next_y", "y", 2)
    program = counted_loop(body, dict.fromkeys("xy", "f32[2]"), 3)
    assert len(with_opcode(check(program, f"{PASS}:combine={combine}")[0], "send")) == sends


@pytest.mark.parametrize(
    ("pairs", "options", "reason"),
    [
        (line(4), ":threshold=65 B", "64 B is under the threshold of 65 B"),
        (ring(4), "", "its pairs form a ring"),
        ("{{0,0},{1,2}}", "", "a device sends to itself"),
    ],
)
def test_what_is_left_alone(pairs, options, reason):
    module, remarks = check(relay(pairs, 3), PASS + options)
    assert not with_opcode(module, "send")
    assert reason in messages(remarks, "skipped")[0]


def test_a_permute_outside_loops_stays():
    program = "HloModule m, num_partitions=4\nENTRY main {\nx = f32[2] parameter(0)\nROOT "
    _, remarks = check(program + permute("p", "x", 1) + "}", PASS)
    assert [str(remark) for remark in remarks] == ["p: it is not in a loop's body"]


@pytest.mark.parametrize("pairs", [line(4), ring(4)])
def test_a_compiled_permute_of_two_arrays_is_taken_apart(pairs):
    both = "(f32[2], f32[2])"
    body = f"""start = ({both}, {both}) collective-permute-start(x, y), channel_id=1, \
source_target_pairs={pairs}
  done = {both} collective-permute-done(start)
  next_x = f32[2] get-tuple-element(done), index=1
  next_y = f32[2] get-tuple-element(done), index=0"""
    module, _ = check(counted_loop(body, dict.fromkeys("xy", "f32[2]"), 3), "pipeline-p2p")
    assert not with_opcode(module, "collective-permute-start", "collective-permute")
    assert [loop.name for loop in with_opcode(module, "while")] == ["loop-pipelined"]
