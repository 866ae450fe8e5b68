"""What users stored and scripted against keeps working. Add to the folders; never edit them."""

import dataclasses
import json
from pathlib import Path

import typer
from pytest import approx

import hlosim
from hlosim.cli.main import app
from hlosim.common.yaml_files import Document
from hlosim.compiler.passes.registry import PASSES, PIPELINES, pass_class
from hlosim.topologies.catalog import choose_topology

FIRST = Path(__file__).parent / "1"


def test_a_scenario_with_every_key():
    # Per trip: the slow device's 2 x 30 ms, then 0.4 GB over the rack at half its bandwidth.
    table = hlosim.sweep(FIRST / "scenario.yaml")
    assert list(table.step_time_s) == approx([3 * (0.06 + 0.4 / 5), 3 * (0.06 + 0.4 / 10)])


def test_topology_files():
    for name in ("preset.yaml", "written.yaml"):
        topology = choose_topology(Document(str(FIRST / name))).fit(16)
        tiers = [(t.size, t.bytes_per_s, t.oversubscription) for t in topology.network]
        assert tiers == [(4, 300e9, 1), (4, 25e9, 2)]
        assert (topology.device.memory_bytes, topology.runtime.xla_overhead) == (94e9, True)


def key_paths(data, prefix=""):
    if isinstance(data, list):
        return {path for entry in data for path in key_paths(entry, prefix)}
    entries = data.items() if isinstance(data, dict) else ()
    return {prefix, *(path for k, v in entries for path in key_paths(v, f"{prefix}.{k}"))}


def test_json_keeps_its_keys():
    stored = json.loads((FIRST / "result.json").read_text())
    assert key_paths(stored) <= key_paths(hlosim.compare(FIRST / "scenario.yaml").to_dict())


def public_names():
    commands = typer.main.get_command(app).commands
    return {
        *(f"hlosim.{name}" for name in hlosim.__all__),
        *(f"{name} {flag}" for name, c in commands.items() for p in c.params for flag in p.opts),
        *(f"{p}:{field.name}" for p in PASSES for field in dataclasses.fields(pass_class(p))),
        *PASSES,
        *PIPELINES,
    }


def test_functions_flags_and_options_keep_their_names():
    assert set((FIRST / "names.txt").read_text().splitlines()) <= public_names()
