"""The text that `run` and `compare` print."""

from ..common.errors import printable
from ..common.units import format_bytes, format_time
from ..simulator.outcome import ComparedOutcomes, Outcome


def run_summary(outcome: Outcome) -> str:
    simulation = outcome.simulation
    cluster = simulation.cluster
    lines = [
        f"{outcome.name}: {cluster.devices:,} devices of {cluster.topology.name}",
        f"Step time     {format_time(simulation.step_time_s)}",
        f"  compute     {format_time(simulation.breakdown.compute_s)}",
        f"  exposed     {format_time(simulation.breakdown.exposed_comm_s)}",
        f"  idle        {format_time(simulation.breakdown.idle_s)}",
        f"Peak memory   {format_bytes(simulation.memory.peak_bytes)}",
        *(f"Unpriced: {op}" for op in dict.fromkeys(entry.op for entry in simulation.unpriced)),
        *(f"Assumed: {text}" for text in outcome.assumptions),
        *(f"Note: {text}" for text in outcome.notes),
    ]
    return printable("\n".join(lines))


def comparison_summary(outcomes: ComparedOutcomes) -> str:
    lines = ["Before", run_summary(outcomes.before), "", "After", run_summary(outcomes.after), ""]
    for entry in outcomes.passes:
        if entry.changed:
            time = "deadlock" if entry.step_time_s is None else format_time(entry.step_time_s)
            lines.append(f"{entry.name}: {time}")
    return "\n".join([*lines, f"Speed-up: {outcomes.speedup}"])
