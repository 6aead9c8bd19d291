"""Weights of rows, of two kinds.

A frequency, `sample_weight`, counts rows: 2 is a repeated row. A survey weight, `design_weight` or
`target_weight`, has no scale of its own. Those are scaled to add up to Kish's effective sample
size, (sum w)^2 / sum w^2, so that the sum of any weights here can be read as a sample size.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.errors import DataError, warn
from .reading import read_vector
from .table import Table


def read_weights(
    given: Any, n_rows: int, what: str = "sample_weight", rows: str = "X", void: Ints | None = None
) -> Floats:
    """Check the weights of some rows; None means one for each. Those of `void` rows become 0."""
    if not (weights := checked_weights(given, n_rows, what, rows, void)).any():
        raise DataError(f"Every {what} is zero. Give some rows a positive weight.")
    return weights


def read_source_weights(table: Table, sample_weight: Any, design_weight: Any) -> tuple[Floats, Any]:
    """Each row's frequency times its design weight, and the latter for the rows that weigh."""
    counts = read_weights(sample_weight, table.n_rows, void=blank_rows(table, "X"))
    if design_weight is None:
        if sample_weight is None or not Frequencies.of(counts[counts > 0]).are_survey_weights():
            return counts, 1.0
        counts, design_weight = np.sign(counts), counts
    design = read_survey_weights(design_weight, counts, "design_weight")
    weights = counts * design
    return weights, design[weights > 0]


def blank_rows(table: Table, what: str) -> Ints:
    """The rows that weigh nothing, since they have no cell."""
    if len(blank := table.blank_rows()) == table.n_rows:
        raise DataError(f"Every row of {what} is wholly blank. Pass rows with values.")
    if len(blank):
        warn(f"{what} has {len(blank)} wholly blank rows among {table.n_rows}. They weigh nothing.")
    return blank


def checked_weights(given: Any, n_rows: int, what: str, rows: str, void: Ints | None) -> Floats:
    """`read_weights` for a part of the rows, whose weights may all be zero."""
    given = 1.0 if given is None else given
    if isinstance(given, int | float | np.number):
        given = np.full(n_rows, given)
    values = read_vector(given, n_rows, what, rows)
    if void is not None and len(void):
        values = values.copy()
        values[void] = 0
    try:
        weights = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must hold numbers: {error}") from error
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise DataError(f"{what} has missing, infinite or negative values. Fix or drop them.")
    return weights


def read_survey_weights(given: Any, counts: Floats, what: str, rows: str = "X") -> Floats:
    """Scaled so that, each taken `counts` times, they add up to Kish's effective sample size."""
    read = read_weights if counts.all() else checked_weights
    weights = read(given, len(counts), what, rows, np.flatnonzero(counts == 0))
    if not weights.any():
        both = f"row has a {what} or a sample_weight of" if rows == "X" else f"{what} is"
        raise DataError(f"Every {both} zero. Give some rows a positive weight.")
    weights /= weights.max()  # equal weights become exactly 1
    return weights * ((counts * weights).sum() / (counts * weights**2).sum())


def read_target_weights(given: Any, n_rows: int, void: Ints | None = None) -> Floats:
    """A user's `target_weight`. They add up to Kish's size, and some may be 0."""
    counts = read_weights(None, n_rows, void=void)
    if given is None:
        return counts
    return read_survey_weights(unwrapped(given, 0), counts, "target_weight", "X_target")


def unwrapped(value: Any, row_ndim: int) -> Any:
    """Take off the tuple in which users wrap a target, so that cross-validation won't slice it."""
    wrapped = isinstance(value, tuple) and len(value) == 1 and np.ndim(value[0]) != row_ndim
    return value[0] if wrapped else value


@dataclass(frozen=True)
class Frequencies:
    """What shows whether positive weights are counts."""

    n_rows: int
    total: float
    n_small: int
    ends: tuple[float, float]
    are_whole: bool

    @classmethod
    def of(cls, counts: Floats) -> Self:
        # Shares times a total are whole only to within rounding.
        are_whole = np.allclose(counts, counts.round(), rtol=1e-9, atol=0)
        ends = counts.min(), counts.max()
        return cls(len(counts), counts.sum(), int((counts < 10).sum()), ends, are_whole)

    def __add__(self, other: Self) -> Self:
        sums = self.n_rows + other.n_rows, self.total + other.total, self.n_small + other.n_small
        ends = min(self.ends + other.ends), max(self.ends + other.ends)
        return type(self)(*sums, ends, self.are_whole and other.are_whole)

    def are_survey_weights(self) -> bool:
        """Whether to read them so, with a warning. Whole numbers stay counts, however large."""
        mean, total = self.total / self.n_rows, f"{self.total:,.0f} observations"
        are_fractions = mean >= 5 and not self.are_whole
        are_alike = self.n_rows >= 10 and not self.n_small and self.ends[1] < 100 * self.ends[0]
        # A short table whose weights differ widely may be one of cells, with estimated counts.
        if are_fractions and (self.n_rows >= 100 or are_alike):
            warn(
                f"sample_weight holds large fractions, so it is read as survey weights: its "
                f"{self.n_rows:,} rows do not count as {total}. Pass survey weights as "
                "design_weight. If these are frequencies, round them or add design_weight=1."
            )
            return True
        # A long table of real counts has many small ones.
        are_large = self.n_rows >= 100 and self.n_small < 0.05 * self.n_rows and mean >= 50
        if are_large or are_fractions:
            warn(
                "sample_weight looks like survey weights, but is read as frequencies: "
                f"{self.n_rows:,} rows count as {total}. Pass survey weights as design_weight. "
                "If these are frequencies, add design_weight=1 to say so."
            )
        return False
