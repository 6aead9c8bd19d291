"""A ratio that treats the columns as independent: the product of one ratio for each.

A column's ratio compares two histograms, over its levels or over narrow bins of its ranks. They are
smoothed by a kernel across the bins, and by adding the same few rows to both samples.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

from .._base.arrays import Floats, Ints, Name
from .._base.blocks import row_blocks
from .._base.checks import check_number
from .._base.errors import SpecError
from .._base.records import record
from .._data.column import Categories, Column, level_name
from .._data.table import Table
from .._samples.encoder import Encoder
from .._samples.samples import Samples
from .base import DEFAULT_CLIP, BaseWeighting, Clip, on_samples
from .pooled import Counts, Pooled
from .ratio import RatioModel, UnitRatio

_BIN_WIDTH = 0.04  # in normal scores, as are the bandwidths
_BANDWIDTHS = (1.0, 0.7, 0.5, 0.35, 0.25, 0.17, 0.12, 0.08, 1e-3)
_ADDED_ROWS = np.array([256.0, 64.0, 16.0, 4.0, 1.0])
_LEAST_PROBABILITY = 1e-100


@record("column_ratio")
class ColumnRatio:
    """One column's log ratio at its levels, or at knots between which it is linear."""

    name: Name
    at: tuple[str, ...] | Floats
    log_ratio: Floats

    def __call__(self, column: Column) -> Floats:
        if isinstance(column, Categories):  # a new level is no evidence either way
            return np.append(self.log_ratio, 0.0)[column.recoded(list(self.at))]
        return np.interp(column, np.asarray(self.at), self.log_ratio)


@record("product_ratio")
class ProductRatio:
    encoder: Encoder
    factors: tuple[ColumnRatio, ...]

    def log_source_over_target(self, table: Table) -> Floats:
        total = np.zeros(table.n_rows)
        for rows in row_blocks(table.n_rows, len(self.encoder.columns)):
            columns = self.encoder.filled(table.take(rows))
            total[rows] = sum(factor(columns[factor.name]) for factor in self.factors)
        return total


class NaiveProduct(BaseWeighting):
    """The product of each column's own ratio, as if the columns were independent.

    Categories use their frequencies, and numbers a kernel estimate on their ranks. Each column's
    smoothing is chosen on held-out rows, and a column that shows no shift is left out. A shift
    that correlated columns share is counted once for each of them.

    Appendix C of Liu and Ziebart, "Robust Classification Under Sample Selection Bias", is
    `NaiveProduct(source_marginals=drawn, clip=(1e-4, 1))`.

    Args:
        source_marginals: `{column: {value: probability}}` for discrete columns whose source
            distribution is known. These are not smoothed: the target's side is its frequencies.
        known_share: The share of those probabilities in the source's side. The rest is the
            source sample's frequencies.
        random_state: Seeds the folds.

    Examples:
        >>> weights = ms.NaiveProduct().fit(X, X_target=X_target).importance_weights_
    """

    def __init__(
        self,
        *,
        source_marginals: Mapping[Any, Mapping[Any, float]] | None = None,
        known_share: float = 0.5,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.source_marginals = source_marginals
        self.known_share = known_share
        self.random_state = random_state

    @on_samples
    def estimate(self, samples: Samples) -> RatioModel:
        if not (pooled := Pooled(samples, self)).encoder.columns:
            return UnitRatio()
        known_share = check_number(self, "known_share", self.known_share, least=0, most=1)
        known, encoder = self._known(pooled.samples.source), pooled.encoder
        folds = [fold[1:] for fold in pooled.counts.folds(pooled.rng)]
        # The more columns, the more that one of them can gain by chance.
        least = pooled.counts.chance_gain * (1 + np.log(len(encoder.columns)) / 2)
        factors = []
        for name, column in encoder.filled(pooled.table).items():
            if name in known:
                factors.append(_known_factor(name, column, pooled.counts, known[name], known_share))
            elif factor := _smoothed_factor(name, column, pooled.counts, folds, least):
                factors.append(factor)
        return ProductRatio(encoder, tuple(factors))

    def _known(self, source: Table) -> dict[Name, dict[Any, float]]:
        marginals = {} if self.source_marginals is None else self.source_marginals
        try:
            given = {c: {v: float(p) for v, p in m.items()} for c, m in marginals.items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise SpecError(
                "NaiveProduct: source_marginals must be {column: {value: probability}}."
            ) from error
        for column, marginal in given.items():
            chances = np.array(list(marginal.values()))
            if not ((chances >= 0).all() and abs(chances.sum() - 1) < 1e-6):
                raise SpecError(
                    f"NaiveProduct: the source_marginals of column {column!r} must be at least 0 "
                    f"and add up to 1; they add up to {chances.sum():g}."
                )
        names = source.resolve(list(given), "NaiveProduct's source_marginals")
        return dict(zip(names, given.values(), strict=True))


def _tally(bins: Ints, size: int, counts: Counts) -> Counts:
    return Counts(*(np.bincount(bins, own, size).astype(np.float64) for own in counts))


def _known_factor(
    name: Name, column: Column, counts: Counts, marginal: dict[Any, float], known_share: float
) -> ColumnRatio:
    at: Any
    if isinstance(column, Categories):
        at, bins = column.levels, column.codes
        marginal = {level_name(value): chance for value, chance in marginal.items()}
    else:
        at, bins = np.unique(column, return_inverse=True)
    shares = _tally(bins, len(at), counts).shares()
    if unlisted := [at[i] for i in np.flatnonzero(shares.source) if at[i] not in marginal]:
        raise SpecError(
            f"NaiveProduct: column {name!r} has the value {level_name(unlisted[0])!r} in the "
            "source rows, which its source_marginals lack. List every value."
        )
    known = np.array([marginal.get(value, 0.0) for value in at])
    source = known_share * known + (1 - known_share) * shares.source
    above, below = np.log(np.maximum([source, shares.target], _LEAST_PROBABILITY))
    return ColumnRatio(name, at, above - below)


def _smoothed_factor(
    name: Name, column: Column, counts: Counts, folds: list[tuple[Ints, Counts]], least: float
) -> ColumnRatio | None:
    """The smoothing that best tells held-out rows apart, or None if none beats chance."""
    at: Any
    if isinstance(column, Categories):
        at, bins, kernels = column.levels, column.codes, None
    else:
        at, bins, scores = _rank_bins(column, counts)
        gaps = (scores[:, None] - scores) / np.array(_BANDWIDTHS)[:, None, None]
        kernels = np.exp(-np.minimum(gaps**2 / 2, 700))
    whole = _tally(bins, len(at), counts)
    gains: Any = 0.0
    for rows, held in folds:
        test = _tally(bins[rows], len(at), held)
        train = Counts(*np.maximum(np.subtract([*whole], [*test]), 0))
        gains += test.loss(np.zeros(len(at)), whole) - test.loss(_log_ratios(train, kernels), whole)
    best = np.unravel_index(np.argmax(np.round(gains, 10)), np.shape(gains))
    if np.max(gains) < least:
        return None
    return ColumnRatio(name, at, _log_ratios(whole, kernels)[best])


def _rank_bins(values: Floats, counts: Counts) -> tuple[Floats, Ints, Floats]:
    """Narrow bins of the values' normal scores: their mean values, each row's bin, their scores."""
    distinct, which = np.unique(values, return_inverse=True)
    masses = np.bincount(which, counts.mixture)
    scores = ndtri(np.clip(np.cumsum(masses) - masses / 2, 1e-9, 1 - 1e-9))
    steps, first, bins = np.unique(np.round(scores / _BIN_WIDTH), True, True)
    # Offsets from each bin's first value keep a lone value exact.
    offsets = np.bincount(bins, masses * (distinct - distinct[first][bins]))
    return distinct[first] + offsets / np.bincount(bins, masses), bins[which], steps * _BIN_WIDTH


def _log_ratios(counts: Counts, kernels: Floats | None) -> Floats:
    """The log ratio in each bin, for each number of added rows and each kernel."""
    source, target = (own[None] if kernels is None else kernels @ own for own in counts.shares())
    added = _ADDED_ROWS[:, None, None] / min(counts.source.sum(), counts.target.sum())
    common = added * (source + target) / 2 + _LEAST_PROBABILITY
    return np.log((source + common) / (target + common))
