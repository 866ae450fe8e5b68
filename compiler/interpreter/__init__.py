"""Computes a program's values on all its devices, with NumPy. It is the judge of every pass.

Tuples are flattened and tokens left out. A global program, or one that was partitioned from a
global one, takes and gives global arrays. A per-device program's arrays have a leading device
axis, which is optional on a single device.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from ..analysis.declared_replication import parameter_classes
from ..ir import Instruction, Module, Shape
from ..ir.literal import Array, numpy_dtype
from .checks import check_program
from .machine import Machine
from .signature import check_inputs, collect, distribute, has_device_axis, input_shapes
from .values import Value, leaves

__all__ = ["evaluate", "random_inputs", "trace"]


def evaluate(module: Module, inputs: Sequence[Array]) -> list[Array]:
    """The outputs. Raises `InputError` or `DeadlockError`."""
    return collect(module, _run(Machine(module), inputs), has_device_axis(module, inputs))


def trace(module: Module, inputs: Sequence[Array]) -> dict[Instruction, list[list[Array]]]:
    """Each executed instruction's last value, per device and per leaf, tokens included.

    A device that never ran it has no leaves. Device 0 stands for a global program.
    """
    machine = Machine(module, record=True)
    _run(machine, inputs)
    return {
        op: [leaves(values.get(device, ())) for device in range(module.device_count)]
        for op, values in (machine.last_values or {}).items()
    }


def _run(machine: Machine, inputs: Sequence[Array]) -> list[Value]:
    check_program(machine.module)
    return machine.run(distribute(machine.module, check_inputs(machine.module, inputs)))


def random_inputs(module: Module, seed: int = 0) -> list[Array]:
    """Floats around 0 with a deviation of 0.5, and integers from 0 to 7.

    Devices get equal values where the program declares a parameter replicated.
    """
    check_program(module)
    generator = np.random.default_rng(seed)
    arrays = [_random(shape, generator) for shape in input_shapes(module)]
    if not has_device_axis(module, arrays):
        return arrays
    shapes = (leaf for parameter in module.entry.parameters for leaf in parameter.shape.leaves)
    declared = zip(shapes, chain.from_iterable(parameter_classes(module)), strict=True)
    holders = (c.first[c.labels] for shape, c in declared if shape.dtype != "token")
    return [array[holder] for array, holder in zip(arrays, holders, strict=True)]


def _random(shape: Shape, generator: np.random.Generator) -> Array:
    values: Array
    if shape.dtype == "pred" or shape.is_integer:
        values = generator.integers(0, 2 if shape.dtype == "pred" else 8, shape.dims)
    else:
        values = generator.normal(0, 0.5, shape.dims)
        if shape.dtype[0] == "c":
            values = values + 1j * generator.normal(0, 0.5, shape.dims)
    return np.asarray(values).astype(numpy_dtype(shape.dtype))
