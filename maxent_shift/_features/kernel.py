"""A Gaussian kernel on a few landmarks: smooth functions of all the columns at once.

A row's features are its kernel values at the landmarks, whitened so that two rows' inner product
approximates their kernel value (Nystroem's method). Kernel weightings use the same functions.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .._base.arrays import Floats, Matrix, Name, RowIndex, totals
from .._base.blocks import map_blocks, row_blocks
from .._base.checks import check_count, check_number
from .._base.errors import SpecError
from .._base.records import record
from .._data.table import Table
from .._samples.distinct import content_form, distinct_rows
from .._samples.encoder import Encoder
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .base import MOST_CELLS, BuiltInFeature, FittedFeature

_LEAST_EIGENVALUE = 1e-8  # as a share of the largest
_AVERAGED = 5  # rows in each landmark
_POOL = 2000  # rows that those are chosen from
_JITTER = 1e-4  # landmarks that nearly coincide must not amplify rounding error


@record("kernel_columns")
class KernelColumns(FittedFeature):
    encoder: Encoder
    landmarks: Floats
    gamma: float
    whitening: Floats
    usual_ridge = 1 / 5  # all of them together vary less than one standardised column does

    def values(self, table: Table) -> Numeric:
        encoded = self.encoder.encode(table)
        squares = distances_from(encoded, self.landmarks)
        result = np.empty((table.n_rows, len(self.landmarks)))

        def fill(rows: slice) -> None:
            result[rows] = gaussian_kernel(squares(rows), self.gamma) @ self.whitening

        map_blocks(fill, blocks_of(encoded, len(self.landmarks)))
        return Numeric.plain(result)

    def names(self, width: int) -> Sequence[str]:
        return tuple(f"kernel[{index}]" for index in range(width))


class Kernel(BuiltInFeature):
    """Nystroem features of a Gaussian kernel, on the columns as `Linear` encodes them.

    They let the model bend and combine columns near the landmarks, and fade to 0 far from them.
    A landmark is the mean of five neighbouring target rows (source rows, without a target), so a
    saved solution holds no real row.

    Args:
        columns: Names or positions; None means all.
        landmarks: How many. Each gives one feature.
        bandwidth: The kernel's standard deviation, as a multiple of the root mean square distance
            of the source and target rows from their mean.
        random_state: Seeds the draw.

    Examples:
        >>> constraint = ms.Match(features + ms.Kernel(landmarks=10), within=ms.Ridge(0.01))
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
        encoder = samples.encoder(samples.columns(self.columns, "Kernel"))
        if not encoder.columns:
            return [KernelColumns(encoder, np.zeros((1, 0)), 1.0, np.ones((1, 1)))]
        table, weights = samples.parts[-1]
        chosen = table.select(encoder.columns)
        # Rows are drawn in an order of their content, so shuffling the input changes nothing.
        form = content_form(chosen, weights) if self.columns is None else chosen
        distinct, ranks = distinct_rows(form)
        count = min(count, len(distinct))
        if count * max(count, samples.source.n_rows, len(encoder.origin)) > MOST_CELLS:
            raise SpecError(
                f"Kernel with {count:,} landmarks would build more than {MOST_CELLS:,} cells. "
                "Lower landmarks, or leave Kernel out of the spec."
            )
        pool = np.random.default_rng(seed).permutation(len(distinct))[: max(count, _POOL)]
        people = np.maximum(samples.frequencies, 1) if samples.target is None else None
        encoded = encoder.encode(table.take(distinct[pool]))
        landmarks = _local_means(encoded, totals(ranks, people)[pool], count)
        gamma = 0.5 / (bandwidth**2 * _total_variance(encoder, samples.parts))
        whitening = nystroem(landmarks, gamma, jitter=_JITTER, symmetric=True)
        return [KernelColumns(encoder, landmarks, gamma, whitening)]

    def _is_standardised(self) -> bool:
        return True


def _local_means(encoded: Numeric, people: Floats, count: int) -> Floats:
    """The mean of the few people nearest to each of the first rows. A row may be many people."""
    squares = distances_from(encoded, encoded.dense(slice(count)))(slice(None)).round(5)
    means = []
    for order in squares.argsort(axis=0, kind="stable").T:
        shares = np.diff(np.minimum(people[order].cumsum(), _AVERAGED), prepend=0)
        means.append(encoded.weighted_sum(shares[shares > 0] / shares.sum(), order[shares > 0]))
    return np.array(means)


def _squared_distances(points: Matrix, landmarks: Floats) -> Floats:
    squares = points @ (-2 * landmarks.T)
    dense = isinstance(points, np.ndarray)
    squares += (np.einsum("ij,ij->i", points, points) if dense else (points**2).sum(1))[:, None]
    squares += np.einsum("ij,ij->i", landmarks, landmarks)
    return np.maximum(squares, 0, out=squares)


def distances_from(encoded: Numeric, landmarks: Floats) -> Callable[[RowIndex], Floats]:
    """A function that gives some rows' squared distances from the landmarks."""
    if not encoded.is_sparse:
        return lambda rows: _squared_distances(encoded.dense(rows), landmarks)
    # Distances do not depend on the origin, so sparse rows can stay uncentred.
    moved = np.asfortranarray(landmarks - encoded.offset)  # or each sparse product would copy it
    return lambda rows: _squared_distances(encoded.take(rows).uncentred(), moved)


def gaussian_kernel(squares: Floats, gamma: float) -> Floats:
    exponent = squares * -gamma
    # Smaller values, or their squares, would be subnormal numbers, which are very slow.
    return np.exp(np.maximum(exponent, -100, out=exponent), out=exponent)


def nystroem(landmarks: Floats, gamma: float, jitter: float = 0, symmetric: bool = False) -> Floats:
    """The map from kernel values to features whose inner products approximate the kernel.

    The `symmetric` one may be wider, but does not depend on the eigenvectors' arbitrary signs.
    """
    gram = gaussian_kernel(_squared_distances(landmarks, landmarks), gamma)
    values, vectors = np.linalg.eigh(gram + jitter * np.eye(len(gram)))
    kept = values > _LEAST_EIGENVALUE * values[-1]
    rotation = vectors[:, kept] / np.sqrt(values[kept])
    return rotation @ vectors[:, kept].T if symmetric else rotation


def blocks_of(encoded: Numeric, landmarks: int = 0) -> list[slice]:
    """Blocks of the rows, with room for their distances from so many landmarks."""
    return row_blocks(encoded.n_rows, landmarks + (0 if encoded.is_sparse else encoded.width))


def _total_variance(encoder: Encoder, parts: list[tuple[Table, Floats]]) -> float:
    """The encoded columns' variances over the weighted tables together, added up."""
    count = sum(weights.sum() for _, weights in parts)
    encoded = [(encoder.encode(table), weights / count) for table, weights in parts]
    means = sum(x.weighted_sum(own[rows], rows) for x, own in encoded for rows in blocks_of(x))
    return float(np.sum(sum(x.weighted_squares(shares) for x, shares in encoded) - means**2))
