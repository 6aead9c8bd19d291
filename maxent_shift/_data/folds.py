"""Cross-validation folds, as the share of each source row's weight that is trained on or held out.

Drawn folds depend on neither the order of rows or columns, the columns' units nor any names,
and treat a weight of 2 as a repeated row.
"""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from .._base.arrays import Floats, Ints, Name
from .._base.checks import check_count
from .._base.declaration import describe
from .._base.errors import SpecError
from .distinct import content_order, row_ranks
from .samples import Samples
from .subjects import subjects_of
from .table import Table

MOST_DISTINCT = 10_000  # more rows would cost time and hardly change the choice
_COMMON = 0.01


def deal(
    strata: np.ndarray, n_folds: int, rng: np.random.Generator, most: int | None = None
) -> tuple[Floats, Ints]:
    """Deal at most `most` shuffled rows round the folds, one stratum after another.

    Gives each fold's share of each row, 0 or 1, and the rows in the order dealt.
    """
    order = rng.permutation(len(strata))[:most]
    order = order[np.argsort(strata[order], kind="stable")]
    shares = np.zeros((n_folds, len(strata)))
    shares[np.arange(len(order)) % n_folds, order] = 1
    return shares, order


def deal_copies(counts: Floats, n_folds: int, rng: np.random.Generator) -> Floats:
    """Each fold's share of rows whose copies go to the folds one by one."""
    copies = np.clip(np.round(counts), 1, 1e15).astype(np.int64)
    return rng.multinomial(copies, np.full(n_folds, 1 / n_folds)).T / copies


@dataclass(frozen=True, eq=False)
class Folds:
    """For each fold, a share from 0 to 1 of every source row."""

    trained: list[Floats]
    held_out: list[Floats]
    sample_size: float
    groups: Ints  # each source row's number among the distinct labelled rows
    columns: list[Name]  # in the order that their content decides
    used: float = 1.0  # the share of the sample that takes part


def make_folds(
    cv: Any,
    samples: Samples,
    table: Table,
    seed: int,
    most: int | None = None,
    *,
    by_subject: bool = False,
) -> Folds:
    """The folds that `cv` asks for. `table` holds the columns that tell source rows apart."""
    rows = row_ranks(table, columns := content_order(table, samples.weights))
    labels = samples.labels.codes
    if samples.labels.are_classes:  # put in order by their rows, since names may sort either way
        keys = np.bincount(labels, samples.weights * np.sqrt(rows + 2.0))
        labels = keys.argsort().argsort()[labels]
    else:
        labels = np.unique(labels, return_inverse=True)[1]
    _, first, groups = np.unique(labels * len(rows) + rows, return_index=True, return_inverse=True)
    # Weights scaled to add up to 1 should not pass for a single row.
    size = float(samples.weights.sum() * max(len(first) / samples.frequencies.sum(), 1))
    if not isinstance(cv, numbers.Number):
        return Folds(*_given_splits(cv, samples), size, groups, columns)
    n_folds = check_count("Cross-validation", "cv", cv, least=2)
    # Only frequencies are copies. Rounding undoes the division that gave them.
    counts = np.bincount(groups, samples.frequencies).round(9).astype(np.float64)
    shares = _held_out_shares(
        rows[first], labels[first], counts, n_folds, seed, most or MOST_DISTINCT
    )
    taking_part = shares.sum(axis=0)
    if by_subject:
        some = np.flatnonzero(taking_part)
        names = list(dict.fromkeys([*columns, *samples.source.names]))
        subjects = subjects_of(samples.source.take(first[some]), samples.target, names)
        if subjects is not None:
            dealt, _ = deal(np.zeros(subjects.max() + 1), n_folds, np.random.default_rng(seed))
            shares[:, some] = dealt[:, subjects]
    used = float(np.average(taking_part[groups], weights=samples.weights))
    trained, held_out = (list(each.take(groups, 1)) for each in (taking_part - shares, shares))
    return Folds(trained, held_out, size, groups, columns, used)


def _held_out_shares(
    rows: Ints, labels: Ints, counts: Floats, n_folds: int, seed: int, most: int
) -> Floats:
    """The share of each distinct labelled row that each fold holds out."""
    rng = np.random.default_rng(seed)
    # Copies of a row stay together, or a large weight would reward learning rows by heart. But a
    # row that is common, or has several labels, is a cell of a discrete table. It will be met
    # again, and held out whole it would make a predictable label look like noise.
    is_cell = (counts > _COMMON * counts.sum() * (1 + 1e-9)) | (np.bincount(rows)[rows] > 1)
    is_cell &= counts >= 2
    shares, order = deal(labels, n_folds, rng, most)
    cells = order[is_cell[order]]
    shares[:, cells] = deal_copies(counts[cells], n_folds, rng)
    return shares


def _given_splits(cv: Any, samples: Samples) -> tuple[list[Floats], list[Floats]]:
    """A splitter sees the rows as they were passed, with those of zero weight."""
    n_rows, kept = samples.given.n_rows, samples.kept_rows
    labels = np.zeros(n_rows, dtype=samples.labels.codes.dtype)
    labels[kept] = samples.labels.codes

    def share(rows: Any) -> Floats:
        return np.bincount(np.arange(n_rows)[rows], minlength=n_rows)[kept].astype(np.float64)

    try:
        splits = check_cv(cv, labels, classifier=True).split(np.zeros((n_rows, 1)), labels)
        pairs = [(share(trained), share(held_out)) for trained, held_out in splits]
    except (IndexError, TypeError, ValueError) as error:
        raise SpecError(
            f"cv={describe(cv)} cannot split these rows ({error}). Pass a number "
            "of folds, a scikit-learn splitter, or a list of (train, test) row numbers, such as "
            "list(GroupKFold().split(X, y, groups))."
        ) from error
    if not any(trained.any() and held_out.any() for trained, held_out in pairs):
        raise SpecError(
            "cv gives no split with rows on both sides. A generator is used up "
            "by one fit, so pass a list."
        )
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
