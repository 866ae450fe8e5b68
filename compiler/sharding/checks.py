"""What the sharding passes need of their input, and what they have to take on trust."""

from ...common.errors import InputError, excerpt
from ..ir import Instruction, Module
from ..ir.opcodes import ELEMENTWISE
from .tiling import declared, is_single_device


def check_meshes(module: Module) -> None:
    for computation in module.computations(fused=False):
        results = computation.annotations.get("result_shardings", ())
        for op in computation.instructions:
            given = op.annotations.get("in_shardings", ())
            for sharding in (*op.shardings, *given, *(results if op is computation.root else ())):
                if sharding and sharding.mesh.axes:
                    count = sharding.mesh.device_count
                    if count != module.num_partitions:
                        raise InputError(
                            f"{module.place(op)} is sharded over the mesh "
                            f"{excerpt(sharding.mesh.name)} of {count:,} devices, but the program "
                            f"has {module.num_partitions:,} partitions; make the two agree"
                        )


def doubts(module: Module) -> dict[str, list[str]]:
    """Assumptions about the shardings themselves, with the operations that rest on each."""
    found: dict[str, list[str]] = {}
    is_propagated = module.annotations.get("propagated", False)
    for op in module.instructions(fused=False):
        if any(map(is_single_device, op.shardings)) and op.opcode != "get-tuple-element":
            message = "it is placed on one device, but is taken to run on all of them"
        elif not is_propagated and _lacks_sharding(op):
            message = (
                "it has sharded operands but no sharding, so its result is taken to be "
                "replicated; sharding-propagation gives it one"
            )
        else:
            continue
        found.setdefault(message, []).append(op.name)
    return found


def _lacks_sharding(op: Instruction) -> bool:
    return (
        not op.shardings
        and (op.opcode in ELEMENTWISE or op.opcode in ("convolution", "dot", "reverse", "while"))
        and op.shape.element_count > 1
        and any(tiling.is_sharded for operand in op.operands for tiling in declared(operand))
    )
