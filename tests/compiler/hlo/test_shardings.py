"""XLA's tilings as shardings on a mesh, against XLA's own reading of them."""

import math
import random

import numpy as np
import pytest
from jaxlib.xla_client import HloSharding

from hlosim.compiler.hlo.shardings import CommonMesh, sharding_text

DEVICES = 24


def random_tiling(rng):
    factors = [2, 2, 2, 3]
    rng.shuffle(factors)
    tiles = [1, 1, 1]
    for factor in factors:
        tiles[rng.randrange(3)] *= factor
    order = rng.sample(range(4), 4)
    ids = np.arange(DEVICES).reshape(factors).transpose(order).ravel().tolist()
    if rng.random() < 0.2:
        rng.shuffle(ids)
    return f"devices={tiles}{str(ids)[1:-1]}".replace(" ", "") + " last_tile_dim_replicate"


def holders(text):
    """The devices that hold each tile."""
    parsed = HloSharding.from_string(text)
    if parsed.is_replicated():
        return [set(range(DEVICES))]
    tiles = parsed.tile_assignment_dimensions()[:2]
    ids = np.reshape(parsed.tile_assignment_devices(), (math.prod(tiles), -1))
    return [tiles, *map(set, ids.tolist())] if math.prod(tiles) > 1 else [set(range(DEVICES))]


@pytest.mark.parametrize("seed", range(40))
def test_each_device_keeps_its_tile(seed):
    rng = random.Random(seed)
    leaves = [random_tiling(rng) for _ in range(3)]
    mesh = CommonMesh(leaves, DEVICES)
    for leaf in leaves:
        assert holders(sharding_text(mesh.convert(leaf, 2).sharding)) == holders(f"{{{leaf}}}")
