import pytest
from pytest import approx

from support.loops import check, dot, line, messages
from support.p2p import ideal_ring, outline, simulate
from support.passes import apply

PASSES = "async-collective-creator,latency-hiding-scheduler"
# A matrix of 4 MB crosses a link in 1 ms, which is also the time of a dot.
MATRIX = "f32[1000,1000]"
TOPOLOGY = ideal_ring(4e9)


def program(lines, size, parameters="xw"):
    shape = f"f32[{size},{size}]"
    given = [f"{name} = {shape} parameter({n})" for n, name in enumerate(parameters)]
    body = "\n".join([*given, *lines[:-1], f"ROOT {lines[-1]}"]).replace("SHAPE", shape)
    return f"HloModule m, num_partitions=4\nENTRY main {{\n{body}\n}}"


def permute(name, sent, channel=1):
    attrs = f"channel_id={channel}, source_target_pairs={line(4)}"
    return f"{name} = SHAPE collective-permute({sent}), {attrs}"


def independent(size=1000):
    lines = [dot("a", "SHAPE", "w", "w"), permute("p", "x"), dot("b", "SHAPE", "a", "p")]
    return program(lines, size)


def layers(count, size=1000):
    """Each layer fetches its weights, then multiplies by them."""
    lines = []
    for n in range(count):
        lines += [permute(f"p{n}", chr(97 + n), n + 1), dot(f"x{n + 1}", "SHAPE", f"x{n}", f"p{n}")]
    return program(lines, size, ["x0", *(chr(97 + n) for n in range(count))])


def test_a_transfer_goes_behind_independent_work():
    module, _ = apply(independent(), PASSES, TOPOLOGY)
    order = ["collective-permute-start", "dot", "collective-permute-done", "dot"]
    assert outline(module.entry, "dot", "collective") == order
    assert simulate(independent(), TOPOLOGY).step_time_s == approx(3e-3, rel=1e-4)
    assert simulate(module, TOPOLOGY).step_time_s == approx(2e-3, rel=1e-4)


def test_values_are_kept():
    _, remarks = check(layers(4, size=4), PASSES)
    assert "reordered" in messages(remarks, "changed")[-1]


def test_only_the_first_fetch_is_exposed():
    # Six transfers and six dots of 1 ms each: 12 ms in turn, 1 + 6 ms overlapped.
    assert simulate(layers(6), TOPOLOGY, PASSES).step_time_s == approx(7e-3, rel=1e-4)


def test_a_transfer_leaves_its_call():
    callee = f"fetch {{\nsent = SHAPE parameter(0)\nROOT {permute('got', 'sent')}\n}}\nENTRY"
    text = independent().replace("ENTRY", callee)
    text = text.replace(
        permute("p", "x").replace("SHAPE", MATRIX), "p = SHAPE call(x), to_apply=fetch"
    )
    assert "call(x)" in text
    after = simulate(text.replace("SHAPE", MATRIX), TOPOLOGY, PASSES)
    assert after.step_time_s == approx(2e-3, rel=1e-4)


def test_the_old_order_stays_if_nothing_is_faster():
    _, remarks = apply(layers(1), PASSES, TOPOLOGY)
    assert messages(remarks, "note")[0].startswith("kept the old order: it takes 2 ms")


def test_without_async_ops_it_says_what_is_missing():
    _, remarks = apply(independent(), "latency-hiding-scheduler")
    assert "run async-collective-creator first" in messages(remarks, "skipped")[0]


def test_control_edges_are_kept():
    text = independent().replace("{2,3}}", "{2,3}}, control-predecessors={a}")
    assert simulate(text, TOPOLOGY, PASSES).step_time_s == approx(3e-3, rel=1e-4)


@pytest.mark.parametrize(("limit", "hidden"), [(1, 1), (2, 2), (0, 3)])
def test_transfers_in_flight_are_bounded(limit, hidden):
    """Three transfers of 0.25 ms could all run behind the one dot."""
    lines = [dot("a", "SHAPE", "w", "w"), *(permute(f"p{n}", "x", n + 1) for n in range(3))]
    text = program([*lines, "out = (SHAPE, SHAPE, SHAPE, SHAPE) tuple(a, p0, p1, p2)"], 1000)
    after = simulate(text, ideal_ring(16e9), f"{PASSES}:max_in_flight={limit}")
    assert after.step_time_s == approx(1e-3 + (3 - hidden) * 0.25e-3, rel=1e-4)


def test_a_later_transfer_does_not_take_the_links_from_an_urgent_one():
    # Transfers of 2 ms follow each other without a gap, and only the last dot is left over.
    assert simulate(layers(6), ideal_ring(2e9), PASSES).step_time_s == approx(13e-3, rel=1e-4)


@pytest.mark.parametrize(("spare_mb", "time_s"), [(0, None), (4, 7e-3)])
def test_a_memory_limit_that_can_be_held_is_held(spare_mb, time_s):
    """Fetching a layer ahead takes one more matrix of 4 MB."""
    before = simulate(layers(6), TOPOLOGY)
    limit_bytes = before.memory.peak_bytes + spare_mb * 10**6 + 100
    after = simulate(layers(6), TOPOLOGY, f"{PASSES}:memory_limit={limit_bytes} B")
    assert after.memory.peak_bytes <= limit_bytes
    if time_s:
        assert after.step_time_s == approx(time_s, rel=1e-4)
    else:
        assert 7.5e-3 < after.step_time_s <= before.step_time_s


def test_a_wasteful_order_is_brought_under_the_limit():
    lines = layers(6).splitlines()
    fetches = [text for text in lines if "permute" in text]
    rest = [text for text in lines if text not in fetches]
    wasteful = "\n".join([*rest[:9], *fetches, *rest[9:]])
    limit_bytes = simulate(layers(6), TOPOLOGY).memory.peak_bytes + 100
    assert simulate(wasteful, TOPOLOGY).memory.peak_bytes > limit_bytes
    after = simulate(wasteful, TOPOLOGY, f"{PASSES}:memory_limit={limit_bytes} B")
    assert after.memory.peak_bytes <= limit_bytes


def test_a_limit_that_cannot_be_held_is_reported():
    _, remarks = apply(layers(6), f"{PASSES}:memory_limit=1 MB", TOPOLOGY)
    assert messages(remarks, "note")[0].startswith("cannot hold the memory limit of 1 MB")
