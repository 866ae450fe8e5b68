"""Narrows an operation's rule to the shardings in which a device can run it on its own shard."""

from collections.abc import Sequence

from ..ir import Instruction
from ..ir.attributes import WindowDim, dim_labels, ints, target_of, window
from .axes import Axes, dividing_prefix
from .choice import follows_full_factors
from .factors import Kind, Rule, RuleBuilder
from .rules import on_matrices
from .slices import slice_dims

# Any part of their result can be made without the rest.
_GENERATORS = ("broadcast", "custom-call", "iota", "rng")


def local_rule(op: Instruction, rule: Rule) -> Rule:
    if op.opcode == "select-and-scatter":
        return _select_and_scatter(op)
    if target_of(op) == "Eigh" and not rule.is_custom:
        builder = RuleBuilder(op)
        on_matrices(op, builder)
        return builder.build()
    if op.opcode == "concatenate":
        return rule.with_kind(ints(op, "dimensions"), Kind.PERMUTATION)
    count = rule.operand_count
    read, written = (
        frozenset().union(*side) for side in (rule.factors[:count], rule.factors[count:])
    )
    whole = {f for f in read - written if rule.kinds[f] is not Kind.REDUCTION}
    if op.opcode not in _GENERATORS:
        whole |= written - read
    if op.opcode == "custom-call":
        whole.update(rule.of_kind(Kind.PERMUTATION))
    elif op.opcode == "convolution":
        spatial = (dim for dim, label in enumerate(dim_labels(op)[0]) if label.isdigit())
        whole.update(factor for dim in spatial for factor in rule.tensors[0][dim][1:])
    elif op.opcode == "scatter":
        dims = slice_dims(op)
        whole.update(rule.tensors[0][dim][0] for dim in dims.collapsed if dim not in dims.indexed)
    return rule.with_kind(whole, Kind.NEED_REPLICATION)


def _select_and_scatter(op: Instruction) -> Rule:
    """Only windows that lie end to end can be shared out."""
    builder = RuleBuilder(op)
    sizes = zip(window(op), op.shape.dims, op.operands[1].shape.dims, strict=True)
    for dim, (own, size, count) in enumerate(sizes):
        if own == WindowDim(own.size, stride=own.size) and size == count * own.size:
            builder.add_shared(count, dim)
            builder.add(own.size, [dim, None, None, dim], Kind.NEED_REPLICATION)
        else:
            builder.add_shared(size, dim, Kind.NEED_REPLICATION)
    return builder.build()


def evenly(rule: Rule, chosen: Sequence[Axes]) -> list[Axes]:
    """Padding is at the end of a dimension, so a factor that shares one cannot have any."""
    kept = list(chosen)
    for dim in rule.compound_dims:
        for factor in dim:
            kept[factor] = dividing_prefix(kept[factor], rule.sizes[factor])[0]
    while strided := [
        f for f, axes in enumerate(kept) if axes and not follows_full_factors(rule, f, kept)
    ]:
        kept[strided[0]] = ()
    return kept
