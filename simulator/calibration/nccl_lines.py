"""Finds the runs in the output of nccl-tests, among whatever else was saved with it."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

_ELEMENT_BYTES = {
    **dict.fromkeys(["int8", "uint8", "char", "f8e4m3", "f8e5m2", "fp8_e4m3", "fp8_e5m2"], 1),
    **dict.fromkeys(["half", "float16", "bfloat16", "bf16"], 2),
    **dict.fromkeys(["int32", "uint32", "int", "float32", "float"], 4),
    **dict.fromkeys(["int64", "uint64", "float64", "double"], 8),
}
_LONGEST_LINE = 2000

# Colours, table borders, and the rank tags that mpirun puts before every write, also inside a row.
_DECORATION = re.compile(r"\x1b\[[\d;]*m|\[\d+(?:,\d+)?\](?:<std(?:out|err)>:)?|\|")
_HEAD = re.compile(
    rf"(?<![\w.])(\d{{1,15}}) (\d{{1,15}}) ({'|'.join(sorted(_ELEMENT_BYTES, reverse=True))})"
    r"(?: (sum|prod|min|max|avg|mulsum|none))?"
)
_RATE = r"(\d{1,9}\.\d{1,9})"
_TIMING = rf" (\d{{1,12}}(?:\.\d{{1,9}})?(?:e\+\d\d)?) {_RATE} {_RATE}(?: (N/A|\d[\d.e+-]*))?"
_ROOT = re.compile(r" (-1|\d{1,7})")
_TIMINGS = re.compile(f"{_TIMING}(?:{_TIMING})?")
_RANK = re.compile(
    r"Rank (\d{1,9})(?: Group (\d{1,9}))? Pid \d+ on (\S+) device \d+(?: \[[^\]]*\])?(.*)"
)
_BANNER = re.compile(r"Collective test starting: (\S+)")
_BINARY = re.compile(r"\b(\w{1,40})_perf(?:_mpi)?\b")


class Row(NamedTuple):
    size_bytes: int
    parts: int  # the size over that of `count` elements: the ranks, where a buffer is split
    reduces: bool
    has_root: bool
    time_s: float  # out of place
    algbw: str  # as printed, since the digits tell their precision
    busbw: str
    check: str | None  # wrong elements, in old versions the largest error, or N/A
    in_place_check: str | None


class Rank(NamedTuple):
    group: int
    host: str
    gpu: str


@dataclass
class RawRun:
    line: int = 0  # of its first row
    banner: str = ""  # the test's name, which recent versions print
    command: str = ""  # the same, if a command line was saved before it
    times_the_host: bool = False
    ranks: dict[int, Rank] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)


def log_text(content: bytes) -> str:
    """Other programs write to the same log, so bytes that are not text are no error."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def raw_runs(text: str) -> Iterator[RawRun]:
    run, command = RawRun(), ""
    head: re.Match[str] | None = None  # of a row whose timings have not come yet
    for number, written in enumerate(re.split(r"\r*\n|\r", text), 1):
        own = written[:_LONGEST_LINE].partition(" NCCL INFO ")[0]
        line = " ".join(_DECORATION.sub(" ", own).split())
        banner, rank = _BANNER.search(line), _RANK.search(line)
        starts_run, starts_table = banner or rank or "nThread " in line, "size count " in line
        if run.rows and (starts_run or starts_table):
            yield run
            run, head = RawRun(ranks={} if starts_run else run.ranks), None
        if banner:
            run = RawRun(banner=banner[1])
        elif rank:
            run.ranks[int(rank[1])] = Rank(int(rank[2] or 0), rank[3], rank[4].strip())
        elif starts_table:
            run.times_the_host = "cputime" in line
        elif "nThread " in line:
            run.ranks = {}  # those of a run that failed before its first row
        elif binary := _BINARY.search(line):
            command = "" if "concluded" in line else binary[1]
        found = _HEAD.search(line)
        head = found or head
        if head and (row := _row(head, None if found else f" {line}")):
            head = None
            if run.rows and row.size_bytes < run.rows[-1].size_bytes:  # another type or test
                yield run
                run = replace(run, rows=[])
            if not run.rows:
                run.line, run.command, command = number, command or run.command, ""
            run.rows.append(row)
    if run.rows:
        yield run


def _row(head: re.Match[str], later_line: str | None) -> Row | None:
    """A row is printed in pieces, and another process may have written between them."""
    size_bytes, count = int(head[1]), int(head[2])
    root = _ROOT.match(head.string, head.end())
    if later_line is not None:
        timings = _TIMINGS.search(later_line)
    elif not (root and (timings := _TIMINGS.match(head.string, root.end()))):
        root, timings = None, _TIMINGS.match(head.string, head.end())
    if not timings or not size_bytes or not count or not (time_s := float(timings[1]) / 1e6):
        return None
    # Until 2020 a gather's algbw left out a member's own shard, which is half of it at most.
    rate = size_bytes / time_s / 1e9
    if not 0.47 * rate - 0.011 <= float(timings[2]) <= 1.06 * rate + 0.011:
        return None
    return Row(
        size_bytes,
        round(size_bytes / (count * _ELEMENT_BYTES[head[3]])),
        head[4] not in (None, "none"),
        root is not None and root[1] != "-1",
        time_s,
        timings[2],
        timings[3],
        timings[4],
        timings[8],
    )
