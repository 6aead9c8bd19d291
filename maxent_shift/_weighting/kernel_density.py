"""The ratio of two kernel density estimates."""

from dataclasses import dataclass, replace

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.blocks import row_blocks
from .._base.checks import check_number
from .._base.errors import DataError
from .._base.records import record
from .base import DEFAULT_CLIP, Clip
from .gaussian import DensityRatio, GaussianDensity, fit_gaussians
from .pooled import Pooled, PooledWeighting, is_common

MOST_ROWS = 20_000
_BANDWIDTHS = (1.0, 0.9, 0.75, 0.6, 0.45, 0.33, 0.24, 0.17, 0.12, 0.08, 0.05, 0.03)
_TESTED_ROWS = 1_000


@record("kernel_mixture")
@dataclass(frozen=True, eq=False)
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
        if (size := max(map(np.count_nonzero, pooled.counts))) > MOST_ROWS:
            raise DataError(
                f"KernelDensity compares every pair of rows, and has a limit of {MOST_ROWS:,} "
                f"distinct rows in each sample; got {size:,}. Use ULSIF(), KLIEP() or "
                "Discriminator(), which take any number."
            )
        mixtures = [
            KernelMixture(shape, shape.whitened(pooled.points[own > 0]), own[own > 0], 1.0)
            for shape, own in zip(fit_gaussians(pooled), pooled.counts.shares(), strict=True)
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
    """The log density at some rows, and below it the same with each row left out."""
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
