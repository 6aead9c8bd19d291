"""The ratio of two kernel density estimates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.blocks import row_blocks
from .._base.checks import check_number
from .._base.errors import DataError
from .._base.records import record
from .._data.encoder import Encoder
from .._data.table import Table
from .base import DEFAULT_CLIP, Clip
from .builtin import PooledWeighting
from .gaussian import Gaussian, density_in_own_units, fit_gaussians
from .pooled import Pooled, by_blocks, is_common

MOST_ROWS = 20_000
_BANDWIDTHS = (1.0, 0.9, 0.75, 0.6, 0.45, 0.33, 0.24, 0.17, 0.12, 0.08, 0.05, 0.03)
_TESTED_ROWS = 1_000


@record("kernel_mixture")
@dataclass(frozen=True, eq=False)
class KernelMixture:
    """A kernel on each row. The rows are drawn in, so that smoothing adds no variance."""

    shape: Gaussian
    rows: Floats  # whitened by `shape`
    shares: Floats
    bandwidth: float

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
@dataclass(frozen=True, eq=False)
class KernelDensityRatio:
    encoder: Encoder
    source: KernelMixture
    target: KernelMixture

    def log_source_over_target(self, table: Table) -> Floats:
        width = max(len(self.source.rows), len(self.target.rows))
        return by_blocks(
            lambda x: self.source.logpdf(x) - self.target.logpdf(x), self.encoder, table, width
        )

    def log_target_density(self, table: Table) -> Floats:
        return density_in_own_units(self.target.logpdf, self.encoder, table, len(self.target.rows))


class KernelDensity(PooledWeighting):
    """The ratio of two Gaussian kernel density estimates, for a few columns.

    Kernels have the shape of their sample's covariance, and their centres are drawn towards its
    mean so that the estimate keeps that covariance. Time is quadratic in the rows, and more than
    20,000 distinct rows in either sample are refused. The fitted ratio holds the rows.

    Args:
        bandwidth: Above 0 and at most 1, in standard deviations; 1 gives `GaussianFit`. None
            chooses it by leaving out one row at a time.
        random_state: Seeds the choice of those rows.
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

    def _compare(self, pooled: Pooled) -> KernelDensityRatio:
        bandwidth = self._positive_or_none("bandwidth")
        check_number(self, "bandwidth", bandwidth or 1, most=1)
        counts = pooled.counts
        size = max(np.count_nonzero(counts.source), np.count_nonzero(counts.target))
        if size > MOST_ROWS:
            raise DataError(
                f"KernelDensity compares every pair of rows, and has a limit of {MOST_ROWS:,} "
                f"distinct rows in each sample; got {size:,}. Use ULSIF(), KLIEP() or "
                "Discriminator(), which take any number."
            )
        shapes, points = fit_gaussians(pooled), pooled.points
        source, target = (
            KernelMixture(shape, shape.whitened(points[own > 0]), own[own > 0] / own.sum(), 1.0)
            for shape, own in zip(shapes, (counts.source, counts.target), strict=True)
        )
        width = bandwidth or _best_bandwidth(source, target, pooled)
        return KernelDensityRatio(
            pooled.encoder, replace(source, bandwidth=width), replace(target, bandwidth=width)
        )


def _best_bandwidth(source: KernelMixture, target: KernelMixture, pooled: Pooled) -> float:
    if min(len(source.rows), len(target.rows)) < 2:
        return _BANDWIDTHS[0]
    points, counts = pooled.points, pooled.counts
    rows, tested = counts.thinned(_TESTED_ROWS, pooled.rng)
    scores: list[float] = []
    for bandwidth in _BANDWIDTHS:
        above, below = (
            _with_and_without_own_kernel(replace(mixture, bandwidth=bandwidth), points, own, rows)
            for mixture, own in ((source, counts.source), (target, counts.target))
        )
        seen, unseen = tested.loss(above - below, tested)
        # The weights are read on the fitted rows themselves, so flattering those counts against.
        scores.append(round(unseen + abs(unseen - seen) / 2, 10))
        if tested.is_past_the_best(scores):
            break
    return _BANDWIDTHS[int(np.argmin(scores))]


def _with_and_without_own_kernel(
    mixture: KernelMixture, points: Floats, counts: Floats, rows: Ints
) -> Floats:
    """The log density at some rows, and below it the same with each row left out."""
    left_out = np.where(is_common(counts), 1.0, counts)[rows]
    kernel = np.cumsum(counts > 0)[rows] - 1
    densities = np.empty((2, len(rows)))
    for block in row_blocks(len(rows), len(mixture.rows)):
        terms = mixture.log_terms(points[rows[block]])
        own = np.flatnonzero(left_out[block])
        own_terms = np.full(len(terms), -np.inf)
        part = left_out[block][own] / counts[rows[block]][own]
        own_terms[own] = terms[own, kernel[block][own]] + np.log(part)
        with np.errstate(divide="ignore"):
            terms[own, kernel[block][own]] += np.log1p(-part)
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
