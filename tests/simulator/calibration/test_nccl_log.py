import gzip
import re

import pytest
from pytest import approx

from hlosim import InputError
from hlosim.simulator.calibration.nccl_log import read_nccl_log
from support.nccl_logs import TESTS, VERSIONS, nccl_log

TIMES_S = {1024: 21.5e-6, 2**20: 134.5e-6, 2**27: 1234.5e-6, 2**33: 54321e-6}
LOG = nccl_log("all-reduce", TIMES_S, hosts=2)
NOISE = "node-1:77:81 [3] NCCL INFO Channel 00/0 : 3[3] -> 4[4] via P2P/IPC 512 1024 float\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="out.txt", kind=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_nccl_log(tmp_path / name, kind)

    return read


def without(pattern, text=LOG):
    return re.sub(rf"^.*(?:{pattern}).*\n", "", text, flags=re.M)


def prefixed(prefix):
    return "".join(prefix + line for line in LOG.splitlines(keepends=True))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("kind", TESTS)
@pytest.mark.parametrize(("hosts", "per_host"), [(1, 2), (3, 8)])
def test_every_test_of_every_version(read, version, kind, hosts, per_host):
    (run,), notes = read(nccl_log(kind, TIMES_S, hosts, per_host, version))
    assert (run.kind, notes) == (kind, [])
    assert run.hosts == tuple(rank // per_host for rank in range(hosts * per_host))
    assert dict(run.timings) == approx(TIMES_S)


SAVED = {
    "crlf and bom": "\ufeff" + LOG.replace("\n", "\r\n"),
    "powershell": LOG.encode("utf-16"),
    "srun labels": prefixed(" 0: "),
    "timestamps": prefixed("2025-03-01T10:15:02.123456Z "),
    "colours": prefixed("\x1b[0;32m"),
    "mpirun tags": prefixed("[1,0]<stdout>:").replace("      -1", "      -1[1,0]<stdout>:"),
    "no hashes": LOG.replace("#", ""),
    "noise between rows": LOG.replace("\n", "\n" + NOISE),
    "noise inside rows": LOG.replace("      -1", "      -1" + NOISE),
    "binary noise": b"\xff\x00\xfd\n" + LOG.encode(),
    "an empty row": LOG.replace("        1024 ", "0 0 float sum -1 5.70 0.00 0.00 0\n1024 "),
    "an earlier failure": nccl_log("all-gather", TIMES_S, 4, version=2025).split("size")[0]
    + nccl_log("all-reduce", TIMES_S, 2, version=2025),
}


@pytest.mark.parametrize("saved", SAVED)
def test_how_a_log_was_saved_changes_nothing(read, saved):
    assert read(SAVED[saved]) == read(LOG)


def test_gzip(read):
    assert read(gzip.compress(LOG.encode()), "out.log.gz") == read(LOG)


def test_several_runs_in_one_file(read):
    tests = [("all-gather", 1, 2025), ("all-to-all", 2, 2022), ("all-reduce", 4, 2019)]
    runs, _ = read("".join(nccl_log(kind, TIMES_S, hosts, 8, v) for kind, hosts, v in tests))
    assert [(r.kind, len(r.groups)) for r in runs] == [(kind, 8 * n) for kind, n, _ in tests]


def test_split_groups(read):
    (run,), _ = read(nccl_log("all-gather", TIMES_S, hosts=2, groups=8))
    assert run.groups == (*range(8), *range(8))


@pytest.mark.parametrize("kind", ["all-reduce", "all-gather"])
@pytest.mark.parametrize("cut", ["Rank", "Rank +(?:[4-9]|1.) ", "Rank +[1-6] ", "#"])
def test_the_columns_tell_the_ranks_when_the_list_is_cut(read, kind, cut):
    (run,), _ = read(without(cut, nccl_log(kind, TIMES_S, hosts=2)))
    assert (run.kind, len(run.groups), run.hosts) == (kind, 16, None)


def test_an_unchecked_run_needs_to_be_named(read):
    log = nccl_log("all-to-all", TIMES_S, checked=False)
    with pytest.raises(InputError, match=r"out.txt:15: .*all-gather or all-to-all.*--collective"):
        read(log)
    for runs, _ in (
        read(log, kind="all-to-all"),
        read(log, "alltoall-8.log"),
        read("$ mpirun ./build/alltoall_perf -c 0\n" + log),
    ):
        assert runs[0].kind == "all-to-all"


def test_a_misleading_file_name_loses_to_the_columns(read):
    assert read(LOG, "all_gather.log")[0][0].kind == "all-reduce"


def test_wrong_rows_and_foreign_tests_are_left_out_with_a_note(read):
    wrong = re.sub(r"(134\.5 +\S+ +\S+) +0", r"\1  12", LOG, count=1)
    (run,), notes = read(wrong + LOG.replace("      -1", "       0"))
    assert list(dict(run.timings)) == [1024, 2**27, 2**33]
    assert "wrong results in 1" in notes[0]
    assert "no collective of XLA" in notes[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("step 1, loss 2.5\n", "no nccl-tests results"),
        (without("float"), "a run that finished"),
        (without("float") + "n0: Test NCCL failure common.cu:9 'x'\n", ":26: the test failed"),
        (nccl_log("all-reduce", TIMES_S, per_host=1), "one GPU.*MPI=1"),
        (LOG.replace("   time", "cputime"), "without -C"),
        (LOG.replace("      0", "      5"), "every result of this run is wrong"),
        (without("Rank", nccl_log("collective-permute", TIMES_S)), "does not list its ranks"),
        (LOG.replace("Rank 15", "Rank 99999999"), "the limit is"),
        (nccl_log("all-reduce", {1024: 1e-5}, per_host=2) * 1001, "limit of 1,000 runs"),
        ("# Collective test starting: hypercube_perf\n" + LOG, "no collective of XLA"),
    ],
    ids=lambda value: value[:25],
)
def test_a_log_that_cannot_be_used_names_the_cause(read, text, cause):
    with pytest.raises(InputError, match=f"out.txt.*{cause}"):
        read(text)
