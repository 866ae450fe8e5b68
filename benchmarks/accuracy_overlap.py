"""How much compute and collectives slow each other, from the timeline of MaxText on 4 H100.

    python benchmarks/accuracy_overlap.py [MEASUREMENTS]

These are the `compute_slowdown` and `collective_slowdown` of the GPU devices.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import hlosim

LARGE_BYTES = 2**26
LONG_S = 100e-6  # such ops make up most of a step, so devices carry their figure


def shared_us(ops, others):
    """For each of `ops`, the time during which one of `others`, which are disjoint, runs too."""
    starts = np.maximum.outer(ops.start_us.to_numpy(), others.start_us.to_numpy())
    ends = np.minimum.outer(ops.end_us.to_numpy(), others.end_us.to_numpy())
    return np.maximum(ends - starts, 0).sum(axis=1)


def read_timeline(folder):
    """Each execution, with its work, its modelled time alone, and the share that overlaps."""
    device = {"compute_slowdown": 1, "collective_slowdown": 1}
    topology = {"preset": "h100:4", "device": device}
    events = hlosim.simulate(folder / "optimized.hlo.gz", topology, devices=4).events
    events = events[events.kind.isin(["compute", "communication"])].groupby("name").first()
    ops = pd.read_csv(folder / "timeline.csv.gz")
    ops = ops.join(events.drop(columns="device"), "hlo_op", how="inner")
    ops["end_us"] = ops.start_us + ops.duration_us
    parts = []
    for _, own in ops.groupby(["device", "step"]):
        compute, moving = own[own.kind == "compute"], own[own.kind != "compute"]
        large = moving[moving.size_bytes >= LARGE_BYTES]
        parts += [
            compute.assign(share=shared_us(compute, large) / compute.duration_us),
            large.assign(share=shared_us(large, compute) / large.duration_us),
        ]
    return pd.concat(parts)


def compute_slowdown(ops):
    """Total time beside a collective, over what ops of equal work take with none in flight."""
    work = ["op_class", "opcode", "flops", "size_bytes"]
    alone_us = ops[ops.share == 0].groupby(work).duration_us.median().rename("alone_us")
    beside = ops[ops.share > 0].join(alone_us, work, how="inner")
    overlapped_us = beside.share * beside.duration_us
    gained_us = beside.alone_us - (beside.duration_us - overlapped_us)
    return overlapped_us.sum() / gained_us.sum(), len(beside)


def collective_slowdown(ops):
    """The same against the model's time. Of all devices, the quickest waited least for others."""
    ops = ops.assign(nth=ops.groupby(["device", "step", "hlo_op"]).cumcount())
    ops = ops.sort_values("duration_us").groupby(["step", "hlo_op", "nth"]).first()
    overlapped_us = ops.share * ops.duration_us
    gained_us = ops.duration_s * 1e6 - (ops.duration_us - overlapped_us)
    return overlapped_us.sum() / gained_us.sum(), len(ops)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = Path(__file__).parents[2] / "shared" / "measurements"
    parser.add_argument("measurements", nargs="?", type=Path, default=default)
    timeline = read_timeline(parser.parse_args().measurements / "profiles" / "h100x4_maxtext")
    compute, moving = timeline[timeline.kind == "compute"], timeline[timeline.kind != "compute"]
    is_long = compute.duration_s >= LONG_S
    for name, (slowdown, count) in {
        "compute_slowdown (ops from 100 us)": compute_slowdown(compute[is_long]),
        "shorter ops": compute_slowdown(compute[~is_long]),
        "collective_slowdown": collective_slowdown(moving),
    }.items():
        print(f"{name:36} {slowdown:.2f}  ({count} executions)")
