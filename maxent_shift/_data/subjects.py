"""Rows that belong together, such as one patient's visits. Folds must keep them together.

Otherwise a flexible model recognises the subject, and looks far better held out than it will on the
target. The sign is a column whose values recur among the source rows, but are new in the target.
"""

from collections.abc import Sequence

import numpy as np

from .._base.arrays import Ints, Name
from .column import Categories, Column
from .table import Table, at_most

_LEAST_EXCESS = 0.3  # the share of rows whose value recurs, less that of target rows who share one
_LARGEST = 0.1  # of the rows, for one subject
_MOST_TARGET_ROWS = 10_000


def subjects_of(source: Table, target: Table | None, names: Sequence[Name]) -> Ints | None:
    """Each distinct source row's subject, numbered as they first appear, if a column shows any."""
    if target is None or source.is_sparse:
        return None
    target = target.take(at_most(_MOST_TARGET_ROWS, target.n_rows))
    best, found = _LEAST_EXCESS, None
    for name in names:
        ours, theirs = _comparable(source.column(name), target.column(name))
        values, first, codes, counts = np.unique(
            ours, return_index=True, return_inverse=True, return_counts=True, equal_nan=False
        )
        recurring = np.mean(counts[codes] > 1) * (counts.max() <= _LARGEST * len(ours))
        if recurring > best and (excess := recurring - np.isin(theirs, values).mean()) > best:
            best, found = excess, first.argsort().argsort()[codes]
    return found


def _comparable(ours: Column, theirs: Column) -> tuple[np.ndarray, np.ndarray]:
    if not (isinstance(ours, Categories) and isinstance(theirs, Categories)):
        return np.asarray(ours), np.asarray(theirs)
    return np.where(ours.codes < 0, np.nan, ours.codes), theirs.recoded(ours.levels)
