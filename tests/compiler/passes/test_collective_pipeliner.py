import pytest
from pytest import approx

from hlosim.compiler.ir.attributes import known_trip_count
from support.loops import check, counted_loop, dot, line, messages, relay
from support.p2p import ideal_ring, outline, simulate, with_opcode

PASS = "collective-pipeliner"
EVERYONE = "replica_groups={{0,1,2,3}}, use_global_device_ids=true"
STEPS = ("all-", "dot", "while")


def layers(trips, size=4, barrier=False):
    """FSDP's forward pass: gather this layer's weights, then multiply."""
    shard, whole = f"f32[{size // 4},{size}]", f"f32[{size},{size}]"
    through_barrier = f"""both = ({shard}, {whole}) tuple(own, x)
  held = ({shard}, {whole}) opt-barrier(both)
  late = {shard} get-tuple-element(held), index=0"""
    body = f"""origin = s32[] constant(0)
  row = f32[1,{size // 4},{size}] dynamic-slice(stack, i, origin, origin), \
dynamic_slice_sizes={{1,{size // 4},{size}}}
  own = {shard} reshape(row)
  {through_barrier * barrier}
  w = {whole} all-gather({"late" if barrier else "own"}), channel_id=1, {EVERYONE}, dimensions={{0}}
  {dot("next_x", whole, "x", "w")}"""
    return counted_loop(body, {"x": whole, "stack": f"f32[8,{size // 4},{size}]"}, trips)


def gradients(trips, size=4):
    """A backward pass: multiply, then sum the result over devices and store it."""
    whole = f"f32[{size},{size}]"
    body = f"""origin = s32[] constant(0)
  {dot("next_x", whole, "x", "x")}
  total = {whole} all-reduce(next_x), channel_id=1, {EVERYONE}, to_apply=plus
  row = f32[1,{size},{size}] reshape(total)
  next_stack = f32[8,{size},{size}] dynamic-update-slice(stack, row, i, origin, origin)"""
    return counted_loop(body, {"x": whole, "stack": f"f32[8,{size},{size}]"}, trips)


@pytest.mark.parametrize(
    ("program", "direction", "caller", "body"),
    [
        (layers, "backward", "all-gather while dot", "dot all-gather"),
        (gradients, "forward", "dot while all-reduce", "all-reduce dot"),
    ],
)
def test_a_collective_moves_by_one_trip(program, direction, caller, body):
    module, _ = check(program(4), f"{PASS}:direction={direction}")
    (loop,) = with_opcode(module, "while")
    assert " ".join(outline(module.entry, *STEPS)) == caller
    assert " ".join(outline(loop.callee("body"), *STEPS)) == body
    assert known_trip_count(loop) == 3


@pytest.mark.parametrize(
    ("program", "body"),
    [
        (layers, "dot all-gather-start all-gather-done"),
        (gradients, "all-reduce-start all-reduce-done dot"),
    ],
)
def test_a_start_moves_with_its_done(program, body):
    module, _ = check(program(4), f"async-collective-creator,{PASS}")
    (loop,) = with_opcode(module, "while")
    assert " ".join(outline(loop.callee("body"), *STEPS)) == body


@pytest.mark.parametrize("trips", range(4))
@pytest.mark.parametrize("program", [layers, gradients])
def test_values_are_kept_at_few_trips(program, trips):
    _, remarks = check(program(trips), PASS)
    assert bool(messages(remarks, "changed")) == (trips >= 2)


@pytest.mark.parametrize("program", [layers, gradients])
def test_all_transfers_but_one_are_hidden(program):
    # Eight dots of 1 ms, and eight shorter collectives.
    text, topology = program(8, 1000), ideal_ring(20e9)
    transfer_s = (simulate(text, topology).step_time_s - 8e-3) / 8
    assert 50e-6 < transfer_s < 1e-3
    assert simulate(text, topology, "overlap").step_time_s == approx(8e-3 + transfer_s, rel=1e-4)


@pytest.mark.parametrize(
    ("program", "options", "reason"),
    [
        (layers(4), ":direction=forward", "w: next_x uses its result in the same trip"),
        (gradients(4), ":direction=backward", "total: its operand depends on x"),
        (layers(4), ":threshold=1 MB", "w: 64 B is under the threshold of 1 MB"),
        (layers(4, barrier=True), "", "w: its operand comes through the barrier held"),
        (relay(line(4), 4), "", "arrived: its operand depends on x"),
    ],
)
def test_what_is_left_alone(program, options, reason):
    _, remarks = check(program, PASS + options)
    (remark,) = remarks
    assert str(remark).startswith(reason)


def test_a_barrier_is_crossed_on_request():
    _, remarks = check(layers(4, barrier=True), f"{PASS}:cross_barriers=true")
    assert messages(remarks, "changed") == ["w: runs one trip early in loop"]


def test_overlap_does_without_it_if_only_then_the_memory_limit_holds():
    text, topology = gradients(8, 1000), ideal_ring(20e9)
    limit_bytes = simulate(text, topology).memory.peak_bytes
    assert simulate(text, topology, "overlap").memory.peak_bytes > limit_bytes
    limited = simulate(text, topology, f"overlap:memory_limit={limit_bytes} B")
    assert limited.memory.peak_bytes <= limit_bytes
