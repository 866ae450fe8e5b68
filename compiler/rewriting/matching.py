"""Where to look for collectives, and whether their neighbours are free to change."""

from collections.abc import Callable, Collection, Hashable, Iterator
from functools import lru_cache

from ...common.limits import MAX_INLINED_INSTRUCTIONS
from ...common.units import format_bytes
from ..analysis.reductions import reduction_opcode
from ..ir import Computation, Instruction, Module
from ..ir.asynchrony import result_shape
from ..ir.attributes import flag, ints
from ..ir.builder import Builder
from ..ir.groups import Groups, device_groups, group_mode
from ..ir.splicing import Sizes, inline_calls

_MAX_CHAIN = 32


def tied_in(computation: Computation) -> set[Instruction]:
    """Both ends of every control edge."""
    waiting = {i for i in computation.instructions if i.control_predecessors}
    return waiting | computation.control_sources()


class Uses:
    """Who reads what in one computation. A snapshot."""

    def __init__(self, computation: Computation) -> None:
        self.root = computation.root
        self.users = computation.users()
        self.tied = tied_in(computation)

    def sole_user(self, value: Instruction) -> Instruction | None:
        """None also if the value is the root, or a control edge holds either in place."""
        users = self.users[value]
        if len(users) != 1 or value is self.root or value in self.tied or users[0] in self.tied:
            return None
        return users[0]

    def chain(
        self, value: Instruction, accepts: Callable[[Instruction], bool], limit: int = _MAX_CHAIN
    ) -> list[Instruction]:
        """`value`, its sole user, that one's sole user and so on, while they are accepted."""
        chain = [value]
        while len(chain) <= limit and (user := self.sole_user(chain[-1])) and accepts(user):
            chain.append(user)
        return chain


def collectives_in(
    module: Module, opcodes: Collection[str]
) -> Iterator[tuple[Computation, list[Instruction]]]:
    """Each computation that has such synchronous collectives, callees first, with them."""
    computations = module.computations(fused=False)
    starts = (i for c in computations for i in c.instructions if i.opcode == "async-start")
    wrapped = {start.callee("calls") for start in starts}
    for computation in computations:
        found = [i for i in computation.instructions if i.opcode in opcodes]
        if found and computation not in wrapped:
            yield computation, found


def inline_calls_to(opcodes: Collection[str], module: Module, builder: Builder) -> None:
    """A shard_map arrives as a call, which hides its collectives from their neighbours."""
    computations = module.computations(fused=False)
    callers = [c for c in computations if any(i.opcode == "call" for i in c.instructions)]
    if not callers or Sizes().of(module.entry) > MAX_INLINED_INSTRUCTIONS:
        return
    for caller in callers:
        inline_calls(
            caller,
            builder,
            lambda call: any(i.opcode in opcodes for i in call.callee("to_apply").instructions),
        )


def why_fixed(collective: Instruction) -> str | None:
    """Why a collective cannot be given another shape, if it cannot."""
    if flag(collective, "constrain_layout"):
        return "its layout is constrained"
    if collective.shape.is_tuple or len(collective.operands) != 1:
        return "it is variadic"
    if collective.shape.dynamic_dims or not collective.shape.element_count:
        return "its shape is dynamic or empty"
    if collective.shape.dtype != collective.operands[0].shape.dtype:
        return "it changes the element type"
    return None


def peers_of(collective: Instruction, module: Module) -> Hashable:
    """Equal for collectives over the same ordered groups of devices."""
    return _content(device_groups(collective, module))


def kind_of(collective: Instruction, module: Module) -> Hashable:
    """Equal for collectives that could be one."""
    reduction: Hashable = None
    if collective.called:
        reducer = reduction_opcode(collective) or collective.callee("to_apply")
        reduction = (reducer, collective.shape.dtype)
    return (
        collective.opcode,
        group_mode(collective),
        peers_of(collective, module),
        ints(collective, "dimensions"),
        reduction,
        collective.attrs.get("frontend_attributes"),
    )


@lru_cache(maxsize=128)
def _content(groups: Groups) -> Hashable:
    """The same however the groups are spelled and listed."""
    return frozenset(row.tobytes() for row in groups.rows())


def why_too_small(collective: Instruction, threshold_bytes: int) -> str | None:
    """Its size is that of its operands or its result, whichever is larger."""
    operand_bytes = sum(operand.shape.size_bytes for operand in collective.operands)
    size_bytes = max(operand_bytes, result_shape(collective).size_bytes)
    if size_bytes >= threshold_bytes:
        return None
    return f"{format_bytes(size_bytes)} is under the threshold of {format_bytes(threshold_bytes)}"
