"""The Kullback-Leibler importance estimation procedure."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from .._base.arrays import Floats
from .._base.blocks import row_blocks, sum_blocks
from .._base.checks import check_count
from .._data.samples import Samples
from .base import DEFAULT_CLIP, BaseWeighting, Clip
from .known import UnitRatio
from .landmarks import (
    KernelExpansion,
    bandwidths,
    gaussian_kernel,
    pick_landmarks,
    squared_distances,
)
from .pooled import Counts, Pooled, dense_rows
from .tuning import generator, is_past_the_best, not_converged, positive_or_none

_TUNING_ROWS = 2_500
_TOLERANCE = 1e-9
_TUNING_TOLERANCE = 1e-4
_TUNING_STEPS = 50
_LEAST_WEIGHT = 1e-12


class KLIEP(BaseWeighting):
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

    def _estimate(self, samples: Samples) -> KernelExpansion | UnitRatio:
        bandwidth = positive_or_none(self, "bandwidth")
        size = check_count(self, "n_landmarks", self.n_landmarks)
        max_iter = check_count(self, "max_iter", self.max_iter)
        rng, encoder = generator(self), samples.encoder()
        if not encoder.columns:
            return UnitRatio()
        pooled = Pooled.of(samples, "KLIEP")
        points, counts = dense_rows(encoder, pooled.table, "KLIEP"), pooled.counts
        landmarks = pick_landmarks(points, counts.target, size, rng)
        width = bandwidth or _best_bandwidth(points, counts, landmarks, rng)
        if width is None:
            return UnitRatio()

        def basis(rows: Floats) -> Floats:
            return _with_constant(gaussian_kernel(squared_distances(rows, landmarks), width))

        blocks = row_blocks(len(points), len(landmarks))
        (totals,) = sum_blocks(lambda rows: (counts.source[rows] @ basis(points[rows]),), blocks)
        theirs = counts.target > 0
        coefficients, error = _fit(
            basis(points[theirs]), counts.target[theirs], totals, _TOLERANCE, max_iter
        )
        if error > _TOLERANCE:
            raise not_converged(self, error, "widen bandwidth")
        constant = float(coefficients[-1])
        return KernelExpansion(
            encoder, landmarks, width, coefficients[:-1], constant, _LEAST_WEIGHT, None
        )


def _with_constant(kernel: Floats) -> Floats:
    return np.column_stack([kernel, np.ones(len(kernel))])


def _best_bandwidth(
    points: Floats, counts: Counts, landmarks: Floats, rng: np.random.Generator
) -> float | None:
    """The one that best tells held-out rows apart, or None if none beats assuming no shift."""
    rows, counts = counts.thinned(_TUNING_ROWS, rng)
    squares = squared_distances(points[rows], landmarks)
    widths, folds = bandwidths(squares, None), counts.folds(rng)
    losses: list[float] = []
    for width in widths:
        basis, loss = _with_constant(gaussian_kernel(squares, width)), 0.0
        for train, test in folds:
            theirs, held = train.target > 0, test.present
            # A kernel on a held-out row would have seen that row.
            usable = np.append(squares[theirs].min(axis=0) < 1e-10, True)
            usable[:-1] |= squares[held].min(axis=0) >= 1e-10
            totals = (train.source @ basis)[usable]
            coefficients, _ = _fit(
                basis[theirs][:, usable],
                train.target[theirs],
                totals,
                _TUNING_TOLERANCE,
                _TUNING_STEPS,
            )
            weights = np.maximum(basis[held][:, usable] @ coefficients, _LEAST_WEIGHT)
            loss += float(test[held].loss(-np.log(weights), counts))
        losses.append(round(loss, 9))
        if is_past_the_best(losses, counts.luck):
            break
    shifted = folds and np.log(2) - min(losses) > counts.luck
    return float(widths[np.argmin(losses)]) if shifted else None


def _fit(
    basis: Floats, counts: Floats, source_totals: Floats, tol: float, max_iter: int
) -> tuple[Floats, float]:
    """The coefficients, and a bound on how far the mean log weight is from its maximum.

    `basis` holds the target rows, and is overwritten. Its last column is the constant.
    """
    shares = counts / counts.sum()
    means = (source_totals + shares @ basis) / (source_totals[-1] + 1)
    basis /= means
    parts, error = _mixture_parts(basis, shares, tol, max_iter)
    return parts / means, error


def _mixture_parts(
    likelihoods: Floats, shares: Floats, tol: float, max_iter: int
) -> tuple[Floats, float]:
    """Maximise the mean log of `likelihoods @ parts` on the simplex.

    Each step maximises a quadratic model over non-negative parts, as in Kim, Carbonetto, Stephens
    and Anitescu's mix-SQP. The sum needs no constraint once it is subtracted from the objective.
    """
    size = likelihoods.shape[1]
    parts = np.append(np.full(size - 1, 0.5 / size), 0.5)
    for step in range(max_iter + 1):
        parts /= parts.sum()
        mixed = likelihoods @ parts
        slopes = (shares / mixed) @ likelihoods
        error = float(slopes.max() - 1)
        if error <= tol or step == max_iter:
            break
        scaled = likelihoods * (np.sqrt(shares) / mixed)[:, None]
        curvature = scaled.T @ scaled
        curvature[np.diag_indices(size)] *= 1 + 1e-10  # wide kernels are nearly collinear
        factor = np.linalg.cholesky(curvature + 1e-12 * np.eye(size))
        aim = factor.T @ parts + solve_triangular(factor, slopes - 1, lower=True)
        direction = nnls(factor.T, aim, maxiter=50 * size)[0] - parts
        change = likelihoods @ direction / mixed
        # No row may lose most of its weight at once: Newton's method wins it back only slowly.
        length = 0.9 / max(-change.min(), 0.9)
        promised = (slopes - 1) @ direction
        while length > 1e-12:
            gained = shares @ np.log1p(length * change) - length * direction.sum()
            if gained >= 0.01 * length * promised - 1e-15:
                break
            length /= 2
        parts = parts + length * direction
    return parts, error
