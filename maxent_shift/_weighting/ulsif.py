"""Unconstrained least-squares importance fitting, and the choice of its two settings.

The weight is 1 + b + f(x). The penalty is on b and on the norm of f in the kernel's space.
"""

import numpy as np
from scipy.linalg import block_diag

from .._base.arrays import Floats
from .._base.blocks import sum_blocks
from .._base.checks import check_count, check_number
from .._base.errors import SpecError
from .._features.kernel import blocks_of, distances_from, gaussian_kernel, nystroem
from .base import DEFAULT_CLIP, Clip
from .landmarks import KernelExpansion, bandwidths, kernel_of
from .pooled import Counts, Pooled, PooledWeighting

_LEAST_WEIGHT = 0.01  # a fit by squared error cannot tell smaller weights from 0
_PENALTIES = 10.0 ** np.arange(0, -5.1, -0.5)
_TUNING_ROWS = 10_000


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
        if (settings := choose_settings(pooled, landmarks, bandwidth, penalty, relative)) is None:
            return None
        (width, penalty), counts = settings, pooled.counts
        kernel = kernel_of(pooled.encoded, landmarks, width)

        def block_sums(rows: slice) -> tuple[Floats]:
            return (_sums(kernel(rows), counts[rows], relative),)

        (sums,) = sum_blocks(block_sums, blocks_of(pooled.encoded, len(landmarks)))
        (found,) = _solve(nystroem(landmarks, 0.5 / width**2), sums, relative, np.array([penalty]))
        bounds = _LEAST_WEIGHT, 1 / relative if relative else None
        return KernelExpansion(pooled.encoder, landmarks, width, found[:-1], 1 + found[-1], *bounds)


def _sums(kernel: Floats, counts: Counts, relative: float) -> Floats:
    """Moments of the kernels and a constant, for each sample. Only those needed are filled."""
    sums = np.zeros((2, kernel.shape[1] + 1, kernel.shape[1] + 1))
    for side, own in enumerate(counts):
        sums[side, -1] = sums[side, :, -1] = np.append(own @ kernel, own.sum())
        if side == 0 or relative:
            scaled = kernel[own > 0]
            scaled *= np.sqrt(own[own > 0, None])
            sums[side, :-1, :-1] = scaled.T @ scaled
    return sums


def _solve(rotation: Floats, sums: Floats, relative: float, penalties: Floats) -> Floats:
    """The kernels' coefficients and then b, in a row for each penalty."""
    source, target = sums / sums[:, -1:, -1:]
    base, rotation = (1 - relative) * source + relative * target, block_diag(rotation, 1.0)
    values, vectors = np.linalg.eigh(rotation.T @ base @ rotation)
    directions = rotation @ vectors
    pull = (target[-1] - base[-1]) @ directions
    return (pull / (np.maximum(values, 0) + penalties[:, None])) @ directions.T


def choose_settings(
    pooled: Pooled, landmarks: Floats, width: float | None, penalty: float | None, relative: float
) -> tuple[float, float] | None:
    """The bandwidth and penalty that best tell held-out rows apart. A given one is kept.

    None means that the penalty was free, and no fit beat the assumption of no shift.
    """
    if width is not None and penalty is not None:
        return width, penalty
    rows, counts = pooled.thinned(_TUNING_ROWS)
    squares = distances_from(pooled.encoded, landmarks)(rows)
    widths = bandwidths(squares) if width is None else np.array([width])
    penalties = _PENALTIES if penalty is None else np.array([penalty])
    folds = [(squares[held], test) for _, held, test in counts.folds(pooled.rng)]
    # The relative weight is that of the target against a mixture of the two samples.
    mixed = relative * counts.source.sum() / counts.target.sum()

    def held_out_losses(gamma: float) -> Floats:
        rotation, loss = nystroem(landmarks, gamma), np.zeros(len(penalties))
        kernels = [(gaussian_kernel(held, gamma), test) for held, test in folds]
        sums = [_sums(kernel, test, relative) for kernel, test in kernels]
        for (kernel, test), own in zip(kernels, sums, strict=True):
            found = _solve(rotation, sum(sums) - own, relative, penalties)
            weights = found[:, :-1] @ kernel.T + (1 + found[:, -1:])
            weights = np.clip(weights, _LEAST_WEIGHT, 1 / relative if relative else None)
            against = Counts((1 - relative) * test.source + mixed * test.target, test.target)
            loss += against.loss(-np.log(weights), counts)
        return loss

    losses = counts.until_worse(map(held_out_losses, 0.5 / widths**2))
    shifted = folds and np.log(2) - losses.min() >= (1 - relative) ** 2 * counts.chance_gain
    row, column = np.unravel_index(losses.argmin(), losses.shape)
    return (float(widths[row]), float(penalties[column])) if shifted or penalty else None
