"""What `hlosim tune` gains over no passes and over `all`, and whether it keeps its promises.

python benchmarks/tuning.py [--budget N] [--topology T] PROGRAM_OR_SCENARIO ...
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import hlosim


def measure(target: str, topology: str | None, budget: int) -> bool:
    start_s = time.process_time()
    with tempfile.TemporaryDirectory() as out:
        tuned = hlosim.tune(target, topology=topology, budget=budget, out=out)
        spent_s = time.process_time() - start_s
        again_s = hlosim.simulate(Path(out) / "tuned.yaml").step_time_s
    rivals = [hlosim.simulate(target, topology, passes) for passes in ([], ["all"])]
    failed = sum(bool(point["error"]) for point in tuned.to_dict()["points"])
    holds = again_s == tuned.step_time_s <= min(rival.step_time_s for rival in rivals)
    times = " | ".join(f"{result.step_time_s * 1e3:.4g}" for result in (*rivals, tuned))
    name = "/".join(Path(target).parts[-2:])
    print(f"| {name} | {times} | {failed} | {spent_s:.1f} | {'yes' if holds else 'NO'} |")
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--topology")
    parser.add_argument("--budget", type=int, default=60)
    arguments = parser.parse_args()
    print("| Program | No passes, ms | `all` | Tuned | Failed points | CPU s | Holds |")
    print("|---" * 7 + "|")
    held = [measure(target, arguments.topology, arguments.budget) for target in arguments.targets]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
