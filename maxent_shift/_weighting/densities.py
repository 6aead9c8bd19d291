"""Ratios of two estimated densities: a Gaussian for each sample, or a kernel on each of its rows.

The kernels take their shape from the Gaussian, so `KernelDensity` starts where `GaussianFit` ends.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from .._base.arrays import Floats, Ints
from .._base.blocks import map_blocks, row_blocks
from .._base.checks import check_number
from .._base.deadline import check_time
from .._base.errors import DataError
from .._base.records import record
from .._data.table import Table
from .._samples.encoder import Encoder
from .._samples.samples import Samples
from .._user_code.estimators import is_common
from .base import DEFAULT_CLIP, BaseWeighting, Clip, on_samples
from .pooled import Counts, Pooled, positive_or_none
from .ratio import RatioModel, UnitRatio

_POOLINGS = (0.0, 0.1, 0.3, 0.6, 0.85, 1.0)
_SHRINKAGES = (0.0, 0.01, 0.1, 0.5, 1.0)
_LEAST_VARIANCE = 1e-8  # of a standardised column; keeps collinear columns usable
_TUNING_ROWS = 10_000
_MOST_COLUMNS = 1_000
_MOST_ROWS = 20_000
_BANDWIDTHS = (1.0, 0.9, 0.75, 0.6, 0.45, 0.33, 0.24, 0.17, 0.12, 0.08, 0.05, 0.03)
_TESTED_ROWS = 1_000


@record("gaussian")
class GaussianDensity:
    mean: Floats
    factor: Floats  # the covariance's lower Cholesky factor
    width = 0  # the cells that `logpdf` needs for each point, beyond the point's own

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
class DensityRatio:
    """The ratio of two densities of the standardised columns."""

    encoder: Encoder
    source: "GaussianDensity | KernelMixture"
    target: "GaussianDensity | KernelMixture"

    def log_source_over_target(self, table: Table) -> Floats:
        def log_ratio(points: Floats) -> Floats:
            return self.source.logpdf(points) - self.target.logpdf(points)

        return self._by_blocks(log_ratio, table)

    def log_target_density(self, table: Table) -> Floats:
        """In the units of the columns as they were passed."""
        if self.encoder.columns != table.names or self.encoder.is_indicator.any():
            raise NotImplementedError("A density needs numeric columns, none of them constant.")
        standard = self._by_blocks(self.target.logpdf, table)
        return standard - np.log(self.encoder.spread).sum()

    def _by_blocks(self, function: Callable[[Floats], Floats], table: Table) -> Floats:
        width = max(self.source.width, self.target.width, len(self.encoder.names))
        blocks, dense = row_blocks(table.n_rows, width), self.encoder.dense
        return np.concatenate(map_blocks(lambda rows: function(dense(table.take(rows))), blocks))


class GaussianFit(BaseWeighting):
    """Fits a Gaussian to each sample, and takes the ratio of the two.

    The covariances are regularised as in Friedman, "Regularized Discriminant Analysis". With
    `pooling=0, shrinkage=0` they are the maximum-likelihood estimates.

    Args:
        pooling: From 0 to 1: how far each covariance moves to the mean of the two. None chooses
            it on held-out rows.
        shrinkage: From 0 to 1: how far it then moves to that mean's diagonal. None chooses it.
        random_state: Seeds the folds.

    Examples:
        >>> weighting = ms.GaussianFit().fit(X[["age"]], X_target=X_target[["age"]])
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

    @on_samples
    def estimate(self, samples: Samples) -> RatioModel:
        if not (pooled := Pooled(samples, self)).encoder.columns:
            return UnitRatio()
        poolings = self._candidates("pooling", _POOLINGS)
        shrinkages = self._candidates("shrinkage", _SHRINKAGES)
        return DensityRatio(pooled.encoder, *_fit_gaussians(pooled, poolings, shrinkages))

    def _candidates(self, name: str, grid: Sequence[float]) -> Sequence[float]:
        value = getattr(self, name)
        return grid if value is None else [check_number(self, name, value, least=0, most=1)]


def _fit_gaussians(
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


@record("kernel_mixture")
class KernelMixture:
    """A kernel on each row. The rows are drawn in, so that smoothing adds no variance."""

    shape: GaussianDensity
    rows: Floats  # whitened by `shape`
    shares: Floats
    bandwidth: float

    @property
    def width(self) -> int:
        return len(self.rows)

    def log_terms(self, points: Floats) -> Floats:
        """The log of each kernel's part in the density at each point."""
        white = self.shape.whitened(points) / self.bandwidth
        pull = np.sqrt(1 - self.bandwidth**2) / self.bandwidth
        peak = self.shape.log_peak - white.shape[1] * np.log(self.bandwidth)
        terms = (white * pull) @ self.rows.T
        terms += np.log(self.shares) - pull**2 * np.einsum("ij,ij->i", self.rows, self.rows) / 2
        terms += (peak - np.einsum("ij,ij->i", white, white) / 2)[:, None]
        return terms

    def logpdf(self, points: Floats) -> Floats:
        return _log_sum(self.log_terms(points))


@record("kernel_density_ratio")
class KernelDensityRatio(DensityRatio):
    """Of two kernel mixtures."""


class KernelDensity(BaseWeighting):
    """The ratio of two Gaussian kernel density estimates, for a few columns.

    Kernels have the shape of their sample's covariance, and their centres are drawn towards its
    mean so that the estimate keeps that covariance. Time is quadratic in the rows, and more than
    20,000 distinct rows in either sample are refused. The fitted ratio holds the rows.

    Args:
        bandwidth: Above 0 and at most 1, in standard deviations; 1 gives `GaussianFit`. None
            chooses it by leaving out one row at a time.
        random_state: Seeds the choice of those rows.

    Examples:
        >>> weighting = ms.KernelDensity().fit(X[["age"]], X_target=X_target[["age"]])
    """

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.bandwidth = bandwidth
        self.random_state = random_state

    @on_samples
    def estimate(self, samples: Samples) -> RatioModel:
        if not (pooled := Pooled(samples, self)).encoder.columns:
            return UnitRatio()
        bandwidth = positive_or_none(self, "bandwidth")
        check_number(self, "bandwidth", bandwidth or 1, most=1)
        if (size := max(map(np.count_nonzero, pooled.counts))) > _MOST_ROWS:
            raise DataError(
                f"KernelDensity compares every pair of rows, and has a limit of {_MOST_ROWS:,} "
                f"distinct rows in each sample; got {size:,}. Use ULSIF(), KLIEP() or "
                "Discriminator(), which take any number."
            )
        mixtures = [
            KernelMixture(shape, shape.whitened(pooled.points[own > 0]), own[own > 0], 1.0)
            for shape, own in zip(_fit_gaussians(pooled), pooled.counts.shares(), strict=True)
        ]
        width = bandwidth or _best_bandwidth(mixtures, pooled)
        return KernelDensityRatio(pooled.encoder, *(replace(m, bandwidth=width) for m in mixtures))


def _best_bandwidth(mixtures: list[KernelMixture], pooled: Pooled) -> float:
    if min(mixture.width for mixture in mixtures) < 2:
        return _BANDWIDTHS[0]
    rows, tested = pooled.thinned(_TESTED_ROWS)

    def score(width: float) -> float:
        above, below = (
            _with_and_without_own_kernel(replace(each, bandwidth=width), pooled.points, own, rows)
            for each, own in zip(mixtures, pooled.counts, strict=True)
        )
        seen, unseen = tested.loss(above - below, tested)
        # The weights are read on the fitted rows themselves, so flattering those counts against.
        return unseen + abs(unseen - seen) / 2

    return _BANDWIDTHS[tested.until_worse(map(score, _BANDWIDTHS)).argmin()]


def _with_and_without_own_kernel(
    mixture: KernelMixture, points: Floats, counts: Floats, rows: Ints
) -> Floats:
    """Two log densities for each of some rows: as fitted, and with that row left out."""
    left_out = np.where(is_common(counts), 1.0, counts)[rows]
    part = left_out / np.where(counts > 0, counts, 1)[rows]  # of the row's own kernel, if any
    kernel, densities = np.cumsum(counts > 0)[rows] - 1, np.empty((2, len(rows)))
    for block in row_blocks(len(rows), mixture.width):
        terms = mixture.log_terms(points[rows[block]])
        own = np.arange(len(terms)), kernel[block]
        with np.errstate(divide="ignore"):
            own_terms = terms[own] + np.log(part[block])
            terms[own] += np.log1p(-part[block])
        others = _log_sum(terms)
        densities[0, block] = np.logaddexp(others, own_terms)
        densities[1, block] = others - np.log1p(-left_out[block] / counts.sum())
    return densities


def _log_sum(terms: Floats) -> Floats:
    """Log-sum-exp of each row, in place: several times faster than SciPy's on these blocks."""
    largest = terms.max(axis=1)
    terms -= largest[:, None]
    np.maximum(terms, -700, out=terms)  # underflow is slow
    return largest + np.log(np.exp(terms, out=terms).sum(axis=1))
