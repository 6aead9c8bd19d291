"""The ratio of two Gaussian densities, one fitted to each sample."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.errors import DataError
from .._base.records import record
from .._data.encoder import Encoder
from .._data.table import Table
from .base import DEFAULT_CLIP, Clip
from .builtin import PooledWeighting
from .pooled import Counts, Pooled, by_blocks

_POOLINGS = (0.0, 0.1, 0.3, 0.6, 0.85, 1.0)
_SHRINKAGES = (0.0, 0.01, 0.1, 0.5, 1.0)
_LEAST_VARIANCE = 1e-8  # of a standardised column; keeps collinear columns usable
_TUNING_ROWS = 10_000
_MOST_COLUMNS = 1_000


@record("gaussian")
@dataclass(frozen=True, eq=False)
class Gaussian:
    mean: Floats
    factor: Floats  # the covariance's lower Cholesky factor

    def whitened(self, points: Floats) -> Floats:
        centred = (points - self.mean).T
        return solve_triangular(self.factor, centred, lower=True, check_finite=False).T

    @property
    def log_peak(self) -> float:
        return float(-np.log(np.diag(self.factor)).sum() - len(self.mean) / 2 * np.log(2 * np.pi))

    def logpdf(self, points: Floats) -> Floats:
        white = self.whitened(points)
        return self.log_peak - np.einsum("ij,ij->i", white, white) / 2


@record("gaussian_ratio")
@dataclass(frozen=True, eq=False)
class GaussianRatio:
    encoder: Encoder
    source: Gaussian
    target: Gaussian

    def log_source_over_target(self, table: Table) -> Floats:
        return by_blocks(
            lambda x: self.source.logpdf(x) - self.target.logpdf(x), self.encoder, table
        )

    def log_target_density(self, table: Table) -> Floats:
        return density_in_own_units(self.target.logpdf, self.encoder, table)


def density_in_own_units(
    logpdf: Callable[[Floats], Floats], encoder: Encoder, table: Table, width: int = 0
) -> Floats:
    """A log density of the standardised columns, as one of the columns as they were passed."""
    if encoder.columns != table.names or encoder.is_indicator.any():
        raise NotImplementedError("A density needs numeric columns, none of them constant.")
    return by_blocks(logpdf, encoder, table, width) - np.log(encoder.spread).sum()


class GaussianFit(PooledWeighting):
    """Fits a Gaussian to each sample, and takes the ratio of the two.

    The covariances are regularised as in Friedman, "Regularized Discriminant Analysis". With
    `pooling=0, shrinkage=0` they are the maximum-likelihood estimates.

    Args:
        pooling: From 0 to 1: how far each covariance moves to the mean of the two. None chooses
            it on held-out rows.
        shrinkage: From 0 to 1: how far it then moves to that mean's diagonal. None chooses it.
        random_state: Seeds the folds.
    """

    def __init__(
        self,
        *,
        pooling: float | None = None,
        shrinkage: float | None = None,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.pooling = pooling
        self.shrinkage = shrinkage
        self.random_state = random_state

    def _compare(self, pooled: Pooled) -> GaussianRatio:
        poolings = self._candidates("pooling", _POOLINGS)
        shrinkages = self._candidates("shrinkage", _SHRINKAGES)
        return GaussianRatio(pooled.encoder, *fit_gaussians(pooled, poolings, shrinkages))

    def _candidates(self, name: str, grid: Sequence[float]) -> Sequence[float]:
        value = getattr(self, name)
        return grid if value is None else [check_number(self, name, value, least=0, most=1)]


def fit_gaussians(
    pooled: Pooled, poolings: Sequence[float] = _POOLINGS, shrinkages: Sequence[float] = _SHRINKAGES
) -> tuple[Gaussian, Gaussian]:
    """The source's and the target's, regularised as best tells held-out rows apart."""
    if (width := len(pooled.encoder.names)) > _MOST_COLUMNS:
        raise DataError(
            f"{pooled.asker} estimates covariances, and takes at most {_MOST_COLUMNS:,} encoded "
            f"columns; these rows have {width:,}. Pass fewer, or use Discriminator()."
        )
    points, counts, rng = pooled.points, pooled.counts, pooled.rng
    # Strongest first, which is then the choice where there are too few rows for any fold.
    settings = list(itertools.product(poolings, shrinkages))[::-1]
    losses = np.zeros(len(settings))
    if len(settings) > 1:
        rows, few = counts.thinned(_TUNING_ROWS, rng)
        for train, test in few.folds(rng):
            moments = _Moments(points[rows], train)
            held, held_counts = points[rows[test.present]], test[test.present]
            for index, setting in enumerate(settings):
                source, target = moments.gaussians(*setting)
                losses[index] += held_counts.loss(source.logpdf(held) - target.logpdf(held), few)
    return _Moments(points, counts).gaussians(*settings[int(np.argmin(losses.round(10)))])


class _Moments:
    """Each sample's mean and covariance."""

    def __init__(self, points: Floats, counts: Counts) -> None:
        self.means, self.covariances = [], []
        shares = counts.shares()
        for share in (shares.source, shares.target):
            mean, rows = share @ points, np.flatnonzero(share)
            scaled = (points[rows] - mean) * np.sqrt(share[rows, None])
            self.means.append(mean)
            self.covariances.append(scaled.T @ scaled)

    def gaussians(self, pooling: float, shrinkage: float) -> tuple[Gaussian, Gaussian]:
        common = (self.covariances[0] + self.covariances[1]) / 2
        diagonal = np.diag(shrinkage * np.diag(common) + _LEAST_VARIANCE)

        def regularised(mean: Floats, own: Floats) -> Gaussian:
            pooled = (1 - pooling) * own + pooling * common
            return Gaussian(mean, cholesky((1 - shrinkage) * pooled + diagonal, lower=True))

        source, target = map(regularised, self.means, self.covariances)
        return source, target
