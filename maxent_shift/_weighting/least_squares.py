"""A least-squares fit of the importance weight by kernels, and the choice of its two settings.

The weight is 1 + b + f(x). The penalty is on b and on the norm of f in the kernel's space.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from .._base.arrays import Floats
from .._base.blocks import row_blocks, sum_blocks
from .landmarks import bandwidths, gaussian_kernel, squared_distances
from .pooled import Counts
from .tuning import is_past_the_best

LEAST_WEIGHT = 0.01  # a fit by squared error cannot tell smaller weights from 0
_PENALTIES = 10.0 ** np.arange(0, -5.1, -0.5)
_TUNING_ROWS = 10_000
_LEAST_EIGENVALUE = 1e-8


@dataclass(frozen=True, eq=False)
class KernelBasis:
    """Nystroem features: their inner products approximate the kernel."""

    landmarks: Floats
    bandwidth: float
    rotation: Floats  # from kernel values to features

    @classmethod
    def of(cls, landmarks: Floats, bandwidth: float) -> KernelBasis:
        gram = gaussian_kernel(squared_distances(landmarks, landmarks), bandwidth)
        values, vectors = np.linalg.eigh(gram)
        kept = values > _LEAST_EIGENVALUE * values[-1]
        return cls(landmarks, bandwidth, vectors[:, kept] / np.sqrt(values[kept]))

    def kernel(self, points: Floats) -> Floats:
        return gaussian_kernel(squared_distances(points, self.landmarks), self.bandwidth)

    def solve(self, sums: Floats, relative: float, penalties: Floats) -> tuple[Floats, Floats]:
        """The kernels' coefficients and the constant, for each penalty."""
        source, target = sums / sums[:, -1:, -1:]
        base = (1 - relative) * source + relative * target
        rotation = block_diag(self.rotation, 1.0)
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
    basis: KernelBasis, points: Floats, counts: Counts, penalty: float, relative: float
) -> tuple[Floats, float]:
    """The kernels' coefficients, and the constant."""

    def block_sums(rows: slice) -> tuple[Floats]:
        return (_sums(basis.kernel(points[rows]), counts[rows], relative),)

    (sums,) = sum_blocks(block_sums, row_blocks(len(points), len(basis.landmarks)))
    coefficients, constants = basis.solve(sums, relative, np.array([penalty]))
    return coefficients[0], float(constants[0])


def choose_settings(
    points: Floats,
    counts: Counts,
    landmarks: Floats,
    rng: np.random.Generator,
    *,
    bandwidth: float | None,
    penalty: float | None,
    relative: float = 0.0,
) -> tuple[float, float] | None:
    """The bandwidth and penalty that best tell held-out rows apart. A given one is kept.

    None means that the penalty was free, and no fit beat the assumption of no shift.
    """
    if bandwidth is not None and penalty is not None:
        return bandwidth, penalty
    rows, counts = counts.thinned(_TUNING_ROWS, rng)
    squares = squared_distances(points[rows], landmarks)
    widths = bandwidths(squares, bandwidth)
    penalties = _PENALTIES if penalty is None else np.array([penalty])
    folds = [(squares[test.present], test[test.present]) for _, test in counts.folds(rng)]
    # The relative weight is that of the target against a mixture of the two samples.
    mixed = relative * counts.source.sum() / counts.target.sum()
    losses: list[Floats] = []
    for width in widths:
        basis, loss = KernelBasis.of(landmarks, width), np.zeros(len(penalties))
        kernels = [gaussian_kernel(held, width) for held, _ in folds]
        sums = [_sums(k, test, relative) for k, (_, test) in zip(kernels, folds, strict=True)]
        for kernel, own, (_, test) in zip(kernels, sums, folds, strict=True):
            coefficients, constants = basis.solve(sum(sums) - own, relative, penalties)
            weights = coefficients @ kernel.T + constants[:, None]
            weights = np.clip(weights, LEAST_WEIGHT, 1 / relative if relative else None)
            against = Counts((1 - relative) * test.source + mixed * test.target, test.target)
            loss += against.loss(-np.log(weights), counts)
        losses.append(loss.round(9))
        if is_past_the_best(np.min(losses, axis=1), counts.luck):
            break
    if penalty is None and (
        not folds or np.log(2) - np.min(losses) < (1 - relative) ** 2 * counts.luck
    ):
        return None
    best = np.unravel_index(np.argmin(losses), np.shape(losses))
    return float(widths[best[0]]), float(penalties[best[1]])
