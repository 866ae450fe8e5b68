"""The presets against the measured rows that their fit did not see."""

import runpy

import pytest

from support.shared import ROOT, SHARED, needs_shared

pytestmark = needs_shared


@pytest.fixture(scope="module")
def large_rows():
    benchmark = runpy.run_path(ROOT / "benchmarks" / "accuracy_collectives.py")
    rows = benchmark["read_rows"](SHARED / "measurements")
    return benchmark["with_errors"](rows[rows.held_out & (rows.bytes >= 2**26)])


@pytest.mark.parametrize("system", ["a100", "h100", "h200", "b200"])
def test_one_node(large_rows, system):
    errors = large_rows.query("system == @system and source == 'aiconfigurator'").error
    assert errors.median() < 0.05
    assert errors.quantile(0.9) < 0.15


@pytest.mark.parametrize("source", ["aws", "xla"])
def test_several_nodes(large_rows, source):
    errors = large_rows.query("nodes > 1 and source == @source").groupby("kind").error.median()
    assert errors.max() < 0.15
