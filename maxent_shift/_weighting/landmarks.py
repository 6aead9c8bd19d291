"""Gaussian kernels on a few of the rows, so that time and memory are linear in the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats, RowIndex
from .._base.blocks import map_blocks
from .._base.records import record
from .._data.table import Table
from .._features.kernel import blocks_of, distances_from, gaussian_kernel
from .._samples.encoder import Encoder
from .._samples.numeric import Numeric

_WIDTHS = 2.0 ** np.arange(0.75, -4.6, -0.75)  # times the typical distance, widest first


def kernel_of(encoded: Numeric, landmarks: Floats, width: float) -> Callable[[RowIndex], Floats]:
    """A function that gives some rows' kernel values."""
    squares = distances_from(encoded, landmarks)
    return lambda rows: gaussian_kernel(squares(rows), 0.5 / width**2)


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
        encoded = self.encoder.encode(table)
        kernel = kernel_of(encoded, self.landmarks, self.bandwidth)
        blocks = blocks_of(encoded, len(self.landmarks))
        found = np.concatenate(map_blocks(lambda rows: kernel(rows) @ self.coefficients, blocks))
        return -np.log(np.clip(found + self.constant, self.least, self.most))
