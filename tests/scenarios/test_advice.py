"""Slips in a JAX model that change the step time many times over."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

import hlosim

MESH = AbstractMesh((4, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)


def array(shape, *spec, dtype=jnp.bfloat16):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(MESH, PartitionSpec(*spec)))


def notes(function, *arguments, platform="cuda"):
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))
    return " ".join(hlosim.simulate(lowered, "h100").to_dict()["notes"])


# Of 8 devices, 1, 2 or 4 compute something of their own.
@pytest.mark.parametrize(("rows", "share"), [(None, "88%"), ("y", "75%"), ("x", "50%")])
def test_repeated_products_are_named(rows, share):
    found = notes(lambda a, b: a @ b, array((64, 64), rows), array((64, 64)))
    assert f"{share} of the matmul FLOPs" in found
    assert "test_advice.py:" in found


@pytest.mark.parametrize(("left", "right"), [(("x",), (None, "y")), (("x", "y"), ("y",))])
def test_products_that_all_axes_split_are_not(left, right):
    assert "repeat" not in notes(jnp.matmul, array((64, 64), *left), array((64, 64), *right))


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_random_numbers_lowered_for_a_cpu(platform):
    def noise(key):
        return jax.random.uniform(jax.random.wrap_key_data(key), (64,))

    found = notes(noise, array((2,), dtype=jnp.uint32), platform=platform)
    assert ("lowered for a CPU" in found) == (platform == "cpu")
