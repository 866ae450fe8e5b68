from random import Random

import pytest

import hlosim
from hlosim.compiler.emit import print_program
from hlosim.compiler.stablehlo.reader import read_stablehlo
from support.passes import apply
from support.sharded_text import (
    MESHES,
    matmul,
    outline,
    random_order,
    random_sharding,
    reshard,
)
from support.shardy import TO_COLLECTIVES, dataflow, ours, sent_share, shardy
from support.shared import read, shared_files
from support.values import assert_same_values

PASS = "reshard-to-collectives"
MESH = {"a": 2, "b": 4}


@pytest.mark.parametrize(
    ("source", "target", "kinds"),
    [
        ("a; -", "a; b", ["all_slice"]),
        ("a; b", "a; -", ["all_gather"]),
        ("a; -", "-; a", ["all_to_all"]),
        ("a,b; -", "b,a; -", ["collective_permute"]),
        ("a; -", "b; -", ["all_slice", "collective_permute"]),
        ("b; -", "a; -", ["collective_permute", "all_gather"]),
        ("a; b", "b; a", ["collective_permute", "all_to_all"]),
        ("a; b", "a; b", []),
    ],
)
def test_a_reshard_becomes_collectives(source, target, kinds):
    text = reshard(MESH, [8, 16], source, target)
    after, _ = apply(text, PASS)
    assert [line.split()[0] for line in outline(after)] == [f"sdy.{kind}" for kind in kinds]
    assert sent_share(after) == sent_share(read_stablehlo(shardy(text, TO_COLLECTIVES)))
    assert_same_values(read_stablehlo(text), apply(after, "spmd-partitioner")[0])
    assert (hlosim.simulate(text, passes=[PASS]).exposed_comm_s > 0) == any(
        kind != "all_slice" for kind in kinds
    )


def test_the_text_is_shardys():
    after, _ = apply(reshard(MESH, [8, 16], "a; -", "-; a"), PASS)
    expected = 'sdy.all_to_all [{"a"}: 0->1] %arg0 out_sharding=<@mesh, [{}, {"a"}]>'
    assert expected in print_program(after)


def test_without_reshards_it_says_what_makes_them():
    _, (remark,) = apply(matmul(MESH, (8, 8, 8), "a; -", "-; b", "a; b"), PASS)
    assert remark.kind == "skipped"
    assert "insert-explicit-reshards" in remark.message


def test_sizes_without_a_common_factor_trade_places_without_a_gather():
    after, _ = apply(reshard({"a": 2, "b": 3}, [12, 12], "a; b", "b,a; -"), PASS)
    assert outline(after) == ["sdy.all_to_all [a,b; -]", "sdy.collective_permute [b,a; -]"]


@pytest.mark.parametrize("seed", range(6))
def test_random_reshards_keep_the_values_and_pass_shardys_verifier(seed):
    random = Random(seed)
    for _ in range(15):
        mesh, dims = random.choice(MESHES), random.choices(range(1, 14), k=random.randint(1, 3))
        ends = [random_sharding(random, mesh, len(dims)) for _ in range(2)]
        text = reshard(mesh, dims, *ends, random_order(random, mesh))
        printed = print_program(apply(text, PASS)[0])
        assert_same_values(read_stablehlo(text), apply(printed, "spmd-partitioner")[0])


@pytest.mark.parametrize("path", shared_files("corpus/*/sdy-reshards.mlir"))
def test_real_programs_get_shardys_collectives(path):
    expected = read_stablehlo(read(path.with_name("sdy-collectives.mlir")))
    assert dataflow(ours(read(path), PASS)) == dataflow(expected)
