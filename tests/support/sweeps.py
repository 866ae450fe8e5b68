"""A program whose step time follows by arithmetic, and a grid of 100 points over it."""

from support.ideal import DOT_S, GB, Program, tier, topology

RING = topology(tier("switch", 4, name="fabric"))
BANDWIDTHS = list(range(10, 110, 10))
SLOWDOWNS = [1 + n / 4 for n in range(10)]
HUNDRED = {
    "topology.network.fabric.bandwidth": [f"{gb_per_s} GB/s" for gb_per_s in BANDWIDTHS],
    "slow_devices.3": SLOWDOWNS,
}


def dot_then_all_reduce(repeats=1):
    program = Program(4)
    for _ in range(repeats):
        program.dot()
        program.collective("all-reduce", GB)
    return program.text


def step_s(gb_per_s=10, slowdown=1):
    """The slowest device's dot, then a ring that sends 2 x 3/4 of 1 GB."""
    return DOT_S * slowdown + 1.5 / gb_per_s
