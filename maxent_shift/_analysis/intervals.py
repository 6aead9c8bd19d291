"""One group's doubly robust mean, and its confidence interval."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import orth
from scipy.special import stdtrit

from .._base.arrays import Floats, Ints
from .._base.deadline import check_time
from .._base.errors import warn
from .sampling import Sampling

_FEW = 5  # rows, or clusters
_FEW_EFFECTIVE = 0.1  # of the rows
_MUCH_BEYOND = 0.14  # of the target


class Side(NamedTuple):
    """One sample's rows."""

    weights: Floats  # for the source, with the importance weights
    importance: Floats
    groups: Ints
    sampling: Sampling


class Figures(NamedTuple):
    """One group's. They start in the order of `Estimate`'s fields."""

    value: float
    lower: float
    upper: float
    error: float
    unweighted: float
    size: float
    poor: bool
    deviations: Any  # a sparse row with each cluster's, from which covariances follow


@dataclass(frozen=True, eq=False)
class Estimation:
    y: Floats
    is_share: bool
    source: Side
    target: Side | None
    predicted: Floats  # for the source rows, by models that did not see them
    expected: Floats  # for the target rows
    unexplained: Callable[[Floats], Floats]  # the part of the rows' terms that varies by chance

    def figures(self, group: int, level: float) -> Figures:
        check_time()
        ends = (0.0, 1.0) if self.is_share else (-np.inf, np.inf)
        source, inside = self.source, self.source.groups == group
        if not len(y := self.y[inside]):
            width = sum(side.sampling.clusters.max() + 1 for side in (source, self.target) if side)
            return Figures(np.nan, *ends, np.inf, np.nan, 0.0, True, sp.csr_array((1, width)))
        shares, errors = (
            source.weights * inside / (source.weights @ inside),
            self.y - self.predicted,
        )
        value, size, units = shares @ errors, 1 / (shares @ shares), source.sampling.count(shares)
        terms = self.unexplained(shares * (errors - value))
        deviations = source.sampling.deviations(terms, shares)
        variance: Any = deviations @ deviations if units >= 1.5 else np.inf
        variance = max(variance, self._least_variance(group, shares))
        poor, freedom = (
            units < _FEW or size < _FEW_EFFECTIVE * len(y),
            source.sampling.freedom(shares),
        )
        cubes = (deviations**3).sum() * _is_skewed(errors[inside])
        if (target := self.target) is not None:
            mass = target.weights * (target.groups == group)
            mass, mean = mass / mass.sum(), np.average(self.expected, weights=mass)
            theirs = target.sampling.deviations(mass * (self.expected - mean), mass)
            count, deviations = target.sampling.count(mass), np.append(deviations, theirs)
            spread = theirs @ theirs if count >= 1.5 else np.inf
            value, variance = value + mean, variance + spread
            poor |= count < _FEW or self._beyond(group, mass) > _MUCH_BEYOND + 6 / len(y)
            if 0 < spread < np.inf:  # the target's rows may be the fewer, as Satterthwaite has it
                freedom = min(freedom, (count - 1) * (variance / spread) ** 2)
        value, bounds = np.clip(value, *ends), np.array(ends)
        if variance < np.inf:
            quantile = stdtrit(freedom, (1 + level) / 2)
            if self.is_share:
                bounds = _wilson(value, variance, quantile, size, min(y.sum(), (1 - y).sum()))
            else:
                bounds = value + _skewed_reach(variance, cubes, quantile)
        figures = np.array([value, *bounds, variance**0.5, y.mean(), size]).tolist()
        return Figures._make([*figures, bool(poor), sp.csr_array(deviations[None])])

    def _least_variance(self, group: int, shares: Floats) -> float:
        """For rows that may vary too little by chance: those that weigh most, or a whole group."""
        inside = self.source.groups == group
        if not self.is_share:
            if np.ptp(self.y[inside]):
                return 0.0
            # Some three rows in as many could differ unseen, by as much as other groups' rows do.
            gaps = self.y[self.y != self.y[inside][0]] - self.y[inside][0]
            return 4 * np.mean(gaps**2) * (shares @ shares) ** 2 if len(gaps) else np.inf
        if self.target is None:
            return 0.0
        # The model says what the labels would vary by, on these rows and on the target's.
        mass = self.target.weights * (self.target.groups == group)
        reach = np.minimum(self.target.importance, 2 * self.source.importance[inside].max())
        here = shares**2 @ _label_variance(self.predicted)
        there = np.average(reach * _label_variance(self.expected), weights=mass)
        return float(max(here, (here + there / (self.source.weights @ inside)) / 2))

    def _beyond(self, group: int, mass: Floats) -> float:
        """The part of the target, or of a share's variance, with under three labelled rows."""
        assert self.target is not None
        highest = np.sort(self.source.importance[self.source.groups == group])[-3:]
        beyond = self.target.importance > highest[0] * (1 + 1e-9)
        doubt = mass * _label_variance(self.expected) if self.is_share else mass
        return max(mass @ beyond, doubt @ beyond / doubt.sum())


def _is_skewed(errors: Floats) -> bool:
    """Whether by three standard errors. Otherwise a correction would only add noise."""
    errors = errors - errors.mean()
    return bool(np.sum(errors**3) ** 2 > 54 * len(errors) * np.mean(errors**2) ** 3)


def _skewed_reach(variance: float, cubes: float, quantile: float) -> Floats:
    """Student's interval about 0, but longer towards a long tail, by Cornish and Fisher's term."""
    lean = np.clip(
        cubes / (variance**1.5 + 1e-300) * (2 * quantile**2 + 1) / 6, -quantile, quantile
    )
    return variance**0.5 * np.array([min(lean, 0) - quantile, max(lean, 0) + quantile])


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


def unexplained_by_margins(
    gaps: Floats, weights: Floats, design: Floats | None
) -> Callable[[Floats], Floats]:
    """Raking leaves of a row's term only its error in a regression on the margins.

    The textbook's regression has the `design` weights. Without them it has the raked `weights`,
    and leaves the row out, which is safer in small samples.
    """
    gaps, shares = np.nan_to_num(gaps), weights / weights.sum()
    gaps /= np.maximum(np.sqrt(shares @ gaps**2), 1e-300)
    if np.abs(shares @ gaps).max() > 0.02:
        warn(
            "The weights do not meet the margins, and the interval leaves out the bias that "
            "remains. EntropyBalance() meets them."
        )
        return np.asarray
    root = np.sqrt(shares if design is None else design)
    basis, scale = orth(np.c_[root, gaps * root[:, None]], rcond=1e-9), shares / root
    free = 1 - (basis**2).sum(axis=1) * (design is None)
    return lambda terms: np.where(  # a row that is alone in its cell keeps its term
        free > 1e-6, (terms - scale * (basis @ (terms / scale @ basis))) / free.clip(1e-6), terms
    )
