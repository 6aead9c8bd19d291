"""Numeric columns as their ranks, which no skew or outlier can stretch.

Each column gets a piecewise-linear curve from its values to their ranks, with knots at quantiles.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Name
from .._base.blocks import map_blocks, row_blocks
from .._base.errors import SpecError, listed
from .._base.records import record
from .._data.table import Table
from .._samples.encoder import display_name
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .base import BuiltInFeature, FittedFeature
from .linear import blanks_of

_LEVELS = np.arange(1, 32) / 32
_LEAST_TIED = 2.999  # a value that three rows share points to no one person; less rounding
_SPAN = math.sqrt(12)  # a uniform variable of this range has variance 1
_Cells = tuple[Floats, Floats | None]  # values, and their weights unless all are 1


@record("rank_columns")
class RankColumns(FittedFeature):
    """All columns' curves, end to end: column j has `knots[starts[j] : starts[j + 1]]`."""

    columns: tuple[Name, ...]
    starts: Ints
    knots: Floats
    heights: Floats
    at_zero: Floats
    at_missing: Floats

    def _curve(self, index: int, cells: Floats) -> Floats:
        span = slice(self.starts[index], self.starts[index + 1])
        ranks = np.interp(cells, self.knots[span], self.heights[span])
        ranks[np.isnan(cells)] = self.at_missing[index]
        return ranks

    def values(self, table: Table) -> Numeric:
        width = len(self.columns)
        if table.is_sparse and width:
            # Storing each rank less the rank of 0 keeps the matrix sparse.
            stored = sp.csc_array(table.select(self.columns).matrix, dtype=np.float64, copy=True)
            for index in np.flatnonzero(np.diff(stored.indptr)).tolist():
                cells = stored.data[stored.indptr[index] : stored.indptr[index + 1]]
                cells[:] = self._curve(index, cells) - self.at_zero[index]
            return Numeric(stored.tocsr(), np.arange(width), np.ones(width), self.at_zero)
        ranks = np.empty((width, table.n_rows))

        def fill(rows: slice) -> None:
            ladder, firsts, gaps, rises = self._pieces
            cells = np.ascontiguousarray(table.take(rows).select(self.columns).numbers().T)
            piece = firsts + (cells >= ladder).sum(axis=0, dtype=np.uint8)
            along = (cells - self.knots[piece]).clip(0, gap := gaps[piece]) / gap
            found = self.heights[piece] + along * rises[piece]
            ranks[:, rows] = np.where(np.isnan(cells), self.at_missing[:, None], found)

        if width:
            map_blocks(fill, row_blocks(table.n_rows, len(_LEVELS) * width // 2))
        return Numeric.plain(ranks.T)

    @cached_property
    def _pieces(self) -> tuple[Floats, Ints, Floats, Floats]:
        """The curves, laid out so that all columns are looked up at once.

        These are every column's second knot, its third and so on; where its knots start; and the
        gap and the rise from each knot to the next. A curve is flat after its last knot.
        """
        firsts, ends = self.starts[:-1, None], self.starts[1:, None]
        places = firsts + np.arange(1, (ends - firsts).max())[:, None, None]
        ladder = np.append(self.knots, np.nan)[np.where(places < ends, places, -1)]
        gaps, rises = np.diff([self.knots, self.heights], append=0)
        gaps[ends - 1], rises[ends - 1] = 1, 0
        return ladder, firsts, gaps, rises

    def names(self, width: int) -> Sequence[str]:
        return tuple(f"rank({display_name(name)})" for name in self.columns)


class Ranks(BuiltInFeature):
    """Each numeric column's rank among the source and target rows together.

    The rank is exact at 33 quantiles, linear between them and flat beyond the extremes. Ties share
    their middle rank. It is centred and scaled so that a column without ties has variance 1. As in
    `Linear`, a blank counts as the mean and gets an indicator, and constant columns are dropped.

    Args:
        columns: Names or positions; None means all the numeric ones.

    Examples:
        >>> constraint = ms.Match(ms.Intercept() + ms.Ranks(["age"]))
    """

    def __init__(self, columns: Sequence[Name] | Name | None = None) -> None:
        self.columns = columns

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        source = samples.source
        names = samples.columns(self.columns, "Ranks")
        text = [name for name in names if source.is_categorical(name)]
        if text and self.columns is not None:
            raise SpecError(
                f"Ranks needs numbers, but columns {listed(text)} hold categories. Use Linear "
                "for those."
            )
        encoder = samples.encoder(names)
        numeric = [index for index, levels in enumerate(encoder.levels) if levels is None]
        kept = tuple(encoder.columns[index] for index in numeric)
        means, spreads = encoder.fill[numeric], encoder.spread[numeric]
        parts = [(table, None if (w == 1).all() else w, w.sum()) for table, w in samples.parts]

        def fit_column(index: int) -> tuple[Floats, ...]:
            cells = [each for part in parts for each in _cells(*part, kept[index])]
            return _fit_curve(cells, means[index], spreads[index], bool(samples.pooled_on))

        indices = list(range(len(kept)))
        is_long = not source.is_sparse and source.n_rows >= 20_000  # enough to repay threads
        curves = map_blocks(fit_column, indices) if is_long else list(map(fit_column, indices))
        starts = np.cumsum([0, *(len(curve[0]) for curve in curves)])
        joined = (np.concatenate([np.zeros(0), *(curve[i] for curve in curves)]) for i in range(4))
        marked = tuple(name for name in encoder.marked if name in kept)
        return [RankColumns(kept, starts, *joined), *blanks_of(marked)]

    def _is_standardised(self) -> bool:
        return True


def _cells(table: Table, weights: Floats | None, total: float, name: Name) -> list[_Cells]:
    """A column's cells. A sparse column's zeros come as one cell with all their weight."""
    if not table.is_sparse:
        return [(np.asarray(table.column(name)), weights)]
    rows, stored = table.stored(name)
    present = np.ones(len(rows)) if weights is None else weights[rows]
    zeros = [(np.zeros(1), np.array([total - present.sum()]))] if len(rows) < table.n_rows else []
    return [(stored, present), *zeros]


def _fit_curve(
    parts: Sequence[_Cells], mean: float, spread: float, hide: bool
) -> tuple[Floats, ...]:
    """A column's quantiles, their scaled middle ranks, and those of 0 and of a missing cell."""
    values = np.concatenate([cells for cells, _ in parts])
    if (missing := np.isnan(values)).any():
        # Rounding must not decide whether filled cells tie with those that equal the mean.
        nearest = values[np.nanargmin(np.abs(values - mean))]
        values[missing] = mean = nearest if abs(nearest - mean) < 1e-5 * spread else mean
    if all(weights is None for _, weights in parts):
        values.sort()  # several times faster than finding the order
        below = np.arange(len(values) + 1.0)
    else:
        order = values.argsort()
        counts = np.concatenate([np.ones(len(v)) if w is None else w for v, w in parts])
        values, below = values[order], np.append(0.0, counts[order].cumsum())
    # The margin keeps rounding in the sums from deciding a level that falls between two rows.
    places = below.searchsorted(_LEVELS * below[-1] * (1 - 1e-10)) - 1
    knots = np.unique(values[np.append(places, (0, -1))])
    if hide and len(knots) > 1:
        # A saved model must hold no one person's value, so a rare one moves towards the next.
        first, beyond = values.searchsorted(knots), values.searchsorted(knots, "right")
        neighbours = values[np.where(beyond < len(values), beyond, first - 1)]
        is_rare = below[beyond] - below[first] < _LEAST_TIED
        knots = np.unique(np.where(is_rare, 0.6 * knots + 0.4 * neighbours, knots))
    middle = (below[values.searchsorted(knots)] + below[values.searchsorted(knots, "right")]) / 2
    heights = _SPAN * (middle / below[-1] - 0.5)
    special = np.interp((0.0, mean), knots, heights)
    return knots, heights, special[:1], special[1:]
