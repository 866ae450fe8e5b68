"""What every calibration gives: new settings, and each measurement beside its predictions."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Sample:
    series: str
    label: str
    measured_s: float
    before_s: float
    after_s: float
    held_out: bool = False  # the fit did not see it


@dataclass(frozen=True)
class Fit:
    samples: list[Sample]
    changes: dict[str, Any]  # as users write them in YAML
    notes: list[str] = field(default_factory=list)
