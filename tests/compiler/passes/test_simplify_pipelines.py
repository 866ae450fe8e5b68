"""The pipelines `simplify` and `all`, and what the passes are worth."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from pytest import approx

import hlosim
from hlosim.compiler.interpreter import evaluate
from hlosim.compiler.load import load_program
from support.collectives import changed, opcodes, rewrite
from support.passes import apply
from support.shared import SHARED, needs_shared, read, shared_files
from support.values import assert_close

FLOPS, LINK = 100e12, 50e9
IDEAL = {
    "device": {"flops": "100 TFLOP/s", "memory": "80 GB", "memory_bandwidth": "1000000 TB/s"},
    "network": [{"kind": "switch", "size": 8, "bandwidth": "50 GB/s", "latency": "1 us"}],
}


def step_s(scenario, **settings):
    return hlosim.simulate(scenario, **settings).step_time_s


@pytest.mark.parametrize(
    "scenario",
    ["redundant-all-reduce", "sharded-update", "gradient-accumulation", "small-gradients"],
)
def test_each_scenario_pays(scenario):
    assert step_s(scenario) < 0.9 * step_s(scenario, passes=[])


def test_the_reorderer_pays_by_letting_gathers_combine():
    without_s = step_s("reshaped-gathers", passes="collective-combiner")
    assert step_s("reshaped-gathers") < 0.9 * without_s


def test_collective_matmul_wins_when_large_and_loses_when_small():
    large, small = "tensor-parallel-large", "tensor-parallel-small"
    assert step_s(large) < 0.9 * step_s(large, passes="overlap")
    assert hlosim.compare(small).to_dict()["speedup"] < 0.9


def test_rings_hide_all_communication_on_an_ideal_switch():
    dots_s = 2 * (2 * 16384 * 12288 * 6144) / FLOPS
    collectives_s = 2 * 7 * (2048 * 12288 * 2) / LINK
    scenario = "tensor-parallel-large"
    assert step_s(scenario, topology=IDEAL, passes="overlap") == approx(
        dots_s + collectives_s, 1e-3
    )
    assert step_s(scenario, topology=IDEAL) == approx(dots_s, 1e-3)


def test_a_slow_ring_is_used_in_both_directions():
    ring = {"kind": "ring", "size": 8, "bandwidth": "10 GB/s", "latency": "1 us"}
    one_s, auto_s = (
        step_s(
            "tensor-parallel-large",
            topology={**IDEAL, "network": [ring]},
            passes=f"collective-matmul:directions={directions},overlap",
        )
        for directions in ("one", "auto")
    )
    assert auto_s < 0.7 * one_s  # 4 hops in place of 7


@pytest.mark.parametrize(("size", "has_rings"), [("large", True), ("small", False)])
def test_all_keeps_only_what_pays(size, has_rings):
    after, _ = apply(f"tensor-parallel-{size}", "all", "tpu-v5p:2x2x2")
    assert bool(opcodes(after)["collective-permute-start"]) == has_rings


def test_gradient_accumulation_as_jax_writes_it():
    def loss(weights, x):
        return (lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, weights)[0] ** 2).mean()

    def accumulate(weights, batches):
        def step(total, x):
            return total + jax.grad(loss)(weights, x) / len(batches), None

        return lax.scan(step, jnp.zeros_like(weights), batches)[0]

    mesh = Mesh(np.array(jax.devices()), ["data"])
    shardings = NamedSharding(mesh, P()), NamedSharding(mesh, P(None, "data"))
    generator = np.random.default_rng(0)
    inputs = [generator.normal(size=dims).astype("f4") for dims in ((2, 4, 4), (3, 16, 4))]
    step = jax.jit(accumulate, in_shardings=shardings)
    after, _ = apply(step.lower(*inputs), "simplify")
    in_entry = [op for op in after.entry.instructions if op.opcode == "all-reduce"]
    assert len(in_entry) == opcodes(after)["all-reduce"] == 1
    assert_close(evaluate(after, inputs), [np.asarray(step(*inputs))])


@pytest.mark.parametrize("path", shared_files("corpus/*_tiny/spmd.hlo"))
def test_tiny_real_programs_keep_their_values(path):
    """benchmarks/simplify.py tries each pass by itself, and on the other forms too."""
    _, remarks = rewrite(load_program(path), "simplify,collective-matmul,collective-combiner")
    is_minimal = path.parent.name.startswith(("collective_matmul", "jax060", "ring_", "gpipe_forw"))
    assert changed(remarks) or is_minimal


@needs_shared
def test_llama_moves_as_many_bytes_as_after_xla():
    folder = SHARED / "corpus/llama8b_fsdp_64"
    real = json.loads(read(folder / "facts.json"))["forms"]["gpu-h100.hlo"]["collectives"]
    after, _ = apply(folder / "spmd.hlo.gz", "simplify")
    for opcode in ("all-gather", "all-reduce", "reduce-scatter"):
        ours = sum(op.shape.size_bytes for op in after.instructions() if op.opcode == opcode)
        assert ours == real[opcode]["result_bytes"]
