"""Refuses text that would overflow the stack of MLIR's parser, or explode when printed."""

import re

import numpy as np

from ...common.errors import InputError
from ...common.limits import MAX_MLIR_ALIAS_DEPTH, MAX_MLIR_NESTING

_NOT_SYNTAX = re.compile(r'"(?:[^"\\\n]++|\\.)*+"|//[^\n]*+|->')
_ALIAS = re.compile(r"([#!][\w$.\-]++)(\s*+=)?|\bmodule\b|\bfunc\b")
_DEFINITION = re.compile(r"[#!][\w$.\-]++\s*+=")
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"([{<")] = 1
_STEPS[list(b")]}>")] = -1


def check_nesting(text: str, path: str) -> None:
    syntax = _NOT_SYNTAX.sub("", text)

    def refuse(position: int, cause: str) -> InputError:
        line = syntax.count("\n", 0, position) + 1
        return InputError(f"{path}:{line}: {cause}; give the program as JAX prints it")

    steps = _STEPS[np.frombuffer(syntax.encode("ascii", "replace"), np.uint8)]
    depths = np.cumsum(steps[steps != 0], dtype=np.int32)
    # Measured from the lowest point so far, so that stray closers cannot hide what follows.
    too_deep = depths - np.minimum(np.minimum.accumulate(depths), 0) > MAX_MLIR_NESTING
    if too_deep.any():
        position = int(np.flatnonzero(steps)[too_deep.argmax()])
        raise refuse(position, f"brackets nest deeper than the limit of {MAX_MLIR_NESTING}")
    # These nest without brackets, and StableHLO has no use for them.
    if affine := re.search(r"affine_(map|set)\s*+<", syntax):
        raise refuse(affine.start(), "affine maps are no part of StableHLO")
    if _DEFINITION.search(syntax) and (position := _runaway_alias(syntax)) >= 0:
        raise refuse(position, f"aliases nest over {MAX_MLIR_ALIAS_DEPTH} deep or grow without end")


def _runaway_alias(syntax: str) -> int:
    """Where an alias first gets too deep, or expands to more aliases than the text has bytes."""
    depths: dict[str, int] = {}
    sizes: dict[str, int] = {}
    defining = ""
    for match in _ALIAS.finditer(syntax):
        name = match[1]
        if match[2]:
            defining, depths[name], sizes[name] = name, 1, 1
        elif not name:
            defining = ""
        elif defining and name in depths:
            depths[defining] = max(depths[defining], depths[name] + 1)
            sizes[defining] += sizes[name]
            if depths[defining] > MAX_MLIR_ALIAS_DEPTH or sizes[defining] > len(syntax):
                return match.start()
    return -1
