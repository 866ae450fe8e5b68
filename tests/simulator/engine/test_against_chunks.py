"""The flow model agrees within 5% with moving each chunk over each link."""

import math
import random
from itertools import permutations

import pytest
from pytest import approx

from support.chunks import ChunkNetwork
from support.ideal import GB, Program, tier


def flow_time_s(program, tiers):
    return program.time_s(*(tier(kind, size, rate / GB) for kind, size, rate in tiers))


def collective_s(kind, tiers):
    program = Program(math.prod(size for _, size, _ in tiers))
    program.collective(kind, GB)
    return flow_time_s(program, tiers)


def test_all_reduce_over_nodes():
    tiers = [("switch", 8, 100e9), ("switch", 8, 10e9)]
    network = ChunkNetwork(tiers, GB / 64 / 32)
    inner = ChunkNetwork(tiers, GB / 8 / 32)
    node = list(range(8))
    inner_s = inner.run(inner.ring_pass(node, device, GB, "node") for device in node)

    def across(device):
        rail = list(range(device % 8, 64, 8))
        yield from network.ring_pass(rail, device, GB / 8, "scatter")
        yield from network.ring_pass(rail, device, GB / 8, "gather")

    expected_s = 2 * inner_s + network.run(map(across, range(64)))
    assert collective_s("all-reduce", tiers) == approx(expected_s, rel=0.05)


@pytest.mark.parametrize("side", [4, 8])
def test_all_gather_on_a_torus(side):
    """Four quarters of the buffer: along either axis first, in either direction."""
    tiers, devices = [("ring", side, 10e9)] * 2, side * side
    network = ChunkNetwork(tiers, GB / devices / 4)

    def quarter(device, order, way):
        row = [device - device % side + n for n in range(side)]
        column = list(range(device % side, devices, side))
        for ring, size_bytes in zip([row, column][::order], [GB / side, GB], strict=True):
            tag = order, way, size_bytes
            yield from network.ring_pass(ring[::way], device, size_bytes / 4, tag)

    parts = [quarter(d, order, way) for d in range(devices) for order in (1, -1) for way in (1, -1)]
    assert collective_s("all-gather", tiers) == approx(network.run(parts), rel=0.05)


@pytest.mark.parametrize(
    "tiers",
    [
        [("switch", 8, 10e9)],
        [("ring", 8, 10e9)],
        [("line", 6, 10e9)],
        [("full", 4, 10e9)],
        [("ring", 4, 10e9), ("ring", 4, 10e9)],
        [("switch", 4, 100e9), ("switch", 4, 10e9)],
    ],
    ids=str,
)
def test_all_to_all(tiers):
    devices = math.prod(size for _, size, _ in tiers)
    network = ChunkNetwork(tiers, GB / devices / 48)
    for source, target in permutations(range(devices), 2):
        for tie in (1, -1):
            network.send(source, target, GB / devices / 2, tie)
    assert collective_s("all-to-all", tiers) == approx(network.run(), rel=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_random_permutes_that_contend(seed):
    rng = random.Random(seed)
    kinds = rng.choice([("ring", "ring"), ("line", "ring"), ("switch", "switch")])
    tiers = [(kind, rng.choice([4, 8]), rng.choice([10e9, 25e9])) for kind in kinds]
    devices = tiers[0][1] * tiers[1][1]
    network, program, dones = ChunkNetwork(tiers, GB / 64), Program(devices), []
    for size_bytes in (GB, 2 * GB):
        ends = rng.sample(range(devices), devices // 2), rng.sample(range(devices), devices // 2)
        pairs = [pair for pair in zip(*ends, strict=True) if pair[0] != pair[1]]
        dones.append(program.collective("collective-permute", size_bytes, pairs, True))
        for pair in pairs:
            network.send(*pair, size_bytes)
    for done in dones:
        done()
    assert flow_time_s(program, tiers) == approx(network.run(), rel=0.05)
