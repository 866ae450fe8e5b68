"""Whatever a scenario or a quantity holds, only our own errors come out.

HLOSIM_FUZZ_CASES sets how many cases each test tries.
"""

import copy
import math
import os
import random
from contextlib import suppress

import yaml

import hlosim
from hlosim.common.units import BANDWIDTH, BYTES, FLOP_RATE, SHARE, TIME
from support.ideal import GB, Program, tier, topology

CASES = int(os.environ.get("HLOSIM_FUZZ_CASES", 300))
ODD_VALUES = [
    *(None, True, 0, -1, 1, 3, 1.5, 10**30, 1e-320, math.inf, math.nan),
    *("", " ", "a\0b", "x" * 300, "h100", "tpu-v5p:2x2x2", "ring", "op3", "nic", "overlap", "~no"),
    *("0 GB/s", "1e-320 B/s", "1e29 B/s", "0 s", "1e29 s", "0%", "100%", "1e-320 FLOP/s", "0 B"),
    *([], {}, [[]], [None], [1, 2], {"a": 1}, {1: None}, [{"a": []}], {"preset": 1}),
]
FRAGMENTS = [*"{}[]:,-&*!|>?#'\"\t\n \0", "!!binary ", "!!set ", "<<: ", "2026-13-45", "? [a]: "]


def scenarios(folder):
    program = Program(4)
    dot = program.dot()
    loop = program.loop(2, lambda: program.collective("all-reduce", GB))
    (folder / "step.hlo").write_text(program.text)
    tiers = tier("ring", 2, latency="1 us"), tier("switch", 2, name="nic", oversubscription=2)
    custom = {
        "topology": topology(*tiers, runtime={"library": "tpu", "launch_time": "1 us"}),
        "slow_devices": {1: 1.5},
        "slow_links": [{"tier": "nic", "slowdown": 2}, {"between": [0, 1], "bandwidth": "1 GB/s"}],
        "placement": {"mesh": {"a": 2, "b": 2}, "axes": {"a": 0, "b": ["nic"]}},
        "jitter": {"sigma": "5%", "seed": 1, "repeats": 2},
        "op_times": {dot: "1 ms"},
        "trip_counts": {loop: 3},
    }
    device = {"base": "h100", "flops": {"bf16": "1 PFLOP/s"}, "matmul": {"efficiency": 0.5}}
    preset = {
        "topology": {"preset": "h100", "node_size": 2, "nic_bandwidth": "1 GB/s", "device": device},
        "passes": ["async-collective-creator", {"overlap": {"memory_limit": "80 GB"}}],
        "placement": [[0, 0], [0, 1], [1, 0], [1, 1]],
        "devices": 4,
        "partitioned": True,
        "symmetry": False,
    }
    return [{"name": "n", "description": "d", "program": "step.hlo", **s} for s in (custom, preset)]


def entries(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from entries(data[key])


def mutate(rng, data):
    data = copy.deepcopy(data)
    holder, key = rng.choice(list(entries(data)))
    choice = rng.random()
    if choice < 0.7:
        holder[key] = rng.choice(ODD_VALUES)
    elif choice < 0.8:
        del holder[key]
    elif choice < 0.85 and isinstance(holder, dict):
        holder[rng.choice([None, True, 7, 1.5, ""])] = holder.pop(key)
    else:
        text = yaml.safe_dump(data, sort_keys=False)
        at = rng.randrange(len(text))
        return text[:at] + rng.choice(FRAGMENTS) + text[at + rng.randrange(3) :]
    return yaml.safe_dump(data, sort_keys=False)


def test_scenarios(tmp_path):
    originals, path, ran = scenarios(tmp_path), tmp_path / "fuzzed.yaml", 0
    for seed in range(CASES):
        rng = random.Random(seed)
        path.write_text(mutate(rng, rng.choice(originals)))
        try:
            step_time_s = hlosim.simulate(path).step_time_s
        except hlosim.InputError:
            continue
        except Exception as error:
            raise AssertionError(f"seed {seed}:\n{path.read_text()}") from error
        assert 0 < step_time_s < math.inf, f"seed {seed}:\n{path.read_text()}"
        ran += 1
    assert 0.05 * CASES < ran < 0.6 * CASES


def test_quantities():
    parts = [*"0123456789" * 2, *".,e-+_ /%\n\u0663\u00b2", "G", "Gi", "B", "b", "s", "ms", "FLOP"]
    read = 0
    for seed in range(10 * CASES):
        rng = random.Random(seed)
        text = "".join(rng.choices(parts, k=rng.randint(0, 5)))
        for quantity in (BYTES, BANDWIDTH, TIME, FLOP_RATE, SHARE):
            with suppress(hlosim.InputError):
                assert 0 <= quantity.parse(text) < math.inf, text
                read += 1
    assert read
