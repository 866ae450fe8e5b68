"""Damaged HLO gives a result or one of our own errors, all the way through `hlosim.simulate`.

HLOSIM_FUZZ_CASES sets the number of cases for each sample. A failure names its seed.
"""

import json
import os
import random
import re

import pytest

import hlosim
from support.hlo_samples import SAMPLES

CASES = int(os.environ.get("HLOSIM_FUZZ_CASES", "100"))

NUMBERS = ("0", "1", "2", "3", "4", "8", "-1", "", "1,1", "99", "4000000000", "9" * 30, "1e9", "²")
SHAPES = ("f32[]", "s32[]", "pred[]", "token[]", "()", "f32[0]", "(f32[8])", "((), f32[<=4])")
TYPES = ("pred", "s4", "s32", "u64", "f8e4m3fn", "f64", "c64", "token", "opaque")
NOISE = (*'(){}[]",=%\\\n\0', "/*", "//", "ROOT ", "ENTRY ", "...", "é", "\ud800")
SHAPE = r"\w+\[[\d,]*\]|(?<== )\(.*?\)(?= [a-z])"
OPCODE = r"(?<= )[a-z][a-z\-]+(?=\()"
OPERAND = r"(?:(?<=\()|(?<=, ))%?[a-z]+(?=[,)])"
NAME = r"%?\w+(?= = )"
VALUE = r"(?:\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,]+)"
ATTRIBUTE = rf",\s+[\w\-]+={VALUE}"
EVERYTHING = "\n".join(SAMPLES.values())
OPCODES = [
    *sorted(set(re.findall(OPCODE, EVERYTHING))),
    *("map", "rng", "rng-bit-generator", "cholesky", "triangular-solve", "ragged-dot", "copy"),
    *("ragged-all-to-all", "infeed", "outfeed", "async-update", "add-dependency", "domain"),
    *("call-start", "call-done", "all-to-all-start", "reduce-scatter-start", "dot-start", "clamp"),
    *("get-dimension-size", "scaled-dot", "sdy.reshard", "sdy.manual_computation", "unheard-of"),
]
ATTRIBUTES = re.findall(ATTRIBUTE, EVERYTHING)


def mutate(text, rng):
    """Most changes keep the syntax, so that they get past the reader."""

    def like(pattern):
        return rng.choice(re.findall(pattern, text) or [""])

    pattern, replace = rng.choice(
        [
            (r"(?<![a-z\d])\d+", lambda old: rng.choice(NUMBERS)),
            (r"(?<=[={,])\d+", lambda old: rng.choice(NUMBERS[:8])),
            (SHAPE, lambda old: rng.choice([*SHAPES, like(SHAPE)])),
            (r"\w+(?=\[[\d,]*\])", lambda old: rng.choice(TYPES)),
            (OPCODE, lambda old: rng.choice(OPCODES)),
            (OPERAND, lambda old: rng.choice(["", like(NAME), f"{old}, {like(NAME)}"])),
            (ATTRIBUTE, lambda old: rng.choice(["", old + rng.choice(ATTRIBUTES)])),
            (r"\)(?=,|\n)", lambda old: old + rng.choice(ATTRIBUTES)),
            (rf"(?<=\w=){VALUE}", lambda old: rng.choice(["{}", '""', like(rf"\w=({VALUE})")])),
            (r'"[^"]*"', lambda old: rng.choice(["null", "[]", "{}", "-1", like(r'"[^"]*"')])),
            (r".*\n", lambda old: rng.choice(["", old + like(r".*\n")])),
            (r".", lambda old: rng.choice(["", rng.choice(NOISE)])),
        ]
    )
    if rng.random() < 0.05:  # everywhere at once, so that the program may stay consistent
        old = like(pattern)
        return text.replace(old, replace(old)) if old else text
    if not (matches := list(re.finditer(pattern, text))):
        return text
    match = rng.choice(matches)
    return text[: match.start()] + replace(match[0]) + text[match.end() :]


def damaged(name, seed):
    """The text and the settings of one case."""
    rng = random.Random(f"{name}{seed}")
    text = SAMPLES[name]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        text = mutate(text, rng)
    topology = rng.choice(["h100", "tpu-v5p"])
    return text, {"topology": topology, "passes": rng.choice([[], [], ["all"], ["pipeline-p2p"]])}


def simulates(text, settings):
    try:
        result = hlosim.simulate(text, **settings)
    except (hlosim.InputError, hlosim.DeadlockError):
        return False
    json.dumps(result.to_dict(), allow_nan=False)
    assert result.step_time_s >= 0
    return True


@pytest.mark.parametrize("name", SAMPLES)
def test_only_our_own_errors_come_out(name):
    assert simulates(SAMPLES[name], {"topology": "h100"})
    survivors = 0
    for seed in range(CASES):
        try:
            survivors += simulates(*damaged(name, seed))
        except Exception as error:
            error.add_note(f"the case is damaged({name!r}, {seed})")
            raise
    assert 0 < survivors < CASES
