"""Rows under hidden selection: each label's probability stays within a factor gamma of a centre's.

That confines a row's means to a small polytope. The row function is the outcome's own, with the
prediction clipped to the polytope, so every solver takes it unchanged.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.arrays import Bools, Floats, RowIndex
from .._base.conic import cp
from .base import Number, Outcome
from .row import DualRows, PrimalRows, RowFormulas, RowFunction

_AT_LIMIT = 1e-12  # a mean this close to its limit, as a share of it, is held there
# A mean that is held has no curvature. Keeping this share of it gives Newton's steps a scale.
_TRACE = 1e-6


def limited(outcome: Outcome, centre: Floats, gamma: float) -> Limited:
    """The rows whose rule is within `gamma` of the one that has the natural parameters `centre`."""
    if isinstance(outcome, Number):
        return _TwoEnded.between(outcome, centre, gamma, outcome.shifted(centre, gamma))
    proba = outcome.means(centre)
    if len(proba) > 2:
        return _Capped(outcome, centre, gamma, np.array([proba / gamma, proba * gamma]))
    # Either class may stop the other: by reaching its own cap, or by falling to its floor.
    # Written without 1 - p, which would lose a tiny probability to rounding.
    most = np.minimum(proba * gamma, proba + proba[::-1] * (1 - 1 / gamma))
    least = np.maximum(proba / gamma, proba - proba[::-1] * (gamma - 1))
    ends = [outcome.eta_of(np.array(end)) for end in ((most[0], least[1]), (least[0], most[1]))]
    return _TwoEnded.between(outcome, centre, gamma, np.array(ends))


@dataclass(frozen=True, eq=False)
class Limited(RowFunction):
    outcome: Outcome
    centre: Floats
    gamma: float
    ends: Floats  # two arrays of means, between which each mean lies

    @abstractmethod
    def clipped(self, eta: Floats) -> Floats:
        """The `eta` of the allowed prediction that is nearest to each row's, in KL divergence."""

    @abstractmethod
    def extreme(self, scores: Floats) -> Floats:
        """The allowed means that make `sum(scores * means)` greatest in each row."""

    @abstractmethod
    def free_part(self, means: Floats) -> tuple[Floats, Floats]:
        """The share of each row's probability that no limit holds, and the means within it."""

    def take(self, rows: RowIndex) -> Limited:
        arrays = {name: v[..., rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def at(self, gamma: float) -> Limited:
        return limited(self.outcome, self.centre, gamma)

    def is_held(self, means: Floats) -> Bools:
        """For each end, which of these means lie on it."""
        return np.abs(means - self.ends) <= _AT_LIMIT * np.abs(self.ends)

    def means(self, eta: Floats) -> Floats:
        return self.outcome.means(self.clipped(eta))

    def loss_and_slope(self, eta: Floats, labels: np.ndarray) -> tuple[Floats, Floats]:
        """Beyond a limit, the loss goes on along its tangent."""
        beyond = eta - (clipped := self.clipped(eta))
        loss, slope = self.outcome.loss_and_slope(clipped, labels)
        return loss + (slope * beyond).sum(axis=0), slope

    def variances(self, means: Floats) -> Floats:
        share, free = self.free_part(means)
        return share * self.outcome.variances(free)

    def curvature(self, means: Floats) -> Iterator[tuple[int, int, Floats]]:
        share, free = self.free_part(means)
        return ((a, b, share * entry) for a, b, entry in self.outcome.curvature(free))

    def curvature_times(self, means: Floats, change: Floats) -> Floats:
        share, free = self.free_part(means)
        return share * self.outcome.curvature_times(free, change)

    def root_times(self, means: Floats, change: Floats) -> Floats:
        share, free = self.free_part(means)
        return np.sqrt(share) * self.outcome.root_times(free, change)

    def formulas(self, has_prior: bool) -> RowFormulas:
        own = self.outcome.formulas(True)
        cost = own.cost.replace("z(x_i, y)", "(z(x_i, y) - w_i(y))")
        cost = cost.replace("z(x_i, 1)", "(z(x_i, 1) - w_i)")
        return RowFormulas(
            own.gain,
            (*own.limits, "l_i <= E_i <= u_i"),
            own.mean,
            f"{cost} + sum_i t_i max(l_i w_i, u_i w_i)",
            (*own.symbols, f"Hidden({self.gamma:g}): {self.limits_in_words()}. w is their price"),
        )

    @abstractmethod
    def limits_in_words(self) -> str: ...

    def _ranges(self) -> Iterator[tuple[int, Floats, Floats]]:
        """Each statistic that a feature of x moves, with its lowest and highest means."""
        return ((k, self.ends[0, k], self.ends[1, k]) for k in self.outcome.crossed)

    def _within(self, means: Sequence[cp.Expression]) -> list[Any]:
        return [c for k, low, high in self._ranges() for c in (low <= means[k], means[k] <= high)]

    def reachable(self, count: int) -> tuple[list[cp.Expression], list[cp.Constraint]]:
        means, constraints = self.outcome.reachable(count)
        return means, constraints + self._within(means)

    def primal(self, weights: Floats, offset: Floats | None) -> PrimalRows:
        means, entropy, constraints = self.outcome.primal(weights, offset)
        return means, entropy, constraints + self._within(means)

    def dual(
        self, logits: Sequence[cp.Expression], weights: Floats, offset: Floats | None
    ) -> DualRows:
        logits, paid = list(logits), 0.0
        for k, low, high in self._ranges():
            price = cp.Variable(len(weights), name=f"limit{k}")
            logits[k] = logits[k] - price
            paid += low @ price + (high - low).clip(0) @ cp.pos(price)
        partition, constraints = self.outcome.dual(logits, weights, offset)
        return partition + paid, constraints


@dataclass(frozen=True, eq=False)
class _TwoEnded(Limited):
    """Two classes, or a number. One natural parameter moves the prediction, between two limits."""

    eta: Floats  # those of the two ends

    @classmethod
    def between(cls, outcome: Outcome, centre: Floats, gamma: float, ends: Floats) -> _TwoEnded:
        return cls(outcome, centre, gamma, np.array([outcome.means(end) for end in ends]), ends)

    def clipped(self, eta: Floats) -> Floats:
        return np.clip(eta, *self.eta)

    def extreme(self, scores: Floats) -> Floats:
        low, high = self.ends
        return np.where((scores * (high - low)).sum(axis=0) > 0, high, low)

    def free_part(self, means: Floats) -> tuple[Floats, Floats]:
        return np.where(self.is_held(means).all(axis=1).any(axis=0), _TRACE, 1.0), means

    def limits_in_words(self) -> str:
        mean = "mean" if isinstance(self.outcome, Number) else "probability of the second class"
        return f"E is a row's {mean}, and l and u are its ends over all rules within that factor"


class _Capped(Limited):
    """Three classes or more. The prediction is `clip(exp(logits - alpha), *ends)`."""

    def clipped(self, eta: Floats) -> Floats:
        logits, logs = np.vstack([0 * eta[0], eta]), np.log(self.ends)
        # The total falls as alpha rises, and bends where a class meets a limit. Bisection among
        # those bends finds the two between which it passes 1, and so the classes that are free.
        bends, rows = np.sort(np.concatenate(logits - logs), axis=0), np.arange(eta.shape[1])
        low, high = np.zeros_like(rows), np.full_like(rows, len(bends) - 1)
        for _ in range((len(bends) - 2).bit_length()):
            middle = (low + high) // 2
            is_over = np.exp(np.clip(logits - bends[middle, rows], *logs)).sum(axis=0) > 1
            low, high = np.where(is_over, middle, low), np.where(is_over, high, middle)
        inside = logits - (bends[low, rows] + bends[high, rows]) / 2
        is_free = (logs[0] < inside) & (inside < logs[1])
        proba = np.exp(np.clip(inside, *logs))
        held, free = (proba * ~is_free).sum(axis=0), (proba * is_free).sum(axis=0)
        proba *= np.where(is_free, (1 - held) / np.where(free > 0, free, 1.0), 1.0)
        return self.outcome.eta_of(proba.clip(*self.ends))

    def extreme(self, scores: Floats) -> Floats:
        """Every class gets its floor, and what is left goes to the best classes first."""
        (floor, cap), order = self.ends, np.argsort(-scores, axis=0)
        room = np.take_along_axis(cap - floor, order, axis=0)
        left = 1 - floor.sum(axis=0) - (room.cumsum(axis=0) - room)
        np.put_along_axis(added := np.empty_like(room), order, left.clip(0, room), axis=0)
        return floor + added

    def free_part(self, means: Floats) -> tuple[Floats, Floats]:
        free = means * np.where(self.is_held(means).any(axis=0), _TRACE, 1.0)
        return (share := free.sum(axis=0)), free / share

    def limits_in_words(self) -> str:
        return "E is a row's probabilities, l is q over that factor, and u is q times it"
