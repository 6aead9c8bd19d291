"""Prediction sets, from importance-weighted quantiles of held-out losses.

After Tibshirani, Barber, Candes and Ramdas, "Conformal Prediction Under Covariate Shift". Their
theorem needs a half split, and a new row's whole weight at an infinite loss. That gives sets too
large to use, so here folds replace the split, and the new row's weight is tempered.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Bools, Floats, Ints
from .._base.records import record

_LEAST_BIN, _BIN_SHARE = 3, 0.04  # in rows, and of the rows that have a greater loss
_OWN_TEMPER = 1 / 3
_MOST_LOSS = 300.0  # whose probability can still be squared


@record("loss_curve")
@dataclass(frozen=True, eq=False)
class LossCurve:
    """The share of some rows' weight whose loss is within each of a few limits.

    No limit is a row's own loss, or one could recompute a person's and so look up their label.
    """

    limits: Floats
    shares: Floats
    expected: Floats  # the shares that the model's own probabilities gave
    size: float  # how many rows
    effective_size: float  # Kish's

    @classmethod
    def of(cls, every: Floats, is_true: Bools, counts: Floats, importance: Floats) -> LossCurve:
        """`every` has each row's loss for some labels, of which at most one `is_true`."""
        believed, own = _believed(every, counts * importance), is_true.any(axis=1)
        losses, counts, importance = every[is_true], counts[own], importance[own]
        weights, size = counts * importance, float(counts.sum())
        if size < _LEAST_BIN or not weights @ importance:
            return cls(np.zeros(0), np.zeros(0), np.zeros(0), 1.0, 1.0)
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
        expected = np.interp(limits, *believed).round(4)
        return cls(limits, shares.round(4), expected, round(size, 1), round(effective, 1))

    def limit(self, level: float, own: Floats) -> Floats:
        """The loss within which each new row's lies at this level; infinite if rows are too few.

        A new row counts as `own` rows whose loss is unknown.
        """
        # Uneven weights make the quantile noisy, so it is raised by half the error that they add.
        added = max(1 / self.effective_size - 1 / self.size, 0)
        needed = (level + math.sqrt(level * (1 - level) * added) / 2) * (1 + own / self.size)
        return np.append(self.limits, np.inf)[self.shares.searchsorted(needed - 1e-9)]

    def carried(self, losses: Floats, weights: Floats) -> LossCurve:
        """For another model: the limits at which it expects, of some rows, what this one did."""
        values, shares = _believed(losses, weights)
        masses = np.exp(-losses).sum(axis=1) * weights
        rows = max(masses.sum() ** 2 / max(masses @ (masses / np.maximum(weights, 1)), 1e-300), 1)
        limits, sizes = np.interp(self.expected, shares, values), (self.size, self.effective_size)
        return LossCurve(limits, self.shares, self.expected, *np.minimum(sizes, rows).tolist())


def _believed(losses: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct losses, and how often the model expects a true label's to be within each."""
    values, ranks = np.unique(losses.ravel().round(9), return_inverse=True)
    masses = np.bincount(ranks, (np.exp(-losses) * weights[:, None]).ravel())
    return values, masses.cumsum() / masses.sum()


@record("held_out_losses")
@dataclass(frozen=True, eq=False)
class HeldOutLosses:
    by_class: tuple[LossCurve, ...]
    together: LossCurve
    usual: float  # the source rows' mean of the tempered importance weight

    @classmethod
    def of(
        cls, logs: Floats, labels: Ints, counts: Floats, design: Floats, log_ratio: Floats
    ) -> HeldOutLosses:
        """`logs` has each row's log probabilities, from a fit that did not see the row."""
        losses, is_true = _losses(logs), labels[:, None] == np.arange(logs.shape[1])
        importance = design * np.exp(log_ratio.min() - log_ratio)
        each = [
            LossCurve.of(losses[:, some], is_true[:, some], counts, importance)
            for some in _parts(logs)
        ]
        usual = np.average(np.exp(-_OWN_TEMPER * log_ratio), weights=counts * design)
        return cls(tuple(each[:-1]), each[-1], float(f"{usual:.3g}"))

    def class_limits(self, level: float) -> Floats:
        """For each class, the greatest loss at which a set holds it."""
        return np.hstack([curve.limit(level, np.ones(1)) for curve in self.by_class])

    def row_limits(self, level: float, log_ratio: Floats | None) -> Floats:
        """The same for all classes together. A row that the source lacks gets a higher one."""
        own = np.ones(1) if log_ratio is None else np.exp(-_OWN_TEMPER * log_ratio) / self.usual
        return self.together.limit(level, own)[:, None]

    def carried(self, logs: Floats, weights: Floats) -> HeldOutLosses:
        """For a revised model, from its log probabilities on some weighted rows."""
        losses, pairs = (
            _losses(logs),
            zip((*self.by_class, self.together), _parts(logs), strict=True),
        )
        each = [curve.carried(losses[:, some], weights) for curve, some in pairs]
        return HeldOutLosses(tuple(each[:-1]), each[-1], self.usual)


def _losses(logs: Floats) -> Floats:
    return np.minimum(-logs, _MOST_LOSS)


def _parts(logs: Floats) -> list[slice]:
    """Each class's column, and then all of them."""
    return [*(slice(k, k + 1) for k in range(logs.shape[1])), slice(None)]
