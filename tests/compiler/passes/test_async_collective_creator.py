import pytest

from hlosim.compiler.hlo.printer import print_hlo
from support.loops import check, messages
from support.p2p import ideal_ring, outline, simulate

PASS = "async-collective-creator"
KINDS = "all-gather all-reduce reduce-scatter all-to-all collective-broadcast collective-permute"
PROGRAM = """HloModule m, replica_count=4
plus {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
ENTRY main {
  x = f32[4] parameter(0)
  gathered = f32[16] all-gather(x), replica_groups={{0,1,2,3}}, dimensions={0}
  summed = f32[16] all-reduce(gathered), replica_groups={{0,1,2,3}}, to_apply=plus
  own = f32[4] reduce-scatter(summed), replica_groups={{0,1,2,3}}, dimensions={0}, to_apply=plus
  mixed = f32[4] all-to-all(own), replica_groups={{0,1,2,3}}, dimensions={0}
  copied = f32[4] collective-broadcast(mixed), replica_groups={{0,1},{2,3}}
  ROOT moved = f32[4] collective-permute(copied), source_target_pairs={{0,1},{1,2}}
}"""


def steps(module):
    return outline(module.entry, "all", "reduce", "collective")


def test_every_kind_is_split():
    module, _ = check(PROGRAM, PASS)
    assert steps(module) == [f"{kind}-{end}" for kind in KINDS.split() for end in ("start", "done")]
    assert """
  %gathered-start = (f32[4], f32[16]) all-gather-start(%x), replica_groups={{0,1,2,3}}, \
dimensions={0}
  %gathered-done = f32[16] all-gather-done(%gathered-start)
""" in print_hlo(module)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ("all_reduce=false", ["all-reduce"]),
        ("threshold=17 B", ["all-to-all", "collective-broadcast", "collective-permute"]),
        ("all_gather_threshold=65 B", ["all-gather"]),
    ],
)
def test_switches_and_thresholds(options, left):
    module, remarks = check(PROGRAM, f"{PASS}:{options}")
    assert [opcode for opcode in steps(module) if opcode in KINDS.split()] == left
    assert len(messages(remarks, "skipped")) == len(left)


def test_it_hides_nothing_by_itself():
    times_s = [simulate(PROGRAM, ideal_ring(1e3), passes).step_time_s for passes in ([], PASS)]
    assert times_s[0] == times_s[1] > 0


def test_a_second_run_changes_nothing():
    module, _ = check(PROGRAM, PASS)
    assert not check(module, PASS)[1]


@pytest.mark.parametrize(
    "collective",
    [
        "collective-permute(x, y), source_target_pairs={{0,1},{1,2}}",
        "all-reduce(x, y), replica_groups={{0,1,2,3}}, to_apply=plus",
        "all-to-all(x, y), replica_groups={{0,1},{2,3}}",
    ],
)
def test_several_operands(collective):
    start = PROGRAM[: PROGRAM.index("  gathered")]
    text = f"{start}y = f32[4] parameter(1)\nROOT z = (f32[4], f32[4]) {collective}\n}}"
    assert steps(check(text, PASS)[0])[0].endswith("-start")
