"""One group's doubly robust mean, and its confidence interval.

The mean is a model's mean prediction over the target rows, plus the weighted mean of its errors on
the source rows. Each of the two is a sum over clusters, whose spread gives its variance. The rest
guards against samples that look tamer than they are: rare labels, long tails and few heavy rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import pinvh
from scipy.special import ndtri, stdtrit
from sklearn.linear_model import PoissonRegressor

from .._base.arrays import Floats, Ints, RowIndex, totals
from .._base.deadline import check_time
from .._base.errors import DataError, listed, warn
from .._data.reading import read_names
from .models import is_share

FEW = 5  # rows, or clusters
_FEW_EFFECTIVE = 0.1  # of the rows
_MUCH_BEYOND = 0.14  # of the target


@dataclass(frozen=True, eq=False)
class Sampling:
    """How a sample was drawn. Independent rows are clusters of one."""

    clusters: Ints  # of each row
    strata: Ints | None = None  # of each cluster

    @classmethod
    def read(cls, clusters: Any, strata: Any, n_rows: int, kept: RowIndex, rows: str) -> Sampling:
        """From a user's names for each of the rows as passed. `rows` is "X" or "X_target"."""
        what, codes = "clusters" if rows == "X" else "target_clusters", np.arange(n_rows)[kept]
        if clusters is not None:
            codes = read_names(clusters, n_rows, kept, what, rows).codes
        if strata is None:
            if clusters is not None and not codes.any():
                raise DataError(f"{what} names one cluster. An interval needs two or more.")
            return cls(np.unique(codes, return_inverse=True)[1])
        # Surveys often number their clusters afresh in each stratum.
        names = read_names(strata, n_rows, kept, "strata", rows)
        keys, codes = np.unique(names.codes * n_rows + codes, return_inverse=True)
        if lone := [names.levels[i] for i in np.flatnonzero(np.bincount(keys // n_rows) == 1)]:
            raise DataError(
                f"Stratum {listed(lone)} has only one {'row' if clusters is None else 'cluster'}, "
                "so its variance is unknown. Merge it with a similar stratum."
            )
        return cls(codes, keys // n_rows)

    def count(self, shares: Floats) -> float:
        """Kish's number of clusters, among rows that have these shares of the weight."""
        return float(1 / np.sum(totals(self.clusters, shares) ** 2))

    def freedom(self, shares: Floats) -> float:
        most = np.inf if self.strata is None else len(self.strata) - self.strata.max() - 1
        return min(self.count(shares) - 1, most)

    def deviations(self, terms: Floats, shares: Floats) -> Floats:
        """A number for each cluster. Their squares add up to the variance of the terms' sum."""
        sums = totals(self.clusters, terms)
        if self.strata is None:
            return sums * np.sqrt((count := self.count(shares)) / max(count - 1, 0.5))
        sizes = np.bincount(self.strata)[self.strata]
        return (sums - totals(self.strata, sums)[self.strata] / sizes) * np.sqrt(
            sizes / (sizes - 1)
        )


def unexplained_by_margins(
    gaps: Floats, weights: Floats, fitting: Floats, left_out: bool
) -> Callable[[Floats], Floats] | None:
    """Raking leaves of a row's term only its error in a regression on the margins.

    That regression has the `fitting` weights. With the row `left_out` it is safer in small samples.
    """
    gaps, shares = np.nan_to_num(gaps), weights / weights.sum()
    gaps /= np.maximum(np.sqrt(shares @ gaps**2), 1e-300)
    if np.abs(shares @ gaps).max() > 0.02:
        warn(
            "The weights do not meet the margins, and the interval leaves out the bias that "
            "remains. EntropyBalance() meets them."
        )
        return None
    columns = np.c_[np.ones(len(gaps)), gaps]
    solver = pinvh(columns.T * fitting @ columns, rtol=1e-12) @ columns.T * fitting
    free = 1 - np.einsum("ij,ji->i", columns, solver) if left_out else np.ones(len(gaps))

    def unexplained(terms: Floats) -> Floats:
        errors = terms - shares * (columns @ (solver @ (terms / shares)))
        return np.where(free > 1e-6, errors / free.clip(1e-6), terms)  # if it is alone in its cell

    return unexplained


class Side(NamedTuple):
    """One sample's rows."""

    weights: Floats  # for the source, with the importance weights
    importance: Floats
    groups: Ints
    sampling: Sampling
    unexplained: Callable[[Floats], Floats] | None = None  # under raking
    plain: Floats = np.zeros(0)  # for the source, how many rows of Dask's each drawn one stands for

    def shares(self, group: int) -> Floats:
        """Each row's share of a group's weight."""
        weights = self.weights * (self.groups == group)
        return weights / weights.sum()

    def mean(self, values: Floats, shares: Floats) -> tuple[float, Floats, float]:
        """A weighted mean, the clusters' deviations, and its variance."""
        terms = shares * (values - (mean := float(shares @ values)))
        terms = terms if self.unexplained is None else self.unexplained(terms)
        deviations = self.sampling.deviations(terms, shares)
        is_known = self.sampling.count(shares) >= 1.5
        return mean, deviations, float(deviations @ deviations) if is_known else np.inf


class Figures(NamedTuple):
    """One group's, as `Estimate` names them."""

    value: float
    lower: float
    upper: float
    standard_error: float
    unweighted: float
    effective_sample_size: float
    poor_overlap: bool
    deviations: sp.csr_array  # one row. The product of two such is their estimates' covariance


class Modelled(NamedTuple):
    """The source rows' y, and what a model expects of the source rows and then the target's."""

    y: Floats
    means: Floats
    labels: Floats | None  # for a share, the 0 or 1 of each source row
    variances: Floats | None = None  # of y, where they follow the means
    skewness: float = 0.0  # of the errors, if it is beyond chance
    steps: Floats | float = 1.0  # for a share, how much a source row's label adds to its y

    @classmethod
    def of(cls, y: Floats, means: Floats) -> Modelled:
        if not is_share(y):
            return cls.of_numbers(y, means)
        return cls(y, means, y, np.maximum(means * (1 - means), 1e-30))

    @classmethod
    def of_numbers(cls, y: Floats, means: Floats) -> Modelled:
        errors = y - means[: len(y)]
        skewness = skew_of(errors - errors.mean()) * np.sqrt(len(y))
        if skewness**2 < 9 * 6 / len(y):  # within three standard errors of 0
            return cls(y, means, None)
        # The squared errors' mean is smooth in the prediction's rank, and flat beyond its range.
        ranks = ndtri((np.sort(means[: len(y)]).searchsorted(means) + 1) / (len(y) + 2))[:, None]
        usual = np.mean(errors**2)
        fit = PoissonRegressor(alpha=1e-3).fit(ranks[: len(y)], errors**2 / usual)
        return cls(y, means, None, usual * fit.predict(ranks), skewness)


def group_figures(
    rows: Modelled, source: Side, target: Side | None, group: int, level: float
) -> Figures:
    check_time()
    ends = (-np.inf, np.inf) if rows.labels is None else (0.0, 1.0)
    inside, n_rows = source.groups == group, len(rows.y)
    if not len(y := rows.y[inside]):
        width = sum(side.sampling.clusters.max() + 1 for side in (source, target) if side)
        return Figures(np.nan, *ends, np.inf, np.nan, 0.0, True, sp.csr_array((1, width)))
    shares = source.shares(group)
    value, deviations, variance = source.mean(rows.y - rows.means[:n_rows], shares)
    variance = ours = max(variance, _least_variance(rows, source, target, group))
    # A group's own rows may lack the tail that all the rows show, so the greater skew counts.
    skews = skew_of(deviations), rows.skewness * skew_of(shares)
    skew = max(skews, key=lambda each: each * rows.skewness) if rows.skewness else 0.0
    size, freedom = float(1 / (shares @ shares)), source.sampling.freedom(shares)
    poor = source.sampling.count(shares) < FEW or size < _FEW_EFFECTIVE * len(y)
    if target is not None:
        count = target.sampling.count(mass := target.shares(group))
        mean, theirs, spread = target.mean(rows.means[n_rows:], mass)
        value, variance, deviations = value + mean, variance + spread, np.append(deviations, theirs)
        poor |= count < FEW or _beyond(rows, source, target, group) > _MUCH_BEYOND + 6 / len(y)
        if 0 < spread < np.inf:  # the target's rows may be the fewer, as Satterthwaite has it
            freedom = min(freedom, (count - 1) * (variance / spread) ** 2)
    value, bounds = np.clip(value, *ends), np.array(ends)
    if variance < np.inf:
        quantile = stdtrit(freedom, (1 + level) / 2)
        if rows.labels is None:
            skew *= (ours / (variance + 1e-300)) ** 1.5  # the target's part has none
            bounds = value + variance**0.5 * _skewed_reach(skew, quantile)
        else:
            is_rare = min(rows.labels @ inside, (1 - rows.labels) @ inside) < FEW
            step = np.max(rows.steps * inside) if is_rare else 0.0
            bounds = wilson(value, variance, quantile, size, step)
    unweighted = np.average(y, weights=source.plain[inside])
    figures = np.array([value, *bounds, variance**0.5, unweighted, size]).tolist()
    return Figures(*[*figures, bool(poor), sp.csr_array(deviations[None])])


def skew_of(terms: Floats) -> float:
    """That of a sum of independent terms, each with a mean of 0."""
    return float(np.sum(terms * terms * terms) / ((terms @ terms) ** 1.5 + 1e-300))


def _least_variance(rows: Modelled, source: Side, target: Side | None, group: int) -> float:
    """For rows that may vary too little by chance: those that weigh most, or a whole group."""
    inside, shares = source.groups == group, source.shares(group)
    if rows.labels is None and not np.ptp(y := rows.y[inside]):
        # Four of n rows could differ unseen, by as much as other groups' rows do. That is an
        # interval of 4 / n such gaps, and so a standard error of half that.
        gaps = rows.y[rows.y != y[0]] - y[0]
        return np.mean(gaps**2) * (2 * shares @ shares) ** 2 if len(gaps) else np.inf
    if target is None or rows.variances is None:
        return 0.0
    # The variance that the model expects of these rows, and of a draw that reached as far into
    # the target as twice their largest weight. The second is noisy, so it counts for half.
    reach = np.minimum(target.importance, 2 * source.importance[inside].max())
    ours, theirs = np.split(rows.variances, [len(rows.y)])
    here, there = shares**2 @ ours, target.shares(group) @ (reach * theirs)
    return float(max(here, (here + there / (source.weights @ inside)) / 2))


def _beyond(rows: Modelled, source: Side, target: Side, group: int) -> float:
    """The part of the target, or of a share's variance, that outweighs all but two source rows."""
    third_highest = np.sort(source.importance[source.groups == group])[-3:][0]
    beyond, mass = target.importance > third_highest * (1 + 1e-9), target.shares(group)
    if rows.labels is None or rows.variances is None:
        return mass @ beyond
    return max(mass @ beyond, np.average(beyond, weights=mass * rows.variances[len(rows.y) :]))


def _skewed_reach(skew: float, quantile: float) -> Floats:
    """Student's interval about 0, moved towards a long tail by Cornish and Fisher's term.

    A sample that missed the tail understates its skew, and one that hit it overstates it. So the
    far end moves twice as much, up to a limit, and the near end only under a strong skew.
    """
    lean = min(abs(skew) * (2 * quantile**2 + 1) / 6, quantile)
    far, near = min(2 * lean, 0.4 * quantile), np.clip(lean - 0.5, 0, lean / 2)
    return np.array([-quantile, quantile]) + ([near, far] if skew > 0 else [-far, -near])


def wilson(share: float, variance: float, quantile: float, size: float, step: float) -> Floats:
    """Wilson's interval for as many simple draws as would give this variance.

    If one label is rare the variance says little, so those draws are at most `size` over the
    `step` that one more such label would make. Otherwise that is 0.
    """
    middling = np.clip(share, 0.5 / size, 1 - 0.5 / size)
    pull = quantile**2 * max(variance / (middling * (1 - middling)), step / size)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    lower, upper = (share + pull / 2 + np.array([-reach, reach])) / (1 + pull)
    return np.array([lower, upper]).clip([0, share], [share, 1])  # against rounding
