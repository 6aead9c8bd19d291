"""Appendix C of Liu and Ziebart, "Robust Classification Under Sample Selection Bias"."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints, Name
from .._base.checks import check_count, check_flag, check_number
from .._base.errors import DataError
from .._data.column import Categories, Column
from .._data.reading import read_table
from .._data.schema import Schema
from .._outcomes.classes import read_labels
from .._weighting.known import KnownDensities
from ._sample import ShiftedSample, seeded

_PAPER_CLIP = (1e-4, 1.0)


def _levels(column: Column, most: int) -> Any:
    """A column's categories, or for numbers where each level but the first begins."""
    if isinstance(column, Categories):
        return column.levels
    values = column[~np.isnan(column)]
    if len(starts := np.unique(values)) > most:
        starts = np.unique(np.quantile(values, np.arange(most) / most, method="higher"))
    return starts[1:]


def _codes(column: Column, levels: Any) -> Ints:
    """Each row's level. Two more codes follow the levels: a missing cell, and a new category."""
    missing = len(levels) + 1
    if isinstance(column, Categories):
        return column.recoded(levels, missing=missing, unknown=missing + 1)
    return np.where(np.isnan(column), missing, np.searchsorted(levels, column, "right"))


@dataclass(frozen=True, eq=False, repr=False)
class IndependentColumns:
    """A distribution over rows: the product of one chance for each column's level."""

    schema: Schema
    levels: Mapping[Name, Any]
    chances: Sequence[Floats]

    def logpdf(self, X: Any) -> Floats:
        columns = self.schema.read(X, "X").items()
        return _log_product(self.chances, [_codes(c, self.levels[name]) for name, c in columns])

    def __repr__(self) -> str:
        return f"<{len(self.levels)} independent columns>"


def biased_sample(
    X: Any,
    y: Any,
    *,
    n_source: int = 100,
    n_target: int | None = None,
    biased_target: bool = False,
    known_share: float = 0.5,
    max_levels: int = 12,
    random_state: int | np.random.Generator | None = 0,
) -> ShiftedSample:
    """Draw a biased source sample and a target sample from any table.

    This is Appendix C of Liu and Ziebart, "Robust Classification Under Sample Selection Bias".
    The rows are split at random into halves. Each column's levels get chances from a flat
    Dirichlet distribution, and source rows are drawn from one half, without replacement, in
    proportion to the product of their chances. Labels play no part, so a class can be absent.

    The result's weighting holds the paper's estimates of the two densities, each a product over
    the columns, with their ratio clipped to [1e-4, 1].

    Args:
        X: The rows, which come back in the same type. A missing cell is a level of its own.
        y: Their class labels.
        n_source: How many source rows to draw.
        n_target: How many target rows. None means all of the other half, or `n_source` of them
            if the target is biased.
        biased_target: Draw the target in the same way, with chances of its own (Appendix D).
        known_share: The paper's alpha: the drawn chances' share in a biased sample's density.
            The rest is that sample's frequencies. An unbiased target has its frequencies alone.
        max_levels: A numeric column with more values than this is cut at that many quantiles,
            for the draw and the densities. The rows keep their numbers.
        random_state: Seeds the draws. Under one seed, the source does not depend on the target.
    """
    name = "biased_sample"
    known_share = check_number(name, "known_share", known_share, least=0, most=1)
    max_levels = check_count(name, "max_levels", max_levels, least=2)
    biased_target = check_flag(name, "biased_target", biased_target)
    rng, table = seeded(name, random_state), read_table(X, "X")
    labels = read_labels(y, table.n_rows)
    levels = {key: _levels(column, max_levels) for key, column in table.items()}
    codes = np.array([_codes(column, levels[key]) for key, column in table.items()])

    def draw(half: Ints, argument: str, size: int, biased: bool) -> tuple[Ints, IndependentColumns]:
        if check_count(name, argument, size) > len(half):
            raise DataError(
                f"{name}: {argument} is {size}, but it draws from half of the table, "
                f"{len(half)} rows. Lower it."
            )
        rows, share = half[:size], known_share if biased else 0.0
        drawn = [_flat_dirichlet(*each, rng) for each in zip(codes, levels.values(), strict=True)]
        if biased:
            # The largest Gumbel keys are a draw without replacement, and logs cannot underflow.
            keys = _log_product(drawn, codes[:, half]) + rng.gumbel(size=len(half))
            rows = half[np.argsort(-keys)[:size]]
        chances = [
            share * known + (1 - share) * np.bincount(seen, minlength=len(known)) / size
            for known, seen in zip(drawn, codes[:, rows], strict=True)
        ]
        return np.sort(rows), IndependentColumns(Schema.of(table), levels, chances)

    training, testing = np.array_split(rng.permutation(table.n_rows), 2)
    ours, source = draw(training, "n_source", n_source, True)
    if n_target is None:
        n_target = n_source if biased_target else len(testing)
    theirs, target = draw(testing, "n_target", n_target, biased_target)
    y = labels.classes[labels.codes]
    weighting = KnownDensities(source=source, target=target, clip=_PAPER_CLIP)
    X_source, X_target = table.take(ours).native, table.take(theirs).native
    return ShiftedSample(X_source, y[ours], X_target, y[theirs], weighting)


def _flat_dirichlet(codes: Ints, levels: Any, rng: np.random.Generator) -> Floats:
    chances, present = np.zeros(len(levels) + 3), np.unique(codes)
    chances[present] = rng.dirichlet(np.ones(len(present)))
    return chances


def _log_product(chances: Sequence[Floats], codes: Iterable[Ints]) -> Floats:
    with np.errstate(divide="ignore"):
        return np.sum([np.log(p)[row] for p, row in zip(chances, codes, strict=True)], axis=0)
