"""Kernel mean matching."""

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_count, check_number
from .._base.errors import DataError
from .._features.kernel import blocks_of, nystroem
from .._samples.samples import Samples
from .base import DEFAULT_CLIP, Clip
from .diagnostics import overlap_by_scores, warn_of_troubles
from .landmarks import kernel_of
from .newton import SmallProblem
from .pooled import Pooled, PooledWeighting
from .ratio import SourceWeights
from .ulsif import choose_settings

MOST_ROWS = 50_000
_TUNING_LANDMARKS = 100


class KMM(PooledWeighting):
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
        raw = super()._estimate(samples).log_source_over_target(samples.source)
        return SourceWeights(repr(self), samples.source, raw)  # also where it finds no shift

    def _compare(self, pooled: Pooled) -> SourceWeights | None:
        bandwidth, penalty = map(self._positive_or_none, ("bandwidth", "penalty"))
        bound = check_number(self, "bound", self.bound, least=1, exclusive=True)
        size = check_count(self, "n_landmarks", self.n_landmarks)
        check_count(self, "max_iter", self.max_iter)
        shares, ours = pooled.counts.shares(), np.flatnonzero(pooled.counts.source)
        if len(ours) > MOST_ROWS:
            raise DataError(
                f"KMM holds kernel features for every source row, and has a limit of {MOST_ROWS:,} "
                f"distinct rows; got {len(ours):,}. Use ULSIF(), which takes any number."
            )
        landmarks = pooled.landmarks(pooled.counts.mixture, min(size, _TUNING_LANDMARKS))
        if (settings := choose_settings(pooled, landmarks, bandwidth, penalty, 0)) is None:
            return None
        bandwidth, penalty = settings
        if size > _TUNING_LANDMARKS:
            landmarks = pooled.landmarks(pooled.counts.mixture, size)
        kernel = kernel_of(pooled.encoded, landmarks, bandwidth)
        rotation = nystroem(landmarks, 0.5 / bandwidth**2)
        blocks = blocks_of(pooled.encoded, len(landmarks))
        goal = sum(shares.target[rows] @ kernel(rows) for rows in blocks)
        dual = _Dual((kernel(ours) - goal) @ rotation, shares.source[ours], penalty, bound)
        dual.solve(self, "raise penalty")
        # Weights that must average 1 can look even where the samples do not meet at all.
        coefficients = rotation @ dual.point[:-1]
        scores = np.concatenate([kernel(rows) @ coefficients for rows in blocks])
        overlap = overlap_by_scores(scores, shares.source, scores, shares.target)
        warn_of_troubles(repr(self), overlap)
        weights = dual.weights()[np.searchsorted(ours, pooled.source_rows)]
        return SourceWeights(repr(self), pooled.samples.source, -np.log(weights))


class _Dual(SmallProblem):
    """One multiplier for each feature's mean, and a last one for the weights' own mean."""

    def __init__(self, features: Floats, shares: Floats, penalty: float, bound: float) -> None:
        self.features = np.column_stack([features, np.ones(len(features))])
        self.shares, self.bound = shares, bound
        self.ridge = np.append(np.full(features.shape[1], penalty), 0.0)
        self.point = np.zeros(len(self.ridge))

    def weights(self) -> Floats:
        return np.clip(1 + self.features @ self.point, 1 / self.bound, self.bound)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        free = 1 + self.features @ point
        weights = np.clip(free, 1 / self.bound, self.bound)
        value = self.shares @ (weights * (free - weights / 2)) + self.ridge @ point**2 / 2
        gradient = (self.shares * weights) @ self.features + self.ridge * point
        gradient[-1] -= 1
        return float(value - point[-1]), gradient

    def hessian(self) -> Floats:
        weights = self.weights()
        inside = (weights > 1 / self.bound) & (weights < self.bound)
        scaled = self.features[inside] * np.sqrt(self.shares[inside, None])
        return scaled.T @ scaled + np.diag(self.ridge + 1e-12)
