"""What JAX does not write, and what is refused."""

import re

import numpy as np
import pytest

from hlosim.common.errors import InputError
from hlosim.compiler.emit import print_program
from hlosim.compiler.interpreter import evaluate
from hlosim.compiler.ir.groups import device_groups
from hlosim.compiler.ir.sharding import AxisRef, DimSharding
from hlosim.compiler.load import load_program
from support.hlo_samples import COMPILED, LOCAL
from support.values import assert_same_values

T = "tensor<8xf32>"


def main(operation, result=T, before=""):
    head = f"func.func @main(%x: {T}) -> {result} {{"
    return "\n".join([before, head, f"%y = {operation}", f"return %y : {result}", "}"])


@pytest.mark.parametrize(
    ("literal", "tensor", "expected"),
    [
        ("[1.5, 0x7F800000]", "2xf32", [1.5, np.inf]),
        ("[0xFF80, 0.5]", "2xbf16", [-np.inf, 0.5]),
        ("[(1.0, -2.0)]", "1xcomplex<f32>", [1 - 2j]),
        ("[-8, 7]", "2xi4", [-8, 7]),
        (str([-3, 5] * 100), "200xi4", [-3, 5] * 100),
        ("18446744073709551615", "ui64", 2**64 - 1),
        (str([True, False] * 100).lower(), "200xi1", [True, False] * 100),
        ("3", "100xi32", [3] * 100),
        ("", "0xf32", []),
    ],
    ids=lambda value: str(value)[:16],
)
def test_constants_keep_their_values(literal, tensor, expected):
    tensor = f"tensor<{tensor}>"
    module = load_program(main(f"stablehlo.constant dense<{literal}> : {tensor}", tensor))
    for dialect in ("hlo", "stablehlo"):
        again = load_program(print_program(module, dialect))
        assert evaluate(again, [np.zeros(8, np.float32)])[0].tolist() == expected


def test_sub_axes_open_dimensions_and_priorities():
    sharding = '<@mesh, [{"x":(2)2, ?}p1], replicated={"y"}>'
    mesh = 'sdy.mesh @mesh = <["x"=4, "y"=2]>'
    module = load_program(main(f"sdy.sharding_constraint %x {sharding} : {T}", before=mesh))
    assert (module.device_count, module.partitioned) == (8, False)
    for form in (module, load_program(print_program(module, "hlo"))):
        assert form.entry.root.shardings[0].dims == (DimSharding((AxisRef("x", 2, 2),), False, 1),)
        assert sharding in print_program(form, "stablehlo")


def test_replica_groups_over_mesh_axes():
    groups = (
        '#stablehlo.replica_group_mesh_axes<mesh = @m, axes = [#stablehlo.axis_ref<name = "x">]>'
    )
    gather = f'"stablehlo.all_gather"(%x) {{all_gather_dim = 0 : i64, replica_groups = {groups}}}'
    text = main(
        f"{gather} : ({T}) -> tensor<16xf32>", "tensor<16xf32>", 'sdy.mesh @m = <["x"=2, "y"=2]>'
    )
    module = load_program(text)
    assert device_groups(module.entry.root, module).matrix.tolist() == [[0, 2], [1, 3]]


def test_a_custom_call_that_stands_for_an_op_of_xla():
    module = load_program(main(f"stablehlo.custom_call @mhlo.erf(%x) : ({T}) -> {T}"))
    assert module.entry.root.opcode == "erf"


def test_a_dynamic_op_with_a_static_result():
    sizes = "stablehlo.constant dense<[2, 4]> : tensor<2xi32>"
    reshape = f"%y = stablehlo.dynamic_reshape %x, %sizes : ({T}, tensor<2xi32>) -> tensor<2x4xf32>"
    text = main(f"{sizes}\n{reshape}", "tensor<2x4xf32>").replace("%y", "%sizes", 1)
    (result,) = evaluate(load_program(text), [np.arange(8, dtype=np.float32)])
    assert result.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_hlo_prints_as_stablehlo():
    module = load_program(LOCAL)
    assert_same_values(module, load_program(print_program(module, "stablehlo")))


def test_what_stablehlo_lacks_is_named():
    with pytest.raises(InputError, match=r":\d+: move starts work .* use --emit hlo"):
        print_program(load_program(COMPILED), "stablehlo")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (main(f"stablehlo.negat %x : {T}"), ":3: custom op 'stablehlo.negat' is unknown"),
        (main(f"stablehlo.negate %z : {T}"), ":3: use of undeclared SSA value"),
        (main(f"call @main(%x) : ({T}) -> {T}"), ":3: func.call recurses"),
        (
            main(f"stablehlo.abs %x : {T}").replace("8x", "?x"),
            ":2: func.func has the dynamic shape",
        ),
        (main(f'sdy.reshard %x <@none, [{{"x"}}]> : {T}'), ":3: 'sdy.reshard' op unknown mesh"),
        (
            main(f"stablehlo.abs %x : {T}", before='sdy.mesh @m = <["x"=9999999]>'),
            ":1: sdy.mesh has",
        ),
        ("module {\n}", ":1: it defines no function"),
        ("module {" * 100_000, ":1: brackets nest deeper"),
        (
            "#a0 = 1\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60)),
            ":11: aliases nest over 2048 deep or grow without end",
        ),
    ],
    ids=lambda text: text[:30] if text[0] == ":" else "",
)
def test_errors_name_line_and_cause(text, message):
    with pytest.raises(InputError, match="^" + re.escape(f"<program>{message}")):
        load_program(text)
