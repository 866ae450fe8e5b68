"""Loops as JAX lowers them, forward and with a gradient. JAX's own run gives the values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from hlosim.compiler.interpreter import evaluate
from support.loops import messages
from support.p2p import simulate
from support.passes import apply
from support.values import assert_close

RING = [(n, (n + 1) % 8) for n in range(8)]


def stages(weights, microbatches):
    """A pipeline that permutes at the end of a trip, and recomputes its stage."""

    def tick(received, fresh):
        x = jnp.where(lax.axis_index("x") == 0, fresh, received)
        y = jax.checkpoint(lambda x: jnp.tanh(x @ weights[0]))(x)
        return lax.ppermute(y, "x", RING[:-1]), y

    return lax.scan(tick, microbatches[0], microbatches)[1]


def both_ways(weights, blocks):
    """Two rings in opposite directions."""

    def step(_, carry):
        up, down = carry
        up = lax.ppermute(up, "x", RING)
        down = lax.ppermute(down, "x", [pair[::-1] for pair in RING])
        return jnp.tanh(up @ weights[0]), down + up

    return lax.fori_loop(0, 3, step, (blocks, blocks))[1]


def gathered_layers(weights, x):
    def layer(x, shard):
        return jnp.tanh(x @ lax.all_gather(shard, "x").sum(0)), None

    return lax.scan(layer, x, weights)[0]


@pytest.mark.parametrize("with_gradient", [False, True])
@pytest.mark.parametrize(
    ("function", "passes", "remark"),
    [
        (stages, "pipeline-p2p", "stay in the loop"),
        (both_ways, "pipeline-p2p", "stay in the loop"),
        (gathered_layers, "collective-pipeliner,overlap", "runs one trip"),
    ],
)
def test_passes_fire_and_keep_values(function, passes, remark, with_gradient):
    mesh = Mesh(np.array(jax.devices()), ("x",))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    step = jax.jit(jax.grad(lambda *xs: (mapped(*xs) ** 2).sum()) if with_gradient else mapped)
    inputs = list(np.random.default_rng(0).normal(0, 0.5, (2, 32, 4, 4)).astype(np.float32))
    module, remarks = apply(step.lower(*inputs), passes)
    assert sum(remark in text for text in messages(remarks, "changed")) >= 1 + with_gradient
    assert_close(evaluate(module, inputs), [np.asarray(step(*inputs))])
    simulate(module, "h100")
