"""Every cluster here is one that the test starts, on the loopback address."""

import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest
import yaml
from pandas.testing import assert_frame_equal
from pytest import approx

import hlosim
from hlosim.scenarios.sweep import cluster, evaluator
from support.cli import command
from support.sweeps import BANDWIDTHS, HUNDRED, RING, SLOWDOWNS, dot_then_all_reduce, step_s


@pytest.fixture(scope="module")
def client():
    with ExitStack() as stack:
        yield cluster._start(stack, 1)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """By a relative path, which means nothing to workers that have started already."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.hlo").write_text(dot_then_all_reduce())
    return "p.hlo"


def test_one_table_wherever_it_runs(client, program, monkeypatch):
    grid = HUNDRED | {"slow_devices.3": [*SLOWDOWNS[:-1], -1]}  # ten points that fail
    alone = hlosim.sweep(program, grid, topology=RING)
    assert len(alone) == 100 and alone.step_time_s.count() == 90
    monkeypatch.setattr(evaluator, "run_job", None)  # nothing more may run in this process
    for where in ({"workers": 2}, {"scheduler": client.scheduler.address}):
        table = hlosim.sweep(program, grid, topology=RING, **where)
        assert_frame_equal(table, alone, check_exact=True)


def test_the_tuner_takes_the_same_path_on_a_cluster(client, program):
    alone = hlosim.tune(program, topology=RING, budget=12).to_dict()
    address = client.scheduler.address
    assert hlosim.tune(program, topology=RING, budget=12, scheduler=address).to_dict() == alone


def test_a_local_cluster_listens_on_loopback_alone_and_has_no_dashboard(client):
    (worker_pid,) = client.run(lambda: __import__("os").getpid()).values()
    sockets = [s for pid in (None, worker_pid) for s in psutil.Process(pid).net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert not client.cluster.scheduler.http_application.applications


def test_a_worker_with_another_version_gives_no_number(client, program, monkeypatch):
    monkeypatch.setattr(cluster, "build", lambda: "hlosim 99")
    table = hlosim.sweep(program, {"passes": [None]}, scheduler=client.scheduler.address)
    assert "install hlosim 99 there" in table.error[0]


def test_killed_midway_it_loses_no_point_and_repeats_none(tmp_path):
    repeats = 10
    (tmp_path / "p.hlo").write_text(dot_then_all_reduce(repeats))
    scenario = {"program": "p.hlo", "topology": RING, "sweep": HUNDRED}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(scenario, sort_keys=False))
    arguments = ["sweep", tmp_path / "s.yaml", "--out", tmp_path, "--json"]

    def stored():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("points/[!.]*")}

    with subprocess.Popen([sys.executable, "-m", "hlosim", *arguments, "--workers", "2"]) as first:
        while len(stored()) < 10:
            assert first.poll() is None
            time.sleep(0.005)
        workers = psutil.Process(first.pid).children()
        first.kill()
    before = stored()
    assert 10 <= len(before) < 100 and len(workers) >= 2

    result = command(*arguments, "--workers", 1).json
    assert (result["reused"], result["simulated"]) == (len(before), 100 - len(before))
    assert before.items() <= stored().items()
    assert [point["step_time_s"] for point in result["points"]] == approx(
        [repeats * step_s(b, s) for b in BANDWIDTHS for s in SLOWDOWNS]
    )
    _, alive = psutil.wait_procs(workers, timeout=30)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_by_default_workers_start_once_the_work_is_long(program, monkeypatch):
    started = []

    class Recorder:
        count = 2

        def __init__(self, stack, count, scheduler):
            started.append(count)

        def run(self, work):
            return ((job, evaluator.run_job(job, parcel)) for job, parcel in work)

    monkeypatch.setattr(cluster, "DaskWorkers", Recorder)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    for quick_s, expected in ((1e9, []), (0, [3])):
        monkeypatch.setattr(evaluator, "_QUICK_S", quick_s)
        assert command("sweep", program, "--vary", "slow_devices.0=1,2,3").code == 0
        assert started == expected


def test_without_dask_it_runs_in_one_process(program, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setitem(sys.modules, cluster.__name__, None)
    arguments = ["sweep", program, "--vary", "slow_devices.0=1,2", "--json"]
    ran = command(*arguments, "--workers", 2)
    assert ran.json["simulated"] == 2
    assert ran.err.count("hlosim[cluster]") == 1
    ran = command(*arguments, "--scheduler", "inproc://unused")
    assert ran.code == 2 and "a scheduler needs Dask" in ran.err


def test_an_address_that_is_none(program):
    ran = command("sweep", program, "--vary", "passes=none", "--scheduler", "nonsense://x")
    assert ran.code == 2 and "no Dask scheduler answers" in ran.err
