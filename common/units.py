"""Quantities with units, read from users and written for them."""

import math
import re
from dataclasses import dataclass

from .errors import InputError, excerpt

_DECIMAL = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18}
_PREFIXES = _DECIMAL | {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_SIZES = {
    prefix + unit: scale * size_bytes
    for prefix, scale in _PREFIXES.items()
    for unit, size_bytes in {"B": 1, "byte": 1, "bytes": 1, "b": 1 / 8, "bit": 1 / 8}.items()
}
_NUMBER_AND_UNIT = re.compile(r"([-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.S)


@dataclass(frozen=True, eq=False)
class Quantity:
    """One kind of quantity: its units, each with its worth in the base unit."""

    units: dict[str, float]
    example: str

    def parse(self, value: object) -> float:
        """`value` in the base unit. The error's text reads on from the name of a key."""
        match = _NUMBER_AND_UNIT.fullmatch(str(value).strip())
        shown = excerpt(value)
        if not match:
            raise InputError(f"{shown} is not a number with a unit, such as {self.example}")
        unit = "".join(match[2].split())
        if not unit:
            raise InputError(f"{shown} needs a unit, such as {self.example}")
        if unit[0] in ",.'" or unit[0].isdigit():
            raise InputError(
                f"{shown} is ambiguous; write a decimal point and no thousands separator"
            )
        if unit not in self.units:
            raise InputError(
                f"{shown} has the unknown unit {excerpt(unit)}; write it like {self.example} "
                "(capitals matter)"
            )
        amount = float(match[1]) * self.units[unit]
        if amount and not 1e-15 < amount < 1e30:
            raise InputError(f"{shown} is out of range; write it like {self.example}")
        return amount


BYTES = Quantity(_SIZES, "80 GB")
BANDWIDTH = Quantity(
    {size + per: scale for size, scale in _SIZES.items() for per in ("/s", "ps", "/sec")}, "50 GB/s"
)
TIME = Quantity(
    {"s": 1.0, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}, "2 us"
)
FLOP_RATE = Quantity(
    {
        prefix + unit: scale
        for prefix, scale in _DECIMAL.items()
        for unit in ("FLOP/s", "FLOPS", "FLOPs", "FLOPs/s", "Flop/s", "flop/s", "flops", "OP/s")
    },
    "100 TFLOP/s",
)
SHARE = Quantity({"%": 0.01}, "2%")


def _scaled(amount: float, units: list[tuple[float, str]]) -> str:
    if not math.isfinite(amount):
        return str(amount)
    scale, unit = next((entry for entry in units if abs(amount) >= entry[0]), units[-1])
    return f"{amount / scale:.4g} {unit}"


def _decimal(amount: float, unit: str) -> str:
    return _scaled(amount, [(_DECIMAL[p], p + unit) for p in ("E", "P", "T", "G", "M", "k", "")])


def format_time(time_s: float) -> str:
    if time_s == 0:
        return "0 s"
    return _scaled(time_s, [(1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")])


def format_bytes(size_bytes: float) -> str:
    return _decimal(size_bytes, "B")


def format_bandwidth(bytes_per_s: float) -> str:
    return _decimal(bytes_per_s, "B/s")


def format_flops(flops: float) -> str:
    return _decimal(flops, "FLOP")
