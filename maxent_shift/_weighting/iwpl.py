"""Importance weighted passive learning: weights from the labelled rows alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.blocks import row_blocks
from .._base.checks import check_flag
from .._base.declaration import describe
from .._base.errors import DataError, SpecError
from .._samples.encoder import fit_encoder
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .._user_code.calling import call_user, one_value_a_row
from .base import DEFAULT_CLIP, BaseWeighting, Clip, on_samples
from .ratio import SourceWeights

_Measure = Callable[[Floats, Floats], Floats]
_TIE = 1e-9  # dissimilarities this close, relative to their size, differ by rounding alone
_LEAST_WEIGHT = 1e-12  # of the mean weight: stands for 0, whose logarithm is not finite


class IWPL(BaseWeighting):
    """Weights each row by its distance from its class's mean, over log(1 + that distance's rank).

    From Wang, Xi and Yin, "Importance Weighted Passive Learning". It reads no target rows and
    corrects no shift. Mislabelled rows lie far from their class's mean, so they gain weight. There
    is no ratio for other rows, so a `Spec` can use it only over `Target()`.

    The nearest row has rank 1, and tied rows share the mean of their ranks. A row at the centre
    gets the least weight that `clip` allows; if all of a class's rows are there, they get 1.

    Args:
        dissimilarity: "euclidean", "cosine", or `fn(rows, centre)`, which gets an array of encoded
            rows and their mean, and gives a number of at least 0 for each row.
        centre: "class" for one mean and one ranking in each class, or "global" for one of each
            over all rows, which needs no labels.
        normalize: Scale the weights to average 1 round each centre. False gives the bare formula.
        scale: Standardise numeric columns first. Otherwise distances are in their own units.

    Examples:
        >>> weights = ms.IWPL().fit(X, y).importance_weights_
    """

    needs_target = False

    def __init__(
        self,
        dissimilarity: str | Callable[[Floats, Floats], Any] = "euclidean",
        *,
        centre: str = "class",
        normalize: bool = True,
        scale: bool = False,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.dissimilarity = dissimilarity
        self.centre = centre
        self.normalize = normalize
        self.scale = scale

    @property
    def _needs_labels(self) -> bool:  # type: ignore[override]
        return self.centre == "class"

    @on_samples
    def estimate(self, samples: Samples) -> SourceWeights:
        measure, source = self._measure(), samples.source
        scale, normalize = (check_flag(self, n, getattr(self, n)) for n in ("scale", "normalize"))
        # Fitted on the source alone, so that passing target rows changes nothing.
        encoder = fit_encoder([(source, samples.weights)], source.names, scale=scale)
        values, weights = encoder.encode(source), np.ones(source.n_rows)
        for rows in self._groups(samples) if encoder.columns else ():
            counts = samples.weights[rows]
            if (distances := _distances(values.take(rows), counts, measure)).any():
                found = distances / np.log1p(_mean_ranks(distances, counts))
                mean = np.average(found, weights=counts)
                weights[rows] = np.maximum(found, _LEAST_WEIGHT * mean) / (mean if normalize else 1)
        return SourceWeights(repr(self), source, -np.log(weights))

    def _measure(self) -> _Measure:
        if callable(chosen := self.dissimilarity):
            return partial(_users_distances, chosen)
        if not isinstance(chosen, str) or chosen not in ("euclidean", "cosine"):
            raise SpecError(
                "IWPL: dissimilarity must be 'euclidean', 'cosine' or a function fn(rows, centre), "
                f"not {describe(chosen)}."
            )
        return _cosine if chosen == "cosine" else _euclidean

    def _groups(self, samples: Samples) -> list[Ints]:
        if self.centre == "global":
            return [np.arange(samples.source.n_rows)]
        if self.centre != "class":
            raise SpecError(f"IWPL: centre must be 'class' or 'global', not {self.centre!r}.")
        if samples.labels is None or samples.labels.outcome.is_ordered:
            raise DataError(
                "IWPL needs class labels, for each class's centre. Pass them as y, or use "
                "IWPL(centre='global'), as for regression."
            )
        codes = samples.labels.codes
        return [np.flatnonzero(codes == code) for code in range(len(samples.labels.classes))]


def _distances(values: Numeric, counts: Floats, measure: _Measure) -> Floats:
    blocks = row_blocks(values.n_rows, values.width)
    # About one of the rows, the mean keeps its digits, and is exact if all rows are equal.
    pivot = values.dense(slice(1))[0]
    centre = pivot + sum(counts[b] @ (values.dense(b) - pivot) for b in blocks) / counts.sum()
    return np.concatenate([measure(values.dense(rows), centre) for rows in blocks])


def _mean_ranks(distances: Floats, counts: Floats) -> Floats:
    order = np.argsort(distances)
    ordered = distances[order]
    run = np.cumsum(np.append(False, np.diff(ordered) > _TIE * ordered[1:]))
    sizes = np.bincount(run, counts[order])
    ranks = np.empty(len(order))
    ranks[order] = (np.cumsum(sizes) - (sizes - 1) / 2)[run]
    return ranks


def _euclidean(rows: Floats, centre: Floats) -> Floats:
    return np.linalg.norm(rows - centre, axis=1)


def _cosine(rows: Floats, centre: Floats) -> Floats:
    lengths, length = np.linalg.norm(rows, axis=1), np.linalg.norm(centre)
    if length <= _TIE * lengths.max():
        raise DataError(
            "IWPL: the centre is at the origin, so it has no direction for the cosine. Use "
            "dissimilarity='euclidean', or columns that are not centred."
        )
    # A row of zeros has no direction either, and counts as a right angle.
    distances = 1 - rows @ centre / (np.where(lengths > 0, lengths, 1) * length)
    return np.where(distances > 1e-14, distances, 0.0)


def _users_distances(function: Callable[..., Any], rows: Floats, centre: Floats) -> Floats:
    what = "IWPL's dissimilarity"
    distances = one_value_a_row(call_user(function, what, rows, centre.copy()), len(rows), what)
    if not np.isfinite(distances).all() or distances.min() < 0:
        raise DataError(f"{what} returned a negative or infinite value. Return distances.")
    return distances
