"""Custom calls: the vendors' libraries, and markers that do nothing."""

from ...compiler.ir import Instruction
from ...compiler.ir.attributes import backend_config, string
from .contractions import convolution_product, product
from .work import CONVOLUTION, MATMUL, NO_WORK, OTHER, Work

# They hand on their operand as it lies.
VIEW_TARGETS = frozenset(
    {"AssumeGatherIndicesInBound", "GatherScatterIndicesBitpacked", "ConcatBitcast"}
    | {"Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape", "annotate_device_placement"}
)
_FREE_TARGETS = VIEW_TARGETS | {"AllocateBuffer", "AsyncCollectiveStart", "AsyncCollectiveDone"}


def target_of(call: Instruction) -> str:
    return string(call, "custom_call_target")


def library_arithmetic(call: Instruction) -> Work:
    target = target_of(call)
    if target in _FREE_TARGETS:
        return NO_WORK
    if target.startswith("__cublas$"):
        return _gemm(call)
    if target.startswith("__cudnn$conv"):
        return _convolution(call, target)
    return Work(OTHER, priced=False)


def _gemm(call: Instruction) -> Work:
    config = backend_config(call)
    config = config.get("gemm_backend_config", config)
    numbers = config["dot_dimension_numbers"]
    batch_dims, contracted = (
        [int(axis) for axis in numbers.get(f"lhs_{kind}_dimensions", ())]
        for kind in ("batch", "contracting")
    )
    lhs, rhs = call.operands[0].shape, call.operands[1].shape
    matmul = product(lhs, rhs, batch_dims, contracted, str(config.get("precision_config")))
    return Work(MATMUL, matmul.flops, matmuls=(matmul,))


def _convolution(call: Instruction, target: str) -> Work:
    first, second, result = call.operands[0].shape, call.operands[1].shape, call.shape.leaves[0]
    matmul, _ = convolution_product(
        call,
        *{
            "__cudnn$convBackwardInput": (result, second, first),
            "__cudnn$convBackwardFilter": (first, result, second),
        }.get(target, (first, second, result)),
    )
    return Work(CONVOLUTION, matmul.flops, matmuls=(matmul,))
