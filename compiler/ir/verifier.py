"""Checks that a module is well formed, so that later code can rely on it."""

from collections.abc import Callable

import numpy as np

from ...common.errors import InputError
from . import attributes, groups
from .asynchrony import result_shape
from .graph import Computation, Instruction, Module
from .opcodes import ELEMENTWISE, GROUP_COLLECTIVES, OPERAND_COUNTS, is_done
from .shape import Shape


class _Invalid(Exception):
    """The cause, to follow the instruction's name."""


def verify(module: Module) -> None:
    """Raise `InputError` at the first instruction that breaks a rule."""
    checker = _Checker(module)
    for computation in module.computations():
        defined: set[Instruction] = set()
        for instruction in computation.instructions:
            try:
                checker.check(instruction, defined)
            except _Invalid as error:
                raise InputError(f"{module.place(instruction)} {error}") from None
            except (ValueError, LookupError, ArithmeticError) as error:
                raise InputError(
                    f"{module.place(instruction)} is a malformed {instruction.opcode} "
                    f"({'it lacks ' if isinstance(error, KeyError) else ''}{error}); "
                    "check its operands and attributes"
                ) from None
            defined.add(instruction)
        numbers = [int(parameter.literal) for parameter in computation.parameters]
        if numbers != list(range(len(numbers))) or computation.root not in defined:
            raise InputError(
                f"{module.place(computation.root)} ends {computation.name}, which needs a root "
                "and parameters numbered 0, 1, 2, ... without gaps"
            )


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise _Invalid(cause)


def _same(actual: Shape, expected: Shape, what: str) -> None:
    if actual is not expected and actual != expected:
        raise _Invalid(f"has {what} {actual} where {expected} is needed")


def _check_call(callee: Computation, arguments: list[Instruction], result: Shape) -> None:
    parameters = callee.parameters
    if len(parameters) != len(arguments):
        raise _Invalid(f"gives {len(arguments)} operands to {callee.name}, not {len(parameters)}")
    for parameter, argument in zip(parameters, arguments, strict=True):
        _same(argument.shape, parameter.shape, "the operand")
    _same(result, callee.root.shape, "the shape")


def _check_tuple(op: Instruction) -> None:
    _same(op.shape, Shape("tuple", elements=tuple(o.shape for o in op.operands)), "the shape")


def _check_element(op: Instruction) -> None:
    index = int(op.attrs["index"])
    _require(0 <= index < len(op.operands[0].shape.elements), "reads outside its operand's tuple")
    _same(op.shape, op.operands[0].shape.elements[index], "the shape")


def _check_while(op: Instruction) -> None:
    _check_call(op.callee("body"), op.operands, op.shape)
    _check_call(op.callee("condition"), op.operands, Shape("pred"))
    _same(op.shape, op.operands[0].shape, "the shape")
    _require((attributes.known_trip_count(op) or 0) >= 0, "has a negative known_trip_count")


def _check_conditional(op: Instruction) -> None:
    _require(len(op.operands) == len(op.branches) + 1 > 1, "needs one operand for each branch")
    _require(op.operands[0].shape in (Shape("pred"), Shape("s32")), "needs a pred or s32 selector")
    for branch, argument in zip(op.branches, op.operands[1:], strict=True):
        _check_call(branch, [argument], op.shape)


def _check_elementwise(op: Instruction) -> None:
    for operand in op.operands:
        if operand.shape.dims != op.shape.dims and (
            operand.shape.dims or op.opcode not in ("clamp", "select")
        ):
            raise _Invalid(f"has the shape {op.shape} but the operand {operand.shape}")
    if op.opcode == "compare":
        known = op.attrs["direction"] in ("EQ", "NE", "LT", "LE", "GT", "GE")
        _require(known, "needs a direction of EQ, NE, LT, LE, GT or GE")


def _check_dot(op: Instruction) -> None:
    sides = []
    for side, operand in zip(("lhs", "rhs"), op.operands, strict=True):
        batch = attributes.ints(op, f"{side}_batch_dims")
        contracted = attributes.ints(op, f"{side}_contracting_dims")
        dims = operand.shape.dims
        free = [size for axis, size in enumerate(dims) if axis not in batch + contracted]
        sides.append(([dims[a] for a in batch], [dims[a] for a in contracted], free))
    lhs, rhs = sides
    _require(lhs[:2] == rhs[:2], "has operands whose batch or contracted sizes differ")
    _same(op.shape, op.shape.with_dims(lhs[0] + lhs[2] + rhs[2]), "the shape")


def _check_reshape(op: Instruction) -> None:
    same_count = op.shape.element_count == op.operands[0].shape.element_count
    _require(same_count, "changes the number of elements")


def _check_broadcast(op: Instruction) -> None:
    kept = tuple(op.shape.dims[axis] for axis in attributes.ints(op, "dimensions"))
    # As in StableHLO, a dimension of size 1 may grow.
    fits = all(size in (1, to) for size, to in zip(op.operands[0].shape.dims, kept, strict=True))
    _require(fits, "has dimensions that do not match its operand")


def _check_transpose(op: Instruction) -> None:
    dims = op.operands[0].shape.dims
    order = attributes.ints(op, "dimensions")
    _require(sorted(order) == list(range(len(dims))), "needs each dimension exactly once")
    _same(op.shape, op.shape.with_dims(dims[axis] for axis in order), "the shape")


def _check_slice(op: Instruction) -> None:
    _same(op.shape, op.shape.with_dims(map(len, attributes.slice_ranges(op))), "the shape")


def _check_convolution(op: Instruction) -> None:
    labels = attributes.dim_labels(op)
    spatial = [str(axis) for axis in range(len(attributes.window(op)))]
    for label, value, letters in zip(labels, [*op.operands, op], ("bf", "io", "bf"), strict=True):
        fits = len(label) == value.shape.rank and sorted(label) == [*spatial, *letters]
        _require(fits, "has dim_labels that do not match its shapes and window")


def _at_least(count: int) -> Callable[[Instruction], None]:
    return lambda op: _require(len(op.operands) >= count, f"needs at least {count} operands")


def _check_reduction(op: Instruction) -> None:
    _at_least(2)(op)
    op.callee("to_apply")
    attributes.window(op)


_CHECKS: dict[str, Callable[[Instruction], None]] = {
    **dict.fromkeys(ELEMENTWISE, _check_elementwise),
    **dict.fromkeys(("reduce", "reduce-window", "scatter"), _check_reduction),
    "broadcast": _check_broadcast,
    "call": lambda op: _check_call(op.callee("to_apply"), op.operands, op.shape),
    "conditional": _check_conditional,
    "convolution": _check_convolution,
    "dot": _check_dot,
    "dynamic-slice": _at_least(1),
    "dynamic-update-slice": _at_least(2),
    "fusion": lambda op: _check_call(op.callee("calls"), op.operands, op.shape),
    "async-start": lambda op: _check_call(op.callee("calls"), op.operands, result_shape(op)),
    "get-tuple-element": _check_element,
    "reshape": _check_reshape,
    "slice": _check_slice,
    "transpose": _check_transpose,
    "tuple": _check_tuple,
    "while": _check_while,
}


class _Checker:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._checked: set[tuple[groups.Groups, int, bool]] = set()

    def check(self, op: Instruction, defined: set[Instruction]) -> None:
        if not (defined.issuperset(op.operands) and defined.issuperset(op.control_predecessors)):
            missing = next(p for p in op.predecessors if p not in defined)
            raise _Invalid(f"uses {missing.name}, which does not come before it")
        opcode = op.opcode
        count = OPERAND_COUNTS.get(opcode, 1 if is_done(opcode) else len(op.operands))
        if len(op.operands) != count:
            raise _Invalid(f"has {len(op.operands)} operands, but {opcode} takes {count}")
        if check := _CHECKS.get(opcode):
            check(op)
            return
        attributes.integer(op, "channel_id")
        result_shape(op)
        base = opcode.removesuffix("-start")
        if base in GROUP_COLLECTIVES:
            self._check_collective(op, base)
        elif base in ("collective-permute", "send", "recv"):
            self._check_pairs(op)

    def _check_ids(self, op: Instruction, written: groups.Groups, *, are_pairs: bool) -> None:
        module = self._module
        count = groups.id_count(groups.group_mode(op), module.replica_count, module.num_partitions)
        ids = written.ids
        if not len(ids) or (written, count, are_pairs) in self._checked:
            return
        if ids.min() < 0 or ids.max() >= count:
            raise _Invalid(
                f"names id {ids.min() if ids.min() < 0 else ids.max()}, but its ids are "
                f"{groups.group_mode(op).value}, and there are {count}; check channel_id, "
                "use_global_device_ids and the header's num_partitions and replica_count"
            )
        if are_pairs:
            _require(written.is_uniform and written.size == 2, "needs pairs such as {{0,1},{1,2}}")
            repeats = max(np.bincount(ids[0::2]).max(), np.bincount(ids[1::2]).max())
            _require(repeats == 1, "names a source or a target twice")
        else:
            _require(np.bincount(ids).max() == 1, "names an id twice in its replica_groups")
            complete = len(ids) == count or op.opcode.startswith("collective-broadcast")
            _require(
                complete, f"has replica_groups with {len(ids)} ids; they must hold all {count}"
            )
        self._checked.add((written, count, are_pairs))

    def _check_collective(self, op: Instruction, base: str) -> None:
        _at_least(1)(op)
        written = groups.parse_groups(op.attrs.get("replica_groups", "{}"))
        self._check_ids(op, written, are_pairs=False)
        if base in ("all-reduce", "reduce-scatter"):
            op.callee("to_apply")
        if base not in ("all-gather", "reduce-scatter"):
            return
        if self._module.device_count_origin == "unknown":
            return
        size = groups.device_groups(op, self._module).size
        (dimension,) = attributes.ints(op, "dimensions")
        for operand, result in zip(op.operands, result_shape(op).leaves, strict=True):
            shard, whole = (operand.shape, result)[:: 1 if base == "all-gather" else -1]
            if shard.with_dim(dimension, shard.dims[dimension] * size).dims != whole.dims:
                raise _Invalid(
                    f"cannot turn {operand.shape} into {result} over groups of {size}; "
                    "check its shapes and the device count"
                )

    def _check_pairs(self, op: Instruction) -> None:
        written = groups.written_pairs(op)
        if written is None:
            _require(op.opcode in ("send", "recv"), "needs source_target_pairs")
            return
        self._check_ids(op, written, are_pairs=True)
        if windows := groups.validation_windows(op):
            fits = len(windows) == len(written.sizes) and all(len(w) == 2 for w in windows)
            _require(fits, f"needs one {{first,last}} window per pair in {groups.VALIDATION}")
