"""Runs passes as `hlosim opt` does."""

from hlosim.compiler.ir import Module
from hlosim.scenarios.runner import Runner
from hlosim.scenarios.scenario import open_scenario


def runner(program, topology="h100", **settings):
    """`program` may be a module too. `.simulator` is the passes' `Costs`; `.run()` simulates."""
    scenario = open_scenario(program, {"topology": topology, **settings})
    return Runner(scenario, program if isinstance(program, Module) else None)


def apply(program, passes, topology="h100"):
    """The module after `passes`, and all their remarks."""
    stages = runner(program, topology, passes=passes).apply_passes()
    return stages[-1].module, [remark for stage in stages for remark in stage.remarks]
