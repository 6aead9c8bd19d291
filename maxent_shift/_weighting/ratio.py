"""What a fitted weighting gives: the density ratio r = P_source / P_target, kept as a logarithm.

Most schemes fit a function of x, which serves any row. Some, such as `KMM`, only find a weight for
each source row. Those give `SourceWeights`, which refuse to answer for other rows.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from .._base.arrays import Floats, Ints, RowIndex
from .._base.errors import DataError, MaxentShiftError, SpecError
from .._base.records import UserObject, record
from .._data.table import Table, stack
from .._samples.distinct import row_ranks
from .._samples.samples import Samples
from .._user_code.calling import call_user, one_value_a_row

LARGEST_LOG = 300.0  # the ratio and its square stay finite


class RatioModel(Protocol):
    """What a weighting fits: a record that gives the log ratio before tempering and clipping."""

    def log_source_over_target(self, table: Table) -> Floats: ...


class OtherRowsError(SpecError):
    """A scheme that weights the source rows only was asked about others."""

    @classmethod
    def of(cls, scheme: str) -> Self:
        return cls(
            f"{scheme} gives weights for the source rows only, and no ratio for other rows. Use "
            "it with constraints over=Target(), Reweighted or WeightedSVM, or choose a weighting "
            "such as Discriminator()."
        )


@record("ratio")
class Ratio:
    """A ratio model with its tempering and clipping."""

    scheme: str
    model: RatioModel | None  # None where a scheme weights the source rows only
    temper: float
    log_lower: float | None
    log_upper: float | None

    def raw(self, table: Table) -> Floats:
        """log r before tempering and clipping."""
        if self.model is None:
            raise OtherRowsError.of(self.scheme)
        return self.model.log_source_over_target(table)

    def tempered(self, raw: Floats) -> Floats:
        return raw * self.temper if self.temper else np.zeros_like(raw)

    def bounded(self, raw: Floats) -> Floats:
        """Temper a raw log ratio, then clip it."""
        lower = -LARGEST_LOG if self.log_lower is None else self.log_lower
        upper = LARGEST_LOG if self.log_upper is None else self.log_upper
        return np.clip(self.tempered(raw), lower, upper)

    def __call__(self, table: Table) -> Floats:
        """log r as the model uses it."""
        return self.bounded(self.raw(table))

    def on_source(self, raw: Floats) -> Floats:
        """`bounded` for the labelled rows, whose masses 1 / r must be usable numbers."""
        log_ratio = self.bounded(raw)
        if count := np.count_nonzero(np.abs(log_ratio) >= LARGEST_LOG):
            raise DataError(
                f"{self.scheme} gives a ratio of 0 or infinity on {count} source rows. "
                "Bound it with clip=(lower, upper)."
            )
        return log_ratio


@record("unit_ratio", eq=True)
class UnitRatio:
    def log_source_over_target(self, table: Table) -> Floats:
        return np.zeros(table.n_rows)


@record("user_ratio")
class UserRatio:
    """A fitted weighting of the user's own class."""

    weighting: UserObject

    def log_source_over_target(self, table: Table) -> Floats:
        scheme = self.weighting.value
        what = f"{type(scheme).__name__}.raw_log_source_over_target"
        result = call_user(scheme.raw_log_source_over_target, what, table.native)
        return one_value_a_row(result, table.n_rows, what)

    def log_target_density(self, table: Table) -> Floats:
        """A subclass of a built-in scheme knows it wherever the built-in estimate does."""
        estimated: Any = getattr(self.weighting.value, "_estimated", (None, None))
        model, read = estimated
        if not hasattr(model, "log_target_density"):
            raise NotImplementedError("This weighting knows no densities.")
        density: Floats = model.log_target_density(read(table.native))
        return density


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
    """Whether it is a function of x. A user's class is tried, since it may extend `KMM`."""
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
        # Both are copied, since the user may edit X or the weights later.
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
    """A raw y without the rows of zero weight, so that it lines up with `samples.source`."""
    if y.shape[:1] != (n_rows := samples.given.n_rows,):
        raise DataError(f"X has {n_rows} rows but y has shape {y.shape}. Pass one a row.")
    return y[samples.kept_rows]


def _ranks(known: Table, other: Table) -> tuple[Ints, Ints]:
    """Numbers for each table's rows, which agree where the rows do."""
    ranks = row_ranks(stack(known, other))
    return ranks[: known.n_rows], ranks[known.n_rows :]
