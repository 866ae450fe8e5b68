"""What each instruction costs on one device. docs/compute-model.md gives the formulas."""

from ...compiler.ir import Instruction, Module
from ...topologies.device import Device
from .dataflow import is_compiled
from .kernels import work_of
from .operations import arithmetic
from .timing import cost_of
from .virtual_fusion import fused_graphs, kernels_of
from .work import FREE, OpCost, Work

__all__ = ["OpCost", "price_module"]


def price_module(module: Module, device: Device) -> dict[Instruction, OpCost]:
    """For every instruction that runs on its own, outside fusion bodies and reducers.

    Control flow, collectives, send, recv and dones take no time here: the engine runs them.
    """
    computations = module.computations(fused=False)
    known: dict[Work, OpCost] = {}

    def price(work: Work) -> OpCost:
        if work not in known:
            known[work] = cost_of(work, device)
        return known[work]

    if is_compiled(module, computations):
        return {i: price(work_of(i)) for c in computations for i in c.instructions}
    costs = {
        i: OpCost(0.0, arithmetic(i).flops, 0.0, FREE) for c in computations for i in c.instructions
    }
    for graph in fused_graphs(computations, device):
        for work, members in kernels_of(graph):
            cost = price(work)
            for i, share in members:
                costs[i] = OpCost(
                    cost.time_s * share,
                    costs[i].flops or cost.flops,
                    cost.bytes_accessed,
                    cost.op_class,
                    cost.priced,
                )
    return costs
