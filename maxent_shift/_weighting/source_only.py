"""Weights for the source rows alone, from a scheme that fits no function of x."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints, RowIndex
from .._base.errors import DataError, MaxentShiftError
from .._data.distinct import row_ranks
from .._data.samples import Samples
from .._data.table import Table, stack
from .ratio import OtherRowsError, RatioModel, UserRatio


@dataclass(frozen=True, eq=False)
class SourceWeights:
    """A raw log ratio for each source row, and for no other."""

    scheme: str
    rows: Table
    log_ratio: Floats

    def log_source_over_target(self, table: Table) -> Floats:
        if table is not self.rows and not np.array_equal(*_ranks(self.rows, table)):
            raise OtherRowsError.of(self.scheme)
        return self.log_ratio


def serves_other_rows(model: RatioModel, source: Table) -> bool:
    """A user's class is asked about one row, since it may build on `SourceWeights`."""
    if isinstance(model, UserRatio):
        try:
            model.log_source_over_target(source.take(slice(1)))
        except MaxentShiftError as error:
            return not isinstance(error, OtherRowsError)
    return not isinstance(model, SourceWeights)


class RowWeights:
    """A weight for each row that was passed, to be found again by its cells."""

    def __init__(self, samples: Samples, weights: Floats) -> None:
        self.schema, self.counts = samples.schema, on_given_rows(samples, samples.weights)
        # Copies are safe from later edits.
        self.rows, self.weights = samples.given.take(np.arange(len(weights))), weights.copy()

    def look_up(self, X: Any, wanted: RowIndex) -> Floats | None:
        """Some rows' weights, if all are known. Out of their order, equal rows share their mean."""
        ours, theirs = _ranks(self.rows, self.schema.read(X, "X"))
        if np.array_equal(ours, theirs):
            return self.weights[wanted]
        if not np.isin(theirs[wanted], ours).all():
            return None
        totals, counts = (np.bincount(ours, self.counts * each) for each in (self.weights, 1))
        return (totals / np.where(counts > 0, counts, 1))[theirs[wanted]]


def on_given_rows(samples: Samples, values: Floats) -> Floats:
    """The source rows' values, with 0 for each row that was passed with no weight."""
    full = np.zeros(samples.given.n_rows)
    full[samples.kept_rows] = values
    return full


def on_kept_rows(samples: Samples, y: np.ndarray) -> np.ndarray:
    """The way back, for a y that is not read as labels."""
    if y.shape[:1] != (n_rows := samples.given.n_rows,):
        raise DataError(f"X has {n_rows} rows but y has shape {y.shape}. Pass one a row.")
    return y[samples.kept_rows]


def _ranks(known: Table, other: Table) -> tuple[Ints, Ints]:
    """Numbers for each table's rows, which agree where the rows do."""
    ranks = row_ranks(stack(known, other))
    return ranks[: known.n_rows], ranks[known.n_rows :]
