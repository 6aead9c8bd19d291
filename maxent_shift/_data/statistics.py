"""Means and standard deviations of numeric columns, in one pass over blocks of rows."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from .._base import kernels
from .._base.arrays import Floats, Name
from .._base.blocks import row_blocks, sum_blocks, weighted_rows
from .table import Table

_ROUNDING = 4 * np.finfo(float).eps


def mean_and_deviation(
    parts: Sequence[tuple[Table, Floats]], names: Sequence[Name]
) -> tuple[Floats, Floats]:
    """Weighted statistics of the tables' rows together. Missing cells are left out.

    The deviation is exactly 0 for a constant or empty column.
    """
    # Squares about 0 need no subtraction, and are exact enough unless the mean dwarfs the spread.
    pivot = np.zeros(len(names))
    for _ in range(3):
        count, total, squares = np.sum([_sums(*part, names, pivot) for part in parts], axis=0)
        count = np.where(count > 0, count, 1)
        shift = total / count
        variance = squares / count - shift**2
        mean = pivot + shift
        if (variance >= 1e-4 * shift**2).all():
            break
        pivot = mean
    deviation = np.sqrt(np.maximum(variance, 0))
    return mean, np.where(deviation > _ROUNDING * np.abs(mean), deviation, 0.0)


def array_mean_and_deviation(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The same for each column of a plain array with no missing cell."""
    names = tuple(range(values.shape[1]))
    table = Table(names, len(values), lambda: values, matrix=values, complete=True)
    return mean_and_deviation([(table, weights)], names)


def _sums(table: Table, weights: Floats, names: Sequence[Name], pivot: Floats) -> Floats:
    """Weighted count, sum and sum of squares about the pivot, one column each."""
    if not names:
        return np.zeros((3, 0))
    if table.is_chunked:
        return table.whole().reduce(lambda c: _sums(c.table, c.weights, names, pivot), np.add)
    if table.is_sparse:
        return _sparse_sums(table.select(names).matrix, weights, pivot)
    even, sums = (weights == 1).all(), np.full((3, len(names)), np.nan)
    if table.sums is not None and even and not pivot.any():  # NaN where a column has gaps
        sums = table.sums[:, table.positions(names)]
    if not len(pending := np.flatnonzero(np.isnan(sums).any(axis=0))):
        return sums
    chosen, centre = [names[index] for index in pending.tolist()], pivot[pending]

    def block_sums(rows: slice) -> tuple[Floats]:
        block, part = table.take(rows).select(chosen).numbers(), None if even else weights[rows]
        block = block - centre if centre.any() else block
        if table.complete:
            return (column_sums(block, part),)
        known = ~np.isnan(block)
        found = column_sums(np.where(known, block, 0.0), part)
        found[0] = known.sum(axis=0) if even else part @ known
        return (found,)

    sums[:, pending] = sum_blocks(block_sums, row_blocks(table.n_rows, len(table.names)))[0]
    return sums


def column_sums(block: np.ndarray, weights: Floats | None = None) -> Floats:
    """Each column's count, sum and sum of squares."""
    block, is_even = np.asarray(block, np.float64), weights is None
    weights = np.ones(len(block)) if weights is None else weights
    count = np.full(block.shape[1], weights.sum())
    if is_even and (found := kernels.column_scan(block, weights)) is not None:
        return np.array([count, *found[1:]])
    squares = np.einsum("ij,ij->j", block, block) if is_even else weights @ block**2
    return np.array([count, weighted_rows(weights, block), squares])


def _sparse_sums(matrix: sp.csr_array, weights: Floats, pivot: Floats) -> Floats:
    cell_weights = np.repeat(weights, np.diff(matrix.indptr))

    def by_column(values: Floats) -> np.ndarray:
        return np.bincount(matrix.indices, values, minlength=matrix.shape[1])

    full = np.bincount(matrix.indices, minlength=matrix.shape[1]) == matrix.shape[0]
    zeros = np.where(full, 0.0, weights.sum() - by_column(cell_weights))
    known = ~np.isnan(matrix.data)
    cells = np.where(known, matrix.data - pivot[matrix.indices], 0.0)
    # Each power of the stored cells, and of the others, which are 0 and so lie at -pivot.
    return np.array(
        [by_column(cell_weights * known * cells**k) + zeros * (-pivot) ** k for k in range(3)]
    )
