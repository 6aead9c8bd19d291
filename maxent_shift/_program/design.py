"""The linear map from theta to the coefficients of the wide matrix.

Stored columns are kept once, as the input has them. Crossing with the label, standardising and
the order of theta all live in one small matrix, so none of them copies or fills in the input.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Matrix
from .._base.blocks import row_blocks
from .._base.errors import DataError
from .._outcomes.base import Outcome
from .._outcomes.row import RowFunction
from .._samples.numeric import Numeric
from .columns import Band, Columns
from .rows import Block, Rows

_MOST_DENSE_CELLS = 40_000


@dataclass(frozen=True, eq=False)
class Piece:
    """Adds `rho * values @ theta[entries[k]]` to logit `logits[k]`."""

    values: Numeric
    logits: tuple[int, ...]
    entries: Ints


@dataclass(frozen=True, eq=False)
class ConstraintColumns:
    """One constraint's features on some rows. Entries count from the constraint's own start."""

    pieces: tuple[Piece, ...]
    rho: Floats | None  # None stands for 1
    size: int


class Design:
    """It holds nothing of the rows, so it serves any of their blocks."""

    def __init__(
        self, outcome: Outcome, columns: Columns, to_logits: Matrix, grain: Floats
    ) -> None:
        self.grain = grain  # each entry's `Numeric.grain`
        self.outcome, self.width, self.size = outcome, columns.width, to_logits.shape[1]
        self.order, self.n_logits = outcome.contrast.shape
        self._to_logits, self._ones = to_logits, [band.ones for band in columns.bands]
        if sp.issparse(to_logits):
            self._to_eta = (
                sp.csr_array(sp.kron(outcome.contrast, sp.eye_array(self.width))) @ to_logits
            )
        else:
            by_logit = to_logits.reshape(self.n_logits, self.width * self.size)
            shape = (self.order * self.width, self.size)
            self._to_eta = (outcome.contrast @ by_logit).reshape(shape)
        self._from_eta = self._to_eta.T
        # With two classes and crossed features alone, the first class needs no sums.
        self.used_logits = slice(0 if abs(to_logits[: self.width]).sum() else 1, None)
        stored = [matrix for band in columns.bands for _, matrix in band.panels]
        self.is_sparse = any(map(sp.issparse, stored))
        self.cells_per_row = len(columns.bands) + sum(
            m.nnz // columns.n_rows + 1 if sp.issparse(m) else m.shape[1] for m in stored
        )

    def mixed(self, mixing: Matrix) -> Design:
        """The design whose natural parameters under theta are this one's under `mixing @ theta`."""
        mixed = copy.copy(self)
        mixed._to_eta = self._to_eta @ mixing
        mixed._from_eta = mixed._to_eta.T
        return mixed

    def row(self, block: Block) -> RowFunction:
        """The function of these rows."""
        return block.limited or self.outcome

    def in_memory(self, whole: Block) -> Rows:
        return Rows(whole, self.cells_per_row + 4 * self.n_logits)

    def is_like(self, other: Design) -> bool:
        mine, theirs = self._to_logits, other._to_logits
        return mine.shape == theirs.shape and not abs(mine - theirs).sum()

    def to_logit(self, index: int) -> sp.csr_array:
        return sp.csr_array(self._to_logits[index * self.width : (index + 1) * self.width])

    def for_logits(self, theta: Floats) -> Floats:
        """The wide matrix's coefficients, a row for each logit."""
        return (self._to_logits @ theta).reshape(self.n_logits, self.width)

    def for_eta(self, theta: Floats) -> Floats:
        """The same for `eta`, which is all that predictions need. Thetas may be columns."""
        return (self._to_eta @ theta).T.reshape(self.order * math.prod(theta.shape[1:]), self.width)

    def moments(self, sums: Floats) -> Floats:
        """Column sums for the `used_logits`, in the order of theta."""
        return sums.ravel() @ self._to_logits[self.used_logits.start * self.width :]

    def gradient(self, sums: Floats) -> Floats:
        """Column sums for each natural parameter, in the order of theta."""
        return self._from_eta @ sums.ravel()

    def gradients(self, sums: Floats) -> Floats:
        """The same for the sums of several thetas, as columns."""
        return self._from_eta @ sums.reshape(-1, self.order * self.width).T

    def magnitudes(self, norms: Floats) -> Floats:
        """Each entry's size before centring, from the wide columns'. Rounding goes by that."""
        return abs(self._from_eta) @ np.tile(norms, self.order)

    def fullness(self, filled: Floats) -> Floats:
        """How many rows fill each entry's own column, from the wide columns' counts."""
        own = np.where(np.isin(np.arange(self.width), self._ones), 0, filled + 1)
        counts = (self._from_eta != 0) @ np.tile(own, self.order)
        return np.where(counts > 0, counts, np.inf)  # an intercept has only the ones

    def repeated(self, gram: Floats) -> Floats:
        """The same as `hessian`, for one Gram matrix of the wide columns in every row of `eta`."""
        parts = np.split(np.arange(self.order * self.width), self.order)
        maps = (self._to_eta[part].T for part in parts)
        return sum((each @ (each @ gram).T for each in maps), np.zeros((self.size, self.size)))

    def hessian(self, gram: Floats) -> Floats:
        """A sum of `Columns.gram`, in the order of theta."""
        return self._from_eta @ (self._from_eta @ gram).T

    def squares(self, squares: Floats, crossed: Floats) -> Floats:
        """A sum of `Columns.squares` for each logit, as each entry of theta's squared column."""
        of_squares, of_crossed = self._squaring
        return np.maximum(of_squares @ squares.ravel() + of_crossed @ crossed.ravel(), 0)

    @cached_property
    def _squaring(self) -> tuple[Matrix, Matrix]:
        """In each logit, an entry is one stored column and a multiple of its band's ones."""
        parts = [self.to_logit(index) for index in range(self.n_logits)]
        crossed = [part * (2 * part[self._ones].sum(axis=0)) for part in parts]
        return sp.vstack([part * part for part in parts]).T.tocsr(), sp.vstack(crossed).T.tocsr()


def lay_out(
    constraints: Sequence[ConstraintColumns], outcome: Outcome, n_rows: int, *, share: bool = True
) -> tuple[Design, Columns]:
    """Put all constraints' features on the same rows side by side.

    Features that read one matrix `share` its place. Which those are can differ from chunk to chunk.
    """
    starts = np.cumsum([0, *(c.size for c in constraints)])
    bands: list[Band] = []
    cells, width, grain = [np.zeros((4, 0))], 0, np.ones(starts[-1])
    for rho in {id(c.rho): c.rho for c in constraints}.values():
        pieces = [
            replace(piece, values=_compact(piece.values), entries=piece.entries + start)
            for constraint, start in zip(constraints, starts, strict=False)
            if constraint.rho is rho
            for piece in constraint.pieces
        ]
        panels: dict[int, tuple[slice, Matrix]] = {}
        keys = [id(piece.values.stored if share else piece) for piece in pieces]
        for key, stored in zip(keys, (piece.values.stored for piece in pieces), strict=True):
            if key not in panels and stored.shape[1]:
                panels[key] = slice(width, width + stored.shape[1]), stored
                width += stored.shape[1]
        bands.append(Band(rho, list(panels.values()), width))
        for key, piece in zip(keys, pieces, strict=True):
            values, grain[piece.entries] = piece.values, piece.values.grain
            cells.append(_cells(piece, np.full(values.width, width), values.offset))
            if not values.is_constant:
                first = panels[key][0].start
                cells.append(_cells(piece, first + values.picked, values.factor))
        width += 1
    logits, places, entries, weights = np.hstack(cells)
    where = ((logits * width + places).astype(np.intp), entries.astype(np.intp))
    shape = (len(outcome.names) * width, int(starts[-1]))
    if shape[0] * shape[1] > _MOST_DENSE_CELLS:
        matrix = sp.csr_array((weights, where), shape=shape)
    else:  # SciPy's overhead would dominate a small solve
        np.add.at(matrix := np.zeros(shape), where, weights)
    columns = Columns(bands, n_rows, width)
    return Design(outcome, columns, matrix, grain), columns


def rows_for(design: Design, own: Design, rows: Rows) -> Rows:
    """A chunk's rows, once it is clear that the design of all the chunks is their own too."""
    if not design.is_like(own):
        raise DataError(
            "Its columns are stored otherwise than those of other partitions. Give all "
            "partitions the same types, as with .astype(...)."
        )
    return rows


def _cells(piece: Piece, places: Ints, weights: Floats) -> Floats:
    """The map's cells that are not 0, as rows of logit, place, entry of theta and weight."""
    logits = np.array(piece.logits)[:, None]
    cells = np.reshape(np.broadcast_arrays(logits, places, piece.entries, weights), (4, -1))
    return cells[:, cells[3] != 0]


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
