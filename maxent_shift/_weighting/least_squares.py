"""A least-squares fit of the importance weight by kernels, and the choice of its two settings.

The weight is 1 + b + f(x). The penalty is on b and on the norm of f in the kernel's space.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import block_diag

from .._base.arrays import Floats
from .._base.blocks import row_blocks, sum_blocks
from .._features.kernel import gaussian_kernel, nystroem, squared_distances
from .landmarks import KernelExpansion, bandwidths, kernel_values
from .pooled import Counts, Pooled

_LEAST_WEIGHT = 0.01  # a fit by squared error cannot tell smaller weights from 0
_PENALTIES = 10.0 ** np.arange(0, -5.1, -0.5)
_TUNING_ROWS = 10_000


def _solve(
    rotation: Floats, sums: Floats, relative: float, penalties: Floats
) -> tuple[Floats, Floats]:
    """The kernels' coefficients and the constant, for each penalty."""
    source, target = sums / sums[:, -1:, -1:]
    base = (1 - relative) * source + relative * target
    rotation = block_diag(rotation, 1.0)
    values, vectors = np.linalg.eigh(rotation.T @ base @ rotation)
    directions = rotation @ vectors
    pull = (target[-1] - base[-1]) @ directions
    found = (pull / (np.maximum(values, 0) + penalties[:, None])) @ directions.T
    return found[:, :-1], 1 + found[:, -1]


def _sums(kernel: Floats, counts: Counts, relative: float) -> Floats:
    """Moments of the kernels and a constant, for each sample. Only those needed are filled."""
    sums = np.zeros((2, kernel.shape[1] + 1, kernel.shape[1] + 1))
    for side, own in enumerate((counts.source, counts.target)):
        sums[side, -1] = sums[side, :, -1] = np.append(own @ kernel, own.sum())
        if side == 0 or relative:
            scaled = kernel[own > 0]
            scaled *= np.sqrt(own[own > 0, None])
            sums[side, :-1, :-1] = scaled.T @ scaled
    return sums


def fit_least_squares(
    pooled: Pooled, landmarks: Floats, bandwidth: float, penalty: float, relative: float
) -> KernelExpansion:
    points, counts = pooled.points, pooled.counts

    def block_sums(rows: slice) -> tuple[Floats]:
        return (_sums(kernel_values(points[rows], landmarks, bandwidth), counts[rows], relative),)

    (sums,) = sum_blocks(block_sums, row_blocks(len(points), len(landmarks)))
    rotation = nystroem(landmarks, 0.5 / bandwidth**2)
    (coefficients,), (constant,) = _solve(rotation, sums, relative, np.array([penalty]))
    most = 1 / relative if relative else None
    return KernelExpansion(
        pooled.encoder, landmarks, bandwidth, coefficients, float(constant), _LEAST_WEIGHT, most
    )


def choose_settings(
    pooled: Pooled,
    landmarks: Floats,
    bandwidth: float | None,
    penalty: float | None,
    relative: float = 0.0,
) -> tuple[float, float] | None:
    """The bandwidth and penalty that best tell held-out rows apart. A given one is kept.

    None means that the penalty was free, and no fit beat the assumption of no shift.
    """
    if bandwidth is not None and penalty is not None:
        return bandwidth, penalty
    rows, counts = pooled.counts.thinned(_TUNING_ROWS, pooled.rng)
    squares = squared_distances(pooled.points[rows], landmarks)
    widths = bandwidths(squares, bandwidth)
    penalties = _PENALTIES if penalty is None else np.array([penalty])
    folds = [(squares[test.present], test[test.present]) for _, test in counts.folds(pooled.rng)]
    # The relative weight is that of the target against a mixture of the two samples.
    mixed = relative * counts.source.sum() / counts.target.sum()
    losses: list[Floats] = []
    for width in widths:
        gamma = 0.5 / width**2
        rotation, loss = nystroem(landmarks, gamma), np.zeros(len(penalties))
        kernels = [gaussian_kernel(held, gamma) for held, _ in folds]
        sums = [_sums(k, test, relative) for k, (_, test) in zip(kernels, folds, strict=True)]
        for kernel, own, (_, test) in zip(kernels, sums, folds, strict=True):
            coefficients, constants = _solve(rotation, sum(sums) - own, relative, penalties)
            weights = coefficients @ kernel.T + constants[:, None]
            weights = np.clip(weights, _LEAST_WEIGHT, 1 / relative if relative else None)
            against = Counts((1 - relative) * test.source + mixed * test.target, test.target)
            loss += against.loss(-np.log(weights), counts)
        losses.append(loss.round(9))
        if counts.is_past_the_best(np.min(losses, axis=1)):
            break
    if penalty is None and (
        not folds or np.log(2) - np.min(losses) < (1 - relative) ** 2 * counts.chance_gain
    ):
        return None
    best = np.unravel_index(np.argmin(losses), np.shape(losses))
    return float(widths[best[0]]), float(penalties[best[1]])
