"""The weighted hinge problem for each pair of classes, and the certificate of an answer to it.

primal    minimise  |w|^2 / 2 + sum_i cost_i * max(0, 1 - sign_i * (w.phi_i + b))
dual      maximise  sum_i a_i - |sum_i a_i sign_i phi_i|^2 / 2
          over 0 <= a_i <= cost_i with sum_i a_i sign_i = 0
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from ..._base.arrays import Floats, Ints, Matrix
from .kernel import SVMKernel


@dataclass(frozen=True)
class HingeCertificate:
    """The evidence that a `WeightedSVM` is optimal, recomputed from the model that predicts.

    It is a fitted model's `certificate_`. With more than two classes, the values are sums over
    the pairs of classes.

    Attributes:
        primal_value: Half the squared norm, plus C times the weighted hinge loss.
        dual_value: A lower bound on the least primal value.
        gap: The primal value less the dual value.
        violation: How far the multipliers are from balancing the two classes, as a share of
            their sum.
        certified: Whether, for every pair, the violation and the gap as a share of the primal
            value are within `tol`.
    """

    primal_value: float
    dual_value: float
    gap: float
    violation: float
    certified: bool


@dataclass(frozen=True, eq=False)
class HingeAnswer:
    multipliers: Floats
    slopes: Floats | None  # w, for the linear kernel
    intercept: float
    primal_value: float
    dual_value: float
    violation: float

    @property
    def error(self) -> float:
        gap = abs(self.primal_value - self.dual_value) / max(abs(self.primal_value), 1e-300)
        return max(gap, self.violation) if np.isfinite(gap) else np.inf


@dataclass(frozen=True, eq=False)
class Hinge:
    rows: Matrix
    signs: Floats
    costs: Floats  # C times each row's weight
    kernel: SVMKernel

    def scores(self, multipliers: Floats) -> Floats:
        """w.phi_i for the w that these multipliers give."""
        return self.kernel.times(self.rows, self.rows, multipliers * self.signs)

    def answer(self, multipliers: Floats, slopes: Floats | None = None) -> HingeAnswer:
        """Both values, from a solver's multipliers and, if it has its own, its w."""
        # Into the box, with the heavier class scaled down: only then is the dual a bound.
        multipliers, side = np.clip(multipliers, 0, self.costs), (self.signs > 0).astype(np.intp)
        totals = np.bincount(side, multipliers, minlength=2)
        multipliers = multipliers * (totals.min() / np.maximum(totals, 1e-300))[side]
        signed = multipliers * self.signs
        if self.kernel.is_linear:
            implied = signed @ self.rows
            slopes = implied if slopes is None else slopes
            scores, norm, dual_norm = self.rows @ slopes, slopes @ slopes, implied @ implied
        else:
            scores, slopes = self.scores(multipliers), None
            norm = dual_norm = signed @ scores
        intercept = self._best_intercept(scores)
        loss = self.costs @ np.maximum(1 - self.signs * (scores + intercept), 0)
        total = multipliers.sum()
        values = norm / 2 + loss, total - dual_norm / 2, abs(signed.sum()) / max(total, 1e-300)
        return HingeAnswer(multipliers, slopes, intercept, *map(float, values))

    def support(self, answer: HingeAnswer) -> tuple[Matrix, Floats]:
        """The support vectors and their coefficients. For the linear kernel, w stands for all."""
        if answer.slopes is not None:
            return answer.slopes[None], np.ones(1)
        used = np.flatnonzero(answer.multipliers)
        return self.rows[used], (answer.multipliers * self.signs)[used]

    def _best_intercept(self, scores: Floats) -> float:
        """The loss is piecewise linear in b. Of a flat minimum take the middle, as libsvm does."""
        kinks = self.signs - scores
        order = np.argsort(kinks)
        slopes = np.cumsum(self.costs[order]) - self.costs[self.signs > 0].sum()
        flat = 1e-12 * min(self.costs[self.signs > 0].sum(), self.costs[self.signs < 0].sum())
        ends = np.minimum(np.searchsorted(slopes, [-flat, flat]), len(order) - 1)
        return float(kinks[order[ends]].mean())


@dataclass(frozen=True, eq=False)
class Tournament:
    """The rows of all classes. Each pair has a `Hinge`, in which the later class is positive."""

    rows: Matrix
    codes: Ints
    costs: Floats
    kernel: SVMKernel

    @cached_property
    def members(self) -> dict[tuple[int, int], Ints]:
        """The rows of each pair of classes."""
        pairs = combinations(range(self.codes.max() + 1), 2)
        return {(a, b): np.flatnonzero((self.codes == a) | (self.codes == b)) for a, b in pairs}

    def hinge(self, pair: tuple[int, int]) -> Hinge:
        own = self.members[pair]
        signs = np.where(self.codes[own] == pair[1], 1.0, -1.0)
        return Hinge(self.rows[own], signs, self.costs[own], self.kernel)
