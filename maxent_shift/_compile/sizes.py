"""How large a constraint's moments are: their typical size, and their sampling error."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.blocks import row_blocks
from .._data.numeric import Numeric
from .._outcomes.base import Outcome
from .._outcomes.classes import classes_for
from .._program.design import ConstraintColumns, Piece

_ENOUGH_ROWS = 2000
_PROBED_ROWS = 200


def typical_sizes(columns: ConstraintColumns, mass: Floats) -> Floats:
    """Each feature's root mean square, times the mass that its moment sums over.

    It only sets the scale of tolerances, so a spread of the rows is enough.
    """
    weights = mass if columns.rho is None else mass * columns.rho
    spread = slice(None, None, max(len(mass) // _ENOUGH_ROWS, 1))
    squares = np.zeros(columns.size)
    for piece in columns.pieces:
        values, some = piece.values, weights[spread]
        found = values.take(spread).weighted_squares(some) / (some.sum() or 1.0)
        if len(some) < len(weights) and not found.all():
            found = values.weighted_squares(weights) / (weights.sum() or 1.0)
        squares[piece.entries] = np.maximum(squares[piece.entries], found)
    return np.sqrt(squares) * weights.sum()


def nearly_constant_columns(values: Numeric) -> Ints:
    """The columns that vary by less than rounding lets a solver tell from a constant."""
    some = values.take(slice(None, None, max(values.n_rows // _PROBED_ROWS, 1)))
    cells = some.uncentred()
    high, low = (
        np.ravel(e.toarray() if some.is_sparse else e) for e in (cells.max(0), cells.min(0))
    )
    size = np.maximum(np.abs(high + some.offset), np.abs(low + some.offset))
    return np.flatnonzero((high - low < 2e-5 * size) & (high - low > 1e-13 * size))


def standard_errors(
    columns: ConstraintColumns, mass: Floats, counts: Floats, outcome: Outcome
) -> Floats:
    """The most that random labels could make each moment's standard error."""
    n_logits = len(classes_for("SamplingError", outcome, "Use a Ridge or a Ball.").names)
    weights = (mass if columns.rho is None else mass * columns.rho) ** 2 / counts
    squares = np.zeros(columns.size)
    for _, run in groupby(columns.pieces, key=lambda piece: piece.entries[0, 0]):
        pieces = list(run)
        squares[pieces[0].entries] = (
            _squared_ranges(pieces, weights)
            if len(pieces) == n_logits
            else pieces[0].values.weighted_squares(weights)  # it is 0 for the other classes
        )
    return np.sqrt(squares) / 2


def _squared_ranges(pieces: Sequence[Piece], weights: Floats) -> Floats:
    total = np.zeros(pieces[0].values.width)
    for rows in row_blocks(len(weights), len(total) * len(pieces)):
        total += weights[rows] @ np.ptp([p.values.dense(rows) for p in pieces], axis=0) ** 2
    return total
