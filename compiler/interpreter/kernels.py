"""Which function computes an instruction that needs neither other devices nor control flow."""

from ..ir import Instruction
from ..ir.attributes import string
from . import elementwise, indexing, linear_algebra, movement, reductions
from .values import Kernel, unwritten

# On global values, Shardy's ops only say where the elements live.
_SHARDY = (
    "all_gather all_reduce all_slice all_to_all collective_permute propagation_barrier "
    "reduce_scatter replicated_to_unreduced reshard sharded_to_unreduced sharding_constraint"
)
_ANNOTATIONS = (
    "AssumeGatherIndicesInBound LayoutConstraint MoveToDevice MoveToHost Sharding "
    "annotate_device_placement xla.sdy.FuncResultSharding"
)

_KERNELS: dict[str, Kernel] = {
    **elementwise.KERNELS,
    **indexing.KERNELS,
    **linear_algebra.KERNELS,
    **movement.KERNELS,
    **reductions.KERNELS,
    **{f"sdy.{name}": movement.identity for name in _SHARDY.split()},
}
_CUSTOM_CALLS: dict[str, Kernel] = {
    **dict.fromkeys(_ANNOTATIONS.split(), movement.identity),
    "AllocateBuffer": lambda op: unwritten(op.shape),
    "TopK": reductions.top_k,
}


def find_kernel(op: Instruction) -> Kernel | None:
    if op.opcode == "custom-call":
        return _CUSTOM_CALLS.get(string(op, "custom_call_target"))
    return _KERNELS.get(op.opcode)
