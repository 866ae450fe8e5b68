"""timeline.png: a row for each stream of each set of like devices."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from numpy.typing import NDArray

from ..common.units import format_time
from .colours import FAINT, INK, colour_of, in_legend_order, ink_on
from .events import WAIT, Event
from .plots import new_figure, png_bytes, style_time_axes
from .tables import breakdown_text
from .text import label, time_unit
from .timeline import Stream, Timeline

_WIDTH_IN = 12.0
_COLUMNS, _LEVELS = 1400, 24  # of the image of one row
_CHARACTERS = 185  # of a label, across the whole axis
_DENSE_EVENTS = 300  # in one stream; more get a close-up
_CLOSE_UP_EVENTS = 60
_CLOSE_UP_ROWS = 16  # a taller picture has no room for one


@dataclass(frozen=True)
class _Panel:
    timeline: Timeline
    title: str
    window_s: tuple[float, float]

    @property
    def rows(self) -> list[tuple[float, Stream]]:
        """Each with its distance from the top. A gap above each set holds its name."""
        rows, top = [(0.0, self.timeline.critical_path)], 0.0
        for stream in self.timeline.streams:
            top += 1 if stream.like is rows[-1][1].like else 1.75
            rows.append((top, stream))
        return rows

    @property
    def height(self) -> float:
        return self.rows[-1][0] + 1.2


def timeline_png(timelines: Sequence[tuple[str, Timeline]]) -> bytes:
    """Each with its title, on one time axis."""
    end_s = max(timeline.step_time_s for _, timeline in timelines) or 1e-6
    panels = [
        _Panel(timeline, f"{label(title, 70)}: {breakdown_text(timeline.outcome)}", (0.0, end_s))
        for title, timeline in timelines
    ]
    if len(panels) == 1 and (close_up := _close_up(panels[0].timeline)):
        panels.append(close_up)
    rows = sum(panel.height for panel in panels)
    row_in = float(np.clip(9 / rows, 0.17, 0.3))
    notes = dict.fromkeys(timeline.note for _, timeline in timelines)
    note = "\n".join(line for text in notes for line in textwrap.wrap(text, 180))
    figure = new_figure(_WIDTH_IN, rows * row_in + 0.62 * len(panels) + 0.75)
    all_axes = figure.subplots(len(panels), squeeze=False, height_ratios=[p.height for p in panels])
    op_classes: set[str] = set()
    for axes, panel in zip(all_axes[:, 0], panels, strict=True):
        op_classes |= _draw(axes, panel)
    if len(panels) > len(timelines):
        scale = time_unit(end_s)[0]
        marked = (time_s / scale for time_s in panels[1].window_s)
        all_axes[0, 0].axvspan(*marked, fill=False, edgecolor=INK, linewidth=1, zorder=4)
    all_axes[-1, 0].set_xlabel(note, loc="left", fontsize=8, color=FAINT)
    figure.legend(
        handles=[Patch(color=colour_of(name), label=name) for name in in_legend_order(op_classes)],
        loc="outside lower center",
        ncols=10,
        frameon=False,
        fontsize=8,
        handlelength=1.1,
        columnspacing=1.3,
    )
    return png_bytes(figure)


def _close_up(timeline: Timeline) -> _Panel | None:
    """Round the collective that is most exposed, or else the middle of the step."""
    lanes = [lane for stream in timeline.streams for lane in stream.lanes]
    most = max(map(len, lanes), default=0)
    if most < _DENSE_EVENTS or len(timeline.streams) > _CLOSE_UP_ROWS or timeline.resolution_s:
        return None
    step_s = timeline.step_time_s
    title, middle_s, width_s = "Close-up", step_s / 2, step_s * _CLOSE_UP_EVENTS / most
    for exposed in timeline.outcome.explanation.exposed_collectives[:1]:
        if events := [e for lane in lanes for e in lane if e.name == exposed.name]:
            event = events[len(events) // 2]
            title = f"Close-up of the most exposed collective, {label(exposed.name, 50)}"
            middle_s = (event.start_s + event.end_s) / 2
            width_s = min(max(width_s, 2 * (event.end_s - event.start_s)), step_s)
    start_s = min(max(middle_s - width_s / 2, 0), step_s - width_s)
    return _Panel(timeline, title, (start_s, start_s + width_s))


def _draw(axes: Axes, panel: _Panel) -> set[str]:
    """Gives the op classes that can be seen."""
    (start_s, end_s), seen = panel.window_s, set()
    scale, unit = time_unit(end_s)
    left, right = start_s / scale, end_s / scale
    like = None
    for top, stream in panel.rows:
        events = [
            e for lane in stream.lanes for e in lane if e.end_s > start_s and e.start_s < end_s
        ]
        image, op_classes = _image(events, start_s, end_s)
        seen.update(op_classes)
        extent = left, right, top + 0.9, top
        axes.imshow(image, extent=extent, aspect="auto", interpolation="antialiased", zorder=2)
        if len(stream.lanes) == 1:
            _name_events(axes, events, panel.window_s, top, scale)
        if stream.like is not like and (like := stream.like):
            axes.text(left, top - 0.1, f" {like.title}", fontsize=8, color=INK, va="bottom")
    step_s = panel.timeline.step_time_s
    if step_s < end_s:
        axes.axvline(step_s / scale, color=INK, linewidth=0.8, linestyle="--", zorder=3)
    axes.set(xlim=(left, right), ylim=(panel.height - 0.15, -0.15))
    axes.set_yticks([top + 0.45 for top, _ in panel.rows], [s.name for _, s in panel.rows])
    style_time_axes(axes, panel.title, unit)
    return seen


def _image(events: list[Event], start_s: float, end_s: float) -> tuple[NDArray[Any], list[str]]:
    """Each column of pixels is filled with op classes by their shares of its time.

    Rectangles thinner than a pixel would show whichever was drawn last.
    """
    spans_s = defaultdict(list)
    for event in events:
        spans_s[event.op_class].append((event.start_s, event.end_s))
    op_classes = in_legend_order(spans_s)
    shares = np.zeros((len(op_classes), _COLUMNS))
    for row, op_class in zip(shares, op_classes, strict=True):
        spans = np.clip((np.array(spans_s[op_class]) - start_s) / (end_s - start_s), 0, 1)
        for edges, sign in zip(spans.T * _COLUMNS, (1, -1), strict=True):
            columns = edges.astype(int)
            row += sign * np.bincount(columns, minlength=_COLUMNS + 1).cumsum()[:-1]
            row -= sign * np.bincount(columns, edges - columns, _COLUMNS + 1)[:-1]
    tops = shares.cumsum(axis=0) / np.maximum(shares.sum(axis=0), 1)
    heights = (np.arange(_LEVELS)[::-1] + 0.5) / _LEVELS
    palette = np.array([*((*to_rgb(colour_of(name)), 1) for name in op_classes), (1, 1, 1, 0)])
    image = palette[(tops[:, None, :] < heights[:, None]).sum(axis=0)]
    return image, [name for name, row in zip(op_classes, shares, strict=True) if row.max() > 0.05]


def _name_events(
    axes: Axes, events: list[Event], window_s: tuple[float, float], top: float, scale: float
) -> None:
    for event in events:
        start_s, end_s = max(event.start_s, window_s[0]), min(event.end_s, window_s[1])
        room = _CHARACTERS * (end_s - start_s) / (window_s[1] - window_s[0]) - 1
        if room < 3:
            continue
        name = format_time(event.end_s - event.start_s) if event.kind == WAIT else event.name
        if room >= min(len(name), 20):
            axes.text(
                (start_s + end_s) / 2 / scale,
                top + 0.47,
                label(name, int(room)),
                color=FAINT if event.kind == WAIT else ink_on(event.op_class),
                fontsize=6.5,
                ha="center",
                va="center",
                clip_on=True,
                in_layout=False,
            )
