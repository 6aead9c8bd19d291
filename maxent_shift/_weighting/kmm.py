"""Kernel mean matching."""

from __future__ import annotations

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import row_blocks
from .._base.checks import check_count, check_number
from .._base.errors import DataError
from .._data.samples import Samples
from .base import DEFAULT_CLIP, BaseWeighting, Clip
from .diagnostics import overlap_by_scores, warn_of_little_overlap
from .landmarks import pick_landmarks
from .least_squares import KernelBasis, choose_settings
from .newton import minimise
from .pooled import Pooled, dense_rows
from .ratio import SourceWeights
from .tuning import generator, not_converged, positive_or_none

MOST_ROWS = 50_000
_TUNING_LANDMARKS = 100
_TOLERANCE = 1e-9


class KMM(BaseWeighting):
    """Weights the source rows so that their mean in a Gaussian kernel's space is the target's.

    After Huang, Smola, Gretton, Borgwardt and Schoelkopf, "Correcting Sample Selection Bias by
    Unlabeled Data". The weights average 1, and minimise the squared distance between the two
    means plus `penalty` times their own variance. There is no ratio for other rows, so a `Spec`
    can use it only over `Target()`. More than 50,000 distinct source rows are refused.

    Args:
        bandwidth: The kernel's width, on standardised columns. None chooses it on held-out rows.
        penalty: The same for the penalty.
        bound: Weights lie between `1 / bound` and `bound`.
        n_landmarks: The rank of the kernel's approximation. With as many as there are rows in the
            two samples, it is exact.
        max_iter: The most Newton steps. `NotCertifiedError` is raised if they do not suffice.
        random_state: Seeds the landmarks and the folds.
    """

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        penalty: float | None = None,
        bound: float = 1000.0,
        n_landmarks: int = 100,
        max_iter: int = 200,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.bandwidth = bandwidth
        self.penalty = penalty
        self.bound = bound
        self.n_landmarks = n_landmarks
        self.max_iter = max_iter
        self.random_state = random_state

    def _estimate(self, samples: Samples) -> SourceWeights:
        bandwidth, penalty = positive_or_none(self, "bandwidth"), positive_or_none(self, "penalty")
        bound = check_number(self, "bound", self.bound, least=1, exclusive=True)
        size = check_count(self, "n_landmarks", self.n_landmarks)
        max_iter = check_count(self, "max_iter", self.max_iter)
        rng, encoder = generator(self), samples.encoder()
        if not encoder.columns:
            return SourceWeights(np.zeros(samples.source.n_rows))
        pooled = Pooled.of(samples, "KMM")
        shares = pooled.counts.shares()
        ours = np.flatnonzero(shares.source)
        if len(ours) > MOST_ROWS:
            raise DataError(
                f"KMM holds kernel features for every source row, and has a limit of {MOST_ROWS:,} "
                f"distinct rows; got {len(ours):,}. Use ULSIF(), which takes any number."
            )
        points, both = dense_rows(encoder, pooled.table, "KMM"), shares.source + shares.target
        few = pick_landmarks(points, both, min(size, _TUNING_LANDMARKS), rng)
        settings = choose_settings(
            points, pooled.counts, few, rng, bandwidth=bandwidth, penalty=penalty
        )
        if settings is None:
            return SourceWeights(np.zeros(samples.source.n_rows))
        bandwidth, penalty = settings
        landmarks = few if size <= _TUNING_LANDMARKS else pick_landmarks(points, both, size, rng)
        basis = KernelBasis.of(landmarks, bandwidth)
        blocks = row_blocks(len(points), len(basis.landmarks))
        goal = sum(shares.target[rows] @ basis.kernel(points[rows]) for rows in blocks)
        features = (basis.kernel(points[ours]) - goal) @ basis.rotation
        dual = _Dual(features, shares.source[ours], penalty, bound)
        start = np.zeros(dual.features.shape[1])
        point, error = minimise(
            dual.evaluate, dual.hessian, start, tol=_TOLERANCE, max_iter=max_iter
        )
        if error > _TOLERANCE:
            raise not_converged(self, error, "raise penalty")
        # Weights that must average 1 can look even where the samples do not meet at all.
        coefficients = basis.rotation @ point[:-1]
        scores = np.concatenate([basis.kernel(points[rows]) @ coefficients for rows in blocks])
        warn_of_little_overlap(
            repr(self), overlap_by_scores(scores, shares.source, scores, shares.target)
        )
        weights = np.ones(len(points))
        weights[ours] = dual.weights(point)
        return SourceWeights(-np.log(weights[pooled.source_rows]))


class _Dual:
    """One multiplier for each feature's mean, and a last one for the weights' own mean."""

    def __init__(self, features: Floats, shares: Floats, penalty: float, bound: float) -> None:
        self.features = np.column_stack([features, np.ones(len(features))])
        self.shares, self.bound = shares, bound
        self.ridge = np.append(np.full(features.shape[1], penalty), 0.0)

    def weights(self, point: Floats) -> Floats:
        return np.clip(1 + self.features @ point, 1 / self.bound, self.bound)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        free = 1 + self.features @ point
        weights = np.clip(free, 1 / self.bound, self.bound)
        value = self.shares @ (weights * (free - weights / 2)) + self.ridge @ point**2 / 2
        gradient = (self.shares * weights) @ self.features + self.ridge * point
        gradient[-1] -= 1
        return float(value - point[-1]), gradient

    def hessian(self, point: Floats) -> Floats:
        weights = self.weights(point)
        inside = (weights > 1 / self.bound) & (weights < self.bound)
        scaled = self.features[inside] * np.sqrt(self.shares[inside, None])
        return scaled.T @ scaled + np.diag(self.ridge + 1e-12)
