"""The kernels that XLA would make of an unfused program. The order of its text plays no part."""

from collections.abc import Iterator

from ...compiler.ir import Computation, Instruction
from ...topologies.device import Device
from .dataflow import Dataflow, Node, Role, inlined_callees
from .kernels import work_of
from .work import ELEMENTWISE, Work

_MAX_INPUTS = 48  # of one kernel
_MAX_COPIES = 16  # kernels that recompute one value

# The instructions that store a kernel's results, each with its share of the work.
Kernel = tuple[Work, list[tuple[Instruction, float]]]


def fused_graphs(computations: list[Computation], device: Device) -> Iterator[Dataflow]:
    """One graph for each computation that is not inlined, with its stored nodes chosen."""
    inlined = inlined_callees(computations)
    is_real = device.kind != "ideal"
    for computation in computations:
        if computation not in inlined:
            graph = Dataflow(computation, inlined, merge=is_real)
            _count_uses(graph, keep_dead=not is_real)
            _trace_inputs(graph.nodes)
            _choose_stored(graph.nodes)
            yield graph


def _count_uses(graph: Dataflow, keep_dead: bool) -> None:
    """Drop dead code, and store what a library, a collective or the caller reads."""
    for result in graph.results:
        result.uses += 1
        result.stored = True
    live = []
    for node in reversed(graph.nodes):
        if not node.uses:
            if not keep_dead and node.role is not Role.EFFECT:
                continue
            node.stored = True
        live.append(node)
        for operand in node.operands:
            operand.uses += 1
        if node.role >= Role.LIBRARY:
            for operand in node.operands:
                operand.stored = True
    graph.nodes = live[::-1]


def _trace_inputs(nodes: list[Node]) -> None:
    """Find the stored arrays that each value is computed from.

    A value with several uses is stored where reading its inputs again would cost more.
    """
    for node in nodes:
        inputs = node.inputs
        stage = 0
        for operand in node.operands:
            after = operand.stage + (operand.role is not Role.LOOP and bool(operand.operands))
            if after > stage:
                stage = after
            if not operand.stored:
                more = operand.inputs
            elif operand.shape.element_count > 1:
                more = frozenset((operand,))
            else:
                continue
            if more and more is not inputs:
                inputs = inputs | more if inputs else more
        node.inputs, node.stage = inputs, stage
        if not node.stored and len(inputs) > 1:
            node.stored = len(inputs) > _MAX_INPUTS or (
                node.uses > 1 and _read_bytes(node) > 3 * node.shape.size_bytes
            )


def _read_bytes(node: Node) -> float:
    count = node.shape.element_count
    return sum(_part_bytes(source, count) for source in node.inputs)


def _part_bytes(source: Node, count: int) -> float:
    """A kernel that visits `count` positions reads no more than that many of an input."""
    shape = source.shape
    if shape.element_count <= count:
        return shape.size_bytes
    return shape.size_bytes * count / shape.element_count


def _choose_stored(nodes: list[Node]) -> None:
    """Give each value the kernels that compute or read it, from the results backwards."""
    for node in reversed(nodes):
        kernels = node.kernels
        if not node.stored and len(kernels) > 1 and node.inputs:
            copies = len(kernels)
            again_bytes = (copies - 1) * _read_bytes(node)
            node.stored = again_bytes > copies * node.shape.size_bytes or copies > _MAX_COPIES
        if node.stored:
            if node.role >= Role.LIBRARY:
                continue
            kernels = frozenset((node,))
        for operand in node.operands:
            known = operand.kernels
            if not known:
                operand.kernels = kernels
            elif known is not kernels and (operand.inputs or operand.shape.element_count > 1):
                operand.kernels = known | kernels


def kernels_of(graph: Dataflow) -> Iterator[Kernel]:
    for node in graph.nodes:
        if node.stored and node.role is not Role.GIVEN:
            if node.role >= Role.LIBRARY:
                yield work_of(node.instruction), [(node.instruction, 1.0)]
                continue
            i = node.instruction
            count = node.shape.element_count
            size: float = node.shape.size_bytes
            if node.role is Role.ROOT:
                count = max(
                    o.shape.element_count
                    for o in i.operands[i.opcode in ("scatter", "dynamic-update-slice") :]
                )
                size = _part_bytes(node, count)
            yield (
                Work(
                    ELEMENTWISE, memory_bytes=size + sum(_part_bytes(s, count) for s in node.inputs)
                ),
                [(i, 1.0)],
            )
