"""Intervals of time that may overlap."""

from collections.abc import Iterable

import numpy as np

from .arrays import Floats


def union_s(intervals: Iterable[tuple[float, float]]) -> float:
    total_s = reached_s = 0.0
    for start_s, end_s in sorted(intervals):
        if end_s > reached_s:
            total_s += end_s - max(start_s, reached_s)
            reached_s = end_s
    return total_s


def remove_overlaps(spans: Floats) -> None:
    """Of rows (start, end), sorted by start."""
    spans[:, 1] = np.maximum.accumulate(spans[:, 1])
    spans[1:, 0] = np.maximum(spans[1:, 0], spans[:-1, 1])


def covered_until_s(times_s: Floats, intervals: Iterable[tuple[float, float]]) -> Floats:
    """How much of the time before each of `times_s` lies in some interval."""
    spans = np.array(sorted(intervals) or [(0.0, 0.0)])
    remove_overlaps(spans)
    lengths_s = spans[:, 1] - spans[:, 0]
    covered_s = np.stack([np.cumsum(lengths_s) - lengths_s, np.cumsum(lengths_s)], 1)
    return np.asarray(np.interp(times_s, spans.ravel(), covered_s.ravel()))
