"""Measures and checks the passes of docs/passes/overlap.md and p2p.md. Words select the parts.

`worth` and `memory` print those pages' tables. `random` checks the values of 200 random programs.
`values` tries every pass on every tiny real program, and `corpus` checks that `overlap` slows no
real program down; those two need the corpus beside the checkout.
"""

import sys
from pathlib import Path

import hlosim
from hlosim.common.units import format_bytes, format_time
from hlosim.compiler.load import load_program

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.loops import DECOMPOSE, SCHEMES, RandomProgram, check
from support.shared import SHARED

PRESETS = ("h100", "tpu-v5p")
P2P_PIPELINES = [*(f"pipeline-p2p:scheme={s}" for s in SCHEMES), "pipeline-p2p:cut=alternate"]
REWRITES = [
    "collective-permute-cycle-decomposer",
    "collective-permute-decomposer",
    f"{DECOMPOSE},p2p-pipeliner",
    f"{DECOMPOSE},p2p-schedule-preparation",
    "collective-pipeliner",
    "collective-pipeliner:cross_barriers=true",
    "async-collective-creator",
    "overlap",
    *P2P_PIPELINES,
]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def worth() -> None:
    print_header("Scenario", "Topology", "Step", "`overlap`", *SCHEMES, "`cut=alternate`")
    for scenario in ("gpipe", "circular-pipeline", "ring-attention"):
        for preset in PRESETS:
            before_s, *after_s = (
                hlosim.simulate(scenario, preset, passes=passes).step_time_s
                for passes in ([], "overlap", *P2P_PIPELINES)
            )
            speedups = (f"{before_s / time_s:.2f}" for time_s in after_s)
            print_row(f"`{scenario}`", f"`{preset}`", format_time(before_s), *speedups)


def memory() -> None:
    print_header("Passes", "Step", "Exposed communication", "Peak memory")
    limited = (f"overlap:memory_limit={size_gb}GB" for size_gb in (9, 8.6))
    for passes in ([], "overlap", "overlap:cross_barriers=true", *limited):
        result = hlosim.simulate("fsdp-overlap", passes=passes).to_dict()
        print_row(
            f"`{passes}`" if passes else "none",
            format_time(result["step_time_s"]),
            format_time(result["exposed_comm_s"]),
            format_bytes(result["peak_memory_bytes"]),
        )


def corpus() -> None:
    print_header("Speed-up by `overlap`", *PRESETS)
    for path in sorted(SHARED.glob("corpus/*/spmd.hlo*")):
        speedups = [
            hlosim.simulate(path, preset).step_time_s
            / hlosim.simulate(path, preset, passes="overlap").step_time_s
            for preset in PRESETS
        ]
        print_row(path.parent.name, *(f"{speedup:.3f}" for speedup in speedups))
        assert min(speedups) >= 1 - 1e-9


def values() -> None:
    for folder in sorted(path.parent for path in SHARED.glob("corpus/*/io.npz")):
        for path in folder.glob("spmd.hlo*"):
            module = load_program(path)
            for passes in REWRITES:
                check(module, passes)
            print(f"{folder.name}: {len(REWRITES)} rewrites keep its values", flush=True)


def random() -> None:
    seeds = range(200)
    for seed in seeds:
        for passes in ("collective-pipeliner", "overlap", *P2P_PIPELINES):
            check(RandomProgram(seed).text, passes)
    print(f"{len(seeds)} random programs keep their values")


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (worth, memory, corpus, values, random)}
    for word in sys.argv[1:] or PARTS:
        PARTS[word]()
