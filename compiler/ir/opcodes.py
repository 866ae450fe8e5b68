"""Facts about opcodes. An opcode that is not listed is kept, and reported as unpriced."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .graph import Instruction


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


TRANSCENDENTAL_UNARY = _names(
    "acos acosh asin asinh atanh cbrt cosh cosine erf exponential exponential-minus-one log "
    "log-plus-one logistic rsqrt sine sinh sqrt tan tanh"
)
TRANSCENDENTAL = TRANSCENDENTAL_UNARY | {"atan2", "power"}
UNARY = TRANSCENDENTAL_UNARY | _names(
    "abs ceil convert count-leading-zeros floor imag is-finite negate not popcnt real "
    "reduce-precision round-nearest-afz round-nearest-even sign"
)
BINARY = _names(
    "add and atan2 compare complex divide maximum minimum multiply or power remainder shift-left "
    "shift-right-arithmetic shift-right-logical stochastic-convert subtract xor"
)
ELEMENTWISE = UNARY | BINARY | {"select", "clamp"}
COMMUTATIVE = _names("add and maximum minimum multiply or xor")  # and associative, but for rounding

GROUP_COLLECTIVES = _names(
    "all-gather all-reduce all-to-all collective-broadcast ragged-all-to-all reduce-scatter"
)
COLLECTIVES = GROUP_COLLECTIVES | {"collective-permute"}
SEND_RECV = _names("send send-done recv recv-done")

# Shardy's ops that give their operand another sharding, and leave its global value as it is.
RESHARDS = _names(
    "sdy.all_gather sdy.all_reduce sdy.all_slice sdy.all_to_all sdy.collective_permute "
    "sdy.reduce_scatter sdy.replicated_to_unreduced sdy.reshard sdy.sharded_to_unreduced "
    "sdy.sharding_constraint"
)

CONTROL_FLOW = _names("while conditional call")
ASYNC_CALLS = _names("async-start call-start")  # their callees run beside the compute stream

OPERAND_COUNTS: dict[str, int] = {
    **dict.fromkeys(_names("constant iota parameter partition-id replica-id"), 0),
    **dict.fromkeys(UNARY, 1),
    **dict.fromkeys(_names("bitcast bitcast-convert broadcast copy get-tuple-element recv"), 1),
    **dict.fromkeys(_names("opt-barrier reshape reverse slice transpose while"), 1),
    **dict.fromkeys(BINARY | _names("convolution dot gather pad send"), 2),
    **dict.fromkeys(_names("clamp select select-and-scatter"), 3),
}

# Attributes whose value names computations.
CALLEE_ATTRIBUTES = _names(
    "body branch_computations called_computations calls condition false_computation scatter "
    "select to_apply true_computation"
)

_SIDE_EFFECTS = SEND_RECV | _names("infeed outfeed rng rng-get-and-update-state")


def base_opcode(opcode: str) -> str:
    """`all-gather` for all-gather, all-gather-start and all-gather-done alike."""
    return opcode.removesuffix("-start").removesuffix("-done").removesuffix("-update")


def is_start(opcode: str) -> bool:
    """Whether it begins asynchronous work, as send and recv also do."""
    return opcode.endswith("-start") or opcode in ("send", "recv")


def is_done(opcode: str) -> bool:
    return opcode.endswith("-done")


def is_collective(opcode: str) -> bool:
    """Whether it issues a collective: the synchronous form or the start, not the done."""
    return opcode.removesuffix("-start") in COLLECTIVES


def is_p2p(instruction: Instruction) -> bool:
    """A send, a recv or one of their dones, between devices."""
    return instruction.opcode in SEND_RECV and instruction.attrs.get("is_host_transfer") != "true"


def communicates(instruction: Instruction) -> bool:
    """Whether it begins a transfer between devices."""
    opcode = instruction.opcode
    return is_collective(opcode) or (opcode in ("send", "recv") and is_p2p(instruction))


def has_side_effect(instruction: Instruction) -> bool:
    return (
        instruction.opcode in _SIDE_EFFECTS
        or instruction.attrs.get("custom_call_has_side_effect") == "true"
        or any(has_side_effect(i) for callee in instruction.callees for i in callee.instructions)
    )
