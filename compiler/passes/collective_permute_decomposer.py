"""The pass `collective-permute-decomposer`."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

from ...common.limits import MAX_COPIED_INSTRUCTIONS
from ..ir import TOKEN, Computation, Instruction, Module, Shape, array_shape, tuple_shape
from ..ir.attributes import frontend_attributes, int_lists_text, integer, set_frontend_attributes
from ..ir.builder import Builder
from ..ir.groups import PAIRS, PIPELINE
from ..ir.opcodes import is_collective
from ..loops.editing import Expansion, Sizes, inline_calls, splice
from ..p2p.chains import Chain, past_copies
from ..p2p.communication import Balance, Search, is_p2p
from ..p2p.edges import ancestors, follow, sequence
from ..p2p.pairs import complete_a_ring, conflict, device_labels, has_ring, pairs_of
from ..p2p.permutes import is_permute, why_not_decomposed
from ..p2p.spans import whole_span
from .base import Bytes, Context


@dataclass(frozen=True)
class CollectivePermuteDecomposer:
    """Turn the collective-permutes of loop bodies into send and recv, unless they form rings."""

    name: ClassVar[str] = "collective-permute-decomposer"
    threshold: Bytes = 0

    def run(self, module: Module, context: Context) -> Module:
        reasons = {p: self._obstacle(p) for p in module.instructions(fused=False) if is_permute(p)}
        if not reasons:
            return module
        decomposer, balance = _Decomposer(module, context), Balance(module)
        candidates = Search(lambda i: is_permute(i) and not self._obstacle(i))
        loops = [i for i in module.instructions(fused=False) if i.opcode == "while"]
        sizes = Sizes()
        for body in dict.fromkeys(loop.callee("body") for loop in loops):
            reached = filter(None, map(candidates.at, body.instructions))
            if not balance.open_at.isdisjoint(i for i in body.instructions if candidates.at(i)):
                reasons |= dict.fromkeys(reached, "another send/recv is half posted in its loop")
                continue
            if sizes.of(body) <= MAX_COPIED_INSTRUCTIONS:
                inline_calls(body, decomposer.builder, candidates.below)
            decomposer.run(body, [i for i in body.instructions if candidates.at(i) is i])
        for permute in filter(is_permute, module.instructions(fused=False)):
            reason = reasons.get(permute) or self._obstacle(permute)
            context.skipped(permute.name, reason or "it is not in a loop's body")
        return module

    def _obstacle(self, permute: Instruction) -> str | None:
        reason = why_not_decomposed(permute, self.threshold)
        if not reason and has_ring(pairs_of(permute)):
            return "its pairs form a ring; run collective-permute-cycle-decomposer first"
        return reason


class _Decomposer:
    def __init__(self, module: Module, context: Context) -> None:
        self.builder = Builder(module)
        self._module = module
        self._context = context
        self._collectives = Search(lambda i: is_collective(i.opcode))
        self._p2p = Search(is_p2p)
        self._channel_uses = Counter(integer(i, "channel_id") for i in module.instructions())

    def run(self, body: Computation, permutes: list[Instruction]) -> None:
        if not permutes:
            return
        had_p2p = any(map(self._p2p.at, body.instructions))
        is_requested = any(
            PIPELINE in frontend_attributes(i) for i in filter(is_p2p, body.instructions)
        )
        pipelined = [] if is_requested else _choose_pipelined(body, permutes)
        chains, expansions = {}, {}
        for permute in permutes:
            stream = pipelined.index(permute) if permute in pipelined else None
            chains[permute], expansions[permute] = self._expand(permute, stream)
            request = "" if stream is None else f", to be pipelined on stream {stream}"
            self._context.changed(permute.name, f"became send and recv{request}")
        splice(body, expansions)
        groups = dict.fromkeys(tuple(pipelined) if p in pipelined else (p,) for p in permutes)
        ordered = [[chains[permute] for permute in group] for group in groups]
        _link(ordered)
        # Reordering could break up send/recv that was here before and has no edges yet.
        if not had_p2p:
            self._hold_back_conflicts(body, [chain for group in ordered for chain in group])
        body.sort()

    def _expand(self, permute: Instruction, stream: int | None) -> tuple[Chain, Expansion]:
        builder = self.builder.at(permute)
        attrs = self._channel(permute)
        in_flight = tuple_shape([permute.shape, array_shape("u32"), TOKEN])

        def emit(opcode: str, shape: Shape, *operands: Instruction) -> Instruction:
            made = builder.emit(opcode, shape, operands, attrs, name=f"{permute.name}-{opcode}")
            set_frontend_attributes(made, {PIPELINE: None if stream is None else str(stream)})
            return made

        token = builder.token()
        recv, send = (
            emit("recv", in_flight, token),
            emit("send", in_flight, *permute.operands, token),
        )
        recv_done = emit("recv-done", tuple_shape([permute.shape, TOKEN]), recv)
        chain = Chain(recv, send, recv_done, emit("send-done", TOKEN, send))
        inherited = {k: v for k, v in frontend_attributes(permute).items() if k != PIPELINE}
        pairs = int_lists_text(pairs_of(permute).tolist())
        for start in (recv, send):
            set_frontend_attributes(start, {**inherited, PAIRS: pairs})
        recv.control_predecessors = permute.control_predecessors
        data = builder.element(recv_done, 0)
        data.name = permute.name
        return chain, Expansion([token, *chain.instructions, data], data)

    def _channel(self, permute: Instruction) -> dict[str, str]:
        """A chain is known by its channel, so it needs one of its own. Replicas use none."""
        if "channel_id" not in permute.attrs:
            return {}
        channel = integer(permute, "channel_id")
        if channel <= 0 or self._channel_uses[channel] != 1:
            return {"channel_id": self.builder.fresh_channel()}
        self._channel_uses[channel] += 1  # its computation may be inlined twice
        return {"channel_id": str(channel)}

    def _hold_back_conflicts(self, body: Computation, chains: list[Chain]) -> None:
        """Collectives that share two devices with a chain wait for the last, if they can."""
        needed = ancestors(step for chain in chains for step in chain.instructions)
        sends = {pairs_of(chain.send).tobytes(): chain.send for chain in chains}
        labellings = [device_labels(send, self._module) for send in sends.values()]

        def conflicts(instruction: Instruction) -> bool:
            if not is_collective(instruction.opcode):
                return bool(self._collectives.below(instruction))
            labels = device_labels(instruction, self._module)
            return any(conflict(labels, other) for other in labellings)

        later = {i for i in body.instructions if i not in needed and conflicts(i)}
        follow(chains[-1].send_done, later, body.instructions)


def _link(groups: list[list[Chain]]) -> None:
    """A group is one chain, or the two of a ring, which are in flight together."""
    for group in groups:
        steps = whole_span(group).steps
        sequence(steps if len(group) > 1 else steps[:-1])
    for earlier, later in pairwise(groups):
        sequence([earlier[-1].send, later[0].recv])
        sequence([earlier[-1].send_done, later[0].recv_done])


def _sends_state(permute: Instruction) -> bool:
    value = past_copies(permute.operands[0])
    return value.opcode == "get-tuple-element" and value.operands[0].opcode == "parameter"


def _choose_pipelined(body: Computation, permutes: list[Instruction]) -> list[Instruction]:
    """One permute, or a ring's wrap edge and then its line.

    It is the first that sends a value of the last trip, or else the last that feeds the next.
    """
    feeding = ancestors([body.root]).intersection(permutes)
    choices = [*filter(_sends_state, permutes), *(p for p in reversed(permutes) if p in feeding)]
    if not choices:
        return []
    chosen = choices[0]
    independent = [
        other
        for other in permutes
        if other is not chosen
        and other.control_predecessors == chosen.control_predecessors
        and ("channel_id" in other.attrs) == ("channel_id" in chosen.attrs)
        and (other.operands == chosen.operands or (_sends_state(other) and _sends_state(chosen)))
    ]
    for other in sorted(independent, key=lambda other: other.operands != chosen.operands):
        if complete_a_ring(pairs_of(chosen), pairs_of(other)):
            return sorted([chosen, other], key=lambda p: (len(pairs_of(p)), permutes.index(p)))
    return [chosen]
