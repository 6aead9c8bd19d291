"""Gaussian kernels on a few of the rows, so that time and memory are linear in the rest."""

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.records import record
from .._data.encoder import Encoder
from .._data.table import Table
from .._features.kernel import gaussian_kernel, squared_distances
from .pooled import by_blocks

_WIDTHS = 2.0 ** np.arange(0.75, -4.6, -0.75)  # times the typical distance, widest first


def kernel_values(points: Floats, landmarks: Floats, bandwidth: float) -> Floats:
    return gaussian_kernel(squared_distances(points, landmarks), 0.5 / bandwidth**2)


def bandwidths(squares: Floats) -> Floats:
    """The bandwidths to try, from the squared distances between rows and landmarks."""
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
        def weights(points: Floats) -> Floats:
            return kernel_values(points, self.landmarks, self.bandwidth) @ self.coefficients

        found = by_blocks(weights, self.encoder, table, len(self.landmarks)) + self.constant
        return -np.log(np.clip(found, self.least, self.most))
