"""One group's doubly robust mean, and its confidence interval."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri, stdtrit
from sklearn.linear_model import PoissonRegressor

from .._base.arrays import Floats, Ints
from .._base.deadline import check_time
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


@dataclass(frozen=True)
class Figures:
    """One group's, as `Estimate` names them."""

    value: float
    lower: float
    upper: float
    standard_error: float
    unweighted: float
    effective_sample_size: float
    poor_overlap: bool
    deviations: Any  # a sparse row with each cluster's, from which covariances follow


@dataclass(frozen=True, eq=False)
class Estimation:
    y: Floats
    is_share: bool
    source: Side
    target: Side | None
    predicted: Floats  # for the source rows, by models that did not see them
    expected: Floats  # for the target rows
    unexplained: Callable[[Floats], Floats] | None  # the part of the rows' terms that raking leaves

    def figures(self, group: int, level: float) -> Figures:
        check_time()
        ends = (0.0, 1.0) if self.is_share else (-np.inf, np.inf)
        source, inside = self.source, self.source.groups == group
        if not len(y := self.y[inside]):
            width = sum(side.sampling.clusters.max() + 1 for side in (source, self.target) if side)
            return Figures(np.nan, *ends, np.inf, np.nan, 0.0, True, sp.csr_array((1, width)))
        shares = source.weights * inside / (source.weights @ inside)
        errors = self.y - self.predicted
        value, size, units = shares @ errors, 1 / (shares @ shares), source.sampling.count(shares)
        terms = shares * (errors - value)
        terms = terms if self.unexplained is None else self.unexplained(terms)
        deviations = source.sampling.deviations(terms, shares)
        variance: Any = deviations @ deviations if units >= 1.5 else np.inf
        skew = self._skew(deviations, shares)
        variance = ours = max(variance, self._least_variance(group, shares))
        freedom = source.sampling.freedom(shares)
        poor = units < _FEW or size < _FEW_EFFECTIVE * len(y)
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
                skew *= (ours / (variance + 1e-300)) ** 1.5  # the target's part has none
                bounds = value + variance**0.5 * _skewed_reach(skew, quantile)
        figures = np.array([value, *bounds, variance**0.5, y.mean(), size]).tolist()
        return Figures(*[*figures, bool(poor), sp.csr_array(deviations[None])])

    @cached_property
    def _skewness(self) -> float:
        """That of the errors, or 0 if it is within three standard errors of that."""
        errors = self.y - self.predicted
        errors = errors - errors.mean()
        found = np.mean(errors**3) / (np.mean(errors**2) ** 1.5 + 1e-300)
        return 0.0 if self.is_share or found**2 < 9 * 6 / len(errors) else float(found)

    def _skew(self, deviations: Floats, shares: Floats) -> float:
        """That of a group's estimate. Its own rows may lack the tail that the others show."""
        if not self._skewness:
            return 0.0
        own = np.sum(deviations**3) / (np.sum(deviations**2) ** 1.5 + 1e-300)
        usual = self._skewness * np.sum(shares**3) / np.sum(shares**2) ** 1.5
        return max(own, usual) if usual > 0 else min(own, usual)

    @cached_property
    def _noise(self) -> list[Floats] | None:
        """The variance of each source and target row's y, where it follows the prediction."""
        both = self.predicted, self.expected
        if self.is_share:
            return list(map(_label_variance, both))
        if not self._skewness:
            return None
        # The squared errors' mean is smooth in the prediction's rank, and flat beyond its range.
        ordered, squares = np.sort(self.predicted), (self.y - self.predicted) ** 2
        ranks = [ndtri((ordered.searchsorted(p) + 1) / (len(ordered) + 2))[:, None] for p in both]
        fit = PoissonRegressor(alpha=1e-3).fit(ranks[0], squares / squares.mean())
        return [squares.mean() * fit.predict(each) for each in ranks]

    def _least_variance(self, group: int, shares: Floats) -> float:
        """For rows that may vary too little by chance: those that weigh most, or a whole group."""
        inside = self.source.groups == group
        if not (self.is_share or np.ptp(self.y[inside])):
            # Four of n rows could differ unseen, by as much as other groups' rows do. That is an
            # interval of 4 / n such gaps, and so a standard error of half that.
            gaps = self.y[self.y != self.y[inside][0]] - self.y[inside][0]
            return np.mean(gaps**2) * (2 * shares @ shares) ** 2 if len(gaps) else np.inf
        if self.target is None or self._noise is None:
            return 0.0
        # The variance that the model expects of these rows, and of a draw that reached as far into
        # the target as twice their largest weight. The second is noisy, so it counts for half.
        mass = self.target.weights * (self.target.groups == group)
        reach = np.minimum(self.target.importance, 2 * self.source.importance[inside].max())
        here = shares**2 @ self._noise[0]
        there = np.average(reach * self._noise[1], weights=mass) / (self.source.weights @ inside)
        return float(max(here, (here + there) / 2))

    def _beyond(self, group: int, mass: Floats) -> float:
        """The part of the target, or of a share's variance, with under three labelled rows."""
        assert self.target is not None
        highest = np.sort(self.source.importance[self.source.groups == group])[-3:]
        beyond = self.target.importance > highest[0] * (1 + 1e-9)
        doubt = mass * _label_variance(self.expected) if self.is_share else mass
        return max(mass @ beyond, doubt @ beyond / doubt.sum())


def _skewed_reach(skew: float, quantile: float) -> Floats:
    """Student's interval about 0, moved towards a long tail by Cornish and Fisher's term.

    A sample that missed the tail understates its skew, and one that hit it overstates it. So the
    far end moves twice as much, up to a limit, and the near end only under a strong skew.
    """
    lean = min(abs(skew) * (2 * quantile**2 + 1) / 6, quantile)
    far, near = min(2 * lean, 0.4 * quantile), np.clip(lean - 0.5, 0, lean / 2)
    return np.array([-quantile, quantile]) + ([near, far] if skew > 0 else [-far, -near])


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
