"""The distinct rows of both samples, sorted, each with its count in either.

A scheme that works on these cannot depend on row order, or tell a weight of 2 from a repeat.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats, Ints
from .._table.distinct import distinct_rows
from .._table.samples import Samples
from .._table.table import Table, stack

N_FOLDS = 5
_COMMON_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Pooled:
    table: Table
    source: Floats  # how often each row occurs in the source; 0 for a row of the target alone
    target: Floats
    source_rows: Ints  # where each row of `Samples.source` lies in `table`

    @classmethod
    def of(cls, samples: Samples, asker: str) -> Pooled:
        both = stack(samples.source, samples.required_target(asker))
        first, ranks = distinct_rows(both)
        ours, theirs = np.split(ranks, [samples.source.n_rows])
        source = np.bincount(ours, samples.weights, minlength=len(first))
        target = np.bincount(theirs, minlength=len(first)).astype(np.float64)
        return cls(both.take(first), source, target, ours)

    def folds(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The source and target counts that each fold holds out, one line for each fold.

        Copies of a row stay together, or a model would be tested on what it has seen. A common
        row is a value of discrete data that new rows will show too, so it is shared out.
        """
        order = rng.permutation(self.table.n_rows)
        kind = np.sign(self.source) - np.sign(self.target)
        order = order[np.argsort(kind[order], kind="stable")]
        home = np.zeros((N_FOLDS, len(order)))
        home[np.arange(len(order)) % N_FOLDS, order] = 1
        common = _is_common(self.source) | _is_common(self.target)
        source, target = home * self.source, home * self.target
        for held, counts in ((source, self.source), (target, self.target)):
            whole = np.clip(np.round(counts[common]), 1, 1e15).astype(np.int64)
            drawn = rng.multinomial(whole, np.full(N_FOLDS, 1 / N_FOLDS))
            held[:, common] = drawn.T * (counts[common] / whole)
        return source, target


def _is_common(counts: Floats) -> np.ndarray:
    return (counts >= N_FOLDS) & (counts > _COMMON_SHARE * counts.sum())
