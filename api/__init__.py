"""Simulates the step time of JAX/XLA programs on clusters you do not have.

Only the names in `__all__` are public. Submodules may change in any release.
"""

from typing import Any

from .common.errors import DeadlockError, HlosimError, InputError
from .scenarios import runner as _runner
from .scenarios.results import Comparison, Result
from .scenarios.scenario import open_scenario as _open_scenario

__all__ = [
    "Comparison",
    "DeadlockError",
    "HlosimError",
    "InputError",
    "Result",
    "compare",
    "simulate",
]


def simulate(program: object, topology: Any = None, passes: Any = None, **settings: Any) -> Result:
    """Simulate one step.

    `program` is a path, program text, a JAX `Lowered` or `Compiled`, or a scenario's file or
    name. Every other scenario key is a keyword.
    """
    scenario = _open_scenario(program, {"topology": topology, "passes": passes, **settings})
    return Result(_runner.Runner(scenario).run())


def compare(
    program: object,
    program2: object = None,
    *,
    topology2: Any = None,
    **settings: Any,
) -> Comparison:
    """Set a program after its passes against the program without them.

    With `program2` or `topology2`, set that against the first instead; passes then apply to both.
    """
    return Comparison(_runner.compare_targets(program, program2, topology2, settings))
