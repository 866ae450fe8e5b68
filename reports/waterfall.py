"""The steps that lead from one step time to the other."""

from collections import defaultdict
from typing import NamedTuple

from ..common.units import format_time
from ..simulator.outcome import ComparedOutcomes
from .colours import GAIN, LOSS, TOTAL
from .data import gains_s
from .tables import change_text, titled_sides
from .text import label


class Bar(NamedTuple):
    name: str
    from_s: float
    to_s: float
    colour: str
    text: str


def waterfall(outcomes: ComparedOutcomes) -> tuple[str, list[Bar]]:
    """With its title. By pass, or for two programs by the op classes on their critical paths."""
    before_s, after_s = (side.simulation.step_time_s for side in (outcomes.before, outcomes.after))
    steps: list[tuple[str, float | None]]
    if outcomes.passes:
        title, gains = "Step time after each pass", gains_s(outcomes)
        steps = [
            (entry.name, gain_s)
            for entry, gain_s in zip(outcomes.passes, gains, strict=True)
            if entry.changed
        ]
    else:
        title, by_class = "Change on the critical path, by op class", defaultdict[str, float](float)
        for side, sign in ((outcomes.before, 1), (outcomes.after, -1)):
            for entry in side.explanation.critical_path.by_op_class:
                by_class[entry.op_class] += sign * entry.time_s
        steps = [(name, by_class[name]) for name in sorted(by_class, key=lambda n: -by_class[n])]
    first, second = (label(name, 40) for name in titled_sides(outcomes))
    bars = [Bar(first, 0.0, before_s, TOTAL, format_time(before_s))]
    for name, gain_s in steps:
        reached_s = bars[-1].to_s
        text = "deadlocks" if gain_s is None else change_text(-gain_s, before_s)
        colour = {"-": GAIN, "+": LOSS}.get(text[0], TOTAL)
        bars.append(Bar(name, reached_s, reached_s - (gain_s or 0), colour, text))
    return title, [*bars, Bar(second, 0.0, after_s, TOTAL, format_time(after_s))]
