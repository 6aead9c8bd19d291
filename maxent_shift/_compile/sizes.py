"""How large a constraint's moments are, and how much they vary by chance.

The first is each moment's unit, in which tolerances are measured, so that rescaling a column
changes no verdict. The second gives `SamplingError` its width.
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.blocks import own_threads, row_blocks
from .._outcomes.base import Outcome
from .._program.design import Piece
from .._samples.numeric import Numeric
from .fitted import FittedConstraint
from .weighted import WeightedSample

_ENOUGH_ROWS = 2000
_PROBED_ROWS = 200


@own_threads()
def typical_sizes(
    fitted: FittedConstraint, sample: WeightedSample, outcome: Outcome
) -> tuple[Floats, float]:
    """Each feature's root mean square, times the mass that its moment sums over; and that mass."""
    squares, mass = sample.chunks.reduce(partial(_weighted_squares, fitted, outcome))
    return np.sqrt(squares * mass) * outcome.size, mass


def _weighted_squares(
    fitted: FittedConstraint, outcome: Outcome, rows: WeightedSample
) -> tuple[Floats, float]:
    """It only sets the scale of tolerances, so a spread of the rows is enough."""
    columns = rows.columns(fitted, outcome)
    weights = rows.mass if columns.rho is None else rows.mass * columns.rho
    spread = slice(None, None, max(len(weights) // _ENOUGH_ROWS, 1))
    squares = np.zeros(columns.size)
    # A constant, such as the mean in `mean + scale * u`, would only slacken the tolerances.
    for piece in (piece for piece in columns.pieces if outcome.contrast[:, piece.logits].any()):
        values, some = piece.values, weights[spread]
        found = values.take(spread).weighted_squares(some) / (some.sum() or 1.0)
        if len(some) < len(weights) and not found.all():
            found = values.weighted_squares(weights) / (weights.sum() or 1.0)
        squares[piece.entries] = np.maximum(squares[piece.entries], found)
    return squares * weights.sum(), weights.sum()


def nearly_constant_columns(values: Numeric) -> Ints:
    """The columns that vary by less than rounding lets a solver tell from a constant."""
    some = values.take(slice(None, None, max(values.n_rows // _PROBED_ROWS, 1)))
    cells = some.uncentred()
    high, low = (
        np.ravel(e.toarray() if some.is_sparse else e) for e in (cells.max(0), cells.min(0))
    )
    size = np.maximum(np.abs(high + some.offset), np.abs(low + some.offset))
    return np.flatnonzero((high - low < 2e-5 * size) & (high - low > 1e-13 * size))


def standard_errors(fitted: FittedConstraint, sample: WeightedSample, outcome: Outcome) -> Floats:
    """The most that random labels could make each moment's standard error."""
    outcome.classes_for("SamplingError", "Use a Ridge or a Ball.")
    return np.sqrt(sample.chunks.reduce(partial(_squared_errors, fitted, outcome), np.add)) / 2


def _squared_errors(fitted: FittedConstraint, outcome: Outcome, rows: WeightedSample) -> Floats:
    columns, n_logits = rows.columns(fitted, outcome), len(outcome.names)
    weights = (rows.mass if columns.rho is None else rows.mass * columns.rho) ** 2
    weights /= rows.counts / rows.design
    squares = np.zeros(columns.size)
    for _, run in groupby(columns.pieces, key=lambda piece: piece.entries[0, 0]):
        pieces = list(run)
        squares[pieces[0].entries] = (
            _squared_ranges(pieces, weights)
            if len(pieces) == n_logits
            else pieces[0].values.weighted_squares(weights)  # it is 0 for the other classes
        )
    return squares


def _squared_ranges(pieces: Sequence[Piece], weights: Floats) -> Floats:
    total = np.zeros(pieces[0].values.width)
    for rows in row_blocks(len(weights), len(total) * len(pieces)):
        total += weights[rows] @ np.ptp([p.values.dense(rows) for p in pieces], axis=0) ** 2
    return total
