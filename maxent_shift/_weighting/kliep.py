"""The Kullback-Leibler importance estimation procedure."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from .._base.arrays import Floats, RowIndex
from .._base.blocks import sum_blocks
from .._base.checks import check_count
from .._features.kernel import blocks_of, distances_from, gaussian_kernel
from .base import DEFAULT_CLIP, Clip
from .landmarks import KernelExpansion, bandwidths, kernel_of
from .newton import SmallProblem
from .pooled import Pooled, PooledWeighting

_TUNING_ROWS = 2_500
_TUNING_TOLERANCE = 1e-4
_TUNING_STEPS = 50
_LEAST_WEIGHT = 1e-12


class KLIEP(PooledWeighting):
    """Fits the importance weight as a constant plus Gaussian kernels, all with positive parts.

    After Sugiyama, Nakajima, Kashima, von Buenau and Kawanabe, "Direct Importance Estimation with
    Model Selection and Its Application to Covariate Shift Adaptation". It maximises the mean log
    weight of the target rows, among weights that average 1 on the source rows. In that average
    the target counts as one more source row, which keeps weights finite where the source has none.

    Args:
        bandwidth: The kernels' width, on standardised columns. None chooses it on held-out rows.
        n_landmarks: The number of target rows that carry a kernel.
        max_iter: The most Newton steps. `NotCertifiedError` is raised if they do not suffice.
        random_state: Seeds the landmarks and the folds.
    """

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        n_landmarks: int = 100,
        max_iter: int = 200,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.bandwidth = bandwidth
        self.n_landmarks = n_landmarks
        self.max_iter = max_iter
        self.random_state = random_state

    def _compare(self, pooled: Pooled) -> KernelExpansion | None:
        size = check_count(self, "n_landmarks", self.n_landmarks)
        check_count(self, "max_iter", self.max_iter)
        counts = pooled.counts
        landmarks = pooled.landmarks(counts.target, size)
        width = self._positive_or_none("bandwidth") or _best_bandwidth(pooled, landmarks)
        if width is None:
            return None
        kernel = kernel_of(pooled.encoded, landmarks, width)

        def basis(rows: RowIndex) -> Floats:
            return _with_constant(kernel(rows))

        blocks = blocks_of(pooled.encoded, len(landmarks))
        (totals,) = sum_blocks(lambda rows: (counts.source[rows] @ basis(rows),), blocks)
        theirs = np.flatnonzero(counts.target)
        mixture = _Mixture(basis(theirs), counts.target[theirs], totals)
        mixture.solve(self, "widen bandwidth")
        found, bounds = mixture.coefficients(), (_LEAST_WEIGHT, None)
        return KernelExpansion(pooled.encoder, landmarks, width, found[:-1], found[-1], *bounds)


def _with_constant(kernel: Floats) -> Floats:
    return np.column_stack([kernel, np.ones(len(kernel))])


def _best_bandwidth(pooled: Pooled, landmarks: Floats) -> float | None:
    """The one that best tells held-out rows apart, or None if none beats assuming no shift."""
    rows, counts = pooled.thinned(_TUNING_ROWS)
    squares = distances_from(pooled.encoded, landmarks)(rows)
    widths, folds = bandwidths(squares), counts.folds(pooled.rng)

    def held_out_loss(gamma: float) -> float:
        basis, loss = _with_constant(gaussian_kernel(squares, gamma)), 0.0
        for train, held, test in folds:
            theirs = train.target > 0
            # A kernel on a held-out row would have seen that row.
            usable = np.append(squares[theirs].min(axis=0) < 1e-10, True)
            usable[:-1] |= squares[held].min(axis=0) >= 1e-10
            totals = (train.source @ basis)[usable]
            mixture = _Mixture(basis[theirs][:, usable], train.target[theirs], totals)
            mixture.descend(_TUNING_TOLERANCE, _TUNING_STEPS)
            weights = np.maximum(basis[held][:, usable] @ mixture.coefficients(), _LEAST_WEIGHT)
            loss += float(test.loss(-np.log(weights), counts))
        return loss

    losses = counts.until_worse(map(held_out_loss, 0.5 / widths**2))
    shifted = folds and np.log(2) - losses.min() > counts.chance_gain
    return float(widths[losses.argmin()]) if shifted else None


class _Mixture(SmallProblem):
    """Maximise the target rows' mean log weight. `point` has each part's share, up to a factor.

    Each step maximises a quadratic model over non-negative parts, as in Kim, Carbonetto, Stephens
    and Anitescu's mix-SQP. The sum needs no constraint once it is subtracted from the objective.
    """

    def __init__(self, basis: Floats, counts: Floats, source_totals: Floats) -> None:
        """`basis` holds the target rows, and is overwritten. Its last column is the constant."""
        self.shares, size = counts / counts.sum(), basis.shape[1]
        self.means = (source_totals + self.shares @ basis) / (source_totals[-1] + 1)
        self.likelihoods = np.divide(basis, self.means, out=basis)
        self.point = np.append(np.full(size - 1, 0.5 / size), 0.5)

    def coefficients(self) -> Floats:
        return self.point / self.point.sum() / self.means

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        mixed, total = self.likelihoods @ point, point.sum()
        gradient = 1 / total - (self.shares / mixed) @ self.likelihoods
        return float(-self.shares @ np.log(mixed / total)), gradient

    def error(self, gradient: Floats) -> float:
        """A bound on how far the mean log weight is from its maximum."""
        return float(-gradient.min() * self.point.sum())

    def step(self, gradient: Floats) -> Floats:
        mixed, size = self.likelihoods @ self.point, len(gradient)
        scaled = self.likelihoods * (np.sqrt(self.shares) / mixed)[:, None]
        curvature = scaled.T @ scaled
        curvature[np.diag_indices(size)] *= 1 + 1e-10  # wide kernels are nearly collinear
        factor = np.linalg.cholesky(curvature + 1e-12 * np.eye(size))
        aim = factor.T @ self.point - solve_triangular(factor, gradient, lower=True)
        direction = nnls(factor.T, aim, maxiter=50 * size)[0] - self.point
        # No row may lose most of its weight at once: Newton's method wins it back only slowly.
        return direction * 0.9 / max(-(self.likelihoods @ direction / mixed).min(), 0.9)
