"""Every report, by name. Those that draw are imported only when asked for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.files import replacing
from ..simulator.outcome import ComparedOutcomes, Outcome
from . import event_table
from .data import comparison_data, explanation_data, run_data
from .summary import comparison_summary, run_summary
from .tables import side_names
from .timeline import Timeline
from .trace import trace_text

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "comparison_data",
    "comparison_summary",
    "events_frame",
    "explanation_data",
    "run_data",
    "run_summary",
    "write_comparison",
    "write_run",
]

# Sets of like devices and events. The two sides of a comparison get half each.
_IN_FILES = 256, 200_000
_IN_PICTURES = 16, 500_000


def events_frame(outcome: Outcome) -> pd.DataFrame:
    return event_table.frame(Timeline(outcome, *_IN_FILES))


def write_run(outcome: Outcome, folder: Path) -> None:
    _write(folder, _common_files({"step": outcome}, [outcome.name], run_data(outcome)))


def write_comparison(outcomes: ComparedOutcomes, folder: Path) -> None:
    from .waterfall_plot import waterfall_png

    sides = {"before": outcomes.before, "after": outcomes.after}
    files = _common_files(sides, list(side_names(outcomes)), comparison_data(outcomes))
    _write(folder, {**files, "waterfall.png": waterfall_png(outcomes)})


def _timelines(sides: Mapping[str, Outcome], limits: tuple[int, int]) -> dict[str, Timeline]:
    sets, events = (limit // len(sides) for limit in limits)
    return {side: Timeline(outcome, sets, events) for side, outcome in sides.items()}


def _common_files(
    sides: Mapping[str, Outcome], titles: list[str], data: object
) -> dict[str, bytes]:
    from .timeline_plot import timeline_png

    timelines = _timelines(sides, _IN_FILES)
    pictured = zip(titles, _timelines(sides, _IN_PICTURES).values(), strict=True)
    return {
        "result.json": (json.dumps(data, indent=2, allow_nan=False) + "\n").encode(),
        "events.csv": event_table.csv_text(timelines).encode(),
        "trace.json": trace_text(timelines).encode(),
        "timeline.png": timeline_png(list(pictured)),
    }


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
