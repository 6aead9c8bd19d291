"""Cross-validation folds, as the share of each source row's weight that is trained on or held out.

Drawn folds depend on neither the order of rows or columns, the columns' units nor any names,
and treat a weight of 2 as a repeated row.
"""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from .._base.arrays import Bools, Floats, Ints, Name, totals
from .._base.checks import check_count
from .._base.declaration import describe
from .._base.errors import SpecError
from .distinct import content_form, row_ranks
from .samples import Samples
from .together import matched_blocks, named_blocks

MOST_DISTINCT = 10_000  # more rows would cost time and hardly change the choice
_COMMON = 0.01
_LARGEST_BLOCK = 0.6  # of the rows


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
    distinct: Ints  # each source row's number among the distinct labelled rows
    columns: tuple[Name, ...]  # in the order that their content decides
    n_blocks: int  # the units that were dealt
    used: float = 1.0  # the share of the sample that takes part


@dataclass(frozen=True, eq=False)
class _Units:
    """The distinct labelled rows, in an order that their content decides."""

    distinct: Ints  # each source row's number among them
    columns: tuple[Name, ...]
    labels: Ints
    counts: Floats
    is_cell: Bools  # whether its copies are dealt one by one, as those of a table's cell are
    blocks: Ints | None  # equal for those that must share a fold

    @classmethod
    def of(cls, samples: Samples) -> "_Units":
        form = content_form(samples.source.select(samples.columns()), samples.weights)
        rows, labels, weights = row_ranks(form), samples.labels.codes, samples.weights
        labels = np.unique(labels, return_inverse=True)[1]
        if not samples.labels.outcome.is_ordered:
            labels = _by_content(labels, rows, weights)
        distinct = np.unique(labels * len(rows) + rows, return_inverse=True)[1]
        if (blocks := named_blocks(samples)) is not None:
            blocks = _by_content(blocks, distinct, weights)
            distinct = np.unique(distinct * len(rows) + blocks, return_inverse=True)[1]
        first = np.unique(distinct, return_index=True)[1]
        # Only frequencies are copies. Rounding undoes the division that gave them.
        counts = totals(distinct, samples.frequencies).round(9)
        # Copies of a row stay together, or a large weight would reward learning rows by heart. But
        # a row that is common, or has several labels, may be a cell of a discrete table. It will be
        # met again, and held out whole it would make a predictable label look like noise.
        is_common = counts > _COMMON * counts.sum() * (1 + 1e-9)
        is_cell = (is_common | (np.bincount(rows[first])[rows[first]] > 1)) & (counts >= 2)
        if blocks is None:
            own = np.unique(rows, return_index=True)[1]
            is_split = np.bincount(rows[first], 1 + is_cell) > 1
            blocks = matched_blocks(samples, form.names, own, totals(rows, weights), is_split)
            blocks = None if blocks is None else _by_content(blocks[rows], distinct, weights)
        blocks = None if blocks is None else blocks[first]
        return cls(distinct, form.names, labels[first], counts, is_cell, blocks)

    def held_out(self, n_folds: int, seed: int, most: int) -> Floats:
        """The share of each that each fold holds out. At most `most` take part."""
        rng = np.random.default_rng(seed)
        shares, order = deal(self.labels, n_folds, rng, most)
        if self.blocks is None:
            cells = order[self.is_cell[order]]
            shares[:, cells] = deal_copies(self.counts[cells], n_folds, rng)
            return shares
        means = totals(self.blocks, self.counts * self.labels) / totals(self.blocks, self.counts)
        return deal(means.round(9), n_folds, rng)[0][:, self.blocks] * shares.sum(axis=0)


def _by_content(codes: Ints, rows: Ints, weights: Floats) -> Ints:
    """Number classes or blocks by the rows that they hold, so that their names change no fold."""
    codes = np.unique(codes, return_inverse=True)[1]
    return np.bincount(codes, weights * np.sqrt(rows + 2.0)).argsort().argsort()[codes]


def make_folds(cv: Any, samples: Samples, seed: int, most: int | None = None) -> Folds:
    """The folds that `cv` asks for. A number of them is drawn, and keeps each block whole."""
    units: _Units = samples.once(_Units, lambda: _Units.of(samples))
    distinct, count = units.distinct, len(units.counts)
    # If weights were scaled to add up to 1, the sample is still as large as its distinct rows.
    size = float(samples.weights.sum() * max(count / samples.frequencies.sum(), 1))
    n_blocks = count if units.blocks is None else units.blocks.max() + 1
    facts = size, distinct, units.columns, n_blocks
    if not isinstance(cv, numbers.Number):
        trained, held_out = _given_splits(cv, samples)
        return Folds(trained, held_out, *facts)
    n_folds = check_count("Cross-validation", "cv", cv, least=2)
    shares = units.held_out(n_folds, seed, most or MOST_DISTINCT)
    taking_part = shares.sum(axis=0)
    used = float(np.average(taking_part[distinct], weights=samples.weights))
    trained, held_out = (list(each.take(distinct, 1)) for each in (taking_part - shares, shares))
    return Folds(trained, held_out, *facts, used)


def with_splits(samples: Samples, cv: Any) -> tuple[Samples, Any]:
    """Samples whose every fold respects a user's splits, and a `cv` that repeats those."""
    if cv is None or isinstance(cv, numbers.Number):
        return samples, cv
    pairs = list(zip(*_given_splits(cv, samples), strict=True))
    roles = np.transpose([(trained > 0) + 2 * (held > 0) for trained, held in pairs])
    splits = np.unique(roles, axis=0, return_inverse=True)[1].ravel()
    if (groups := samples.groups) is not None and any(
        np.intersect1d(groups[trained > 0], groups[held > 0]).size for trained, held in pairs
    ):
        raise SpecError(
            f"cv={describe(cv)} puts rows of one group on both sides of a split. Pass a number of "
            "folds, or a splitter such as GroupKFold()."
        )
    rows = np.arange(samples.given.n_rows)[samples.kept_rows]
    listed = [tuple(rows.repeat(side.astype(np.intp)) for side in pair) for pair in pairs]
    # With most rows in one block, as under a single split, a fold would train on too few.
    binds = np.bincount(splits).max() <= _LARGEST_BLOCK * len(splits)
    return replace(samples, splits=splits if binds else None), listed


def _given_splits(cv: Any, samples: Samples) -> tuple[list[Floats], list[Floats]]:
    """A splitter sees the rows as they were passed, with those of zero weight."""
    n_rows, kept = samples.given.n_rows, samples.kept_rows
    labels, groups = np.zeros(n_rows, dtype=samples.labels.codes.dtype), None
    labels[kept] = samples.labels.codes
    if samples.groups is not None:
        groups = np.zeros(n_rows, np.intp)
        groups[kept] = samples.groups

    def share(rows: Any) -> Floats:
        return np.bincount(np.arange(n_rows)[rows], minlength=n_rows)[kept].astype(np.float64)

    try:
        splits = check_cv(cv, labels, classifier=True).split(np.zeros((n_rows, 1)), labels, groups)
        pairs = [(share(trained), share(held_out)) for trained, held_out in splits]
    except (IndexError, TypeError, ValueError) as error:
        raise SpecError(
            f"cv={describe(cv)} cannot split these rows ({error}). Pass a number "
            "of folds, a scikit-learn splitter, or a list of (train, test) row numbers. A "
            "splitter such as GroupKFold() needs fit(..., groups=)."
        ) from error
    if not any(trained.any() and held_out.any() for trained, held_out in pairs):
        raise SpecError(
            "cv gives no split with rows on both sides. A generator is used up "
            "by one fit, so pass a list."
        )
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
