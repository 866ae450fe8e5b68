"""Programs with one cause each. A permute of 1 GB takes 100 ms alone, and a dot 20 ms."""

import pytest
from pytest import approx

import hlosim
from support.ideal import GB, Program, tier, topology
from support.reported import dot_then_reduce, names_of, random_run, simulate, source_of

RING = [[0, 1], [1, 2], [2, 3], [3, 0]]
ORDERED = {"ordered_streams": True}


def start_permute(program):
    return program.collective("collective-permute", GB, RING, start=True)


def only_exposed(result, name, cause, causes_s):
    (found,) = result.explanation["exposed_collectives"]
    assert (found["name"], found["source"], found["cause"]) == (name, source_of(name), cause)
    assert found["causes_s"] == approx(causes_s)
    assert found["exposed_s"] == approx(sum(causes_s.values()))
    assert cause in str(result) and source_of(name) in str(result)
    return found


def test_a_synchronous_collective():
    program = dot_then_reduce()
    (name,) = names_of(program, "all-reduce")
    found = only_exposed(simulate(program), name, "synchronous", {"synchronous": 0.15})
    assert (found["size_bytes"], found["executions"]) == (GB, 1)
    assert (found["groups"], found["tier"]) == ("4 devices (0-3)", "tier 0")
    assert f"{name} = " in program.text.splitlines()[found["program_line"] - 1]


def test_too_little_between_start_and_done():
    program = Program(4)
    done = start_permute(program)
    program.dot()
    done()
    cause = "nothing independent to overlap"
    (name,) = names_of(program, "collective-permute-start")
    only_exposed(simulate(program), name, cause, {cause: 0.1 - 0.02})


def test_a_hidden_collective_is_not_listed():
    program = Program(4)
    done = start_permute(program)
    program.dot(6)
    done()
    assert simulate(program).explanation["exposed_collectives"] == []


def two_permutes(dots):
    program = Program(4)
    first, second = start_permute(program), start_permute(program)
    if dots:
        program.dot(dots)
    second()
    first()
    return program, names_of(program, "collective-permute-start")[1]


def test_a_busy_stream():
    # 120 ms of dots would hide either. The second runs from 100 to 200 ms.
    program, name = two_permutes(6)
    only_exposed(simulate(program, runtime=ORDERED), name, "stream busy", {"stream busy": 0.08})


def test_link_contention():
    # With no stream to order them, both run at half speed until 200 ms.
    program, name = two_permutes(6)
    only_exposed(simulate(program), name, "link contention", {"link contention": 0.08})


def test_a_delay_as_long_as_the_transfer_is_named_first():
    program, name = two_permutes(0)
    causes_s = {"link contention": 0.1, "nothing independent to overlap": 0.1}
    only_exposed(simulate(program), name, "link contention", causes_s)


def test_a_slower_device():
    # Device 2 computes for 420 ms, so 3 of 4 devices wait 400 ms for it.
    program, cause = dot_then_reduce(), "waiting for a slower device"
    result = simulate(program, slow_devices={2: 21})
    (name,) = names_of(program, "all-reduce")
    found = only_exposed(result, name, cause, {cause: 0.3, "synchronous": 0.15})
    assert found["waits_for_device"] == 2


def test_a_slow_link_is_not_called_contention():
    # The transfer out of device 1 takes 400 ms. Its two ends have 120 ms to hide it.
    program = Program(4)
    done = program.collective("collective-permute", GB, [[1, 2]], start=True)
    program.dot(6)
    done()
    result = simulate(program, slow_links={"device": 1, "slowdown": 4})
    (name,) = names_of(program, "collective-permute-start")
    found = only_exposed(result, name, "slow link", {"slow link": 0.28 * 2 / 4})
    assert found["bottleneck_link"] == "tier 0, out of device 1"


def test_an_early_recv_does_not_make_its_sender_slow():
    program = Program(4)
    received = program.message("recv", GB, RING)
    program.dot(20)
    sent = program.message("send", GB, RING)
    received()
    sent()
    cause = "nothing independent to overlap"
    only_exposed(simulate(program), names_of(program, "recv")[0], cause, {cause: 0.1})


def test_the_bottleneck_is_the_slower_tier():
    result = simulate(dot_then_reduce(8), tier("switch", 4, 400), tier("switch", 2, 1, name="NIC"))
    assert result.explanation["exposed_collectives"][0]["tier"] == "NIC"


@pytest.mark.parametrize(
    ("kind", "peers", "axes"),
    [
        ("all-reduce", [range(4), range(4, 8)], ["model"]),
        ("all-reduce", [[n, n + 4] for n in range(4)], ["data"]),
        ("all-reduce", [range(8)], ["data", "model"]),
        ("all-reduce", [[n, n + 1] for n in range(0, 8, 2)], []),  # half of an axis
        ("collective-permute", [[n, n + 4] for n in range(4)], ["data"]),
    ],
)
def test_groups_are_named_by_their_mesh_axes(kind, peers, axes):
    program = Program(8)
    program.collective(kind, GB, peers)
    placement = {"mesh": {"data": 2, "model": 4}, "axes": {"model": 0, "data": 0}}
    result = simulate(program, placement=placement)
    assert result.explanation["exposed_collectives"][0]["mesh_axes"] == axes


def test_a_wait_inside_an_asynchronous_call_counts_only_while_nothing_computes():
    # The call gathers twice, 75 ms each, while the compute stream has 100 ms of dots.
    gather = "f32[250000000] all-gather(x), replica_groups={}, dimensions={0}"
    text = f"""HloModule m, replica_count=4
    both {{
      x = f32[62500000] parameter(0)
      first = {gather}
      second = {gather}
      ROOT pair = (f32[250000000], f32[250000000]) tuple(first, second)
    }}
    ENTRY e {{
      p = f32[62500000] parameter(0)
      a = f32[50000,10000] parameter(1)
      b = f32[10000,10000] parameter(2)
      start = ((f32[62500000]), (f32[250000000], f32[250000000])) call-start(p), to_apply=both
      d = f32[50000,10000] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
      ROOT done = (f32[250000000], f32[250000000]) call-done(start)
    }}"""
    result = hlosim.simulate(text, topology(tier("switch", 4)))
    (found,) = result.explanation["exposed_collectives"]
    assert (found["name"], found["exposed_s"]) == ("second", approx(0.05))


@pytest.mark.parametrize("seed", range(12))
def test_waits_and_early_finishes_are_all_the_time_that_is_not_compute(seed):
    result = random_run(seed)
    exposed = result.explanation["exposed_collectives"]
    early_s = result.step_time_s - sum(result.finish_times_s) / 8
    assert sum(e["exposed_s"] for e in exposed) + early_s == approx(
        result.exposed_comm_s + result.idle_s
    )


@pytest.mark.parametrize("seed", range(6))
def test_symmetry_changes_no_cause(seed):
    folded, full = (
        {e["name"]: e["causes_s"] for e in run.explanation["exposed_collectives"]}
        for run in (random_run(seed), random_run(seed, symmetry=False))
    )
    assert folded == {name: approx(causes_s) for name, causes_s in full.items()}
