"""Runs passes as `hlosim opt` does."""

from hlosim.compiler.ir import Module
from hlosim.compiler.load import load_program
from hlosim.compiler.passes.manager import run_passes


class LazyCosts:
    def __init__(self, topology, module):
        self._arguments = topology, module

    def __getattr__(self, name):
        from hlosim.scenarios.runner import costs_for

        return getattr(costs_for(*self._arguments), name)


def apply(program, passes, topology="h100"):
    """The module after `passes`, and all their remarks."""
    module = program if isinstance(program, Module) else load_program(program)
    stages = run_passes(module, passes, LazyCosts(topology, module))
    return stages[-1].module, [remark for stage in stages for remark in stage.remarks]
