"""Input past each limit is refused, by a process that may use 2 GB."""

import gzip
import os
import subprocess
import sys

import pytest

from support.ideal import Program, tier, topology

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with ulimit -v")


def program(devices=1, trips=1, write=Program.dot):
    made = Program(devices)
    made.loop(trips, lambda: write(made))
    return made.text


def nested_calls(depth):
    callees = [
        f"f{n} {{\n p = s32[] parameter(0)\n ROOT r = s32[] call(p), to_apply=f{n - 1}\n}}"
        for n in range(1, depth)
    ]
    return "\n".join(["HloModule m\nf0 {\n ROOT p = s32[] parameter(0)\n}", *callees])


def nested_tuple(depth):
    return f"HloModule m\nENTRY e {{\n ROOT p = {'(' * depth}s32[]{')' * depth} parameter(0)\n}}"


def alias_bomb():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 [x]", *levels])


CASES = {
    "program size": ("p.hlo.gz", lambda: gzip.compress(b" " * 2**24) * 256, {}),
    "YAML size": ("s.yaml", lambda: "#" * 2**23, {}),
    "YAML nesting": ("s.yaml", lambda: "name: " + "[" * 100_000, {}),
    "YAML aliases": ("s.yaml", alias_bomb, {}),
    "shape nesting": ("p.hlo", lambda: nested_tuple(100_000), {}),
    "call depth": ("p.hlo", lambda: nested_calls(5_000), {}),
    "devices": ("p.hlo", lambda: program(devices=2**31), {}),
    "trips": ("p.hlo", lambda: program(trips=2**31 - 1), {}),
    "nested trips": ("p.hlo", lambda: program(1, 10**5, lambda p: p.loop(10**5, p.dot)), {}),
    "events": ("p.hlo", lambda: program(100_000, 1000), {"symmetry": False}),
    "repeats": ("p.hlo", lambda: program(1000, 1000), {"jitter": {"sigma": "1%", "repeats": 9999}}),
    "links": ("p.hlo", program, {"topology": topology(tier("full", 2**20))}),
}


@pytest.mark.parametrize("case", CASES)
def test_refusal(case, tmp_path):
    name, make, settings = CASES[case]
    content = make()
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    capped = ["sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh", sys.executable, "-m", "hlosim"]
    ran = subprocess.run(
        [*capped, "run", name, *(f"--set={key}={value}" for key, value in settings.items())],
        cwd=tmp_path,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # each thread reserves address space
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1), ran.stderr[-2000:]
    assert ("nest" if case.endswith("nesting") else "limit") in ran.stderr
