"""The matrix that a pass over the rows multiplies by, called the wide matrix.

It has every feature's stored columns side by side, each times its constraint's rho: the density of
that constraint's population over the target's. It is never formed. `Columns` keeps the pieces as
they came, and gives the products with it that a gradient or a Hessian needs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._base import kernels
from .._base.arrays import Floats, Matrix, RowIndex
from .._base.blocks import row_products, weighted_rows

_GRAMS_AT_ONCE = 10


class Band(NamedTuple):
    """The stored columns that share one rho, with their places in the wide matrix."""

    rho: Floats | None  # None stands for 1
    panels: list[tuple[slice, Matrix]]
    ones: int  # the place of a column of ones, which follows them


@dataclass(frozen=True, eq=False)
class Columns:
    bands: list[Band]
    n_rows: int
    width: int

    def take(self, rows: RowIndex) -> Columns:
        """A slice copies nothing."""
        bands = [
            Band(
                None if band.rho is None else band.rho[rows],
                [(span, _some_rows(stored, rows)) for span, stored in band.panels],
                band.ones,
            )
            for band in self.bands
        ]
        count = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        return Columns(bands, count, self.width)

    def only_panel(self) -> tuple[Matrix, Floats | None] | None:
        """The cells and their rho, if the columns are just those and a column of ones."""
        if len(self.bands) == 1 and len(self.bands[0].panels) == 1:
            return self.bands[0].panels[0][1], self.bands[0].rho
        return None

    def forward(self, coefficients: Floats) -> Floats:
        """One row of products for each row of coefficients."""
        total = None
        for band in self.bands:
            products = [row_products(coefficients[:, span], block) for span, block in band.panels]
            part = products.pop() if products else np.zeros((len(coefficients), self.n_rows))
            for other in (*products, coefficients[:, band.ones, None]):
                part += other
            if band.rho is not None:
                part *= band.rho
            total = part if total is None else np.add(total, part, out=total)
        return np.zeros((len(coefficients), self.n_rows)) if total is None else total

    def backward(self, weights: Floats) -> Floats:
        """One row of weighted column sums for each row of weights."""
        sums = np.empty((len(weights), self.width))
        for band in self.bands:
            scaled = weights if band.rho is None else weights * band.rho
            sums[:, band.ones] = scaled.sum(axis=1)
            for span, block in band.panels:
                sums[:, span] = weighted_rows(scaled, block)
        return sums

    def squares(self, weights: Floats) -> tuple[Floats, Floats]:
        """The same for each column's square, and for its product with its band's ones."""
        squares, crossed = np.zeros((2, len(weights), self.width))
        for band in self.bands:
            scaled = weights if band.rho is None else weights * band.rho**2
            squares[:, band.ones] = scaled.sum(axis=1)
            for span, block in band.panels:
                squares[:, span], crossed[:, span] = scaled @ (block * block), scaled @ block
        return squares, crossed

    def largest_rho(self) -> Floats:
        rhos = (np.ones(self.n_rows) if band.rho is None else band.rho for band in self.bands)
        return np.max([np.full(self.n_rows, 1e-100), *rhos], axis=0)

    def matrix(self, scale: Floats, *, by_column: bool = False) -> Matrix:
        """The rows themselves, each times its scale. They are sparse if any panel is."""
        blocks = [block for band in self.bands for _, block in band.panels]
        sparse = any(map(sp.issparse, blocks))
        by_column = by_column or not any(sparse or b.strides[0] > b.strides[1] for b in blocks)
        out = np.empty((self.n_rows, 0 if sparse else self.width), order="F" if by_column else "C")
        parts = []
        for band in self.bands:
            factor = scale if band.rho is None else band.rho * scale
            if sparse:
                parts += [sp.diags_array(factor) @ sp.csr_array(b) for _, b in band.panels]
                parts.append(sp.csr_array(factor[:, None]))
                continue
            out[:, band.ones] = factor
            for span, block in band.panels:
                np.multiply(block, factor[:, None], out=out[:, span])
        return sp.hstack(parts, format="csr") if sparse else out

    def gram(self, entries: Iterable[tuple[int, int, Any]], mass: Floats, order: int) -> Floats:
        """The sum over rows of `kron(mass * C, outer(row))`, from the entries of symmetric Cs."""
        if (panel := self.only_panel()) and kernels.serves_grams(panel[0]):
            return _compiled_gram(*panel, iter(entries), mass, order)
        if order == 1:
            ((_, _, weights),) = entries
            return _gram(self.matrix(np.sqrt(mass * weights)))
        total = np.zeros((order, self.width, order, self.width))
        rows = self.matrix(np.sqrt(mass), by_column=True)
        if sp.issparse(rows) and self.n_rows * self.width <= max(10 * rows.nnz, 100_000):
            rows = rows.toarray()  # one small block; a sparse product for each entry costs far more
        for a, b, weights in entries:
            for sign in (sign for sign in (1, -1) if not (sign * weights <= 0).all()):
                roots = np.sqrt(np.maximum(sign * weights, 0))
                total[a, :, b] += sign * _gram(rows * roots[:, None])
            total[b, :, a] = total[a, :, b]
        return total.reshape(order * self.width, order * self.width)


def _compiled_gram(
    cells: Floats, rho: Floats | None, entries: Iterator[Any], mass: Floats, order: int
) -> Floats:
    width, scale = cells.shape[1] + 1, mass if rho is None else mass * rho**2
    total = np.zeros((order, width, order, width))
    while some := list(islice(entries, _GRAMS_AT_ONCE)):
        first, second, weights = zip(*some, strict=True)
        grams = kernels.weighted_grams(cells, np.array([scale * each for each in weights]))
        total[first, :, second] = total[second, :, first] = grams
    return total.reshape(order * width, order * width)


def _gram(rows: Matrix) -> Floats:
    return (rows.T @ rows).toarray() if sp.issparse(rows) else np.dot(rows.T, rows)


def _some_rows(stored: Matrix, rows: RowIndex) -> Matrix:
    if not isinstance(rows, slice):
        whole = isinstance(stored, np.ndarray) and stored.flags.c_contiguous
        return stored.take(rows, axis=0) if whole else stored[rows]  # take is faster
    if not sp.issparse(stored):
        return stored[rows]
    # Slicing a CSR array would copy its cells on every pass. SciPy also copies any small view of a
    # large array, unless the view reaches it as a buffer.
    pointers = stored.indptr[rows.start : rows.stop + 1]
    cells = slice(pointers[0], pointers[-1])
    parts = (stored.data[cells].data, stored.indices[cells].data, pointers - pointers[0])
    return sp.csr_array(parts, shape=(len(pointers) - 1, stored.shape[1]))
