"""Unconstrained least-squares importance fitting."""

from __future__ import annotations

from .._base.checks import check_count, check_number
from .._base.errors import SpecError
from .base import DEFAULT_CLIP, Clip
from .builtin import PooledWeighting
from .landmarks import KernelExpansion
from .least_squares import choose_settings, fit_least_squares
from .pooled import Pooled


class ULSIF(PooledWeighting):
    """Fits the importance weight by least squares, as a constant plus Gaussian kernels.

    After Kanamori, Hido and Sugiyama, "A Least-squares Approach to Direct Importance Estimation",
    with the penalty on the kernel's norm, so that a large one means no shift. Fitted weights below
    0.01 are raised to it.

    Args:
        relative: At least 0 and below 1. The weight becomes P_target / (relative * P_target +
            (1 - relative) * P_source), which never exceeds 1 / relative.
        bandwidth: The kernels' width, on standardised columns. None chooses it on held-out rows.
        penalty: The same for the ridge penalty.
        n_landmarks: The number of rows that carry a kernel.
        random_state: Seeds the landmarks and the folds.
    """

    def __init__(
        self,
        *,
        relative: float = 0.0,
        bandwidth: float | None = None,
        penalty: float | None = None,
        n_landmarks: int = 100,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.relative = relative
        self.bandwidth = bandwidth
        self.penalty = penalty
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def _compare(self, pooled: Pooled) -> KernelExpansion | None:
        relative = check_number(self, "relative", self.relative, least=0, most=1)
        if relative == 1:
            raise SpecError("ULSIF: relative=1 makes every weight 1. Lower it, or use NoShift().")
        bandwidth, penalty = map(self._positive_or_none, ("bandwidth", "penalty"))
        size = check_count(self, "n_landmarks", self.n_landmarks)
        landmarks = pooled.landmarks(pooled.counts.mixture, size)
        settings = choose_settings(pooled, landmarks, bandwidth, penalty, relative)
        return settings and fit_least_squares(pooled, landmarks, *settings, relative)
