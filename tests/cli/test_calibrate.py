import json
from pathlib import Path

import pytest
import yaml
from pytest import approx

from support.cli import command
from support.ideal import GB, Program
from support.nccl_logs import nccl_log, textbook_times_s

GEMMS = "m,n,k,time_us\n" + "".join(
    f"{n},{n},{n},{2 * n**3 / 400e6:.1f}\n" for n in range(4096, 16385, 4096)
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times_s = textbook_times_s("all-reduce", 8, 100e9, 2e-6, sizes=[8**n for n in range(2, 12)])
    Path("run.log").write_text(nccl_log("all-reduce", times_s))
    Path("gemms.csv").write_text(GEMMS)
    program = Program(8)
    program.collective("all-gather", GB)
    dot = program.dot()
    Path("step.hlo").write_text(program.text)
    kernel = {"name": "gemm", "ts": 0, "dur": 500, "args": {"hlo_op": dot, "hlo_module": "test"}}
    events = [{"ph": "X", "pid": 1, "tid": 1, **kernel}]
    Path("host.trace.json").write_text(json.dumps({"traceEvents": events}))


def test_prints_the_errors_and_the_topology_and_writes_nothing(tmp_path):
    before = set(tmp_path.iterdir())
    ran = command("calibrate", "run.log")
    assert (ran.code, set(tmp_path.iterdir())) == (0, before)
    assert "0.0% / 0.0%" in ran.out
    assert yaml.safe_load(ran.out.split("\n\n")[-1])["network"][0]["bandwidth"] == "100 GB/s"


def test_a_run_takes_the_topology_that_it_writes():
    found = command("calibrate", "run.log", "gemms.csv", "--out", "fit", "--json").json
    assert found["after"]["median_error"] < 0.001 < found["before"]["median_error"]
    assert found["topology"] == yaml.safe_load(Path("fit/topology.yaml").read_text())
    assert found["topology"]["device"]["base"] == "h100"
    assert Path("fit/calibration.png").read_bytes().startswith(b"\x89PNG")
    run = command("run", "step.hlo", "--topology", "fit/topology.yaml", "--json").json
    assert run["exposed_comm_s"] == approx(7 * (2e-6 + GB / 8 / 100e9), rel=0.002)


def test_gemms_alone_keep_a_preset_and_its_wraparound_rules():
    assert command("calibrate", "gemms.csv", "--topology", "tpu-v6e", "-o", "a.yaml").code == 0
    found = command("calibrate", "gemms.csv", "--topology", "a.yaml", "--json").json
    assert found["topology"]["preset"] == "tpu-v6e"
    assert found["before"]["median_error"] < 0.05  # the first fit is the second's start
    assert command("run", "step.hlo", "--topology", "a.yaml").code == 0


def test_a_run_takes_the_op_times_of_a_trace():
    assert command("calibrate", "host.trace.json", "--program", "step.hlo", "--out", ".").code == 0
    run = command("run", "step.hlo", "--set", "op_times=op_times.yaml", "--json").json
    assert run["compute_s"] == approx(500e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.log", "cannot read it"),
        ("step.hlo", "no nccl-tests results"),
        ("host.trace.json", "needs --program"),
        ("host.trace.json run.log", "give it alone"),
        ("run.log --program step.hlo", "goes with a profiler trace"),
        ("run.log --topology tpu-v5p", "start from a GPU preset"),
        ("run.log --topology h100:4", "has 4 devices but the logs need 8"),
        ("run.log --collective altoall", 'did you mean "alltoall"'),
        ("run.log --out fit.yaml", "write -o"),
        ("run.log -o run.log", "would overwrite"),
        ("run.log a100.log", "different GPUs"),
    ],
)
def test_bad_input_is_explained(arguments, cause):
    Path("a100.log").write_text(Path("run.log").read_text().replace("H100", "A100"))
    ran = command("calibrate", *arguments.split())
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err
