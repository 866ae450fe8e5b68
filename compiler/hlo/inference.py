"""What an HLO header may leave unsaid: the device count, and whether shapes are per-device."""

import math
import re

from ...common.errors import InputError, excerpt
from ...common.limits import MAX_DEVICES
from ..ir import Instruction, Module
from ..ir.asynchrony import result_shape
from ..ir.attributes import ints, parse_ints, string
from ..ir.groups import GroupMode, group_mode, parse_groups, written_pairs
from ..ir.opcodes import is_collective

_TILES = re.compile(r"devices=\[([\d,]+)\]")
_GLOBAL_TARGETS = ("Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape", "xla.sdy.")


def communicates(instruction: Instruction) -> bool:
    return is_collective(instruction.opcode) or (
        instruction.opcode in ("send", "recv") and "is_host_transfer" not in instruction.attrs
    )


def infer_device_counts(module: Module) -> None:
    """Take the counts from the header, or else from shardings, groups and pairs."""
    replicas, partitions = (_stated(module, key) for key in ("replica_count", "num_partitions"))
    if not (replicas and partitions):
        needed = _ids_in_use(module)
        if not (replicas or partitions):
            module.device_count_origin = "inferred" if any(needed.values()) else "unknown"
        replicas = replicas or max(
            needed[GroupMode.CROSS_REPLICA], needed[GroupMode.CROSS_REPLICA_AND_PARTITION], 1
        )
        partitions = partitions or max(
            needed[GroupMode.CROSS_PARTITION], -(-needed[GroupMode.FLATTENED_ID] // replicas), 1
        )
    if replicas * partitions > MAX_DEVICES:
        raise InputError(
            f"{module.path}:1: the program has {replicas * partitions:,} devices; "
            f"the limit is {MAX_DEVICES:,}"
        )
    module.replica_count, module.num_partitions = replicas, partitions


def _stated(module: Module, key: str) -> int:
    text = module.attrs.pop(key, None)
    if text is not None and not re.fullmatch("[1-9][0-9]{0,17}", text):
        raise InputError(f"{module.path}:1: {key} is {excerpt(text)}; it must be 1 or more")
    return int(text or 0)


def _ids_in_use(module: Module) -> dict[GroupMode, int]:
    needed = dict.fromkeys(GroupMode, 0)
    shardings = set()
    for instruction in module.instructions():
        shardings.add(instruction.attrs.get("sharding", ""))
        if communicates(instruction):
            try:
                mode = group_mode(instruction)
                needed[mode] = max(needed[mode], _id_count(instruction, mode))
            except (ValueError, LookupError, ArithmeticError):
                continue  # the verifier says what is wrong
    for tiles in _TILES.findall(" ".join(shardings)):
        count = math.prod(parse_ints(tiles[:200]))
        needed[GroupMode.CROSS_PARTITION] = max(needed[GroupMode.CROSS_PARTITION], count)
    return needed


def _id_count(op: Instruction, mode: GroupMode) -> int:
    written = written_pairs(op) or parse_groups(op.attrs.get("replica_groups", "{}"))
    if len(written.ids):
        return int(written.ids.max()) + 1
    # With empty groups, only a change of shape gives the count away.
    if op.opcode.startswith(("all-gather", "reduce-scatter")) and mode is GroupMode.CROSS_REPLICA:
        (axis,) = ints(op, "dimensions")
        sizes = (op.operands[0].shape.dims[axis], result_shape(op).leaves[0].dims[axis])
        return max(sizes) // min(sizes)
    return 0


def infer_partitioned(module: Module) -> bool | None:
    """True for a per-device program, False for a global one, None if the text does not tell."""
    instructions = list(module.instructions())
    if any(
        i.opcode == "custom-call" and string(i, "custom_call_target").startswith(_GLOBAL_TARGETS)
        for i in instructions
    ):
        return False
    if (
        module.num_partitions == 1
        or module.attrs.get("is_scheduled") == "true"
        or module.entry.name.endswith("_spmd")
        or any(communicates(i) or i.opcode == "partition-id" for i in instructions)
    ):
        return True
    sharded = [
        i for i in instructions if "xla.sdy.sharding" in i.attrs.get("frontend_attributes", "")
    ]
    if sharded:
        return False
    sharded = [i for i in instructions if "sharding" in i.attrs]
    if any(i.opcode != "parameter" and i is not module.entry.root for i in sharded):
        return False
    return None if any("devices=" in i.attrs["sharding"] for i in sharded) else True
