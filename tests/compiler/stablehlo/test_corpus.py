"""Real StableHLO: values, printing, and whole training steps."""

import os
import re
from collections import Counter

import numpy as np
import pytest

import hlosim
from hlosim.compiler.emit import print_program
from hlosim.compiler.load import load_program
from support.cli import command
from support.shared import read, shared_files
from support.values import assert_close
from support.xla import xla_parse

RUNS = [
    case
    for case in shared_files("corpus/*/stablehlo.mlir")
    if case.values[0].with_name("io.npz").exists()
]
LARGE = os.environ.get("HLOSIM_LARGE")


@pytest.mark.parametrize("path", RUNS)
def test_eval_reproduces_a_real_run(path, tmp_path):
    module = load_program(path)
    with np.load(path.with_name("io.npz")) as io:
        inputs = {name: io[name] for name in io if name.startswith("in")}
        expected = [io[f"out{number}"] for number in range(len(io) - len(inputs))]
    if module.partitioned:  # pmap gives each replica an axis of size 1, which the arrays lack
        for number, parameter in enumerate(module.entry.parameters):
            inputs[f"in{number}"].shape = (module.device_count, *parameter.shape.dims)
    np.savez(tmp_path / "in.npz", **inputs)
    ran = command("eval", path, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert ran.code == 0, ran.err
    with np.load(tmp_path / "out.npz") as written:
        outputs = [written[f"out{number}"] for number in range(len(written))]
    if module.partitioned:
        outputs = [got.reshape(want.shape) for got, want in zip(outputs, expected, strict=True)]
    assert_close(outputs, expected)


def operations(text):
    """Constants aside: a region gets its own copy of those that it uses."""
    names = re.findall(r'= "?((?:stablehlo|sdy|chlo)\.\w+)', text)
    return Counter(name for name in names if not name.endswith("constant"))


@pytest.mark.parametrize(
    "path",
    shared_files("corpus/*/*.mlir")
    if LARGE
    else shared_files("corpus/[cdf]*_tiny/sdy-collectives.mlir", "corpus/f[lu]*/stablehlo.mlir"),
)
def test_printing_keeps_every_operation(path):
    module = load_program(path)
    printed = print_program(module)
    if "mhlo.sharding" not in read(path):  # those custom calls become Shardy's operations
        assert operations(printed) == operations(read(path))
    assert print_program(load_program(printed)) == printed
    xla_parse(print_program(module, "hlo"))


@pytest.mark.parametrize(
    "path",
    shared_files(
        "upstream/models/resnet50*.mlir",
        "measurements/profiles/*/unoptimized.hlo",
        *(["upstream/models/*.unoptimized.hlo", "corpus/*/stablehlo.mlir"] if LARGE else []),
    ),
)
def test_an_unoptimised_step_simulates(path):
    result = hlosim.simulate(path, "h100")
    assert result.step_time_s > 0
    assert not result.unpriced
