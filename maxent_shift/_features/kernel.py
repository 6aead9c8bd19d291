"""A Gaussian kernel on a few landmark rows: smooth functions of all the columns at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats, Matrix, Name
from .._base.blocks import map_blocks, row_blocks, sum_blocks
from .._base.checks import check_count, check_number
from .._base.declaration import MOST_CELLS
from .._base.errors import SpecError
from .._base.records import record
from .._data.distinct import distinct_rows
from .._data.encoder import Encoder
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table
from .base import FittedFeature
from .built_in import BuiltInFeature

_JITTER = 1e-4  # landmarks that nearly coincide must not amplify rounding error


@record("kernel_columns")
@dataclass(frozen=True, eq=False)
class KernelColumns(FittedFeature):
    encoder: Encoder
    landmarks: Floats
    gamma: float
    whitening: Floats

    def values(self, table: Table) -> Numeric:
        encoded = self.encoder.encode(table)
        # Distances do not depend on the origin, so sparse rows can stay uncentred.
        landmarks = self.landmarks - encoded.offset if encoded.is_sparse else self.landmarks
        columns = np.ascontiguousarray(landmarks.T)
        result = np.empty((table.n_rows, len(landmarks)))

        def fill(rows: slice) -> None:
            points = encoded.take(rows).uncentred() if encoded.is_sparse else encoded.dense(rows)
            result[rows] = _gaussian(points, columns, self.gamma) @ self.whitening

        map_blocks(fill, _blocks(encoded, len(landmarks)))
        return Numeric.plain(result)

    def names(self, width: int) -> Sequence[str]:
        return tuple(f"kernel[{index}]" for index in range(width))


class Kernel(BuiltInFeature):
    """Nystroem features of a Gaussian kernel, on the columns as `Linear` encodes them.

    They let the model bend and combine columns near the landmarks, and fade to 0 far from them.
    Landmarks are drawn from the target's distinct rows, or the source's if there is no target.
    A saved solution holds their encoded values.

    Args:
        columns: Names or positions; None means all.
        landmarks: How many rows to draw. Each gives one feature.
        bandwidth: The kernel's standard deviation, as a multiple of the root mean square distance
            of the source and target rows from their mean.
        random_state: Seeds the draw.
    """

    def __init__(
        self,
        columns: Sequence[Name] | Name | None = None,
        *,
        landmarks: int = 32,
        bandwidth: float = 1.0,
        random_state: int = 0,
    ) -> None:
        self.columns = columns
        self.landmarks = landmarks
        self.bandwidth = bandwidth
        self.random_state = random_state

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        count = check_count(self, "landmarks", self.landmarks)
        bandwidth = check_number(self, "bandwidth", self.bandwidth, least=0, exclusive=True)
        seed = check_count(self, "random_state", self.random_state, least=0)
        encoder = samples.encoder(samples.source.resolve(self.columns, "Kernel"))
        if not encoder.columns:
            return [KernelColumns(encoder, np.zeros((1, 0)), 1.0, np.ones((1, 1)))]
        table = samples.source if samples.target is None else samples.target
        distinct, _ = distinct_rows(table.select(encoder.columns))
        count = min(count, len(distinct))
        if count * max(count, samples.source.n_rows, len(encoder.origin)) > MOST_CELLS:
            raise SpecError(
                f"Kernel with {count:,} landmarks would build more than {MOST_CELLS:,} cells. "
                "Lower landmarks, or leave Kernel out of the spec."
            )
        drawn = np.random.default_rng(seed).choice(distinct, count, replace=False)
        landmarks = encoder.dense(table.take(drawn))
        gamma = 0.5 / (bandwidth**2 * _total_variance(encoder, samples))
        values, vectors = np.linalg.eigh(_gaussian(landmarks, landmarks.T, gamma))
        # The symmetric root does not depend on the signs that the eigenvectors came with.
        whitening = (vectors / np.sqrt(np.maximum(values, 0) + _JITTER)) @ vectors.T
        return [KernelColumns(encoder, landmarks, gamma, whitening)]

    def _is_standardised(self) -> bool:
        return True


def _gaussian(points: Matrix, landmark_columns: Floats, gamma: float) -> Floats:
    squares = -2 * (points @ landmark_columns)
    squares += (points * points).sum(axis=1)[:, None]
    squares += np.einsum("ij,ij->j", landmark_columns, landmark_columns)
    # Smaller values, once squared, would be subnormal numbers, which are very slow.
    return np.exp(np.clip(-gamma * squares, -100, 0))


def _blocks(encoded: Numeric, landmarks: int = 0) -> list[slice]:
    return row_blocks(encoded.n_rows, landmarks + (0 if encoded.is_sparse else encoded.width))


def _total_variance(encoder: Encoder, samples: Samples) -> float:
    """The encoded columns' variances over both samples, added up."""

    def sums(table: Table, weights: Floats) -> tuple[Floats, Floats, Floats]:
        encoded = encoder.encode(table)
        (first,) = sum_blocks(
            lambda rows: (encoded.weighted_sum(weights[rows], rows),), _blocks(encoded)
        )
        return weights.sum(), first, encoded.weighted_squares(weights)

    parts = [sums(samples.source, samples.weights)]
    if samples.target is not None:
        parts.append(sums(samples.target, np.ones(samples.target.n_rows)))
    count, first, second = (sum(values) for values in zip(*parts, strict=True))
    return float(np.sum(second / count - (first / count) ** 2))
