import re
from collections import Counter

import pytest

import hlosim
from hlosim.compiler.emit import print_program
from hlosim.compiler.load import load_program
from support.hlo_samples import COLLECTIVES, GLOBAL
from support.passes import apply
from support.shared import read, shared_files
from support.values import assert_same_values

BEFORE = """sdy.mesh @mesh = <["x"=2, "y"=2]>
func.func @main(
    %a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>},
    %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}) -> tensor<64xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
      : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = sdy.sharding_constraint %0 <@mesh, [{"x", ?}, {?}]> : tensor<8x8xf32>
  %2 = stablehlo.reshape %1 : (tensor<8x8xf32>) -> tensor<64xf32>
  return %2 : tensor<64xf32>
}"""


def sharded_operations(text):
    pattern = r'= "?((?:stablehlo|sdy)\.\w+).*?(<@mesh, \[.*?\]>)'
    return [found for found in re.findall(pattern, text) if not found[0].endswith("constant")]


def test_every_array_gets_a_sharding():
    after, _ = apply(BEFORE, "sharding-propagation")
    assert sharded_operations(print_program(after)) == [
        ("stablehlo.dot_general", '<@mesh, [{"x"}, {"y"}]>'),
        ("sdy.reshard", '<@mesh, [{"x"}, {"y"}]>'),
        ("stablehlo.reshape", '<@mesh, [{"x"}]>'),
    ]
    assert_same_values(load_program(BEFORE), after)
    assert hlosim.simulate(print_program(after), "h100").step_time_s > 0


def test_hlo_keeps_its_names_lines_and_values():
    before = load_program(GLOBAL)
    after, _ = apply(before, "sharding-propagation")
    old, new = ({op.name: op for op in module.entry.instructions} for module in (before, after))
    assert not old["flipped"].shardings
    assert new["flipped"].shardings
    assert (new["flipped"].line, new["flipped"].attrs) == (
        old["flipped"].line,
        old["flipped"].attrs,
    )
    assert_same_values(before, load_program(print_program(after)))


def test_a_function_that_is_not_called_main():
    after, _ = apply(BEFORE.replace("@main", "@step"), "sharding-propagation")
    assert re.findall(r"func.func \w+ @(\w+)", print_program(after)) == ["step"]


def test_a_per_device_program_is_left_alone():
    _, remarks = apply(COLLECTIVES, "sharding-propagation")
    assert [remark.kind for remark in remarks] == ["skipped"]


def test_it_runs_once():
    _, remarks = apply(BEFORE, "sharding-propagation,sharding-propagation")
    assert [remark.kind for remark in remarks] == ["changed", "skipped"]


@pytest.mark.parametrize("path", shared_files("corpus/*/sdy-propagated.mlir"))
def test_the_result_is_what_shardy_makes_of_the_original_text(path):
    after, _ = apply(read(path.with_name("stablehlo.mlir")), "sharding-propagation")
    ours, theirs = (Counter(sharded_operations(t)) for t in (print_program(after), read(path)))
    assert ours == theirs
