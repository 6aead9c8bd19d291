"""A least-squares fit of the importance weight by kernels, and the choice of its two settings.

The weight is 1 + b + f(x), and the penalty is on the norm of f in the kernel's space.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import row_blocks, sum_blocks
from .landmarks import bandwidths, gaussian_kernel, squared_distances
from .pooled import Counts

LEAST_WEIGHT = 0.01  # a fit by squared error cannot tell smaller weights from 0
_PENALTIES = 10.0 ** np.arange(1, -6.1, -0.5)
_TUNING_ROWS = 10_000
_LEAST_EIGENVALUE = 1e-7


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

    def at_distances(self, squares: Floats) -> Floats:
        return gaussian_kernel(squares, self.bandwidth) @ self.rotation

    def __call__(self, points: Floats) -> Floats:
        return self.at_distances(squared_distances(points, self.landmarks))


def _sums(features: Floats, counts: Counts, relative: float) -> Floats:
    """Moments of the features and a constant, for each sample. Only those needed are filled."""
    sums = np.zeros((2, features.shape[1] + 1, features.shape[1] + 1))
    for side, own in enumerate((counts.source, counts.target)):
        sums[side, -1] = sums[side, :, -1] = np.append(own @ features, own.sum())
        if side == 0 or relative:
            scaled = features[own > 0] * np.sqrt(own[own > 0, None])
            sums[side, :-1, :-1] = scaled.T @ scaled
    return sums


def _solve(sums: Floats, relative: float, penalties: Floats) -> tuple[Floats, Floats]:
    """Coefficients and constant for each penalty."""
    source, target = sums / sums[:, -1:, -1:]
    base = (1 - relative) * source + relative * target
    mean = base[-1, :-1]
    values, vectors = np.linalg.eigh(base[:-1, :-1] - np.outer(mean, mean))
    pull = (target[-1, :-1] - mean) @ vectors
    coefficients = (pull / (np.maximum(values, 0) + penalties[:, None])) @ vectors.T
    return coefficients, 1 - coefficients @ mean


def fit_least_squares(
    basis: KernelBasis, points: Floats, counts: Counts, penalty: float, relative: float
) -> tuple[Floats, float]:
    """The coefficients of the features, and the constant."""

    def block_sums(rows: slice) -> tuple[Floats]:
        part = Counts(counts.source[rows], counts.target[rows])
        return (_sums(basis(points[rows]), part, relative),)

    (sums,) = sum_blocks(block_sums, row_blocks(len(points), len(basis.landmarks)))
    coefficients, constants = _solve(sums, relative, np.array([penalty]))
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
) -> tuple[float, float]:
    """The bandwidth and penalty that best tell held-out rows apart. A given one is kept."""
    if bandwidth is not None and penalty is not None:
        return bandwidth, penalty
    rows, counts = counts.thinned(_TUNING_ROWS, rng)
    squares = squared_distances(points[rows], landmarks)
    widths = bandwidths(squares, bandwidth)
    penalties = _PENALTIES if penalty is None else np.array([penalty])
    folds = [(test.present, test[test.present]) for _, test in counts.folds(rng)]
    losses = np.zeros((len(widths), len(penalties)))
    # The relative weight is that of the target against a mixture of the two samples.
    mixed = relative * counts.source.sum() / counts.target.sum()
    for index, width in enumerate(widths):
        features = KernelBasis.of(landmarks, width).at_distances(squares)
        whole = _sums(features, counts, relative)
        for held, test in folds:
            tested = features[held]
            sums = whole - _sums(tested, test, relative)
            coefficients, constants = _solve(sums, relative, penalties)
            weights = coefficients @ tested.T + constants[:, None]
            weights = np.clip(weights, LEAST_WEIGHT, 1 / relative if relative else None)
            against = Counts((1 - relative) * test.source + mixed * test.target, test.target)
            losses[index] += against.loss(-np.log(weights), counts)
    best = np.unravel_index(np.argmin(losses.round(9)), losses.shape)
    return float(widths[best[0]]), float(penalties[best[1]])
