"""Prediction sets, from importance-weighted quantiles of held-out losses.

After Tibshirani, Barber, Candes and Ramdas, "Conformal Prediction Under Covariate Shift". Their
theorem needs a half split, and a new row's whole weight at an infinite loss. That gives sets too
large to use, so here folds replace the split, and the new row weighs as much as a typical one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.records import record

_LEAST_BIN, _BIN_SHARE = 3, 0.04  # in rows, and of the rows that have a greater loss


@record("loss_curve")
@dataclass(frozen=True, eq=False)
class LossCurve:
    """The share of some rows' weight whose loss is within each of a few limits.

    No limit is a row's own loss, or one could recompute a person's and so look up their label.
    """

    limits: Floats
    shares: Floats
    size: float  # how many rows
    effective_size: float  # Kish's

    @classmethod
    def of(cls, losses: Floats, counts: Floats, importance: Floats) -> LossCurve:
        weights, size = counts * importance, float(counts.sum())
        if size < _LEAST_BIN or not weights @ importance:
            return cls(np.zeros(0), np.zeros(0), 1.0, 1.0)
        values, ranks = np.unique(losses.round(9), return_inverse=True)
        below, ends = np.bincount(ranks, counts).cumsum().round(6), [len(values) - 1]
        while True:  # bins run down from the greatest loss, since high levels need the detail
            left = below[ends[-1]] - max(_LEAST_BIN, _BIN_SHARE * (size - below[ends[-1]]))
            if (end := below.searchsorted(left + 1e-6) - 1) < 0 or below[end] < _LEAST_BIN:
                break
            ends.append(int(end))
        cuts = np.array(ends[:0:-1], dtype=np.intp)
        top = 2 ** (np.ceil(2 * np.log2(values[-1] + 1e-9)) / 2)
        limits = np.append((values[cuts] + values[cuts + 1]) / 2, top)
        shares = np.append(np.bincount(ranks, weights).cumsum()[cuts] / weights.sum(), 1.0)
        effective = float(weights.sum() ** 2 / (weights @ importance))
        return cls(limits, shares.round(4), round(size, 1), round(effective, 1))

    def limit(self, level: float) -> float:
        """The loss within which a new row's lies at this level; infinite if rows are too few."""
        # Uneven weights make the quantile noisy, so it is raised by half the error that they add.
        added = max(1 / self.effective_size - 1 / self.size, 0)
        level = (level + math.sqrt(level * (1 - level) * added) / 2) * (1 + 1 / self.size)
        return float(np.append(self.limits, np.inf)[self.shares.searchsorted(level - 1e-9)])

    def carried(self, old: Floats, new: Floats, weights: Floats) -> LossCurve:
        """For a model with `new` losses: the limits at which it expects what the old one did."""
        (before, had), (after, has) = _expected(old, weights), _expected(new, weights)
        beyond = self.limits - self.limits.clip(before[0], before[-1])
        limits = np.interp(np.interp(self.limits, before, had), has, after) + beyond
        return replace(self, limits=limits)


def _expected(losses: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct losses of some labels of some rows, and how often the truth's is below each."""
    values, ranks = np.unique(losses.clip(max=700).ravel().round(9), return_inverse=True)
    masses = np.bincount(ranks, (np.exp(-losses.clip(max=700)) * weights[:, None]).ravel())
    return values, (masses.cumsum() - masses / 2) / masses.sum()


@record("held_out_losses")
@dataclass(frozen=True, eq=False)
class HeldOutLosses:
    by_class: tuple[LossCurve, ...]
    together: LossCurve

    @classmethod
    def of(
        cls, losses: Floats, labels: Ints, counts: Floats, importance: Floats, n_classes: int
    ) -> HeldOutLosses:
        columns = np.array([losses.clip(max=700), counts, importance])
        each = tuple(LossCurve.of(*columns[:, labels == k]) for k in range(n_classes))
        return cls(each, LossCurve.of(*columns))

    def limits(self, level: float, by_class: bool) -> Floats:
        """For each class, the greatest loss at which a set holds it."""
        curves = self.by_class if by_class else [self.together] * len(self.by_class)
        return np.array([curve.limit(level) for curve in curves])

    def carried(self, old: Floats, new: Floats, weights: Floats) -> HeldOutLosses:
        """For a revised model, from both models' log probabilities on some weighted rows."""
        each = (c.carried(-old[:, [k]], -new[:, [k]], weights) for k, c in enumerate(self.by_class))
        return HeldOutLosses(tuple(each), self.together.carried(-old, -new, weights))
