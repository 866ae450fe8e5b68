"""Arrays in and out, and programs that are refused."""

import ml_dtypes
import numpy as np
import pytest

from hlosim.common.errors import InputError
from hlosim.compiler.hlo.reader import read_hlo
from hlosim.compiler.interpreter import evaluate, machine, random_inputs
from hlosim.compiler.interpreter.npz import read_inputs, write_outputs
from support.loops import counted_loop


def program(root="negate(x)", shape="f32[3]"):
    return read_hlo(f"""HloModule m, replica_count=2
ENTRY main {{
  x = {shape} parameter(0)
  ROOT y = {shape} {root}
}}""")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((2, 3), "f")}, "the program takes in0, but the file holds"),
        ({"in0": np.zeros(3, "f")}, "leading device axis"),
        ({"in0": np.zeros((2, 3), "F")}, "has the type complex64 where float32 is needed"),
        ({"in0": np.array([{}], object)}, "not an .npz file of numeric arrays"),
    ],
)
def test_wrong_arrays_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(InputError, match=message):
        evaluate(program(), read_inputs(tmp_path / "in.npz", program()))


def test_a_missing_or_damaged_file_is_refused(tmp_path):
    path = tmp_path / "in.npz"
    with pytest.raises(InputError, match="cannot read it"):
        read_inputs(path, program())
    path.write_text("in0 = 1")
    with pytest.raises(InputError, match=r"not an \.npz file"):
        read_inputs(path, program())


def test_bf16_goes_in_as_numpy_saves_it_and_comes_out_as_f32(tmp_path):
    module, values = program(shape="bf16[3]"), np.arange(6).reshape(2, 3)
    np.savez(tmp_path / "in.npz", in0=values.astype(ml_dtypes.bfloat16))
    write_outputs(tmp_path / "out.npz", evaluate(module, read_inputs(tmp_path / "in.npz", module)))
    with np.load(tmp_path / "out.npz") as written:
        np.testing.assert_array_equal(written["out0"], -values.astype("f"), strict=True)


@pytest.mark.parametrize(
    ("root", "shape", "message"),
    [
        ('custom-call(x), custom_call_target="mine"', "f32[3]", ":4: y cannot be evaluated.*mine"),
        ("constant({...})", "f32[300]", "elided constant"),
        ("negate(x)", "f32[100000,100000]", "too large to evaluate"),
    ],
)
def test_a_program_is_refused_before_any_array_is_made(root, shape, message):
    with pytest.raises(InputError, match=message):
        random_inputs(program(root, shape))


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(machine, "MAX_EVAL_STEPS", 1000)
    module = read_hlo(counted_loop("", {"x": "f32[2]"}, 3).replace("constant(1)", "constant(0)"))
    with pytest.raises(InputError, match="still running after the limit of 1,000 instructions"):
        evaluate(module, random_inputs(module))


def evaluate_as(dtype, values, path):
    module = read_hlo(f"HloModule m\nENTRY e {{\n ROOT x = {dtype}[2] parameter(0)\n}}")
    np.savez(path, in0=values)
    return evaluate(module, read_inputs(path, module))[0].tolist()


@pytest.mark.parametrize(
    ("dtype", "given", "held"),
    [
        ("f32", [1, 2], [1, 2]),
        ("bf16", [1 + 2**-20, 0.5], [1, 0.5]),
        ("s32", [-3, 4], [-3, 4]),
        ("s4", [-3, 4], [-3, 4]),
        ("pred", [0, 1], [False, True]),
    ],
)
def test_numpys_default_types_are_converted(dtype, given, held, tmp_path):
    assert evaluate_as(dtype, given, tmp_path / "in.npz") == held


@pytest.mark.parametrize(("dtype", "given"), [("s32", [0.5, 1]), ("u8", [-1, 0]), ("s4", [9, 0])])
def test_integers_are_never_changed(dtype, given, tmp_path):
    with pytest.raises(InputError, match="give values that this type holds"):
        evaluate_as(dtype, given, tmp_path / "in.npz")
