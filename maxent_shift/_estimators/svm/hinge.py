"""The weighted hinge problem for each pair of classes, and the certificate of an answer to it.

primal    minimise  |w|^2 / 2 + sum_i cost_i * max(0, 1 - sign_i * (w.phi_i + b))
dual      maximise  sum_i a_i - |sum_i a_i sign_i phi_i|^2 / 2
          over 0 <= a_i <= cost_i with sum_i a_i sign_i = 0
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from ..._base.arrays import Floats, Ints, Matrix
from .kernel import SVMKernel, squares

_MOST_TABULATED_ROWS = 3_000
_LEAST_TABULATED_WIDTH = 100  # for fewer columns, computing a kernel value beats fetching it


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
class Answers:
    """Each field has an entry or a row for each of the pairs."""

    pairs: Ints
    coefficients: Matrix  # w for the linear kernel, and otherwise the rows' signed multipliers
    intercepts: Floats
    primal_values: Floats
    dual_values: Floats
    violations: Floats

    @cached_property
    def errors(self) -> Floats:
        with np.errstate(invalid="ignore"):
            gaps = abs(self.primal_values - self.dual_values)
            gaps /= np.maximum(abs(self.primal_values), 1e-300)
        return np.where(np.isfinite(gaps), np.maximum(gaps, self.violations), np.inf)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """In the order of the pairs. Of several answers for one pair, the best is kept."""
        pairs = np.concatenate([part.pairs for part in parts])
        order = np.lexsort((np.concatenate([part.errors for part in parts]), pairs))
        best = order[np.unique(pairs[order], return_index=True)[1]]
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*(_stacked(column)[best] for column in columns))


@dataclass(frozen=True, eq=False)
class Tournament:
    """The rows of all classes, sorted by class. In each pair, the later class is positive."""

    rows: Matrix
    codes: Ints
    costs: Floats  # C times each row's weight
    kernel: SVMKernel

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @cached_property
    def classes(self) -> Ints:
        """The earlier class of each pair, and below it the later."""
        return np.array(np.triu_indices(len(self.sizes), 1))

    @property
    def n_pairs(self) -> int:
        return self.classes.shape[1]

    @property
    def is_stackable(self) -> bool:
        """Whether the rows are dense and the kernel built in, so that it takes stacks of them."""
        return not callable(self.kernel.kernel) and not sp.issparse(self.rows)

    def hinges(self, pairs: Ints | list[int]) -> "Hinges":
        classes = self.classes[:, pairs, None]
        sizes, ends = self.sizes[classes], np.cumsum(self.sizes)[classes]
        places = np.arange(sizes.sum(axis=0).max()) - sizes[0]  # from the later class's start
        members = np.where(places < 0, ends[0] + places, ends[1] - np.maximum(sizes[1] - places, 1))
        costs = np.where(places < sizes[1], self.costs[members], 0)
        return Hinges(self, np.asarray(pairs), members, np.where(places < 0, -1.0, 1.0), costs)

    def grams(self, left: Ints, right: Ints) -> Floats:
        """For each pair, the kernel between its rows in `left` and its rows in `right`."""
        is_cheap = self.is_stackable and self.rows.shape[1] < _LEAST_TABULATED_WIDTH
        if len(left) > 1 and len(self.codes) <= _MOST_TABULATED_ROWS and not is_cheap:
            return self._gram[left[:, :, None], right[:, None, :]]
        if self.is_stackable:
            return self.kernel(self.rows[left], self.rows[right])
        sides = zip(left, right, strict=True)
        return np.array([self.kernel(self.rows[a], self.rows[b]) for a, b in sides])

    @cached_property
    def _gram(self) -> Floats:
        return self.kernel(self.rows, self.rows)


@dataclass(frozen=True, eq=False)
class Hinges:
    """The problems of some pairs, one to a row of each array, so that NumPy treats all at once.

    A pair with fewer members than the others repeats its last at no cost, which changes nothing.
    """

    tournament: Tournament
    pairs: Ints
    members: Ints
    signs: Floats
    costs: Floats

    @cached_property
    def rows(self) -> Matrix:
        """The members' rows, pair after pair."""
        return self.tournament.rows[self.members.ravel()]

    def take(self, kept: Ints) -> "Hinges":
        arrays = self.pairs[kept], self.members[kept], self.signs[kept], self.costs[kept]
        return Hinges(self.tournament, *arrays)

    def scores(self, multipliers: Floats, at: Ints) -> Floats:
        """w.phi_i on the rows `at`, for the w that each pair's multipliers give."""
        rows, kernel = self.tournament.rows, self.tournament.kernel
        if len(at) == 1:  # its kernel matrix may be too large to form
            return kernel.times(rows[at[0]], self.rows, (multipliers * self.signs)[0])[None]
        used = marked_first(multipliers != 0)
        grams = self.tournament.grams(at, self.members[used])
        return (grams @ (multipliers * self.signs)[used][:, :, None])[:, :, 0]

    def feasible(self, multipliers: Floats) -> Floats:
        """Into the box, with the heavier class scaled down: only then is the dual a bound."""
        multipliers = np.clip(multipliers, 0, self.costs)
        totals = self._by_side(multipliers)
        shares = totals.min(axis=0) / np.maximum(totals, 1e-300)
        return multipliers * np.where(self.signs < 0, *shares)

    def answers(self, multipliers: Floats, slopes: Floats | None = None) -> Answers:
        """Both values, from a solver's multipliers and, if it has its own, its w."""
        multipliers = self.feasible(multipliers)
        signed = multipliers * self.signs
        if self.tournament.kernel.is_linear:
            implied = self._slopes(signed)
            slopes = implied if slopes is None else slopes
            scores, norms, dual_norms = self._along(slopes), *map(squares, (slopes, implied))
            coefficients = sp.csr_array(slopes) if sp.issparse(self.rows) else slopes
        else:
            scores, coefficients = self.scores(multipliers, self.members), self._spread(signed)
            norms = dual_norms = (signed * scores).sum(axis=1)
        intercepts = self._best_intercepts(scores)
        losses = self.costs * np.maximum(1 - self.signs * (scores + intercepts[:, None]), 0)
        totals = multipliers.sum(axis=1)
        values = norms / 2 + losses.sum(axis=1), totals - dual_norms / 2
        violations = abs(signed.sum(axis=1)) / np.maximum(totals, 1e-300)
        return Answers(self.pairs, coefficients, intercepts, *values, violations)

    def _spread(self, signed: Floats) -> Matrix:
        """With a column for each row of the tournament."""
        used, shape = signed != 0, (len(signed), len(self.tournament.codes))
        starts = np.append(0, used.sum(axis=1).cumsum())
        return sp.csr_array((signed[used], self.members[used], starts), shape=shape)

    def _slopes(self, signed: Floats) -> Floats:
        if sp.issparse(self.rows):
            return (self._spread(signed) @ self.tournament.rows).toarray()
        return (signed[:, None] @ self.rows.reshape(*signed.shape, -1))[:, 0]

    def _along(self, slopes: Floats) -> Floats:
        """Each member's row times its pair's slopes."""
        shape = self.members.shape
        if not sp.issparse(self.rows):
            return (self.rows.reshape(*shape, -1) @ slopes[:, :, None])[:, :, 0]
        cells = self.rows.tocoo()
        terms = cells.data * slopes[cells.row // shape[1], cells.col]
        return np.bincount(cells.row, terms, self.members.size).astype(np.float64).reshape(shape)

    def _by_side(self, values: Floats) -> Floats:
        """The sums over the earlier class and over the later, each as a column."""
        sides = self.signs < 0, self.signs > 0
        return np.array([(values * side).sum(axis=1, keepdims=True) for side in sides])

    def _best_intercepts(self, scores: Floats) -> Floats:
        """The loss is piecewise linear in b. Of a flat minimum take the middle, as libsvm does."""
        kinks, totals = self.signs - scores, self._by_side(self.costs)
        each, order = np.arange(len(kinks))[:, None], np.argsort(kinks)
        slopes = np.cumsum(self.costs[each, order], axis=1) - totals[1]
        flat = 1e-12 * totals.min(axis=0)
        ends = np.column_stack([(slopes[:, :-1] < level).sum(axis=1) for level in (-flat, flat)])
        return kinks[each, order[each, ends]].mean(axis=1)


def marked_first(marks: np.ndarray) -> tuple[Ints, Ints]:
    """An index of each row's marked places, made up to one length with unmarked ones."""
    order = np.argsort(~marks, axis=1, kind="stable")
    return np.arange(len(marks))[:, None], order[:, : max(marks.sum(axis=1).max(), 1)]


def _stacked(parts: list[Matrix]) -> Matrix:
    return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)
