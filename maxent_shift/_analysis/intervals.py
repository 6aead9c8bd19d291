"""One group's doubly robust mean, and its confidence interval."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import stdtrit

from .._base.arrays import Floats, Ints
from .._base.errors import warn

_FEW = 5  # rows, or clusters
_FEW_EFFECTIVE = 0.1  # of the rows
_MUCH_BEYOND = 0.14  # of the target


class Side(NamedTuple):
    """One sample's rows."""

    weights: Floats  # for the source, with the importance weights
    predicted: Floats
    importance: Floats
    groups: Ints


@dataclass(frozen=True, eq=False)
class Estimation:
    y: Floats
    is_share: bool
    clusters: Ints
    source: Side
    target: Side | None
    unexplained: Callable[[Floats], Floats]  # the part of the rows' terms that varies by chance

    def figures(self, group: int, level: float) -> tuple[Any, ...]:
        """In the order of `Estimate`'s fields."""
        ends = (0.0, 1.0) if self.is_share else (-np.inf, np.inf)
        source, inside = self.source, self.source.groups == group
        if not len(y := self.y[inside]):
            return np.nan, *ends, np.inf, np.nan, 0.0, True
        total, errors = source.weights @ inside, self.y - source.predicted
        shares = source.weights * inside / total
        size, units = (float(1 / (s @ s)) for s in (shares, np.bincount(self.clusters, shares)))
        value: Any = shares @ errors
        terms = np.bincount(self.clusters, self.unexplained(shares * (errors - value)))
        variance: Any = terms @ terms * units / (units - 1) if units >= 1.5 else np.inf
        poor, freedom = units < _FEW or size < _FEW_EFFECTIVE * len(y), units - 1
        if self.target is not None:
            mass, predicted, importance, _ = (a[self.target.groups == group] for a in self.target)
            mass, ours = mass / mass.sum(), np.sort(source.importance[inside])
            doubt = mass
            if self.is_share:
                # The rows that weigh most may show no positive by chance, or not have been drawn.
                # The model says what the labels would vary by, on these rows and on the target's.
                doubt = mass * _label_variance(predicted)
                here = shares**2 @ _label_variance(source.predicted)
                there = doubt @ np.minimum(importance, 2 * ours[-1]) / total
                variance = max(variance, here, (here + there) / 2)
            beyond = importance > ours[-3:][0] * (1 + 1e-9)  # where under three rows are labelled
            share = max(mass @ beyond, doubt @ beyond / doubt.sum())
            poor |= share > _MUCH_BEYOND + 6 / len(y)
            value += mass @ predicted
            count, spread = 1 / (mass @ mass), mass**2 @ (predicted - mass @ predicted) ** 2
            poor |= count < _FEW
            variance += (spread := spread * count / (count - 1) if count >= 1.5 else np.inf)
            if 0 < spread < np.inf:  # the target's rows may be the fewer, as Satterthwaite has it
                freedom = min(freedom, (count - 1) * (variance / spread) ** 2)
        value, bounds = np.clip(value, *ends), np.array(ends)
        if variance < np.inf:
            quantile = stdtrit(freedom, (1 + level) / 2)
            bounds = value + np.array([-1, 1]) * quantile * variance**0.5
            if self.is_share:
                bounds = _wilson(value, variance, quantile, size, min(y.sum(), (1 - y).sum()))
        return *np.array([value, *bounds, variance**0.5, y.mean(), size]).tolist(), bool(poor)


def _label_variance(chance: Floats) -> Floats:
    return np.maximum(chance * (1 - chance), 1e-30)


def _wilson(share: float, variance: float, quantile: float, size: float, rarer: float) -> Floats:
    """Wilson's interval for as many simple draws as would give this variance.

    With few rows of the `rarer` kind the variance says little, so those are at most `size`.
    """
    middling = np.clip(share, 0.5 / size, 1 - 0.5 / size)
    pull = quantile**2 * max(variance / (middling * (1 - middling)), (rarer < _FEW) / size)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    lower, upper = (share + pull / 2 + np.array([-reach, reach])) / (1 + pull)
    return np.array([lower, upper]).clip([0, share], [share, 1])  # against rounding


def unexplained_by_margins(gaps: Floats, weights: Floats) -> Callable[[Floats], Floats]:
    """Raking leaves of a row's term only its error in a regression on the margins, without it."""
    root = np.sqrt(weights / weights.sum())
    columns = np.nan_to_num(gaps) * root[:, None]
    columns /= np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    if np.abs(root @ columns).max() > 0.02:
        warn(
            "estimate_mean: the weights do not meet the margins, and the interval leaves out the "
            "bias that remains. EntropyBalance() meets them."
        )
        return np.asarray
    basis = orth(np.column_stack([root, columns]), rcond=1e-9)
    free = 1 - (basis**2).sum(axis=1)
    return lambda terms: np.where(  # a row that is alone in its cell keeps its term
        free > 1e-6, (terms - root * (basis @ (terms / root @ basis))) / free.clip(1e-6), terms
    )
