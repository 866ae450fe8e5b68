"""The text that `sweep` prints."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..common.errors import printable
from ..common.units import format_bytes, format_time
from .sweep_table import Figures, Row, Sweep

_ROWS_SHOWN = 200
_REMARKS_SHOWN = 10


def sweep_summary(sweep: Sweep) -> str:
    rows, finished = sweep.rows, sweep.finished
    counts = [f"{len(rows):,} point{'s' * (len(rows) > 1)}"]
    if failed := len(rows) - len(finished):
        counts.append(f"{failed:,} failed")
    if sweep.reused:
        counts.append(f"{sweep.reused:,} from an earlier run")
    lines = [f"{sweep.name}: {', '.join(counts)}", "", *figures_table(rows[:_ROWS_SHOWN])]
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"and {len(rows) - _ROWS_SHOWN:,} more; see --out or --json")
    if finished:
        fitting = [row for row in finished if row.figures.fits_memory]
        best, overall = (
            min(some, key=lambda row: row.figures.step_time_s)
            for some in (fitting or finished, finished)
        )
        title = "Fastest that fits" if best is not overall else "Fastest"
        lines += ["", f"{title}: {format_time(best.figures.step_time_s)}, with {describe(best)}"]
    lines += (f"Note: {key} makes no difference to the step time." for key in _idle_keys(sweep))
    return printable("\n".join([*lines, *remarks([row.figures for row in finished])]))


def describe(row: Row) -> str:
    return ", ".join(f"{key} = {label}" for key, label in row.labels.items())


def figures_table(rows: Sequence[Row]) -> list[str]:
    """Labels are set left and figures right. An error takes the place of the figures."""
    keys = list(rows[0].labels)
    labels = [keys, *([" ".join(str(v).split()) for v in row.labels.values()] for row in rows)]
    figures = [["step", "compute", "exposed", "idle", "peak memory"]]
    for found in (row.figures for row in rows):
        times_s = found.step_time_s, found.compute_s, found.exposed_comm_s, found.idle_s
        figures.append([*map(format_time, times_s), format_bytes(found.peak_memory_bytes)])
    left, right = _aligned(labels, "<"), _aligned(figures, ">")
    for number, found in enumerate((row.figures for row in rows), 1):
        if found.error:
            right[number] = "error: " + " ".join(found.error.split())
        elif not found.fits_memory:
            right[number] += "  does not fit"
    return [f"{a}  {b}" for a, b in zip(left, right, strict=True)]


def _aligned(cells: list[list[str]], side: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(f"{c:{side}{w}}" for c, w in zip(row, widths, strict=True)) for row in cells]


def _idle_keys(sweep: Sweep) -> list[str]:
    """Most often a mistake, such as a NIC's bandwidth for a program that fits one node."""
    found = []
    for key in sweep.keys:
        times_s = defaultdict(list)
        for row in sweep.finished:
            others = tuple(str(label) for name, label in row.labels.items() if name != key)
            times_s[others].append(row.figures.step_time_s)
        varied = [times for times in times_s.values() if len(times) > 1]
        if varied and all(max(times) <= min(times) * (1 + 1e-9) for times in varied):
            found.append(key)
    return found


def remarks(points: Sequence[Figures]) -> list[str]:
    """Each once, with the number of points that it holds for."""
    counts: Counter[str] = Counter()
    for figures in points:
        counts.update(f"Unpriced: {op}" for op in figures.unpriced)
        counts.update(f"Assumed: {text}" for text in figures.assumptions)
        counts.update(f"Note: {text}" for text in figures.notes)
    lines = [
        text + (f" ({count:,} of {len(points):,} points)" if count < len(points) else "")
        for text, count in counts.most_common(_REMARKS_SHOWN)
    ]
    more = len(counts) - len(lines)
    return lines + [f"and {more:,} more remarks; see --out or --json"] * bool(more)
