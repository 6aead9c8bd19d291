"""The rows that a learner is cross-fitted on, and the model that it gives back.

A learner is a function from `Training` to a `LearnedModel` and its out-of-fold predictions.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base.arrays import Floats, Ints, Name, totals
from .._data.table import Table
from .._features.kernel import blocks_of
from .._outcomes.base import Outcome
from .._samples.distinct import distinct_rows
from .._samples.folds import make_folds
from .._samples.numeric import Numeric
from .._samples.samples import Samples

_MOST_ROWS, _MOST_CELLS = 200_000, 1_000_000  # distinct rows, and those times classes
_MOST_AVERAGED = 50_000  # target rows
_MANY_COLUMNS = 1000
_COMMON, _TOO_RARE = 0.1, 0.001  # the share of rows in which a column is not 0


class LearnedModel:
    """A record that gives the mean of its folds' natural parameters for any rows."""

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Training:
    """Distinct labelled rows, in an order that their content decides, as are their columns.

    So row order, column order and units change nothing, and a weight of 2 is a repeated row.
    """

    samples: Samples
    outcome: Outcome
    table: Table
    columns: tuple[Name, ...]
    labels: np.ndarray  # as the outcome codes them
    y: np.ndarray  # the labels, as the user gave them
    weights: Floats  # they add up to the sample's size, if every row takes part
    held_out: Floats  # each fold's share of each row
    places: Ints  # where each source row lies in `table`, or -1 if it takes no part
    seed: int

    @classmethod
    def of(cls, samples: Samples, n_folds: int, seed: int) -> Training:
        samples, outcome = samples.pooling(labelled=True), samples.labels.outcome
        most = min(_MOST_ROWS, _MOST_CELLS // len(outcome.names))
        folds = make_folds(n_folds, samples, seed, most)
        _, first = np.unique(folds.distinct, return_index=True)
        shares = np.array([held[first] for held in folds.held_out if held.any()])
        weights = totals(folds.distinct, samples.weights)
        weights *= folds.sample_size / weights.sum()
        used = shares.any(axis=0)
        places, rows = np.where(used, used.cumsum() - 1, -1)[folds.distinct], first[used]
        table, labels = samples.source.take(rows), samples.labels.codes[rows]
        columns, weights = folds.columns, weights[used]
        y, held_out = samples.labels.values[rows], shares[:, used]
        return cls(samples, outcome, table, columns, labels, y, weights, held_out, places, seed)

    @cached_property
    def target(self) -> tuple[Table, Floats]:
        """The rows to average predictions over, and their weights. Too many are thinned evenly."""
        table, weights = self.samples.parts[-1]
        if table.n_rows <= _MOST_AVERAGED:
            return table, weights
        first, ranks = distinct_rows(table, self.columns)
        if len(first) <= _MOST_AVERAGED:
            return table.take(first), totals(ranks, weights)
        steps = (np.arange(_MOST_AVERAGED) + 0.4137) / _MOST_AVERAGED * weights.sum()
        chosen = first[np.bincount(ranks, weights).cumsum().searchsorted(steps)]
        return table.take(chosen), np.ones(_MOST_AVERAGED)

    def on_source(self, model: LearnedModel, out_of_fold: Floats) -> Floats:
        """Natural parameters for every source row, from the models that did not see it."""
        eta = out_of_fold[:, self.places]
        if len(unseen := np.flatnonzero(self.places < 0)):
            eta[:, unseen] = model.eta(self.samples.source.take(unseen), self.outcome)
        return eta


def usable_columns(encoded: Numeric) -> Ints:
    """The encoded columns that are worth searching one by one.

    Of very many, those are all the common ones, and then the fullest. Trees would spend hundreds of
    rounds on the rarest, which a linear model learns at once.
    """
    if encoded.width <= _MANY_COLUMNS:
        return np.arange(encoded.width)
    blocks = (encoded.take(rows).uncentred() for rows in blocks_of(encoded))
    shares = np.sum([(block != 0).sum(axis=0) for block in blocks], axis=0) / encoded.n_rows
    count = max(np.sum(shares > _COMMON), min(np.sum(shares > _TOO_RARE), _MANY_COLUMNS))
    return np.sort(np.argsort(-shares, kind="stable")[:count])
