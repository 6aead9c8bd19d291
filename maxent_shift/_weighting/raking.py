"""Raking: entropy balancing to published margins."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.blocks import row_blocks
from .._base.errors import DataError, listed
from .._base.records import record
from .._data.statistics import array_mean_and_deviation
from .._data.table import Table
from .._samples.distinct import distinct_rows
from .._samples.margins import Margin, Margins, margin_columns, margin_gaps, read_margins
from .._samples.samples import Samples
from .bounds import NO_LIMITS, Bounds
from .pooled import Counts
from .tilt import Tilt, check_size


@record("raked_ratio")
@dataclass(frozen=True, eq=False)
class RakedRatio:
    """The log importance weight is `gaps @ coefficients - offset`, within `limits`.

    A blank cell has no gap, and adds its margin's term of `at_blank`.
    """

    margins: tuple[Margin, ...]
    coefficients: Floats
    offset: float
    at_blank: Floats | float = 0.0
    limits: Bounds = NO_LIMITS

    def log_source_over_target(self, table: Table) -> Floats:
        parts = []
        for rows in row_blocks(table.n_rows, len(self.coefficients)):
            gaps, blanks = _gaps_and_blanks(self.margins, table.take(rows))
            parts.append(gaps @ self.coefficients + (blanks * self.at_blank).sum(axis=1))
        return -np.clip(np.concatenate(parts) - self.offset, *self.limits)


def _gaps_and_blanks(margins: tuple[Margin, ...], table: Table) -> tuple[Floats, Bools]:
    gaps = margin_gaps(margins, table)
    blanks = np.isnan(gaps[:, np.cumsum([len(margin.names) for margin in margins]) - 1])
    return np.nan_to_num(gaps, copy=False), blanks


def rake(
    scheme: Any, stated: Margins, samples: Samples, penalty: float, bounds: Bounds | None
) -> tuple[RakedRatio, Tilt]:
    """The ratio, and the solved problem behind it."""
    first, ranks = distinct_rows(samples.source, margin_columns(stated, samples.source))
    rows, counts = samples.source.take(first), np.bincount(ranks, samples.weights)
    margins = read_margins(stated, rows)
    check_size(rows.n_rows, sum(len(margin.names) for margin in margins))

    def posed(some: tuple[Margin, ...], bounds: Bounds | None = None) -> tuple[Tilt, Floats]:
        gaps, blanks = _gaps_and_blanks(some, rows)
        # The target is one more row, which has no gap and is blank as often as the source.
        goal = np.append(np.zeros(gaps.shape[1]), counts @ blanks / counts.sum())
        values = np.block([[gaps, blanks], [goal]])
        both = Counts(np.append(counts, 0), np.append(0 * counts, 1))
        spread = array_mean_and_deviation(values, both.source)[1]
        spread[spread == 0] = np.inf
        return Tilt(scheme, values / spread, both, bounds), spread

    tilt, spread = posed(margins, bounds)
    if penalty:
        tilt.loosen(penalty)
    elif not tilt.balance():
        for margin in margins:  # drop each one that the conflict does not need
            others = tuple(each for each in margins if each is not margin)
            margins = others if others and not posed(others)[0].balance() else margins
        gapped = _gaps_and_blanks(margins, rows)[1].any()
        hint = " Blank rows keep their share of the weight, so filling them may help." * int(gapped)
        raise DataError(
            f"No weights can reach the margins of {listed([m.column for m in margins])} together: "
            "the source rows lack the combinations that they call for. Merge rare values, drop "
            f"one of those margins, or rake loosely with EntropyBalance(penalty=0.01).{hint}"
        )
    coefficients, at_blank = np.split(tilt.point / spread, [-len(margins)])
    return RakedRatio(margins, coefficients, tilt.log_normaliser(), at_blank, tilt.limits), tilt
