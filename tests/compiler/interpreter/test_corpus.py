"""Real compiler output against the values of real runs."""

import numpy as np
import pytest
from jaxlib.xla_client import HloSharding

from hlosim.compiler.hlo.reader import read_hlo
from hlosim.compiler.interpreter import evaluate
from support.shared import read, shared_files
from support.values import assert_close


def tiles(sharding, devices):
    """Each device's tile index under an HLO sharding, by XLA's own reading of it."""
    parsed = HloSharding.from_string(sharding)
    order, counts = parsed.tile_assignment_devices(), parsed.tile_assignment_dimensions()
    return [np.unravel_index(order.index(device), counts) for device in range(devices)]


def split(whole, parameter, devices):
    dims = parameter.shape.dims
    if whole.shape == dims:
        return np.stack([whole] * devices)
    if "sharding" not in parameter.attrs:
        return whole.reshape(devices, *dims)
    padded = np.pad(whole, [(0, size) for size in dims])
    return np.stack(
        [
            padded[tuple(slice(i * n, i * n + n) for i, n in zip(tile, dims, strict=False))]
            for tile in tiles(parameter.attrs["sharding"], devices)
        ]
    )


def assert_tiles(shards, whole):
    """The dumps do not say how results are sharded: every shard is a block, and all occur."""
    dims = shards.shape[1:]
    if whole.ndim != len(dims) or shards.shape == whole.shape:
        assert_close([shards.reshape(whole.shape)], [whole])
        return
    covered = set()
    for tile in np.ndindex(*(-(-n // size) for n, size in zip(whole.shape, dims, strict=True))):
        block = whole[tuple(slice(i * n, i * n + n) for i, n in zip(tile, dims, strict=True))]
        holders = {
            device
            for device, shard in enumerate(shards)
            if np.allclose(shard[tuple(map(slice, block.shape))], block, rtol=2e-3, atol=2e-4)
        }
        assert holders, f"no device holds block {tile}"
        covered |= holders
    assert len(covered) == len(shards)


FORMS = ("spmd", "cpu")
RUNS = [
    case
    for case in shared_files(*(f"corpus/*/{form}.hlo" for form in FORMS))
    if case.values[0].with_name("io.npz").exists()
]


@pytest.mark.parametrize("path", RUNS)
def test_a_real_run_is_reproduced(path):
    module = read_hlo(read(path))
    with np.load(path.with_name("io.npz")) as io:
        parameters = enumerate(module.entry.parameters)
        outputs = evaluate(
            module, [split(io[f"in{n}"], p, module.device_count) for n, p in parameters]
        )
        assert len(outputs) == sum(name.startswith("out") for name in io)
        for number, shards in enumerate(outputs):
            assert_tiles(shards, io[f"out{number}"])
