"""Gaussian kernels on a few of the rows, so that time and memory are linear in the rest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.records import record
from .._data.encoder import Encoder
from .._data.table import Table
from .pooled import thin
from .tuning import by_blocks

_WIDTHS = 2.0 ** np.arange(0.75, -4.6, -0.75)  # times the typical distance, widest first


def pick_landmarks(points: Floats, counts: Floats, size: int, rng: np.random.Generator) -> Floats:
    return points[thin(counts, size, rng) > 0]


def squared_distances(points: Floats, landmarks: Floats) -> Floats:
    squares = points @ (-2 * landmarks.T)
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    squares += np.einsum("ij,ij->i", landmarks, landmarks)
    return np.maximum(squares, 0, out=squares)


def gaussian_kernel(squares: Floats, bandwidth: float) -> Floats:
    exponent = squares * (-0.5 / bandwidth**2)
    # Smaller values, or their squares, would be subnormal numbers, which are very slow.
    return np.exp(np.maximum(exponent, -100, out=exponent), out=exponent)


def bandwidths(squares: Floats, given: float | None) -> Floats:
    """The bandwidths to try, from the squared distances between rows and landmarks."""
    if given is not None:
        return np.array([given])
    some = squares[:: -(-len(squares) // 500)]
    apart = some[some > 1e-10]
    return _WIDTHS * (np.sqrt(np.median(apart)) if len(apart) else 1.0)


@record("kernel_expansion")
@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """An importance weight: a constant plus a sum of kernels, held within bounds."""

    encoder: Encoder
    landmarks: Floats
    bandwidth: float
    coefficients: Floats
    constant: float
    least: float
    most: float | None

    def log_source_over_target(self, table: Table) -> Floats:
        return by_blocks(self._log_ratio, self.encoder, table, len(self.landmarks))

    def _log_ratio(self, points: Floats) -> Floats:
        kernel = gaussian_kernel(squared_distances(points, self.landmarks), self.bandwidth)
        return -np.log(np.clip(kernel @ self.coefficients + self.constant, self.least, self.most))
