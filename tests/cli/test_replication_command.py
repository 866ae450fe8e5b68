import pytest

from support.cli import command
from support.collectives import PAIRS, on_four

GLOBAL = """module attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2]>
  func.func @main(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}]>})
      -> tensor<8xf32> {
    %y = stablehlo.negate %x : tensor<8xf32>
    return %y : tensor<8xf32>
  }
}"""


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "pairs.hlo"
    path.write_text(
        on_four(f"""
        x = f32[2] parameter(0)
        one = f32[2] constant({{1, 1}})
        both = (f32[2], f32[2]) all-reduce(x, one), {PAIRS}, to_apply=add
        ROOT pairs = f32[2] get-tuple-element(both), index=0""")
    )
    return path


def test_json(program):
    assert command("replication", program, "--json").json == {
        "x": [[0], [1], [2], [3]],
        "one": [[0, 1, 2, 3]],
        "both": [[0, 1], [2, 3]],
        "pairs": [[0, 1], [2, 3]],
    }


def test_the_table_tells_leaves_apart(program):
    assert command("replication", program).out.splitlines()[2:] == [
        "main       opcode             classes  equal on devices",
        "  x        parameter                4  none",
        "  one      constant                 1  all",
        "  both[0]  all-reduce               2  {0-1} {2-3}",
        "  both[1]  all-reduce               1  all",
        "  pairs    get-tuple-element        2  {0-1} {2-3}",
    ]


def test_only(program):
    assert list(command("replication", program, "--only", "%pairs", "--json").json) == ["pairs"]
    ran = command("replication", program, "--only", "pair")
    assert (ran.code, ran.out) == (2, "")
    assert 'did you mean "pairs"?' in ran.err


def test_a_global_program_is_partitioned_first(tmp_path):
    (path := tmp_path / "global.mlir").write_text(GLOBAL)
    found = command("replication", path, "--json").json
    assert list(found.values()) == [[[0, 2], [1, 3]]] * 2
