"""Every report, by name."""

from dataclasses import asdict
from typing import Any

from ..simulator.outcome import ComparedOutcomes, Outcome
from .summary import comparison_summary, run_summary

__all__ = ["comparison_data", "comparison_summary", "run_data", "run_summary"]


def run_data(outcome: Outcome) -> dict[str, Any]:
    simulation = outcome.simulation
    return {
        "devices": simulation.cluster.devices,
        "device_classes": len(simulation.execution.tracks),
        "step_time_s": simulation.step_time_s,
        **asdict(simulation.breakdown),
        "flops": simulation.flops,
        "sent_bytes": simulation.sent_bytes,
        "peak_memory_bytes": simulation.memory.peak_bytes,
        "unpriced": [asdict(entry) for entry in simulation.unpriced],
        "assumptions": outcome.assumptions,
        "notes": outcome.notes,
    }


def comparison_data(outcomes: ComparedOutcomes) -> dict[str, Any]:
    return {
        "before": run_data(outcomes.before),
        "after": run_data(outcomes.after),
        "speedup": outcomes.speedup,
        "passes": [asdict(entry) for entry in outcomes.passes],
    }
