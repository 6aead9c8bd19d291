"""The numbers that features and solvers work on: stored columns, each with a factor and an offset.

Standardising a matrix would copy it, and would fill a sparse one. So a `Numeric` keeps the matrix
as it came, and folds the centring and scaling into each product with it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Matrix, RowIndex
from .._base.blocks import BLOCK_CELLS, map_blocks, row_blocks, row_products, sum_blocks


class LazyRows:
    """A dense matrix whose rows are produced on demand."""

    def __init__(self, shape: tuple[int, int], produce: Callable[[RowIndex], Floats]) -> None:
        self.shape = shape
        self._produce = produce

    def __getitem__(self, rows: RowIndex) -> Floats:
        return self._produce(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[:],)


_DENSE = np.ndarray, LazyRows


@dataclass(frozen=True, eq=False)
class Numeric:
    """The columns `stored[:, picked] * factor + offset`, which are never formed in full.

    A solver folds `factor` and `offset` into its coefficients, so standardised sparse input stays
    sparse. `stored` is a float64 array, a CSR array or `LazyRows`.
    """

    stored: Matrix
    picked: Ints
    factor: Floats
    offset: Floats
    # How many times coarser than float64 each column is, as when it came as float32.
    grain: Floats | float = 1.0

    @classmethod
    def plain(cls, matrix: Matrix) -> Numeric:
        return cls(matrix, *_as_stored(matrix.shape[1]))

    @classmethod
    def ones(cls, n_rows: int) -> Numeric:
        return cls(np.zeros((n_rows, 0)), np.array([-1]), np.zeros(1), np.ones(1))

    @property
    def n_rows(self) -> int:
        return int(self.stored.shape[0])

    @property
    def width(self) -> int:
        return len(self.picked)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.stored, _DENSE)

    @property
    def is_constant(self) -> bool:
        """Whether nothing is stored, so that every row equals `offset`."""
        return bool(self.stored.shape[1] == 0)

    def take(self, rows: RowIndex) -> Numeric:
        return replace(self, stored=self.stored[rows])

    def scaled(self, by: float) -> Numeric:
        return replace(self, factor=self.factor * by, offset=self.offset * by)

    def select(self, columns: Ints) -> Numeric:
        picked = self.picked[columns]
        grain = self.grain[columns] if isinstance(self.grain, np.ndarray) else self.grain
        return Numeric(self.stored, picked, self.factor[columns], self.offset[columns], grain)

    def beside(self, marks: Matrix) -> Numeric:
        """These columns and then some of 0 and 1. Dense rows are not copied if they are many."""
        own, (n_rows, count) = self.stored, marks.shape
        shape = n_rows, own.shape[1] + count
        if self.is_sparse:
            stored = sp.hstack([own, sp.csr_array(marks)], "csr", np.float64)
        else:
            marks = marks.toarray() if sp.issparse(marks) else marks
            stored = LazyRows(shape, lambda rows: np.hstack([own[rows], marks[rows]]))
            stored = stored if shape[0] * shape[1] > BLOCK_CELLS else stored[:]
        ones, grain = np.ones(count), np.broadcast_to(self.grain, self.width)
        picked = np.append(self.picked, np.arange(own.shape[1], shape[1]))
        factor, offset = np.append(self.factor, ones), np.append(self.offset, 0 * ones)
        return Numeric(stored, picked, factor, offset, np.append(grain, ones))

    def dense(self, rows: RowIndex = slice(None)) -> Floats:
        """The values of some rows."""
        block = self.stored[rows]
        if self.is_constant:
            return np.tile(self.offset, (block.shape[0], 1))
        block = block[:, self.picked]
        return (block.toarray() if self.is_sparse else block) * self.factor + self.offset

    def uncentred(self) -> Matrix:
        """The values less `offset`, sparse if they are stored so."""
        if self.is_sparse:
            return sp.csr_array(self.stored[:, self.picked] @ sp.diags_array(self.factor))
        return self.dense() - self.offset if self.offset.any() else self.dense()

    def times(self, coefficients: Floats, rows: RowIndex = slice(None)) -> Floats:
        """The values of some rows times a vector."""
        block = self.stored[rows]
        if self.is_constant:
            return np.full(block.shape[0], self.offset @ coefficients)
        folded = np.bincount(self.picked, coefficients * self.factor, block.shape[1])
        return block @ folded + self.offset @ coefficients

    def products(self, coefficients: Floats) -> Floats:
        """All the rows' values times each row of coefficients: `coefficients @ values.T`."""
        shifts, (n_rows, width) = (coefficients @ self.offset)[:, None], self.stored.shape
        if not width:
            return shifts.repeat(n_rows, axis=1)
        folded = np.zeros((len(coefficients), width))
        np.add.at(folded.T, self.picked, (coefficients * self.factor).T)
        if self.is_sparse:
            return folded @ self.stored.T + shifts
        if n_rows * width <= BLOCK_CELLS:
            return folded @ self.stored[:].T + shifts
        blocks = row_blocks(n_rows, width)
        parts = map_blocks(lambda rows: row_products(folded, self.stored[rows]), blocks)
        return np.hstack(parts) + shifts

    def weighted_sum(self, weights: Floats, rows: RowIndex = slice(None)) -> Floats:
        """The sum of some rows' values, each times its weight."""
        total = self.offset * weights.sum()
        if self.is_constant:
            return total
        return total + (weights @ self.stored[rows])[self.picked] * self.factor

    def weighted_squares(self, weights: Floats) -> Floats:
        """The sum of all rows' squared values, each times its weight."""
        if self.is_constant:
            return self.offset**2 * weights.sum()

        def sums(rows: slice) -> tuple[Floats, Floats]:
            block = self.stored[rows]
            return weights[rows] @ block, weights[rows] @ (block * block)

        blocks = row_blocks(self.n_rows, 1 if self.is_sparse else self.stored.shape[1])
        first, second = (total[self.picked] for total in sum_blocks(sums, blocks))
        cross = 2 * self.factor * self.offset * first
        return np.maximum(self.factor**2 * second + cross + self.offset**2 * weights.sum(), 0)


@lru_cache(32)
def _as_stored(width: int) -> tuple[Ints, Floats, Floats]:
    """They are shared, since building them would take a twentieth of one row's prediction."""
    parts = np.arange(width), np.ones(width), np.zeros(width)
    for part in parts:
        part.flags.writeable = False
    return parts


def stack_numeric(above: Numeric, below: Numeric) -> Numeric:
    """The rows of two encodings of the same columns. Dense rows are not copied."""
    alike = above.stored.shape[1] == below.stored.shape[1] and all(
        np.array_equal(getattr(above, name), getattr(below, name))
        for name in ("picked", "factor", "offset")
    )
    if not alike:
        return Numeric.plain(np.vstack([above.dense(), below.dense()]))
    first, second, split = above.stored, below.stored, above.n_rows
    if above.is_sparse or below.is_sparse:
        parts = [sp.csr_array(part[:]) for part in (first, second)]
        return replace(above, stored=sp.vstack(parts, format="csr"))
    shape = (split + below.n_rows, first.shape[1])

    def produce(rows: RowIndex) -> Floats:
        if isinstance(rows, slice):
            start, stop, step = rows.indices(shape[0])
            if step == 1 and stop <= split:
                return first[start:stop]
            if step == 1 and start >= split:
                return second[start - split : stop - split]
            rows = np.arange(start, stop, step)
        block, upper = np.empty((len(rows), shape[1])), rows < split
        block[upper], block[~upper] = first[rows[upper]], second[rows[~upper] - split]
        return block

    stored = LazyRows(shape, produce)
    return replace(above, stored=stored if shape[0] * shape[1] > BLOCK_CELLS else stored[:])
