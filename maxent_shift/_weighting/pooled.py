"""The distinct rows of both samples, sorted, each with its count in either.

A scheme that works on these cannot depend on row order, or tell a weight of 2 from a repeat.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Bools, Floats, Ints, Rows
from .._base.errors import DataError
from .._data.distinct import distinct_rows
from .._data.encoder import Encoder
from .._data.samples import Samples
from .._data.table import Table, stack

N_FOLDS = 5
_COMMON_SHARE = 0.01
MOST_CELLS = 200_000_000


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each distinct row occurs in the source and in the target. Either may be 0."""

    source: Floats
    target: Floats

    def __getitem__(self, rows: Rows) -> Counts:
        return Counts(self.source[rows], self.target[rows])

    @property
    def present(self) -> Ints:
        return np.flatnonzero(self.source + self.target)

    def shares(self) -> Counts:
        """Each sample's counts, scaled to add up to 1."""
        return Counts(self.source / self.source.sum(), self.target / self.target.sum())

    @property
    def luck(self) -> float:
        """A fall in held-out `loss` that the best of several fits can show without any shift."""
        return float(1 / self.source.sum() + 1 / self.target.sum()) / 2

    def folds(self, rng: np.random.Generator) -> list[tuple[Counts, Counts]]:
        """The counts to train on and those held out, for each fold; none if rows are too few.

        Copies of a row stay together, or a model would be tested on what it has seen. A common
        row is a value of discrete data that new rows will show too, so it is shared out.
        """
        order = rng.permutation(len(self.source))
        kind = np.sign(self.source) - np.sign(self.target)
        order = order[np.argsort(kind[order], kind="stable")]
        home = np.zeros((N_FOLDS, len(order)))
        home[np.arange(len(order)) % N_FOLDS, order] = 1
        common = is_common(self.source) | is_common(self.target)
        source, target = home * self.source, home * self.target
        for held, counts in ((source, self.source), (target, self.target)):
            whole = np.clip(np.round(counts[common]), 1, 1e15).astype(np.int64)
            drawn = rng.multinomial(whole, np.full(N_FOLDS, 1 / N_FOLDS))
            held[:, common] = drawn.T * (counts[common] / whole)
        if min(source.any(axis=1).sum(), target.any(axis=1).sum()) < 2:
            return []
        others = 1 - np.eye(N_FOLDS)
        folds = zip(
            map(Counts, others @ source, others @ target), map(Counts, source, target), strict=True
        )
        return [(train, test) for train, test in folds if len(test.present)]

    def thinned(self, size: int, rng: np.random.Generator) -> tuple[Ints, Counts]:
        """At most `size` distinct rows of each sample, and their counts."""
        counts = Counts(thin(self.source, size, rng), thin(self.target, size, rng))
        return counts.present, counts[counts.present]

    def loss(self, log_ratio: Floats, whole: Counts) -> Floats:
        """These rows' part of the log loss in telling the samples apart by a log ratio.

        The true ratio minimises it, and unlike a squared error it is not ruled by a few rows.
        The last axis of `log_ratio` runs over the rows.
        """
        source, target = self.source / whole.source.sum(), self.target / whole.target.sum()
        as_target = np.maximum(log_ratio, 0) + np.log1p(np.exp(-np.abs(log_ratio)))
        return (as_target @ (source + target) - log_ratio @ source) / 2


@dataclass(frozen=True, eq=False)
class Pooled:
    table: Table
    counts: Counts
    source_rows: Ints  # where each row of `Samples.source` lies in `table`
    target_rows: Ints

    @classmethod
    def of(cls, samples: Samples, asker: str) -> Pooled:
        both = stack(samples.source, samples.required_target(asker))
        first, ranks = distinct_rows(both)
        ours, theirs = np.split(ranks, [samples.source.n_rows])
        source = np.bincount(ours, samples.weights, minlength=len(first)).astype(np.float64)
        target = np.bincount(theirs, minlength=len(first)).astype(np.float64)
        # Weights that add up to 1 must not pass for a sample of one row.
        source *= max(np.count_nonzero(source) / source.sum(), 1)
        return cls(both.take(first), Counts(source, target), ours, theirs)


def is_common(counts: Floats) -> Bools:
    return (counts >= N_FOLDS) & (counts > _COMMON_SHARE * counts.sum())


def thin(counts: Floats, size: int, rng: np.random.Generator) -> Floats:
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
    if table.n_rows * len(encoder.names) > MOST_CELLS:
        raise DataError(
            f"{asker} needs the rows as a dense array, and {table.n_rows:,} x "
            f"{len(encoder.names):,} is above its limit of {MOST_CELLS:,} cells. Pass fewer rows "
            "or columns. Discriminator() and RobustClassifier() keep sparse rows sparse."
        )
    return np.ascontiguousarray(encoder.dense(table))
