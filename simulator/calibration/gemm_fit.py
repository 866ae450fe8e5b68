"""Fits a device's matmul model to tables of GEMM timings."""

import csv
import io
import math
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...common.arrays import Floats
from ...common.errors import InputError, excerpt, suggest
from ...common.files import read_text
from ...common.limits import MAX_ARRAY_ELEMENTS, MAX_TABLE_BYTES
from ...compiler.ir.shape import ELEMENT_BITS
from ...topologies.device import Device, MatmulModel
from ..costs.timing import cost_of
from ..costs.work import MATMUL, Matmul, Work
from .fit import Fit, Sample

_TIME_COLUMNS = {"time_us": 1e-6, "time_ms": 1e-3, "time_s": 1.0}
_DTYPES = sorted(set(ELEMENT_BITS) - {"token", "opaque", "pred", "c64", "c128"})
_DTYPE_SPELLINGS = {"bfloat16": "bf16", "fp8": "f8e4m3fn", "int8": "s8", "tf32": "f32"} | {
    prefix + bits: "f" + bits for prefix in ("fp", "float") for bits in ("16", "32", "64")
}
_MIN_SHAPES_TO_HOLD_OUT = 12
_MAX_FITTED_ROWS = 1000  # more add time and no accuracy
_LONG_S = 50e-6  # shorter GEMMs depend on how they were timed, and count for less
_SHORT_WEIGHT = 0.4
_OUTLIER = 0.1  # beyond this relative error, a row pulls no harder
_ANCHOR = 0.02  # holds what the rows do not settle at the device's own figure

# Each parameter's bounds. The upper one is also the scale in which it is fitted.
_BOUNDS = {
    "efficiency": (0.01, 1.0),
    "tf32_efficiency": (0.01, 1.0),
    "memory_efficiency": (0.01, 1.0),
    "latency_s": (0.0, 100e-6),
    "tile_time_s": (0.0, 20e-6),
    "overlap": (0.01, 0.99),
    "throttling": (0.0, 1.0),
}


class Gemm(NamedTuple):
    """`b` products of [m,k] x [k,n]."""

    dtype: str
    b: int
    m: int
    n: int
    k: int
    time_s: float

    @property
    def label(self) -> str:
        return f"{self.b}x{self.m}x{self.n}x{self.k}"

    @property
    def is_held_out(self) -> bool:
        """One shape in three, so that no repeat of a fitted shape counts as unseen."""
        return zlib.crc32(self.label.encode()) % 3 == 0

    @property
    def result_dtype(self) -> str:
        return self.dtype if ELEMENT_BITS[self.dtype] >= 16 else "bf16"

    @property
    def work(self) -> Work:
        """That of the same `dot` in a program."""
        dtype, b, m, n, k, _ = self
        bits = (m + n) * k * ELEMENT_BITS[dtype] + m * n * ELEMENT_BITS[self.result_dtype]
        matmul = Matmul("tf32" if dtype == "f32" else dtype, b, m, n, k)
        return Work(MATMUL, matmul.flops, b * bits / 8, (matmul,))


def fit_gemms(paths: Sequence[Path], device: Device) -> Fit:
    gemms = [gemm for path in paths for gemm in read_gemms(path, device.name)]
    holds_out = (
        len({gemm.label for gemm in gemms if not gemm.is_held_out}) >= _MIN_SHAPES_TO_HOLD_OUT
    )
    seen = [gemm for gemm in gemms if not (holds_out and gemm.is_held_out)]
    fitted = fit_matmul_model(seen, device)
    after = device.model_copy(update={"matmul": fitted})
    samples = [
        Sample(
            f"{gemm.dtype} GEMM, {'from' if gemm.time_s >= _LONG_S else 'below'} 50 us",
            gemm.label,
            gemm.time_s,
            cost_of(gemm.work, device).time_s,
            cost_of(gemm.work, after).time_s,
            holds_out and gemm.is_held_out,
        )
        for gemm in gemms
    ]
    written = fitted.model_dump(mode="json", by_alias=True, exclude_none=True)
    changes: dict[str, Any] = {"matmul": written}
    if device.validated is not None:
        regimes = {cost_of(gemm.work, after).regime for gemm in gemms}
        changes["validated"] = sorted({*device.validated, *regimes})
    return Fit(samples, changes, _notes(gemms, device, holds_out))


def _notes(gemms: list[Gemm], device: Device, holds_out: bool) -> list[str]:
    notes = [] if holds_out else ["Too few GEMM shapes to hold any out; errors are of fitted rows."]
    too_fast = sum(
        matmul.flops > 1.05 * gemm.time_s * device.peak_flops_per_s(matmul.dtype)
        for gemm in gemms
        for matmul in gemm.work.matmuls
    )
    if too_fast:
        notes.append(
            f"{too_fast} of {len(gemms)} GEMMs beat the peak FLOP/s of {device.name}; "
            "check the device and the unit of time."
        )
    return notes


def fit_matmul_model(gemms: Sequence[Gemm], device: Device) -> MatmulModel:
    """Robust least squares on the logarithm of time, from the device's own figures."""
    from scipy.optimize import least_squares

    gemms = gemms[:: math.ceil(len(gemms) / _MAX_FITTED_ROWS)]
    works = [gemm.work for gemm in gemms]
    measured_s = np.array([gemm.time_s for gemm in gemms])
    weights = np.where(measured_s >= _LONG_S, 1.0, _SHORT_WEIGHT)
    names = _free_parameters(gemms, device)
    lowest, scale = np.array([_BOUNDS[name] for name in names]).T
    given = [getattr(device.matmul, name) for name in names]
    given = [device.matmul.efficiency if value is None else value for value in given]
    start = np.clip(np.array(given) / scale, lowest / scale + 0.001, 0.95)

    def model(values: Iterable[float]) -> MatmulModel:
        return device.matmul.model_copy(update=dict(zip(names, values, strict=True)))

    def residuals(point: Floats) -> Floats:
        trial = device.model_copy(update={"matmul": model((point * scale).tolist())})
        errors = np.log(np.array([cost_of(work, trial).time_s for work in works]) / measured_s)
        return np.concatenate([weights * errors, _ANCHOR * (point - start)])

    best = least_squares(
        residuals, start, bounds=(lowest / scale, 1), loss="soft_l1", f_scale=_OUTLIER, ftol=1e-5
    )
    rounded = np.round(best.x, 4) * scale
    return model(float(f"{value:.3g}") for value in rounded)


def _free_parameters(gemms: Sequence[Gemm], device: Device) -> list[str]:
    is_gpu = bool(device.cores)
    has_tf32 = device.kind != "tpu" and any(gemm.dtype == "f32" for gemm in gemms)
    applies = {
        "efficiency": not has_tf32 or any(gemm.dtype != "f32" for gemm in gemms),
        "tf32_efficiency": has_tf32,
        "tile_time_s": is_gpu,
        "throttling": is_gpu,
    }
    return [name for name in _BOUNDS if applies.get(name, True)]


def read_gemms(path: Path, chip: str) -> list[Gemm]:
    """Of a table whose `device` column names several chips, the rows of `chip`."""
    rows = _rows(path)
    chips = {_chip_name(row) for _, row in rows}
    if len(chips) > 1:
        if chip not in chips:
            raise InputError(
                f"{path}: no row's device is {excerpt(chip)}; "
                f"give --topology for one of its devices: {suggest('', chips)}"
            )
        rows = [(line, row) for line, row in rows if _chip_name(row) == chip]
    return [_gemm(row, f"{path}:{line}") for line, row in rows]


def _chip_name(row: dict[str, str]) -> str:
    return row.get("device", "").lower().replace("_", "-")


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    text = read_text(path, MAX_TABLE_BYTES)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: not CSV ({error}); save it as CSV") from None
    lines = [(line, cells) for line, cells in lines if any(cells)]
    header = [cell.lower() for cell in lines[0][1]] if lines else []
    missing = [column for column in "mnk" if column not in header]
    missing += [] if _TIME_COLUMNS.keys() & header else ["time_us"]
    if missing:
        raise InputError(
            f"{path}:{lines[0][0] if lines else 1}: no column {', '.join(missing)}; "
            "a GEMM table has m, n, k and time_us, and may have b, dtype and device"
        )
    if len(lines) == 1:
        raise InputError(f"{path}:{lines[0][0]}: no rows follow the header; add some timings")
    for line, cells in lines:
        if len(cells) != len(header):
            raise InputError(
                f"{path}:{line}: {len(cells)} cells under {len(header)} columns; "
                "complete or remove the row"
            )
    header = ["b" if column == "batch" else column for column in header]
    return [(line, dict(zip(header, cells, strict=True))) for line, cells in lines[1:]]


def _gemm(row: dict[str, str], place: str) -> Gemm:
    def number(column: str, is_count: bool) -> float:
        try:
            value = float(row.get(column, "1"))
        except ValueError:
            value = math.nan
        if not 1e-12 < value < MAX_ARRAY_ELEMENTS or (is_count and not value.is_integer()):
            wanted = (
                "a whole number above 0" if is_count else "a number above 0, with a decimal point"
            )
            raise InputError(f"{place}: {column} is {excerpt(row[column])}; write {wanted}")
        return value

    spelled = row.get("dtype", "bf16").lower().removeprefix("torch.")
    dtype = _DTYPE_SPELLINGS.get(spelled, spelled)
    if dtype not in _DTYPES:
        raise InputError(f"{place}: unknown dtype {excerpt(spelled)}; {suggest(spelled, _DTYPES)}")
    b, m, n, k = (int(number(column, True)) for column in "bmnk")
    column = next(column for column in _TIME_COLUMNS if column in row)
    return Gemm(dtype, b, m, n, k, number(column, False) * _TIME_COLUMNS[column])
