"""Prints a module as HLO text that XLA's parser accepts."""

from ..ir import Computation, Instruction, Module

_LIST_ATTRIBUTES = ("branch_computations", "called_computations")


def print_hlo(module: Module) -> str:
    header = dict(module.attrs)
    if module.replica_count > 1:
        header["replica_count"] = str(module.replica_count)
    if module.num_partitions > 1:
        header["num_partitions"] = str(module.num_partitions)
    blocks = [f"HloModule {module.name}{_attributes(header)}"]
    for table, rows in module.frame_tables.items():
        blocks.append("\n".join([table, *(f"{number} {row}" for number, row in rows.items())]))
    for computation in module.computations():
        blocks.append(("ENTRY " if computation is module.entry else "") + _computation(computation))
    return "\n\n".join(blocks) + "\n"


def print_instruction(instruction: Instruction) -> str:
    inside = instruction.literal or ", ".join(f"%{o.name}" for o in instruction.operands)
    edges = {}
    for key, callees in instruction.called.items():
        names = ", ".join(f"%{callee.name}" for callee in callees)
        edges[key] = f"{{{names}}}" if key in _LIST_ATTRIBUTES else names
    if instruction.control_predecessors:
        names = ", ".join(f"%{p.name}" for p in instruction.control_predecessors)
        edges["control-predecessors"] = f"{{{names}}}"
    attrs = instruction.attrs | edges
    # The long ones go last, where they are out of a reader's way.
    for key in ("metadata", "backend_config"):
        if key in attrs:
            attrs[key] = attrs.pop(key)
    head = f"%{instruction.name} = {instruction.shape.text} {instruction.opcode}"
    return f"{head}({inside}){_attributes(attrs)}"


def _computation(computation: Computation) -> str:
    lines = [f"%{computation.name} {{"]
    for instruction in computation.instructions:
        root = "ROOT " if instruction is computation.root else ""
        lines.append(f"  {root}{print_instruction(instruction)}")
    lines.append("}" + _attributes(computation.attrs))
    return "\n".join(lines)


def _attributes(attrs: dict[str, str]) -> str:
    return "".join(f", {key}={value}" for key, value in attrs.items())
