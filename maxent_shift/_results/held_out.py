"""How far off a model was on held-out rows, summed up for prediction sets and intervals.

Both come from quantiles of a held-out loss, weighted so that the rows stand for the target's: minus
the log probability for a class, and the error in predicted deviations for a number. This follows
Tibshirani, Barber, Candes and Ramdas, "Conformal Prediction Under Covariate Shift". Their theorem
needs a half split, and a new row's whole weight at an infinite loss. That gives sets too large to
use, so here folds replace the split, and the new row's weight is tempered.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.records import record
from .._outcomes.base import Labels, Outcome

_LEAST_BIN, _BIN_SHARE = 3, 0.04  # in rows, and of the rows that have a greater loss
_OWN_TEMPER = 1 / 3  # of a new row's importance weight
_MOST_LOSS = 300.0  # whose probability can still be squared
_MOST_BANDS, _BAND_ROWS = 5, 200
# A number's errors are pooled a little, as if by this many more rows: the target's with the
# source's, each band's with all the others, and an update's with those before it.
_FROM_SOURCE, _FROM_OTHER_BANDS, _FROM_BEFORE = 100, 30, 10


class HeldOutRows(NamedTuple):
    """Labelled rows, each with its prediction from a fit that did not see it."""

    eta: Floats
    labels: Labels
    counts: Floats
    design: Floats  # survey weights
    log_ratio: Floats

    @property
    def importance(self) -> Floats:
        return self.design * np.exp(self.log_ratio.min() - self.log_ratio)


@record("loss_curve")
class LossCurve:
    """The share of some rows' weight whose loss is within each of a few limits.

    No limit is a row's own loss, or one could recompute a person's and so look up their label.
    """

    limits: Floats
    shares: Floats
    expected: Floats  # for classes, the shares that the model's own probabilities gave
    size: float  # how many rows
    effective_size: float  # Kish's

    @classmethod
    def of(cls, losses: Floats, counts: Floats, importance: Floats) -> LossCurve:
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
        top = 2 ** (np.ceil(2 * np.log2(max(values[-1], 0) + 1e-9)) / 2)
        limits = np.append((values[cuts] + values[cuts + 1]) / 2, top)
        shares = np.append(np.bincount(ranks, weights).cumsum()[cuts] / weights.sum(), 1.0)
        effective = float(weights.sum() ** 2 / (weights @ importance))
        return cls(limits, shares.round(4), np.zeros(0), round(size, 1), round(effective, 1))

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
class HeldOutLosses:
    """The record for prediction sets."""

    by_class: tuple[LossCurve, ...]
    together: LossCurve
    usual: float  # the source rows' mean of the tempered importance weight
    # With this many rows for each multiplier, training losses are as good as held-out ones.
    ample_rows: ClassVar[int] = 1000

    @classmethod
    def of(cls, rows: HeldOutRows) -> HeldOutLosses:
        losses, importance = _losses(rows.labels.outcome, rows.eta), rows.importance
        is_true, each = rows.labels.codes[:, None] == np.arange(losses.shape[1]), []
        for some in _parts(losses):
            own = is_true[:, some].any(axis=1)
            curve = LossCurve.of(
                losses[:, some][is_true[:, some]], rows.counts[own], importance[own]
            )
            believed = _believed(losses[:, some], rows.counts * importance)
            each.append(replace(curve, expected=np.interp(curve.limits, *believed).round(4)))
        usual = np.average(np.exp(-_OWN_TEMPER * rows.log_ratio), weights=rows.counts * rows.design)
        return cls(tuple(each[:-1]), each[-1], float(f"{usual:.3g}"))

    def class_limits(self, level: float) -> Floats:
        """For each class, the greatest loss at which a set holds it."""
        return np.hstack([curve.limit(level, np.ones(1)) for curve in self.by_class])

    def row_limits(self, level: float, log_ratio: Floats | None) -> Floats:
        """The same for all classes together. A row that the source lacks gets a higher one."""
        own = np.ones(1) if log_ratio is None else np.exp(-_OWN_TEMPER * log_ratio) / self.usual
        return self.together.limit(level, own)[:, None]

    def carried(self, labels: Labels, eta: Floats, weights: Floats) -> HeldOutLosses:
        """For a revised model, from its natural parameters on some weighted rows."""
        losses = _losses(labels.outcome, eta)
        pairs = zip((*self.by_class, self.together), _parts(losses), strict=True)
        each = [curve.carried(losses[:, some], weights) for curve, some in pairs]
        return HeldOutLosses(tuple(each[:-1]), each[-1], self.usual)


def _losses(outcome: Outcome, eta: Floats) -> Floats:
    return np.minimum(-outcome.classes_for("predict_set").log_proba(eta).T, _MOST_LOSS)


def _parts(losses: Floats) -> list[slice]:
    """Each class's column, and then all of them."""
    return [*(slice(k, k + 1) for k in range(losses.shape[1])), slice(None)]


@record("held_out_errors")
class HeldOutErrors:
    """The record for intervals: how many predicted deviations y lay below its mean, and above.

    That shape can change with the prediction: a small count cannot fall far, but a large one can.
    So each of a few overlapping bands of the prediction has curves of its own.
    """

    centres: Floats  # each band's mean prediction
    below: tuple[LossCurve, ...]
    above: tuple[LossCurve, ...]
    usual: float  # the errors' mean size
    never_negative: bool
    ample_rows: ClassVar[int] = 100  # fewer than for classes, of which one may be rare

    @classmethod
    def of(cls, rows: HeldOutRows) -> HeldOutErrors:
        errors, mean, kept = _errors(rows.labels, rows.eta)
        counts, never_negative = rows.counts[kept], bool(rows.labels.values.min() >= 0)
        if counts.sum() < _LEAST_BIN:
            return cls(np.zeros(0), (), (), 1.0, never_negative)
        importance, design = rows.importance[kept], rows.design[kept]
        importance /= counts @ importance
        effective = 1 / (counts @ importance**2)
        importance = effective * importance + _FROM_SOURCE * design / (counts @ design)
        bands = _bands(mean, counts)
        centres = rows.labels.outcome.decode(bands @ (counts * mean) / (bands @ counts))
        bands += _FROM_OTHER_BANDS / min(effective + _FROM_SOURCE, counts.sum())
        below, above = (
            tuple(LossCurve.of(sign * errors, counts, importance * band) for band in bands)
            for sign in (-1, 1)
        )
        usual = np.average(np.abs(errors), weights=counts * importance)
        return cls(centres, below, above, max(float(f"{usual:.3g}"), 1e-9), never_negative)

    def interval(self, predicted: Any, level: float, log_ratio: Floats | float) -> Floats:
        """Each row's two ends, given its distribution and its tempered ratio."""
        mean, deviation = predicted.mean(), predicted.std()
        centre, ends = np.maximum(mean, 0) if self.never_negative else mean, []
        sides = zip((-1, 1), (self.below, self.above), predicted.interval(level), strict=True)
        for sign, curves, own_end in sides:
            reach = own = sign * (own_end - mean)
            if curves:
                needed = (1 + level) / 2 * (1 + 1 / curves[0].size)  # a new row may be the worst
                limits = [np.interp(needed, curve.shares, curve.limits) for curve in curves]
                reach = deviation * np.interp(mean, self.centres, limits)
                # The errors say nothing of rows unlike theirs, or of a tail that they are too few
                # to show. There the model's own distribution may widen the interval.
                trust = np.exp(np.minimum(log_ratio, 0)) * (needed <= 1)
                reach += (1 - trust) * np.maximum(own - reach, 0)
            ends.append(centre + sign * reach)
        found = np.sort(np.column_stack(ends))
        return np.maximum(found, 0) if self.never_negative else found

    def carried(self, labels: Labels, eta: Floats, weights: Floats) -> HeldOutErrors:
        """For a revised model, from its natural parameters on some weighted rows.

        Errors that are counted in deviations follow the new means and deviations by themselves. But
        the revision may have narrowed a deviation that these curves had already made up for, so
        they widen if new labels show larger errors. A label or a stated mean can refute the floor.
        """
        least, factor = weights @ labels.outcome.predict(eta), 1.0
        if labels.codes is not None:
            least, (errors, _, kept) = labels.values.min(), _errors(labels, eta)
            excess = weights[kept] @ (np.abs(errors) / self.usual - 1)
            factor += max(float(excess / (weights[kept].sum() + _FROM_BEFORE)), 0)
        never_negative = self.never_negative and bool(least >= 0)
        return replace(self._widened(factor), never_negative=never_negative)

    def restated(self, before: Any, after: Any, weights: Floats) -> HeldOutErrors:
        """For a model whose mean a statement moved, from both its distributions on some rows.

        The model shares the move out by the rows' variances, but the statement did not say so. It
        may as well be that every y grew by one factor, noise and all, or, if y can be negative, by
        one amount. The curves widen to the size that the errors would then have.
        """
        kept = after.var() > 0  # a count without exposure has no error
        mean, variance, new_mean, new_variance = (
            each[kept] for each in (before.mean(), before.var(), after.mean(), after.var())
        )
        weights = weights[kept] / weights[kept].sum()
        level, move = weights @ mean, weights @ (new_mean - mean)
        growth = move / level if self.never_negative and level > 0 else 0.0
        alike = growth * mean if growth else move
        bias = alike - move * variance / (weights @ variance)
        noise = (1 + growth) ** 2 * np.minimum(variance, new_variance)
        return self._widened(math.sqrt(max(weights @ ((noise + bias**2) / new_variance), 1)))

    def _widened(self, factor: float) -> HeldOutErrors:
        below, above = (
            tuple(replace(curve, limits=factor * curve.limits) for curve in curves)
            for curves in (self.below, self.above)
        )
        return replace(self, below=below, above=above, usual=factor * self.usual)


def _errors(labels: Labels, eta: Floats) -> tuple[Floats, Floats, Bools]:
    """The errors in deviations and the coded means, of the rows that vary; and which those are."""
    means = labels.outcome.means(eta)
    variances = labels.outcome.variances(means)[1]
    kept = variances > 0  # a count without exposure has none
    return (labels.codes - means[1])[kept] / np.sqrt(variances[kept]), means[1, kept], kept


def _bands(mean: Floats, counts: Floats) -> Floats:
    """Each band's share of each row. It falls off linearly with the rank of the prediction."""
    count = int(np.clip(round(counts.sum()) // _BAND_ROWS, 1, _MOST_BANDS))
    _, ranks = np.unique(mean.round(9), return_inverse=True)
    sizes = np.bincount(ranks, counts)
    places = ((sizes.cumsum() - sizes / 2) / sizes.sum() * count - 0.5).clip(0, count - 1)[ranks]
    bands = np.maximum(1 - np.abs(places - np.arange(count)[:, None]), 0)
    return bands[bands @ counts > min(_LEAST_BIN, counts.sum() / 2)]


HeldOut = HeldOutLosses | HeldOutErrors
