import pytest

from hlosim.common.errors import InputError
from hlosim.compiler.hlo.printer import print_hlo
from hlosim.compiler.hlo.reader import read_hlo
from support.loops import check, counted_loop, line, messages
from support.p2p import case, cases_with, must_precede, named, with_opcode
from support.passes import apply
from support.shared import SHARED, needs_shared, read

PASS = "p2p-schedule-preparation"


def chain(name, channel, sent):
    pairs = f'_xla_send_recv_source_target_pairs="{line(4)}"'
    attrs = f"channel_id={channel}, frontend_attributes={{{pairs}}}"
    return f"""{name}_token = token[] after-all()
  {name}_rx = (f32[2], u32[], token[]) recv({name}_token), {attrs}
  {name}_tx = (f32[2], u32[], token[]) send({sent}, {name}_token), {attrs}
  {name}_rx_done = (f32[2], token[]) recv-done({name}_rx), channel_id={channel}
  {name}_tx_done = token[] send-done({name}_tx), channel_id={channel}
  {name} = f32[2] get-tuple-element({name}_rx_done), index=0"""


def control_edges(module):
    return {(p.name, i.name) for i in module.instructions() for p in i.control_predecessors}


def test_a_plain_chain_gets_three_edges():
    program = f"""HloModule m, num_partitions=4
ENTRY main {{
  x = f32[2] parameter(0)
  {chain("a", 1, "x")}
  ROOT y = f32[2] negate(a)
}}"""
    module, _ = check(program, PASS)
    assert control_edges(module) == {
        ("a_rx", "a_tx"),
        ("a_tx", "a_rx_done"),
        ("a_rx_done", "a_tx_done"),
    }


@pytest.mark.parametrize("number", cases_with("must_precede"))
def test_cases_are_ordered_as_expected(number):
    before, expected = case(number)
    module, remarks = apply(before, PASS)
    assert bool(messages(remarks, "changed")) == expected["changed"]
    ops = named(module)
    for pairs in expected["must_precede"].values():
        for earlier, later in pairs:
            assert must_precede(ops[earlier], ops[later]), (earlier, later)
    assert {name: [o.name for o in op.operands] for name, op in ops.items()} == {
        name: [o.name for o in op.operands] for name, op in named(before).items()
    }


@pytest.mark.parametrize("number", cases_with("must_precede"))
def test_a_second_run_adds_no_edge(number):
    once, _ = apply(case(number)[0], PASS)
    assert control_edges(apply(once, PASS)[0]) == control_edges(once)


def test_host_transfers_and_half_chains_are_left_alone():
    before, _ = case(11)
    module, remarks = apply(before, PASS)
    assert print_hlo(module) == print_hlo(before)
    assert messages(remarks, "skipped") == [
        "lonely_rx: it is not one of a recv, a send and their two dones"
    ]


@pytest.mark.parametrize("number", cases_with("conflicting_edge"))
def test_a_cyclic_order_is_refused_with_its_path(number):
    module, expected = case(number)
    with pytest.raises(InputError, match=" -> ".join(expected["conflicting_edge"])):
        apply(module, PASS)


def test_all_goes_on_without_a_trial_that_refuses_the_program():
    """JAX's psend and precv finish the send first. On an open line that works."""
    token, recv, send, recv_done, send_done, value = chain("a", 1, "x").splitlines()
    steps = [token, send, send_done, recv.replace("(a_token)", "(a_tx_done)"), recv_done]
    start = "HloModule m, num_partitions=4\nENTRY main {\nx = f32[2] parameter(0)"
    program = "\n".join([start, *steps, f"ROOT {value}", "}"])
    _, remarks = check(program, "all")
    assert any("cannot be ordered safely" in text for text in messages(remarks, "note"))


def test_a_chain_ends_before_a_loop_that_communicates():
    program = counted_loop(chain("next_x", 1, "x"), {"x": "f32[2]"}, 3).replace(
        "init = (s32[], f32[2]) tuple(zero, first_x)",
        f"{chain('a', 2, 'first_x')}\n  init = (s32[], f32[2]) tuple(zero, a)",
    )
    ops = named(check(program, PASS)[0])
    assert must_precede(ops["a_tx_done"], ops["loop"])
    assert must_precede(ops["next_x_tx"], ops["next_x_rx_done"])


def test_an_async_pair_moves_out_of_a_chain_whole():
    steps = chain("a", 1, "x").splitlines()
    pairs = f"channel_id=2, source_target_pairs={line(4)}"
    steps.insert(2, f"start = (f32[2], f32[2], u32[], u32[]) collective-permute-start(x), {pairs}")
    steps += ["done = f32[2] collective-permute-done(start)", "ROOT y = f32[2] add(a, done)"]
    program = "HloModule m, num_partitions=4\nENTRY main {\nx = f32[2] parameter(0)\n"
    ops = named(apply(program + "\n".join(steps) + "\n}", PASS)[0])
    assert must_precede(ops["done"], ops["a_rx"])


def dump(path):
    return read_hlo(read(SHARED / "corpus" / path))


@needs_shared
@pytest.mark.parametrize("size", ["", "_tiny"])
@pytest.mark.parametrize(
    ("given", "real"),
    [
        # Whole-chain: from the real pipeliner's output, to what the real preparation made of it.
        ("2-gpu-p2p-pipeliner.after", "3-pipelined-p2p-rewriter.before"),
        # Rotated: from the real rewriter's output without its edges, to the same with them.
        ("3-pipelined-p2p-rewriter.after", "3-pipelined-p2p-rewriter.after"),
    ],
)
def test_the_order_of_the_real_pass_is_implied_on_an_open_chain(size, given, real):
    before, after = (dump(f"jax060_chain{size}/passes-p2p/{stage}.hlo") for stage in (given, real))
    for instruction in before.instructions():
        instruction.control_predecessors = ()
    ours = named(apply(before, PASS)[0])
    edges = control_edges(after)
    assert len(edges) >= 3
    for earlier, later in edges:
        if earlier not in ours:
            # The dot has become a library call only in the later dump: see the next test.
            assert earlier.startswith("custom-call")
            continue
        assert must_precede(ours[earlier], ours[later]), (earlier, later)


@needs_shared
def test_a_library_call_goes_before_the_chain_as_in_the_real_pass():
    real = dump("jax060_chain/passes-p2p/3-pipelined-p2p-rewriter.before.hlo")
    edges = control_edges(real)
    assert any(earlier.startswith("custom-call") for earlier, _ in edges)
    for instruction in real.instructions():
        instruction.control_predecessors = ()
    assert control_edges(apply(real, PASS)[0]) == edges


@needs_shared
@pytest.mark.parametrize("size", ["", "_tiny"])
def test_the_real_order_of_a_ring_is_kept_and_completed(size):
    """The real compiler fails on this ring, so the last sound order is its decomposer's."""
    real = dump(f"jax060_ring{size}/passes-p2p/2-collective-permute-decomposer.after.hlo")
    module, _ = apply(real, PASS)
    assert control_edges(real) < control_edges(module)
    steps = with_opcode(module, "recv", "send", "recv-done", "send-done")
    assert len(steps) == 8
    assert all(map(must_precede, steps, steps[1:]))


@needs_shared
def test_the_ring_that_the_real_compiler_fails_on_is_refused():
    """Its pipeliner peeled one edge's recv and the other's send, which fits no scheme."""
    with pytest.raises(InputError, match="pipelines 2 send/recv chains"):
        apply(dump("jax060_ring/passes-p2p/3-gpu-p2p-pipeliner.after.hlo"), PASS)


@needs_shared
@pytest.mark.parametrize("program", ["jax060_chain", "jax060_ring"])
def test_the_real_order_of_a_peeled_recv_is_implied(program):
    real = dump(f"{program}/gpu-h100-ppopt.hlo")
    (loop,) = with_opcode(real, "while")
    body = loop.callee("body").instructions
    edges = [(p.name, i.name) for i in body for p in i.control_predecessors]
    assert edges
    for instruction in body:
        instruction.control_predecessors = ()
    ours = named(apply(real, PASS)[0])
    for earlier, later in edges:
        assert must_precede(ours[earlier], ours[later]), (earlier, later)
