"""Chooses the algorithm that a topology's runtime would use."""

from ...topologies.spans import Span
from ...topologies.topology import Runtime
from .phases import Algorithm, Phase
from .textbook import textbook_algorithm

_LOCAL = Algorithm("local", ())


def choose_algorithm(kind: str, size_bytes: float, span: Span, runtime: Runtime) -> Algorithm:
    """It must not depend on faults or other traffic, which a library does not see either."""
    if not span.levels:
        return _LOCAL
    ideal = textbook_algorithm(kind, size_bytes, span)
    phases = [Phase(runtime.launch_time_s)] if runtime.launch_time_s else []
    for phase in ideal.phases:
        pairs = zip(phase.level_bytes, span.levels, strict=True)
        phases.append(
            Phase(phase.latency_s, tuple(n / level.tier.efficiency for n, level in pairs))
        )
    return Algorithm(ideal.name, tuple(phases))
