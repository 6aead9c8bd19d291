"""One row's term in the program, as the solvers and the two cvxpy forms need it.

A row's distribution is an exponential family. Each *statistic* of y has a *logit*, to which the
features add. The distribution depends on the logits only through its *natural parameters*,
`eta = contrast @ logits`: for classes those are the log odds against the first class. Its *means*
are the statistics' expected values, which for classes are the probabilities.

In every array here, logits, natural parameters or means run down, and rows run across.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._base.arrays import Floats, Matrix
from .._base.conic import cp

PrimalRows: TypeAlias = tuple[Any, Any, list[Any]]  # in cvxpy: means, entropy and constraints
DualRows: TypeAlias = tuple[Any, list[Any]]  # in cvxpy: log partition and constraints


class RowFormulas(NamedTuple):
    """How `problem.math()` prints a row function. @ stands for a constraint's name."""

    gain: str  # what the primal maximises
    limits: tuple[str, ...]  # what each row must meet there
    mean: str  # a feature's mean in one row
    cost: str  # what the dual minimises
    symbols: tuple[str, ...] = ()  # sentences that explain them


class RowForms(ABC):
    """A concave function of a row's means for the primal, and its conjugate for the dual."""

    @abstractmethod
    def primal(self, weights: Floats, offset: Floats | None) -> PrimalRows:
        """The entropy is weighted, and relative to any prior, whose `eta` is `offset`."""

    @abstractmethod
    def dual(
        self, logits: Sequence[cp.Expression], weights: Floats, offset: Floats | None
    ) -> DualRows:
        """The log partition is weighted, and the logits come multiplied by the weights."""


class RowFunction(RowForms):
    """The same function in NumPy, with the derivatives that Newton's method takes.

    With several natural parameters, override `curvature`, `curvature_times` and `root_times` as
    well.
    """

    @abstractmethod
    def formulas(self, has_prior: bool) -> RowFormulas: ...

    @abstractmethod
    def means(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def loss_and_slope(self, eta: Floats, labels: np.ndarray) -> tuple[Floats, Floats]:
        """Each row's log loss, and its derivative by the natural parameters. May overwrite `eta`.

        A tiny slope must keep its digits. Outside the natural parameters' domain the loss is
        infinite.
        """

    @abstractmethod
    def variances(self, means: Floats) -> Floats:
        """The variance of each statistic."""

    def curvature(self, means: Floats) -> Iterator[tuple[int, int, Floats]]:
        """The loss's second derivative by natural parameters a and b, for a <= b."""
        yield 0, 0, self.variances(means)[-1]

    def curvature_times(self, means: Floats, change: Floats) -> Floats:
        """Each row's second derivative times its change of natural parameters."""
        return self.variances(means)[-1] * change

    def root_times(self, means: Floats, change: Floats) -> Floats:
        """The same for a square root of it, true to its last digits. Changes may be stacked."""
        return np.sqrt(self.variances(means)[-1]) * change

    def fused_sums(
        self,
        cells: Matrix,
        rho: Floats | None,
        coefficients: Floats,
        offset: Floats | None,
        labels: np.ndarray,
        mass: Floats,
    ) -> tuple[float, Floats] | None:
        """The summed loss and its gradient in one compiled pass, if there is one."""
        return None

    @abstractmethod
    def reachable(self, count: int) -> tuple[list[cp.Expression], list[cp.Constraint]]:
        """For cvxpy: the means of this many rows, and the constraints that any means meet."""

    def extreme(self, scores: Floats) -> Floats:
        """The means that make `sum(scores * means)` greatest in each row, if they are bounded."""
        raise NotImplementedError
