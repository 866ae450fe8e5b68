"""Products, convolutions, factorisations and Fourier transforms."""

import math

import numpy as np

from ..ir import Instruction
from ..ir.attributes import WindowDim, dim_labels, flag, integer, ints, window
from ..ir.literal import Array
from .reductions import window_taps
from .values import Kernel, Unsupported, is_inexact, typed, widen


def _accumulating(x: Array, op: Instruction) -> Array:
    """In a type so wide that the order of summation does not show in the result."""
    if not is_inexact(op.shape.dtype):
        return widen(x).astype(np.int64)
    return x.astype(np.complex128 if op.shape.dtype[0] == "c" else np.float64)


def _as_matrices(op: Instruction, side: str, x: Array) -> Array:
    """With the axes batch, free and contracted."""
    batch, contracted = ints(op, f"{side}_batch_dims"), ints(op, f"{side}_contracting_dims")
    free = tuple(axis for axis in range(x.ndim) if axis not in batch + contracted)
    sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, contracted)]
    return _accumulating(x, op).transpose(batch + free + contracted).reshape(sizes)


def _dot(op: Instruction, lhs: Array, rhs: Array) -> Array:
    product = _as_matrices(op, "lhs", lhs) @ _as_matrices(op, "rhs", rhs).mT
    return typed(product, op).reshape(op.shape.dims)


def _ragged_dot(op: Instruction, lhs: Array, rhs: Array, sizes: Array) -> Array:
    """One dot for each group, with the rest of the ragged dimension set to zero."""
    (ragged,), grouped = ints(op, "lhs_ragged_dims"), ints(op, "rhs_group_dims")
    if sizes.ndim > 1 or ragged in ints(op, "lhs_batch_dims"):
        raise Unsupported("a ragged dot whose groups differ within a batch")
    groups = np.searchsorted(np.cumsum(sizes), np.arange(lhs.shape[ragged]), side="right")
    groups = groups.reshape(-1, *(1,) * (lhs.ndim - ragged - 1))
    products = []
    for group in range(len(sizes)):
        own = np.where(groups == group, lhs, np.zeros((), lhs.dtype))
        weights = rhs.take([group], grouped[0]) if grouped else rhs
        products.append(_as_matrices(op, "lhs", own) @ _as_matrices(op, "rhs", weights).mT)
    return typed(np.sum(products, 0) if grouped else np.stack(products), op).reshape(op.shape.dims)


def _convolution(op: Instruction, lhs: Array, rhs: Array) -> Array:
    dims, (lhs_labels, rhs_labels, out_labels) = window(op), dim_labels(op)
    spatial = "".join(map(str, range(len(dims))))
    x = _accumulating(lhs, op).transpose([lhs_labels.index(c) for c in f"b{spatial}f"])
    kernel = _accumulating(rhs, op).transpose([rhs_labels.index(c) for c in f"{spatial}io"])
    kernel = np.flip(kernel, tuple(axis for axis, dim in enumerate(dims) if dim.rhs_reversal))
    out_dims = [op.shape.dims[out_labels.index(c)] for c in f"b{spatial}f"]
    batch_groups = integer(op, "batch_group_count", 1)
    groups = batch_groups * integer(op, "feature_group_count", 1)
    rows, (inputs, outputs) = math.prod(out_dims[:-1]), kernel.shape[-2:]
    total = np.zeros((groups, rows, outputs // groups), x.dtype)
    taps = window_taps(x, np.zeros(()), [WindowDim(1), *dims, WindowDim(1)])
    for tap, place in zip(taps, np.ndindex(kernel.shape[:-2]), strict=True):
        if batch_groups > 1:
            grouped = tap.reshape(groups, rows, inputs)
        else:
            grouped = tap.reshape(rows, groups, inputs).swapaxes(0, 1)
        total += grouped @ kernel[place].reshape(inputs, groups, outputs // groups).swapaxes(0, 1)
    result = total.swapaxes(0, 1).reshape(out_dims)
    return typed(result.transpose([f"b{spatial}f".index(c) for c in out_labels]), op)


def _cholesky(op: Instruction, a: Array) -> Array:
    a = _accumulating(a, op)
    factors = np.empty_like(a)
    for index in np.ndindex(a.shape[:-2]):
        try:
            factors[index] = np.linalg.cholesky(a[index], upper=not flag(op, "lower"))
        except np.linalg.LinAlgError:
            factors[index] = np.nan
    return typed(factors, op)


def _triangular_solve(op: Instruction, a: Array, b: Array) -> Array:
    a, b = _accumulating(a, op), _accumulating(b, op)
    transpose, left = op.attrs.get("transpose_a", "NO_TRANSPOSE"), flag(op, "left_side")
    lower = flag(op, "lower")
    if transpose == "ADJOINT":
        a = a.conj()
    # x a = b is solved as a' x' = b'.
    if (transpose != "NO_TRANSPOSE") == left:
        a, lower = a.mT, not lower
    x = (b if left else b.mT).copy()
    size = a.shape[-1]
    for row in range(size) if lower else reversed(range(size)):
        known = slice(row) if lower else slice(row + 1, size)
        x[..., row, :] -= (a[..., row : row + 1, known] @ x[..., known, :])[..., 0, :]
        if not flag(op, "unit_diagonal"):
            x[..., row, :] /= a[..., row, row, None]
    return typed(x if left else x.mT, op)


def _fft(op: Instruction, x: Array) -> Array:
    lengths, kind = ints(op, "fft_length"), op.attrs["fft_type"]
    if kind not in ("FFT", "IFFT", "RFFT", "IRFFT"):
        raise Unsupported(f"the fft_type {kind}")
    transform = getattr(np.fft, f"{kind.lower()}n")
    return typed(transform(widen(x), lengths, range(-len(lengths), 0)), op)


KERNELS: dict[str, Kernel] = {
    "cholesky": _cholesky,
    "convolution": _convolution,
    "dot": _dot,
    "ragged-dot": _ragged_dot,
    "fft": _fft,
    "triangular-solve": _triangular_solve,
}
