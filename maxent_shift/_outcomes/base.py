"""What the rest of the package may ask of an outcome.

A feature adds to some of a row's logits, one for each statistic of y. The row's distribution
depends on them only through its margins, `contrast @ logits`. In every array here, logits or
margins run down and rows run across. `labels` are the outcome's own code for y.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Bools, Floats, Matrix


class Outcome(ABC):
    names: Sequence[Any]  # of the logits
    crossed: tuple[int, ...]  # the logits that a feature of x alone adds to
    contrast: Floats
    log_partition_at_zero: float

    @abstractmethod
    def decode(self, labels: Any) -> np.ndarray:
        """y as the user knows it."""

    @abstractmethod
    def crossing(self, logit: int, is_stated: bool) -> str:
        """What follows the name of a feature of x that adds to this logit."""

    def in_own_units(self, logit: int) -> dict[int, float]:
        """The statistic as an `Expect` means it: a factor for each of the logits' own."""
        return {logit: 1.0}

    def fused_sums(
        self, cells: Matrix, rho: Any, coefficients: Floats, offset: Any, labels: Any, mass: Floats
    ) -> tuple[float, Floats] | None:
        """The summed loss and its gradient in one compiled pass, if the outcome has one."""
        return None

    @abstractmethod
    def statistics(self, labels: Any) -> Floats:
        """What each logit multiplies in the log probability of these labels."""

    @abstractmethod
    def likeliest(self, margins: Floats | None, n_rows: int) -> Any:
        """Stand-ins for rows without labels. Their loss is small, and so keeps its digits."""

    @abstractmethod
    def possible(self, margins: Floats) -> Bools:
        """For each statistic, whether a prior of these margins lets it differ from 0."""

    @abstractmethod
    def means(self, margins: Floats) -> Floats:
        """The means of those statistics: the prediction."""

    @abstractmethod
    def margins_of(self, means: Floats) -> Floats:
        """The inverse of `means`."""

    def tidied(self, means: Floats) -> Floats:
        """A conic solver's means, without the rounding error that makes them impossible."""
        return means

    @abstractmethod
    def loss_and_slope(self, margins: Floats, labels: Any) -> tuple[Floats, Floats]:
        """Each row's log loss, and its derivative by the margins. May overwrite `margins`.

        The slope of a well fitted row must keep its digits, however small it is.
        """

    @abstractmethod
    def curvature(self, means: Floats) -> Iterator[tuple[int, int, Floats]]:
        """The second derivative by margins a and b, for a <= b."""

    @abstractmethod
    def curvature_times(self, means: Floats, change: Floats) -> Floats:
        """Each row's second derivative times its change of margins."""

    @abstractmethod
    def root_times(self, means: Floats, change: Floats) -> Floats:
        """The same for a square root of it, true to its last digits. Changes may be stacked."""

    @abstractmethod
    def variances(self, means: Floats) -> Floats:
        """The variance of each statistic."""

    @abstractmethod
    def entropy(self, means: Floats) -> Floats:
        """That of each row's prediction."""

    @abstractmethod
    def distance(self, means: Floats, others: Floats) -> Floats:
        """How far apart each row's two predictions are, free of units."""

    def largest_move(self, change: Floats) -> float:
        """A bound on that distance, for this change of any margins."""
        return float("inf") if change.any() else 0.0

    def live(self, means: Floats, least: float) -> Floats:
        """1 for each statistic, but 0 where its chance to differ from 0 is `least` or less."""
        return np.ones_like(means)

    @abstractmethod
    def least_entropy(self, weights: Floats, offset: Floats | None) -> float:
        """A floor under these rows' weighted entropy, relative to the prior, for any prediction."""

    @abstractmethod
    def entropy_cones(self, weights: Floats, offset: Floats | None) -> tuple[Any, Any, list[Any]]:
        """For the primal: expressions for the means, their weighted entropy, and constraints.

        With an offset to the margins, the entropy is relative to the prior that it stands for.
        """

    @abstractmethod
    def partition_cones(
        self, logits: Sequence[Any], weights: Floats, offset: Floats | None
    ) -> tuple[Any, list[Any]]:
        """For the dual: the weighted log partition, and constraints. `logits` come weighted."""
