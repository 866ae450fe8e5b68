import numpy as np
import pytest

from hlosim.compiler.hlo.printer import print_hlo
from hlosim.compiler.interpreter import trace
from hlosim.compiler.ir.attributes import int_lists_text
from hlosim.compiler.p2p.pairs import has_ring, pairs_of
from support.loops import check, line, messages, ring
from support.p2p import case, with_opcode

PASS = "collective-permute-cycle-decomposer"


def permute(pairs, header="num_partitions=4", attrs=", channel_id=1"):
    return f"""HloModule m, {header}
ENTRY main {{
  x = f32[2] parameter(0)
  ROOT p = f32[2] collective-permute(x), source_target_pairs={pairs}{attrs}
}}"""


def parts(module):
    return [pairs_of(p).tolist() for p in with_opcode(module, "collective-permute")]


def test_a_ring_becomes_an_edge_a_line_and_a_select():
    text = print_hlo(check(permute(ring(4)), PASS)[0])
    for expected in (
        "%p-wrap = f32[2] collective-permute(%x), source_target_pairs={{3,0}}, channel_id=1",
        f"%p-line = f32[2] collective-permute(%x), source_target_pairs={line(4)}, channel_id=2",
        "%constant = u32[] constant(0)",
        "%compare = pred[] compare(%partition-id, %constant), direction=EQ",
        "ROOT %select = f32[2] select(%broadcast, %p-wrap, %p-line)",
    ):
        assert expected in text


def test_the_ring_case():
    before, expected = case(19)
    wanted = expected["cycle_decomposer"]
    module, _ = check(before, PASS)
    assert parts(module) == [wanted["back_pairs"], wanted["forward_pairs"]]
    (select,) = with_opcode(module, "select")
    takes_wrap = [leaves[0].all() for leaves in trace(module, [])[select.operands[0]]]
    assert np.flatnonzero(takes_wrap).tolist() == [wanted["back_value_chosen_on_partition"]]


def test_every_ring_of_several_gets_its_wrap_value():
    module, _ = check(permute("{{0,1},{1,0},{2,3},{3,2}}"), PASS)
    assert parts(module) == [[[1, 0], [3, 2]], [[0, 1], [2, 3]]]


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (ring(4), [[[1, 2], [3, 0]], [[0, 1], [2, 3]]]),
        (line(4), [[[1, 2]], [[0, 1], [2, 3]]]),
        (ring(3), [[[1, 2]], [[0, 1], [2, 0]]]),
        ("{{0,1},{2,3}}", [[[0, 1], [2, 3]]]),
    ],
)
def test_the_alternate_cut_takes_every_second_hop(pairs, expected):
    assert parts(check(permute(pairs), f"{PASS}:cut=alternate")[0]) == expected


def test_replicas_select_by_replica_id():
    module, _ = check(permute(ring(4), "replica_count=4, num_partitions=2", ""), PASS)
    assert with_opcode(module, "replica-id")


def test_validation_windows_go_with_their_pairs():
    windows = ', frontend_attributes={_xla_send_recv_validation="{{0,1},{0,2},{0,3},{0,4}}"}'
    module, _ = check(permute(ring(4), attrs=f", channel_id=1{windows}"), PASS)
    wrap, rest = (p.attrs["frontend_attributes"] for p in with_opcode(module, "collective-permute"))
    assert '"{{0,4}}"' in wrap
    assert '"{{0,1},{0,2},{0,3}}"' in rest


@pytest.mark.parametrize(
    ("pairs", "options", "reason"),
    [
        (line(4), "", None),
        (ring(4), ":threshold=1 kB", "8 B is under the threshold of 1 kB"),
        (ring(4), ":loops_only=true", "it is not in a loop"),
    ],
)
def test_what_is_left_alone(pairs, options, reason):
    module, remarks = check(permute(pairs), PASS + options)
    assert len(parts(module)) == 1
    assert messages(remarks, "skipped") == ([f"p: {reason}"] if reason else [])


@pytest.mark.parametrize("cut", ["wrap", "alternate"])
@pytest.mark.parametrize("seed", range(6))
def test_no_ring_is_left_of_a_random_permutation(seed, cut):
    targets = np.random.default_rng(seed).permutation(8).tolist()
    pairs = int_lists_text((s, t) for s, t in enumerate(targets) if s != t)
    module, _ = check(permute(pairs, "num_partitions=8"), f"{PASS}:cut={cut}")
    assert not any(has_ring(np.array(part)) for part in parts(module))
