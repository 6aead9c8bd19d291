"""The ratio of two Gaussian densities, one fitted to each sample."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.deadline import check_time
from .._base.errors import DataError
from .._base.records import record
from .._data.table import Table
from .._samples.encoder import Encoder
from .base import DEFAULT_CLIP, Clip
from .pooled import Counts, Pooled, PooledWeighting, by_blocks

_POOLINGS = (0.0, 0.1, 0.3, 0.6, 0.85, 1.0)
_SHRINKAGES = (0.0, 0.01, 0.1, 0.5, 1.0)
_LEAST_VARIANCE = 1e-8  # of a standardised column; keeps collinear columns usable
_TUNING_ROWS = 10_000
_MOST_COLUMNS = 1_000


@record("gaussian")
@dataclass(frozen=True, eq=False)
class GaussianDensity:
    mean: Floats
    factor: Floats  # the covariance's lower Cholesky factor
    width = 0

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
class DensityRatio:
    """The ratio of two densities of the standardised columns."""

    encoder: Encoder
    source: Any  # has `logpdf`, and the `width` of that method's temporaries
    target: Any

    def log_source_over_target(self, table: Table) -> Floats:
        def log_ratio(points: Floats) -> Floats:
            return self.source.logpdf(points) - self.target.logpdf(points)

        return by_blocks(log_ratio, self.encoder, table, max(self.source.width, self.target.width))

    def log_target_density(self, table: Table) -> Floats:
        """In the units of the columns as they were passed."""
        if self.encoder.columns != table.names or self.encoder.is_indicator.any():
            raise NotImplementedError("A density needs numeric columns, none of them constant.")
        standard = by_blocks(self.target.logpdf, self.encoder, table, self.target.width)
        return standard - np.log(self.encoder.spread).sum()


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

    def _compare(self, pooled: Pooled) -> DensityRatio:
        poolings = self._candidates("pooling", _POOLINGS)
        shrinkages = self._candidates("shrinkage", _SHRINKAGES)
        return DensityRatio(pooled.encoder, *fit_gaussians(pooled, poolings, shrinkages))

    def _candidates(self, name: str, grid: Sequence[float]) -> Sequence[float]:
        value = getattr(self, name)
        return grid if value is None else [check_number(self, name, value, least=0, most=1)]


def fit_gaussians(
    pooled: Pooled, poolings: Sequence[float] = _POOLINGS, shrinkages: Sequence[float] = _SHRINKAGES
) -> list[GaussianDensity]:
    """The source's and the target's, regularised as best tells held-out rows apart."""
    if (width := len(pooled.encoder.names)) > _MOST_COLUMNS:
        raise DataError(
            f"{pooled.asker} estimates covariances, and takes at most {_MOST_COLUMNS:,} encoded "
            f"columns; these rows have {width:,}. Pass fewer, or use Discriminator()."
        )
    # Strongest first, which is then the choice where there are too few rows for any fold.
    settings = list(itertools.product(poolings, shrinkages))[::-1]
    points, losses = pooled.points, np.zeros(len(settings))
    if len(settings) > 1:
        rows, counts = pooled.thinned(_TUNING_ROWS)
        for train, held, test in counts.folds(pooled.rng):
            moments, unseen = _moments(points[rows], train), points[rows[held]]
            for index, setting in enumerate(settings):
                check_time()
                source, target = _regularised(*moments, *setting)
                losses[index] += test.loss(source.logpdf(unseen) - target.logpdf(unseen), counts)
    return _regularised(*_moments(points, pooled.counts), *settings[losses.round(10).argmin()])


def _moments(points: Floats, counts: Counts) -> tuple[list[Floats], Floats]:
    """Each sample's mean, and each one's covariance."""
    means, covariances = [], []
    for share in counts.shares():
        means.append(share @ points)
        scaled = (points[share > 0] - means[-1]) * np.sqrt(share[share > 0, None])
        covariances.append(scaled.T @ scaled)
    return means, np.array(covariances)


def _regularised(
    means: list[Floats], covariances: Floats, pooling: float, shrinkage: float
) -> list[GaussianDensity]:
    common = covariances.mean(axis=0)
    diagonal = np.diag(shrinkage * np.diag(common) + _LEAST_VARIANCE)
    shrunk = (1 - shrinkage) * ((1 - pooling) * covariances + pooling * common) + diagonal
    return [GaussianDensity(m, cholesky(c, lower=True)) for m, c in zip(means, shrunk, strict=True)]
