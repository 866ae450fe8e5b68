"""Array, tuple and token shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

_F8 = ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

ELEMENT_BITS: dict[str, int] = {
    "pred": 8,
    **{f"{sign}{bits}": bits for sign in "su" for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"f8{variant}": 8 for variant in _F8},
    "f4e2m1fn": 4,
    "f6e2m3fn": 6,
    "f6e3m2fn": 6,
    "bf16": 16,
    "f16": 16,
    "f32": 32,
    "f64": 64,
    "c64": 64,
    "c128": 128,
    "token": 0,
    "opaque": 0,
}


@dataclass(frozen=True)
class Shape:
    """Equality and hashing ignore the layout, so do not key a layout-aware cache by a shape."""

    dtype: str  # an HLO element type, or "tuple"
    dims: tuple[int, ...] = ()
    elements: tuple[Shape, ...] = ()
    layout: str = field(default="", compare=False)  # verbatim, such as "{1,0:T(8,128)}"
    dynamic_dims: tuple[int, ...] = field(default=(), compare=False)  # `dims` holds their bounds

    @property
    def is_tuple(self) -> bool:
        return self.dtype == "tuple"

    @property
    def is_integer(self) -> bool:
        return self.dtype[0] in "su"

    @property
    def rank(self) -> int:
        return len(self.dims)

    @cached_property
    def leaves(self) -> tuple[Shape, ...]:
        """The arrays and tokens in it, depth first."""
        if not self.is_tuple:
            return (self,)
        return tuple(leaf for element in self.elements for leaf in element.leaves)

    @cached_property
    def leaf_starts(self) -> tuple[int, ...]:
        """Where each element of a tuple begins among `leaves`, and where the last one ends."""
        return (0, *accumulate(len(element.leaves) for element in self.elements))

    def leaf_range(self, index: int) -> slice:
        """Where the leaves of a tuple's element stand among its own."""
        return slice(self.leaf_starts[index], self.leaf_starts[index + 1])

    @cached_property
    def element_count(self) -> int:
        if self.is_tuple:
            return sum(element.element_count for element in self.elements)
        return math.prod(self.dims)

    @cached_property
    def size_bytes(self) -> int:
        """Without layout padding."""
        if self.is_tuple:
            return sum(element.size_bytes for element in self.elements)
        return (self.element_count * ELEMENT_BITS[self.dtype] + 7) // 8

    @cached_property
    def text(self) -> str:
        if self.is_tuple:
            return "(" + ", ".join(element.text for element in self.elements) + ")"
        dims = (f"<={n}" if i in self.dynamic_dims else str(n) for i, n in enumerate(self.dims))
        return f"{self.dtype}[{','.join(dims)}]{self.layout}"

    def with_dims(self, dims: Iterable[int]) -> Shape:
        """The same element type in other dimensions, with the default layout."""
        return Shape(self.dtype, tuple(dims))

    def with_dim(self, dimension: int, size: int) -> Shape:
        dims = (*self.dims[:dimension], size, *self.dims[dimension + 1 :])
        return Shape(self.dtype, dims, layout=self.layout)

    def with_dtype(self, dtype: str) -> Shape:
        return Shape(dtype, self.dims)

    def __repr__(self) -> str:
        return self.text


TOKEN = Shape("token")


def integer_bounds(dtype: str) -> tuple[int, int]:
    """The lowest and the highest value of an integer type."""
    bits = ELEMENT_BITS[dtype]
    lowest = -(2 ** (bits - 1)) if dtype[0] == "s" else 0
    return lowest, lowest + 2**bits - 1


def array_shape(dtype: str, dims: Iterable[int] = ()) -> Shape:
    return Shape(dtype, tuple(dims))


def tuple_shape(elements: Iterable[Shape]) -> Shape:
    return Shape("tuple", elements=tuple(elements))
