"""Small JAX functions of many kinds, and ways to shard them at random."""

import math
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

MESHES = ({"x": 8}, {"x": 2, "y": 4}, {"x": 2, "y": 2, "z": 2}, {"x": 2, "y": 3})
PROGRAMS = {}


class Ints(tuple):
    """The shape of an argument that holds integers from 0 to 7."""


def program(name, function, *shapes):
    PROGRAMS[name] = function, shapes


def with_gradient(function):
    """Its value, and the gradient of its square by the first argument."""

    def both(first, *rest):
        value, pull_back = jax.vjp(lambda x: function(x, *rest), first)
        return value, *pull_back(value)

    return both


def trained(function):
    def loss(*arguments):
        return (function(*arguments) ** 2).mean()

    return lambda *arguments: jax.grad(loss, range(len(arguments)))(*arguments)


def attention(q, k, v):
    scores = jnp.einsum("bshd,bthd->bhst", q, k)
    scores = jnp.where(jnp.tril(jnp.ones(scores.shape[2:], bool)), scores, -1e9)
    return jnp.einsum("bhst,bthd->bshd", jax.nn.softmax(scores), v)


def dense_experts(x, router, experts):
    gates, chosen = lax.top_k(jax.nn.softmax(x @ router), 2)
    routed = jax.nn.one_hot(chosen, len(experts))
    slots = jax.nn.one_hot(jnp.cumsum(routed, 0).astype(int) - 1, 8) * routed[..., None]
    hidden = jnp.einsum("ecd,edf->ecf", jnp.einsum("tkec,td->ecd", slots, x), experts)
    return jnp.einsum("tkec,tk,ecf->tf", slots, gates, jnp.tanh(hidden))


def sorted_experts(x, chosen, experts):
    order = jnp.argsort(chosen)
    return lax.ragged_dot(x[order], experts, jnp.bincount(chosen, length=8))[jnp.argsort(order)]


def layers(x, weights):
    return lax.scan(jax.checkpoint(lambda h, w: (jnp.tanh(h @ w), h.sum(0))), x, weights)[0]


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1)


def convolve(strides=(1, 1), padding="SAME", **options):
    numbers = ("NHWC", "HWIO", "NHWC")
    return trained(
        lambda x, w: lax.conv_general_dilated(
            x, w, strides, padding, dimension_numbers=numbers, **options
        )
    )


def pool(size, stride, padding):
    window = ((1, size, size, 1), (1, stride, stride, 1), padding)
    return with_gradient(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, *window))


def rotary(x):
    low, high = jnp.split(x, 2, -1)
    return jnp.concatenate([-high, low], -1) * x


def grow(x):
    return lax.while_loop(lambda v: jnp.abs(v).sum() < 1000, lambda v: v * 2 + v.T, x)


def cache_step(cache, new, at):
    cache = lax.dynamic_update_slice(cache, new, (0, at[0], 0))
    return cache, lax.dynamic_slice(cache, (0, at[1], 0), (8, 5, 8))


def random_mask(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(3), 0.5, x.shape), x, 0)


IMAGE = (8, 16, 8, 8)
program("mlp", trained(lambda x, a, b: jax.nn.gelu(x @ a) @ b), (16, 8), (8, 24), (24, 8))
program("attention", trained(attention), *[(8, 8, 4, 8)] * 3)
program("dense experts", trained(dense_experts), (16, 8), (8, 8), (8, 8, 16))
program("sorted experts", sorted_experts, (16, 8), Ints([16]), (8, 8, 16))
program("scan", trained(layers), (16, 8), (4, 8, 8))
program("layer norm", trained(lambda x, g: jax.nn.standardize(x) * g), (8, 8, 16), (16,))
program("embedding", with_gradient(lambda t, i: t[i * 3]), (24, 16), Ints([8, 8]))
program("embedding out of range", lambda t, i: t.at[i * 5 - 9].get(mode="clip"), (24, 8), Ints([8]))
program("cross entropy", with_gradient(cross_entropy), (8, 8, 16), Ints([8, 8]))
program("gather pairs", with_gradient(lambda t, i, j: t[i, j * 2]), (8, 16, 8), *[Ints([8])] * 2)
program("gather columns", with_gradient(lambda t, i: t[:, i]), (8, 8, 8), Ints([16]))
program(
    "gather windows",
    with_gradient(lambda t, i: jax.vmap(lambda at: lax.dynamic_slice(t, (at, 2), (3, 4)))(i)),
    (16, 8),
    Ints([8]),
)
program(
    "batched update",
    jax.vmap(lambda row, new, at: lax.dynamic_update_slice(row, new, (at, 0))),
    (8, 16, 8),
    (8, 2, 8),
    Ints([8]),
)
program("scatter max", lambda t, i, u: t.at[i * 3].max(u), (16, 8), Ints([8]), (8, 8))
program("scatter multiply", lambda t, i, u: t.at[i].multiply(u), (16, 8), Ints([8]), (8, 8))
program("scatter set", lambda t, u: t.at[jnp.arange(8) * 2].set(u), (16, 8), (8, 8))
program("segment sum", lambda x, i: jax.ops.segment_sum(x, i, 8), (24, 8), Ints([24]))
program("cache", cache_step, (8, 16, 8), (8, 3, 8), Ints([2]))
program("static update", lambda t, u: t.at[3:11].set(u), (16, 8), (8, 8))
program("convolution", convolve(), IMAGE, (3, 3, 8, 8))
program("strided convolution", convolve((2, 3), "VALID"), IMAGE, (3, 2, 8, 8))
program("dilated convolution", convolve(rhs_dilation=(2, 2)), IMAGE, (3, 3, 8, 8))
program("upsampling", convolve(padding=[(1, 2)] * 2, lhs_dilation=(2, 2)), IMAGE, (3, 3, 8, 8))
program("depthwise convolution", convolve(feature_group_count=8), IMAGE, (3, 3, 1, 8))
program("grouped convolution", convolve(feature_group_count=2), IMAGE, (3, 3, 4, 8))
program("patches", convolve((2, 2), "VALID"), IMAGE, (2, 2, 8, 8))
program("max pool", pool(2, 2, "VALID"), IMAGE)
program("overlapping pool", pool(3, 2, "SAME"), IMAGE)
program(
    "average pool",
    with_gradient(lambda x: lax.reduce_window(x, 0.0, lax.add, (3, 2), (2, 1), "SAME")),
    (24, 8),
)
program("sort", lambda x: (jnp.sort(x, 0), jnp.argsort(x, 1)), (16, 24))
program("top k", lambda x: lax.top_k(x, 3), (8, 48))
program("argmax", lambda x: (x.argmax(0), x.argmin(), x.max(1), (x > 1).any(0)), (16, 24))
program("product", lambda x: lax.reduce(x + 1, 1.0, lax.mul, (0,)), (8, 24))
program("cumsum", with_gradient(lambda x: jnp.cumsum(x, 1) + lax.cummax(x, 0)), (8, 24))
program("associative scan", lambda x: lax.associative_scan(jnp.add, x), (16, 8))
program("concatenate", with_gradient(lambda a, b: jnp.concatenate([a, b, a])), (8, 8), (16, 8))
program("stack", lambda a, b: jnp.stack([a, b], 1), (8, 8), (8, 8))
program("rotary", with_gradient(rotary), (8, 8, 16))
program("roll", lambda x: jnp.roll(x, (3, -1), (0, 1)), (16, 8))
program("shift", with_gradient(lambda x: jnp.pad(x, ((1, 0), (0, 2)))[:-1, 2:]), (8, 16))
program("feed", lambda x, new: jnp.concatenate([new[None], x[:-1]]), (8, 16), (16,))
program("slices", with_gradient(lambda x: x[3:19:2, 1:] + x[5, :-1]), (24, 16))
program("pad", with_gradient(lambda x: lax.pad(x, 2.0, [(3, -2, 1), (-1, 5, 0)])), (8, 16))
program("reflect", lambda x: jnp.pad(x, 4, "reflect"), (8, 16))
program("flip", lambda x: x[::-1] + x[:, ::-1], (24, 8))
program("split and merge", lambda x: x.reshape(6, 4, 16).swapaxes(0, 1).reshape(8, 48), (24, 16))
program("misaligned reshape", lambda x: x.reshape(16, 1, 24), (24, 16))
program("repeat", lambda x: jnp.tile(jnp.repeat(x, 3, 0), (1, 2)), (8, 8))
program("diagonal", lambda x: (jnp.diagonal(x), jnp.trace(x), jnp.triu(x)), (16, 16))
program("bitcast", lambda x: lax.bitcast_convert_type(x, jnp.uint8), (8, 16))
program("fft", lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * 2), (8, 16))
program("while", grow, (8, 8))
program("cond", lambda x, y: lax.cond(x.sum() > 0, jnp.matmul, jnp.add, x, y), (8, 8), (8, 8))
program("dropout", random_mask, (8, 16))
program("search", lambda x, y: jnp.searchsorted(jnp.sort(x), y), (16,), (8, 8))


def arguments(name, seed=0):
    generator = np.random.default_rng(seed)
    return [
        generator.integers(0, 8, shape, np.int32)
        if isinstance(shape, Ints)
        else generator.normal(0, 0.5, shape).astype(np.float32)
        for shape in PROGRAMS[name][1]
    ]


def make_mesh(axes, order=None):
    devices = np.array(jax.devices()[: math.prod(axes.values())])
    return Mesh((devices if order is None else devices[order]).reshape(*axes.values()), [*axes])


def random_sharding(generator, mesh, shape, evenly):
    dims = [[] for _ in shape]
    for axis in generator.permutation(mesh.axis_names) if shape else ():
        dim = generator.integers(len(shape))
        count = math.prod(mesh.shape[name] for name in [*dims[dim], axis])
        if generator.random() < 0.85 and not (evenly and shape[dim] % count):
            dims[dim].append(str(axis))
    return NamedSharding(mesh, P(*map(tuple, dims)))


def lower_at_random(name, seed, evenly=True):
    """JAX shards arguments and results evenly only, so uneven shards come from constraints."""
    generator = np.random.default_rng([seed, *name.encode()])
    mesh = make_mesh(MESHES[generator.integers(len(MESHES))])
    function, given = PROGRAMS[name][0], arguments(name)

    def shardings(values, evenly):
        return jax.tree.map(lambda v: random_sharding(generator, mesh, v.shape, evenly), values)

    def constrained(values):
        return values if evenly else lax.with_sharding_constraint(values, shardings(values, False))

    return jax.jit(
        lambda *values: constrained(function(*constrained(values))),
        in_shardings=shardings(given, True),
        out_shardings=shardings(jax.eval_shape(function, *given), True),
    ).lower(*given)


def unsharded_results(name):
    results = jax.jit(PROGRAMS[name][0])(*arguments(name))
    return [np.asarray(leaf) for leaf in jax.tree.leaves(results)]


def xla_partitioned(lowered):
    """The HLO text just after XLA's own partitioner."""
    with tempfile.TemporaryDirectory() as folder:
        lowered.compile(
            {
                "xla_dump_to": folder,
                "xla_dump_hlo_pass_re": "spmd-partitioning",
                "xla_backend_optimization_level": 0,
            }
        )
        return next(Path(folder).glob("*.after_spmd-partitioning.*txt")).read_text()
