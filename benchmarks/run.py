"""Prints the speed table of docs/performance.md. Words on the command line select rows.

Each row runs in a process of its own, and is timed in CPU seconds. Y is the CPU time of 100 SimPy
processes doing 10,000 timeouts each, measured in the same run.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import workloads

CORPUS = Path(__file__).parents[2] / "shared" / "corpus"
UNROLLED = CORPUS / "llama70b_unrolled_256"

Work = Callable[[], object]


@dataclass(frozen=True)
class Row:
    title: str
    limit_y: float | None
    # A function that prepares the work to time, or a command that is timed as a whole process.
    job: Callable[[], Work] | tuple[str | Path, ...]
    limit_gb: float | None = None
    needs_corpus: bool = False


def yardstick() -> Work:
    import simpy

    env = simpy.Environment()
    for _ in range(100):
        env.process(env.timeout(1) for _ in range(10_000))
    return env.run


def fsdp(devices: int, shape: str, layers: int = 32) -> Work:
    import hlosim

    return partial(hlosim.simulate, workloads.fsdp_chain(devices, layers), f"tpu-v5p:{shape}")


def pipeline(trips: int) -> Work:
    import hlosim

    # With its stream unordered, the permute and the all-reduce share the NICs.
    topology = {"preset": "h100", "runtime": {"ordered_streams": False}}
    program = workloads.pipeline(trips=trips)
    return partial(hlosim.simulate, program, topology, slow_devices={51_234: 1.5})


def replication() -> Work:
    from hlosim.compiler.analysis.replication import Replication
    from hlosim.compiler.load import load_program

    return partial(Replication, load_program(UNROLLED / "spmd.hlo.gz"))


def passes(names: str, program: Path) -> Work:
    from hlosim.scenarios.runner import Runner
    from hlosim.scenarios.scenario import open_scenario

    return Runner(open_scenario(program, {"passes": names})).apply_passes


def _run(workload: str, name: str, limit_y: float, limit_gb: float) -> Row:
    command = "run", CORPUS / workload / name, "--topology", "h100", "--json"
    return Row(f"`hlosim run` on {workload}/{name}", limit_y, command, limit_gb, True)


def _passes(names: str, workload: str, limit_y: float | None, limit_gb: float | None) -> Row:
    job = partial(passes, names, CORPUS / workload / "spmd.hlo.gz")
    return Row(f"`{names}` on {workload}/spmd.hlo.gz", limit_y, job, limit_gb, True)


ROWS = [
    Row("Y", None, yardstick),
    Row("FSDP chain, 1,024 devices", 0.15, partial(fsdp, 1024, "8x8x16")),
    Row("FSDP chain, 100,000 devices", 0.5, partial(fsdp, 100_000, "40x50x50")),
    Row("FSDP chain, 100,000 devices, 320 layers", None, partial(fsdp, 100_000, "40x50x50", 320)),
    Row(
        "FSDP chain, 100,000 devices, 3,200 layers", None, partial(fsdp, 100_000, "40x50x50", 3200)
    ),
    Row("Pipeline, 102,400 devices, one slow, 32 trips", 2, partial(pipeline, 32), 1),
    Row("Pipeline, 102,400 devices, one slow, 320 trips", None, partial(pipeline, 320)),
    _run("llama70b_16_layers_256", "gpu-h100.hlo.gz", 2, 1),
    _run("llama70b_unrolled_256", "spmd.hlo.gz", 4, 1),
    _run("llama70b_unrolled_256", "stablehlo.mlir.gz", 30, 2),
    Row("Replication analysis of llama70b_unrolled_256/spmd.hlo.gz", 5, replication, None, True),
    _passes("simplify", "llama70b_unrolled_256", 5, None),
    _passes("overlap", "llama70b_16_layers_256", None, None),
    _passes("overlap", "llama70b_unrolled_256", 30, 2),
]


def measure(row: Row) -> tuple[float, float]:
    """CPU seconds and peak memory in GB."""
    is_command = isinstance(row.job, tuple)
    arguments = ["-m", "hlosim", *row.job] if is_command else [__file__, "--row", row.title]
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{row.title} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_utime + usage.ru_stime if is_command else float(output), peak_bytes / 1e9


def time_in_this_process(title: str) -> None:
    work = next(row for row in ROWS if row.title == title).job()
    start_s = time.process_time()
    work()
    print(time.process_time() - start_s)


def print_table(words: list[str]) -> bool:
    """Whether every row kept its limits."""
    y_s = sorted(measure(ROWS[0])[0] for _ in range(3))[1]
    print(f"Y = {y_s:.2f} s\n\n| Work | Time | Peak memory | Limit |\n|---|---|---|---|")
    holds = True
    for row in ROWS[1:]:
        if not all(word in row.title for word in words):
            continue
        if row.needs_corpus and not CORPUS.is_dir():
            print(f"| {row.title} | skipped: needs ../shared | | |")
            continue
        cpu_s, peak_gb = measure(row)
        limits = [(cpu_s / y_s, row.limit_y, "Y"), (peak_gb, row.limit_gb, "GB")]
        text = ", ".join(f"{limit:g} {unit}" for _, limit, unit in limits if limit)
        if any(limit and measured > limit for measured, limit, _ in limits):
            holds, text = False, f"{text}: missed"
        print(f"| {row.title} | {cpu_s / y_s:.2f} Y | {peak_gb:.2f} GB | {text} |", flush=True)
    return holds


if __name__ == "__main__":
    if sys.argv[1:2] == ["--row"]:
        time_in_this_process(sys.argv[2])
    else:
        sys.exit(not print_table(sys.argv[1:]))
