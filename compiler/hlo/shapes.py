"""Reads shapes."""

import re
from functools import lru_cache

from ...common.errors import excerpt, suggest
from ...common.limits import MAX_ARRAY_ELEMENTS, MAX_RANK
from ..ir.shape import ELEMENT_BITS, Shape, tuple_shape

ARRAY = r"\b[a-z]\w*+\[[^\]\[\n]*+\](?:\{[^{}\n]*+\})?"
COMMENT = r"/\*(?s:.*?)\*/|//[^\n]*+"

_PIECE = re.compile(rf"{COMMENT}|({ARRAY}|[^\s,])")


@lru_cache(maxsize=65536)
def parse_shape(text: str) -> Shape:
    """Raises `ValueError` with the cause."""
    if not text.startswith("("):
        return _parse_array(text)
    open_tuples: list[list[Shape]] = [[]]
    for piece in filter(None, _PIECE.findall(text)):
        if piece == "(":
            open_tuples.append([])
        elif piece == ")" and len(open_tuples) > 1:
            elements = open_tuples.pop()
            open_tuples[-1].append(tuple_shape(elements))
        else:
            open_tuples[-1].append(parse_shape(piece))
    if len(open_tuples) > 1:
        raise ValueError(f"the shape {excerpt(text)} is not closed")
    return open_tuples[0][0]


def _parse_array(text: str) -> Shape:
    dtype, _, rest = text.partition("[")
    if dtype not in ELEMENT_BITS:
        raise ValueError(f"unknown element type {excerpt(dtype)}; {suggest(dtype, ELEMENT_BITS)}")
    sizes_text, _, layout = rest.partition("]")
    sizes = [size.strip() for size in re.sub(COMMENT, "", sizes_text).split(",")]
    if sizes == [""]:
        sizes = []
    if len(sizes) > MAX_RANK:
        raise ValueError(f"the shape {excerpt(text)} has more than {MAX_RANK} dimensions")
    if not all(re.fullmatch(r"(<=)?[0-9]{1,19}", size) for size in sizes):
        raise ValueError(f"the shape {excerpt(text)} needs sizes that are whole numbers or bounds")
    shape = Shape(
        dtype,
        tuple(int(size.removeprefix("<=")) for size in sizes),
        layout=layout,
        dynamic_dims=tuple(axis for axis, size in enumerate(sizes) if size.startswith("<=")),
    )
    if shape.element_count > MAX_ARRAY_ELEMENTS:
        raise ValueError(f"the shape {excerpt(text)} has more than 2^62 elements")
    return shape
