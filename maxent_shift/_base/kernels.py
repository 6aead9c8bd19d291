"""The passes of kernels.c. Each gives None where it cannot serve, and the caller uses NumPy."""

import ctypes
import zlib
from ctypes import c_double, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Floats, Ints, Matrix

_MOST_ORDER, _MOST_GRAM_WIDTH = 8, 128  # as in kernels.c. Past them BLAS is as fast
_LEAST_CELLS = 100_000  # fewer are in the cache, where BLAS is faster


@cache
def library() -> Any:
    """The compiled kernels, or None if they were not built or this processor cannot run them."""
    source = Path(__file__).with_suffix(".c")
    try:
        checksum = zlib.crc32(source.read_bytes())
        found = ctypes.CDLL(str(source.with_name(f"kernels-{checksum:08x}.so")))
    except OSError:
        return None
    found.class_sums.argtypes = [c_void_p, *[c_int64] * 5, *[c_void_p] * 5, c_double, c_void_p]
    found.class_sums.restype = c_double
    found.products.argtypes = [c_void_p, *[c_int64] * 5, c_void_p, c_void_p]
    found.weighted_grams.argtypes = [c_void_p, *[c_int64] * 5, c_void_p, c_void_p]
    found.column_scan.argtypes = [c_void_p, *[c_int64] * 3, c_void_p, c_void_p]
    return found if found.is_supported() else None


def class_sums(
    cells: Matrix,
    coefficients: Floats,
    rho: Floats | None,
    offset: Floats | None,
    labels: Ints,
    mass: Floats,
    limit: float,
) -> tuple[float, Floats] | None:
    """Softmax's summed log loss and its gradient, unless a log odds is beyond the limit."""
    if (order := len(coefficients)) > _MOST_ORDER or not (matrix := _matrix(cells)):
        return None
    n_rows, width = cells.shape
    given = [
        _packed(coefficients, (order, width + 1)),
        _packed(rho, (n_rows,)),
        _packed(offset, (order, n_rows)),
        _packed(labels, (n_rows,), np.int64),
        _packed(mass, (n_rows,)),
    ]
    sums = np.zeros((order, width + 1))
    loss = library().class_sums(*matrix, order, *map(_address, given), limit, _address(sums))
    return None if loss < 0 else (loss, sums)


def products(factors: Floats, cells: Matrix, *, forward: bool) -> Floats | None:
    """`factors @ cells.T` if `forward`, or else `factors @ cells`. BLAS is slow on short rows."""
    if len(factors) > _MOST_ORDER or cells.size < _LEAST_CELLS:
        return None
    if not (matrix := _matrix(cells)) or matrix[-1] != 1:
        return None
    (outer, inner), order = cells.shape[:: 1 if forward else -1], len(factors)
    factors, out = _packed(factors, (order, inner)), np.zeros((order, outer))
    library().products(*matrix[:-1], order, forward, _address(factors), _address(out))
    return out


def serves_grams(cells: Matrix) -> bool:
    return bool(_matrix(cells)) and cells.shape[1] < _MOST_GRAM_WIDTH


def weighted_grams(cells: Floats, weights: Floats) -> Floats:
    """For each row of weights, the Gram matrix of the cells and a column of ones."""
    assert serves_grams(cells)
    (n_rows, width), count = cells.shape, len(weights)
    weights, side = _packed(weights, (count, n_rows)), (width + 8) // 8 * 8
    upper = np.zeros((count, side, side))
    library().weighted_grams(*_matrix(cells), count, _address(weights), _address(upper))
    upper = upper[:, : width + 1, : width + 1]
    return np.where(np.tri(width + 1, dtype=bool), upper.transpose(0, 2, 1), upper)


def column_scan(cells: Floats, weights: Floats) -> Floats | None:
    """Each column's weighted sum, its sum, and its sum of squares."""
    if not (matrix := _matrix(cells)) or matrix[-1] != 1:
        return None
    weights, sums = _packed(weights, cells.shape[:1]), np.zeros((3, cells.shape[1]))
    library().column_scan(*matrix[:-1], _address(weights), _address(sums))
    return sums


def _matrix(cells: Matrix) -> tuple[int, ...]:
    """Its address, shape and steps; or nothing, if the kernels cannot read it."""
    is_plain = isinstance(cells, np.ndarray) and cells.dtype == np.float64 and cells.flags.aligned
    if not (is_plain and 8 in cells.strides and library()):
        return ()
    return cells.ctypes.data, *cells.shape, *(stride // 8 for stride in cells.strides)


def _packed(values: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    if values is not None and values.shape != shape:  # C would read past its end
        raise ValueError(f"A kernel needs the shape {shape}, not {values.shape}.")
    return None if values is None else np.ascontiguousarray(values, dtype)


def _address(values: np.ndarray | None) -> int | None:
    return None if values is None else values.ctypes.data
