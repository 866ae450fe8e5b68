"""Training steps of whole models, sharded as their users would, on 2 x 4 devices."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from .jax_programs import attention, cross_entropy, make_mesh

BOTH = ("x", "y")
# Dimensions go by one letter each, and a layout says along which axes each letter is sharded.
# The width of activations is d, and that of weights w, so that FSDP can shard only the second.
SIZES = {"b": 16, "s": 256, "d": 512, "w": 512, "h": 8, "k": 64, "f": 2048, "v": 8192, "e": 8}
SIZES |= {"l": 4, "r": 64, "q": 64, "c": 64, "o": 64, "t": 3, "g": 2048}
norm = jax.nn.standardize


def transformer(weights, tokens, hold, feed_forward):
    def layer(x, own):
        q, k, v = (hold(jnp.einsum("bsd,dhk->bshk", norm(x), own[n]), "b-hk") for n in "qkv")
        x = hold(x + jnp.einsum("bshk,hkd->bsd", attention(q, k, v), own["out"]), "bsd")
        return hold(x + feed_forward(norm(x), own, hold), "bsd"), None

    x = hold(weights["table"][tokens], "bsd")
    x, _ = lax.scan(layer, x, {name: w for name, w in weights.items() if name != "table"})
    return cross_entropy(hold(norm(x) @ weights["table"].T, "b-v"), jnp.roll(tokens, -1, 1))


def dense(x, own, hold):
    return hold(jax.nn.gelu(x @ own["up"]), "b-f") @ own["down"]


def experts(x, own, hold):
    gates = jax.nn.softmax(x @ own["router"])
    routed = jax.nn.one_hot(gates.argmax(-1), SIZES["e"])
    slots = jax.nn.one_hot(jnp.cumsum(routed, 1).astype(int) - 1, 64) * routed[..., None]
    hidden = hold(jnp.einsum("bsec,bsd->ebcd", slots, x), "e---")
    hidden = jax.nn.relu(jnp.einsum("ebcd,edf->ebcf", hidden, own["up"]))
    hidden = hold(jnp.einsum("ebcf,efd->ebcd", hidden, own["down"]), "-b--")
    return jnp.einsum("bsec,ebcd->bsd", slots * gates[..., None], hidden)


def convolutional(weights, x, hold):
    numbers = ("NHWC", "HWIO", "NHWC")
    for name in ("first", "second", "third"):
        x = lax.conv_general_dilated(x, weights[name], (1, 1), "SAME", dimension_numbers=numbers)
        x = hold(jax.nn.relu(norm(x, (0, 1, 2))), "brqo")
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x.mean((1, 2)) ** 2


def recommender(weights, ids, hold):
    pooled = hold(weights["table"][ids].sum(1), "bd")
    return (jax.nn.relu(pooled @ weights["up"]) @ weights["down"]) ** 2


def bidirectional(weights, x, hold):
    def run(x, w):
        return lax.scan(lambda h, u: (jnp.tanh(u + h @ w),) * 2, x[:, 0], x.swapaxes(0, 1))[1]

    backward = run(x[:, ::-1], weights["backward"])[::-1]
    return hold(jnp.concatenate([run(x, weights["forward"]), backward], -1), "-bd") ** 2


_LAYER = {"table": "vw", "q": "lwhk", "k": "lwhk", "v": "lwhk", "out": "lhkw"}
_TENSOR = {"b": "x", "h": "y", "f": "y", "v": "y"}
# The loss, the weights, the batch with its type, and the layouts.
MODELS = {
    "transformer": (
        lambda *given: transformer(*given, dense),
        _LAYER | {"up": "lwf", "down": "lfw"},
        ("bs", "int32"),
        {
            "data": {"b": BOTH},
            "FSDP": {"b": BOTH, "w": BOTH},
            "tensor": _TENSOR,
            "FSDP and tensor": _TENSOR | {"w": "x"},
            "tensor and sequence": _TENSOR | {"s": "y"},
        },
    ),
    "mixture of experts": (
        lambda *given: transformer(*given, experts),
        _LAYER | {"router": "lw-", "up": "lewg", "down": "legw"},
        ("bs", "int32"),
        {"expert": {"b": BOTH, "e": BOTH}},
    ),
    "convolutional": (
        convolutional,
        dict.fromkeys(("first", "second", "third"), "ttco"),
        ("brqc", "float32"),
        {"data": {"b": BOTH}, "spatial": {"r": "x", "q": "y"}, "channel": {"b": "x", "o": "y"}},
    ),
    "recommender": (
        recommender,
        {"table": "vw", "up": "df", "down": "fd"},
        ("bh", "int32"),
        {"rows": {"b": BOTH, "v": BOTH}, "columns": {"b": BOTH, "w": BOTH}},
    ),
    "bidirectional RNN": (
        bidirectional,
        {"forward": "wd", "backward": "wd"},
        ("bsd", "float32"),
        {"data": {"b": BOTH}, "tensor": {"b": "x", "d": "y"}},
    ),
}


def lower_step(model, layout):
    loss, weights, (batch, dtype), layouts = MODELS[model]
    mesh = make_mesh({"x": 2, "y": 4})

    def sharding(letters):
        return NamedSharding(mesh, P(*map(layouts[layout].get, letters)))

    def array(letters, dtype="float32"):
        sizes = [SIZES.get(letter, SIZES["e"]) for letter in letters]
        return jax.ShapeDtypeStruct(sizes, dtype, sharding=sharding(letters))

    def hold(x, letters):
        return lax.with_sharding_constraint(x, sharding(letters))

    def step(weights, batch):
        gradients = jax.grad(lambda weights: loss(weights, batch, hold).mean())(weights)
        return jax.tree.map(lambda weight, gradient: weight - gradient / 100, weights, gradients)

    jitted = jax.jit(step, out_shardings=jax.tree.map(sharding, weights))
    return jitted.lower(jax.tree.map(array, weights), array(batch, dtype))
