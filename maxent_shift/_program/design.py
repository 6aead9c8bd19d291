"""The linear map from theta to every row's logits, applied one block of rows at a time.

Stored columns are kept once, as the input has them. Crossing with the label, standardising and
the order of theta all live in one small matrix, the lift.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Matrix
from .._base.blocks import row_blocks, weighted_rows
from .._data.numeric import Numeric

_DENSE_LIFT = 40_000


@dataclass(frozen=True, eq=False)
class Piece:
    """Adds `rho * values @ theta[entries[c]]` to the logit of class `classes[c]`."""

    values: Numeric
    classes: tuple[int, ...]
    entries: Ints


@dataclass(frozen=True, eq=False)
class ConstraintRows:
    """One constraint's features on some rows. Entries count from the constraint's own start."""

    pieces: tuple[Piece, ...]
    rho: Floats | None  # None stands for 1
    size: int


def take_all(constraints: Sequence[ConstraintRows], rows: Ints) -> list[ConstraintRows]:
    """Some rows of each constraint. Arrays that were shared stay shared."""
    taken: dict[int, Matrix] = {}

    def cut(array: Matrix) -> Matrix:
        if array is not None and id(array) not in taken:
            whole = isinstance(array, np.ndarray) and array.flags.c_contiguous
            taken[id(array)] = array.take(rows, axis=0) if whole else array[rows]  # take is faster
        return taken.get(id(array))

    def cut_piece(piece: Piece) -> Piece:
        return replace(piece, values=replace(piece.values, stored=cut(piece.values.stored)))

    return [
        ConstraintRows(tuple(map(cut_piece, c.pieces)), cut(c.rho), c.size) for c in constraints
    ]


@dataclass(frozen=True, eq=False)
class _Band:
    """The stored columns that share one rho, followed by a column of ones."""

    rho: Floats | None
    panels: list[tuple[slice, Matrix]]
    ones: int


class Chunk:
    """One block of rows of the wide matrix: every band's columns, times its rho."""

    def __init__(self, bands: list[_Band], rows: slice, width: int) -> None:
        self.n_rows, self.width = rows.stop - rows.start, width
        self.bands = [
            _Band(
                None if band.rho is None else band.rho[rows],
                [(span, _block_of(stored, rows)) for span, stored in band.panels],
                band.ones,
            )
            for band in bands
        ]

    def forward(self, coefficients: Floats) -> Floats:
        """One row of products for each row of coefficients."""
        total = None
        for band in self.bands:
            products = [coefficients[:, span] @ block.T for span, block in band.panels]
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

    def matrix(self, scale: Floats | None = None, *, by_column: bool = False) -> Matrix:
        """The block itself, each row times its scale. It is sparse if any panel is."""
        blocks = [block for band in self.bands for _, block in band.panels]
        sparse = any(map(sp.issparse, blocks))
        by_column = by_column or not any(sparse or b.strides[0] > b.strides[1] for b in blocks)
        out = np.empty((self.n_rows, 0 if sparse else self.width), order="F" if by_column else "C")
        parts = []
        for band in self.bands:
            factor = np.ones(self.n_rows) if band.rho is None else band.rho
            factor = factor if scale is None else factor * scale
            if sparse:
                parts += [sp.diags_array(factor) @ sp.csr_array(b) for _, b in band.panels]
                parts.append(sp.csr_array(factor[:, None]))
                continue
            out[:, band.ones] = factor
            for span, block in band.panels:
                np.multiply(block, factor[:, None], out=out[:, span])
        return sp.hstack(parts, format="csr") if sparse else out

    def covariance(self, proba: Floats, mass: Floats) -> Floats:
        """Sum over rows of mass * Cov(class indicator) (x) outer(row), less the first class.

        The covariance is written as a sum over pairs of classes. Every weight is then positive,
        so nothing cancels when a probability is close to 1.
        """
        count, width = len(proba) - 1, self.width
        if count == 1:
            return _gram(self.matrix(np.sqrt(mass * proba[0] * proba[1])))
        total = np.zeros((count, width, count, width))
        rows, roots = self.matrix(np.sqrt(mass), by_column=True), np.sqrt(proba)
        if sp.issparse(rows) and self.n_rows * width <= max(10 * rows.nnz, 100_000):
            rows = rows.toarray()  # one small block; a sparse product for each pair costs far more
        for a, b in combinations(range(count + 1), 2):
            pair = _gram(rows * (roots[a] * roots[b])[:, None])
            total[b - 1, :, b - 1] += pair
            if a:
                total[a - 1, :, a - 1] += pair
                total[a - 1, :, b - 1] = total[b - 1, :, a - 1] = -pair
        return total.reshape(count * width, count * width)


def _gram(rows: Matrix) -> Floats:
    return (rows.T @ rows).toarray() if sp.issparse(rows) else np.dot(rows.T, rows)


def _block_of(stored: Matrix, rows: slice) -> Matrix:
    if not sp.issparse(stored):
        return stored[rows]
    # Slicing a CSR array would copy its cells on every pass.
    pointers = stored.indptr[rows.start : rows.stop + 1]
    cells = slice(pointers[0], pointers[-1])
    parts = (stored.data[cells], stored.indices[cells], pointers - pointers[0])
    return sp.csr_array(parts, shape=(len(pointers) - 1, stored.shape[1]))


class Design:
    """All constraints' features on the same rows."""

    def __init__(self, constraints: Sequence[ConstraintRows], n_rows: int, n_classes: int) -> None:
        self.constraints, self.n_rows, self.n_classes = tuple(constraints), n_rows, n_classes
        self.starts = np.cumsum([0, *(c.size for c in constraints)])
        self.size, self.width = int(self.starts[-1]), 0
        self._bands: list[_Band] = []
        cells = [np.zeros((4, 0))]
        for rho in {id(c.rho): c.rho for c in constraints}.values():
            placed = [
                replace(piece, values=_compact(piece.values), entries=piece.entries + start)
                for constraint, start in zip(constraints, self.starts, strict=False)
                if constraint.rho is rho
                for piece in constraint.pieces
            ]
            cells += self._add_band(rho, placed)
        classes, columns, entries, values = np.hstack(cells)
        where = ((classes * self.width + columns).astype(np.intp), entries.astype(np.intp))
        self.lift = _small_or_sparse(values, where, (n_classes * self.width, self.size))
        # With two classes and crossed features alone, the first class needs no sums.
        self.first_class = 0 if (classes == 0).any() else 1
        stored = [matrix for band in self._bands for _, matrix in band.panels]
        self.is_sparse = any(map(sp.issparse, stored))
        self.cells_per_row = len(self._bands) + sum(
            m.nnz // n_rows + 1 if sp.issparse(m) else m.shape[1] for m in stored
        )
        self.blocks = row_blocks(n_rows, self.cells_per_row + 4 * n_classes)

    def _add_band(self, rho: Floats | None, pieces: list[Piece]) -> list[Floats]:
        """Lay out one band, and return the lift's cells as (class, column, entry, value)."""
        panels: dict[int, tuple[slice, Matrix]] = {}
        for stored in (piece.values.stored for piece in pieces if not piece.values.is_constant):
            if id(stored) not in panels:
                panels[id(stored)] = slice(self.width, self.width + stored.shape[1]), stored
                self.width += stored.shape[1]
        self._bands.append(_Band(rho, list(panels.values()), self.width))
        cells = []
        for piece in pieces:
            values, classes = piece.values, np.array(piece.classes)[:, None]
            parts = [(np.full(values.width, self.width), values.offset)]
            if not values.is_constant:
                parts.append((panels[id(values.stored)][0].start + values.picked, values.factor))
            for columns, weights in parts:
                part = np.reshape(
                    np.broadcast_arrays(classes, columns, piece.entries, weights), (4, -1)
                )
                cells.append(part[:, part[3] != 0])
        self.width += 1
        return cells

    def class_lift(self, label: int) -> sp.csr_array:
        return sp.csr_array(self.lift[label * self.width : (label + 1) * self.width])

    @cached_property
    def _lift_transposed(self) -> Matrix:
        return self.lift.T

    @cached_property
    def _contrast_transposed(self) -> Matrix:
        first = np.tile(np.arange(self.width), self.n_classes - 1)
        return (self.lift[self.width :] - self.lift[first]).T

    def chunk(self, rows: slice) -> Chunk:
        return Chunk(self._bands, rows, self.width)

    def coefficients(self, theta: Floats) -> Floats:
        """The wide matrix's coefficients for each class."""
        return (self.lift @ theta).reshape(self.n_classes, self.width)

    def contrasts(self, theta: Floats) -> Floats:
        """The same for each later class's logit less the first's, which is all softmax needs."""
        coefficients = self.coefficients(theta)
        return coefficients[1:] - coefficients[0]

    def moments(self, sums: Floats) -> Floats:
        """Column sums for the last so many classes, as moments in the order of theta."""
        padded = np.zeros((self.n_classes, self.width))
        padded[self.n_classes - len(sums) :] = sums
        return self._lift_transposed @ padded.ravel()

    def hessian(self, covariance: Floats) -> Floats:
        """A sum of `Chunk.covariance`, in the order of theta."""
        return self._contrast_transposed @ (self._contrast_transposed @ covariance).T

    def take(self, rows: Ints) -> Design:
        return Design(take_all(self.constraints, rows), len(rows), self.n_classes)


def _small_or_sparse(values: Floats, where: tuple[Ints, Ints], shape: tuple[int, int]) -> Matrix:
    if shape[0] * shape[1] > _DENSE_LIFT:
        return sp.csr_array((values, where), shape=shape)
    matrix = np.zeros(shape)  # SciPy's overhead would dominate a small solve
    np.add.at(matrix, where, values)
    return matrix


def _compact(values: Numeric) -> Numeric:
    """Copy out a few columns of a wide matrix, rather than read all of it on every pass."""
    if values.is_constant or 2 * values.width >= values.stored.shape[1]:
        return values
    blocks = row_blocks(*values.stored.shape)
    if values.is_sparse:
        stored = values.stored[:, values.picked]
    else:
        stored = np.vstack([values.stored[rows][:, values.picked] for rows in blocks])
    return replace(values, stored=stored, picked=np.arange(values.width))
