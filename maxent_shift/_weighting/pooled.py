"""The two samples as a weighting compares them: which columns, and which rows.

A column that is empty in one sample is left out, or it would pass for a shift. `Pooled` holds the
distinct rows of both samples, sorted, each with its count in either. A scheme that works on those
cannot depend on the order of rows, or tell a weight of 2 from a repeated row. `Counts` also deals
them into folds, on which the schemes choose their bandwidths and penalties.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Name, RowIndex
from .._base.checks import check_count, check_number
from .._base.deadline import check_time
from .._base.declaration import describe
from .._base.errors import DataError, SpecError
from .._data.column import Categories
from .._data.table import Table, stack
from .._features.base import BaseFeature, FittedFeature, fit_feature
from .._samples.distinct import content_order, distinct_rows
from .._samples.encoder import Encoder
from .._samples.folds import deal, deal_copies
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .._user_code.calling import check_row_by_row
from .._user_code.estimators import is_common

Features = tuple[FittedFeature, ...]
N_FOLDS = 5
MOST_DENSE_CELLS = 200_000_000


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each distinct row occurs in the source and in the target. Either may be 0."""

    source: Floats
    target: Floats

    def __getitem__(self, rows: RowIndex) -> "Counts":
        return Counts(self.source[rows], self.target[rows])

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.source, self.target))

    @property
    def present(self) -> Ints:
        return np.flatnonzero(self.source + self.target)

    @property
    def mixture(self) -> Floats:
        """Each row's share when the two samples weigh the same."""
        return np.add(*self.shares()) / 2

    def shares(self) -> "Counts":
        """Each sample's counts, scaled to add up to 1."""
        return Counts(self.source / self.source.sum(), self.target / self.target.sum())

    @property
    def chance_gain(self) -> float:
        """A fall in held-out `loss` that the best of several fits can show without any shift."""
        return float(1 / self.source.sum() + 1 / self.target.sum()) / 2

    def until_worse(self, losses: Iterable[Any]) -> Floats:
        """The held-out losses of ever narrower kernels, until two running are clearly worse."""
        found, least = [], []
        for loss in losses:
            check_time()
            found.append(np.round(loss, 9))
            least.append(found[-1].min())
            if len(least) > 2 and min(least[-2:]) > min(least) + self.chance_gain:
                break
        return np.array(found)

    def folds(self, rng: np.random.Generator) -> list[tuple["Counts", Ints, "Counts"]]:
        """Each fold's training counts, held-out rows and their counts; none if rows are too few.

        Copies of a row stay together, or a model would be tested on what it has seen. A common
        row is a value of discrete data that new rows will show too, so it is shared out.
        """
        home, _ = deal(np.sign(self.source) - np.sign(self.target), N_FOLDS, rng)
        common = is_common(self.source) | is_common(self.target)
        source, target = home * self.source, home * self.target
        for held, counts in zip((source, target), self, strict=True):
            held[:, common] = deal_copies(counts[common], N_FOLDS, rng) * counts[common]
        if min(source.any(axis=1).sum(), target.any(axis=1).sum()) < 2:
            return []
        others = 1 - np.eye(N_FOLDS)
        trains, tests = map(Counts, others @ source, others @ target), map(Counts, source, target)
        folds = zip(trains, tests, strict=True)
        return [(train, rows, test[rows]) for train, test in folds if len(rows := test.present)]

    def loss(self, log_ratio: Floats, whole: "Counts") -> Floats:
        """These rows' part of the log loss in telling the samples apart by a log ratio.

        The true ratio minimises it, and unlike a squared error it is not ruled by a few rows.
        The last axis of `log_ratio` runs over the rows.
        """
        source, target = self.source / whole.source.sum(), self.target / whole.target.sum()
        as_target = np.maximum(log_ratio, 0) + np.log1p(np.exp(-np.abs(log_ratio)))
        return (as_target @ (source + target) - log_ratio @ source) / 2


class Pooled:
    """Both samples as a seeded scheme sees them.

    Columns that are empty in one are left out, unless a user's code needs `every_column`.
    """

    def __init__(self, samples: Samples, scheme: Any, *, every_column: bool = False) -> None:
        self.samples, self.asker = samples, type(scheme).__name__
        seed = check_count(scheme, "random_state", scheme.random_state, least=0)
        self.rng = np.random.default_rng(seed)
        both = stack(samples.source, samples.required_target(self.asker))
        self.columns = both.names if every_column else compared_columns(samples)
        shares = [each / each.sum() for each in (samples.weights, samples.target_weights)]
        self.order = content_order(both.select(self.columns), np.concatenate(shares))
        first, ranks = distinct_rows(both, self.order)
        self.table = both.take(first)
        # Where each sample's rows lie in `table`.
        self.source_rows, self.target_rows = np.split(ranks, [samples.source.n_rows])
        self.counts = Counts(
            _tally(self.source_rows, samples.weights, len(first), samples.frequencies.sum()),
            _tally(self.target_rows, samples.target_weights, len(first), len(self.target_rows)),
        )

    @cached_property
    def encoder(self) -> Encoder:
        return self.samples.encoder(self.columns)

    @cached_property
    def encoded(self) -> Numeric:
        return self.encoder.encode(self.table)

    @cached_property
    def points(self) -> Floats:
        return dense_rows(self.encoder, self.table, self.asker)

    def thinned(self, size: int) -> tuple[Ints, Counts]:
        """At most `size` distinct rows of each sample to tune on, and their counts."""
        counts = Counts(*(_thin(own, size, self.rng) for own in self.counts))
        return counts.present, counts[counts.present]

    def landmarks(self, counts: Floats, size: int) -> Floats:
        """At most `size` of the encoded rows, drawn in proportion to their counts."""
        drawn = np.flatnonzero(_thin(counts, size, self.rng))
        return dense_rows(self.encoder, self.table.take(drawn), self.asker)


def positive_or_none(scheme: object, name: str) -> float | None:
    """An option that the scheme chooses on held-out rows when it is None."""
    if (value := getattr(scheme, name)) is None:
        return None
    # Beyond these ends nothing changes, except that squares overflow.
    return min(max(check_number(scheme, name, value, least=0, exclusive=True), 1e-100), 1e100)


def _tally(rows: Ints, weights: Floats, size: int, observed: float) -> Floats:
    counts = np.bincount(rows, weights, minlength=size).astype(np.float64)
    # Frequencies that add up to 1 must not pass for a sample of one row.
    return counts * max(np.count_nonzero(counts) / observed, 1)


def _thin(counts: Floats, size: int, rng: np.random.Generator) -> Floats:
    """The counts of `size` evenly spaced draws, or those given if no more rows than that occur."""
    present = np.flatnonzero(counts)
    if len(present) <= size:
        return counts
    order = rng.permutation(present)
    running = np.cumsum(counts[order])
    drawn = np.zeros(len(counts))
    drawn[order] = np.diff(np.floor(running * (size / running[-1]) + rng.random()), prepend=0)
    return drawn


def dense_rows(encoder: Encoder, table: Table, asker: str) -> Floats:
    """The encoded rows as one array, unless that is too large to hold."""
    if table.n_rows * len(encoder.names) > MOST_DENSE_CELLS:
        raise DataError(
            f"{asker} needs the rows as a dense array, and {table.n_rows:,} x "
            f"{len(encoder.names):,} is above its limit of {MOST_DENSE_CELLS:,} cells. Pass fewer "
            "rows or columns. Discriminator() and RobustClassifier() keep sparse rows sparse."
        )
    return np.ascontiguousarray(encoder.dense(table))


def fit_row_features(features: object, samples: Samples, asker: str) -> Features:
    """Fit features of x alone. A column that is empty in one sample counts as empty in both."""
    if not isinstance(features, BaseFeature):
        raise SpecError(
            f"{asker}: features must be a feature such as Linear(['age']) or Moments(2), "
            f"not {describe(features)}. Wrap a function in Feature(fn)."
        )
    fitted = fit_feature(features, as_compared(samples))
    if not all(feature.crossed for feature in fitted):
        raise SpecError(
            f"{asker}: the target rows have no labels, so Label and JointFeature cannot "
            "be balanced. Use features of the rows alone."
        )
    if any(feature.from_user for feature in fitted):
        evaluate = partial(dense_values, fitted)
        for table, _ in samples.parts:
            check_row_by_row(evaluate, table, evaluate(table), f"{asker}'s feature")
    return fitted


def dense_values(features: Features, table: Table) -> Floats:
    return np.hstack([feature.values(table).dense() for feature in features])


def side_by_side(parts: list[Numeric]) -> Numeric:
    if not any(part.is_sparse for part in parts):
        return Numeric.plain(np.hstack([part.dense() for part in parts]))
    stored = sp.hstack([sp.csr_array(part.uncentred()) for part in parts], "csr")
    return replace(Numeric.plain(stored), offset=np.concatenate([part.offset for part in parts]))


def empty_columns(samples: Samples) -> set[Name]:
    """The columns that are wholly blank in one of the samples."""
    tables = [table for table, _ in samples.parts]
    return {name for t in tables for name, n in t.missing_cells().items() if n == t.n_rows}


def as_compared(samples: Samples) -> Samples:
    """The samples, with each of those columns blank in both."""
    if not (empty := empty_columns(samples)):
        return samples
    source, target = (emptied(table, empty) for table, _ in samples.parts)
    return replace(samples, source=source, target=target)


def compared_columns(samples: Samples) -> list[Name]:
    empty = empty_columns(samples)
    return [name for name in samples.columns() if name not in empty]


def emptied(table: Table, names: Collection[Name]) -> Table:
    """The table with every cell of some columns missing. A user's function sees no change."""
    columns, size = dict(table.items()), table.n_rows
    for name in names:
        if isinstance(column := columns[name], Categories):
            columns[name] = replace(column, codes=np.full(size, -1))
        else:
            columns[name] = np.full(size, np.nan)
    return Table(table.names, size, lambda: table.native, columns=columns)
