"""The scores of a model of two classes, which all follow from one model of y.

The doubly robust estimate gives each row a mass of positives: for a target row its expected label,
and for a source row its weighted error. A score is a smooth function of those masses. To first
order it moves like the mean of `a(x) + b(x) y`, its influence function, whose variance it has.

Under hidden selection a score is highest when positives are likelier wherever b > 0, and rarer
elsewhere. So each end is the ordinary estimate from labels that hidden.py has stretched that way.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from .._base.arrays import Bools, Floats, Ints
from .hidden import Extremes
from .intervals import FEW, Figures, Modelled, Side, group_figures, skew_of, wilson
from .study import Study

_CUTS = 200


class Score(NamedTuple):
    figures: list[Figures]  # of each group
    ends: Callable[[float, Ints], Floats]  # as a `Sensitivity` has them
    needs: Any  # see `label_needs`


def label_needs(target: Side, rows: Modelled, group: int, figures: Figures) -> Floats:
    """The variance of each target row's unknown part in a group's mean, over the estimate's."""
    if not 0 < figures.standard_error < np.inf:
        return np.zeros(len(target.weights))
    spread = np.var(rows.y) if rows.variances is None else rows.variances[len(rows.y) :]
    return spread * (target.shares(group) / figures.standard_error) ** 2


class _Rule(NamedTuple):
    """How one score follows from the rows' masses, and from their masses of positives."""

    expansion: Callable[[Floats, Floats], tuple[Any, Floats, Floats]]  # the value, a and b
    rises: Floats | None  # 1 where b > 0. For AUC that has to be searched for
    among: tuple[Bools, ...] = ()  # for a rate, the source rows of which it needs enough
    is_share: bool = True


def _mean(a: Floats, b: Floats, masses: Floats, positives: Floats) -> tuple[Any, Floats, Floats]:
    return masses @ a + positives @ b, a, b


def _precision(flagged: Floats, masses: Floats, positives: Floats) -> tuple[Any, Floats, Floats]:
    b = flagged / (masses @ flagged)
    return positives @ b, -(positives @ b) * b, b


def _recall(flagged: Floats, _: Floats, positives: Floats) -> tuple[Any, Floats, Floats]:
    value = positives @ flagged / positives.sum()
    return value, 0 * flagged, (flagged - value) / positives.sum()


def _auc(places: Ints, masses: Floats, positives: Floats) -> tuple[Any, Floats, Floats]:
    """Mann and Whitney's form, from the positives' mean rank. Ties count for half."""
    share, ranks = positives.sum(), _below(places, masses)
    pairs = share * (1 - share)
    value = (positives @ ranks - share**2 / 2) / pairs
    b = (ranks - share - value * (1 - 2 * share)) / pairs
    return value, -_below(places, positives) / pairs, b


def _below(places: Ints, masses: Floats) -> Floats:
    sums = np.bincount(places, masses)
    return (sums.cumsum() - sums / 2)[places]


class TwoClasses:
    """Every vector has the source rows and then the target's. `flagged` is 1 for a predicted 1."""

    def __init__(self, study: Study, rows: Modelled, flagged: Floats) -> None:
        assert study.target is not None
        self.study, self.target, self.rows, self.flagged = study, study.target, rows, flagged
        self.stretched = lru_cache(2)(Extremes(study, rows, np.zeros(0)).of_share)

    def scores(self, losses: Floats | None, ranking: Floats | None) -> Iterator[tuple[str, Score]]:
        flagged, positive = self.flagged, self.rows.y == 1
        rules = {"accuracy": _Rule(partial(_mean, 1 - flagged, 2 * flagged - 1), flagged)}
        if losses is not None:
            a, b = losses[:, 0], losses[:, 1] - losses[:, 0]
            rises = np.where(b > 0, 1.0, 0.0)
            rules["log_loss"] = _Rule(partial(_mean, a, b), rises, is_share=False)
        among = (flagged[: len(positive)] == 1,)
        rules["precision"] = _Rule(partial(_precision, flagged), flagged, among)
        rules["recall"] = _Rule(partial(_recall, flagged), flagged, (positive,))
        if ranking is not None:
            self.places = np.unique(ranking, return_inverse=True)[1]
            rules["roc_auc"] = _Rule(partial(_auc, self.places), None, (positive, ~positive))
        for name, rule in rules.items():
            figures, needs = [], 0.0 * self.target.weights
            for group in range(len(self.study.names)):
                own, terms = self._figures(rule, self.rows, group)
                figures.append(own)
                needs += label_needs(self.target, terms, group, own)
            yield name, Score(figures, partial(self._ends, rule, figures), needs)

    def _masses(self, rows: Modelled, group: int) -> tuple[Floats, Floats]:
        ours, theirs = self.study.source.shares(group), self.target.shares(group)
        n_rows = len(ours)
        positives = np.append(ours * (rows.y - rows.means[:n_rows]), theirs * rows.means[n_rows:])
        return np.append(np.zeros(n_rows), theirs), positives

    @np.errstate(divide="ignore", invalid="ignore")  # a rate among no rows is NaN
    def _figures(self, rule: _Rule, rows: Modelled, group: int) -> tuple[Figures, Modelled]:
        source, level, y = self.study.source, self.study.level, self.rows.y
        inside, ours = source.groups == group, slice(len(y))
        value, a, b = rule.expansion(*self._masses(rows, group))
        is_known = np.isfinite(value) and all((each & inside).any() for each in rule.among)
        a, b = np.nan_to_num([a, b], posinf=0, neginf=0)
        terms, means = a[ours] + b[ours] * rows.y, a + b * rows.means
        labels = None if not rule.is_share else y if rule.among else 1.0 * (y == self.flagged[ours])
        skewness = skew_of(terms - means[ours]) * len(y) ** 0.5
        variances = b**2 * rows.variances + 1e-30
        linear = Modelled(terms, means, labels, variances, skewness, rows.steps)
        found = group_figures(linear, source, self.target, group, level)
        if not rule.among:
            return found._replace(value=max(found.value, 0.0), lower=max(found.lower, 0.0)), linear

        equal = np.append(inside * source.plain / (source.plain @ inside), 0 * self.target.weights)
        plain = rule.expansion(equal, equal * np.append(y, 0 * self.target.weights))[0]
        found = found._replace(value=np.nan, lower=0.0, upper=1.0, unweighted=float(plain))
        if not is_known:
            return found._replace(standard_error=np.inf, poor_overlap=True), linear
        # A rate rests on the rows that it is among, and for AUC on those of the rarer class.
        weights = [source.weights * (each & inside) for each in rule.among]
        shares = max((each / each.sum() for each in weights), key=lambda each: each @ each)
        value, size = float(np.clip(value, 0, 1)), float(1 / (shares @ shares))
        poor = found.poor_overlap or source.sampling.count(shares) < FEW
        found = found._replace(value=value, effective_sample_size=size, poor_overlap=poor)
        if (freedom := source.sampling.freedom(shares)) > 0.5 and found.standard_error < np.inf:
            freedom = min(freedom, max(self.target.sampling.freedom(self.target.shares(group)), 1))
            step = np.max(rows.steps) if min(value, 1 - value) * size < FEW else 0.0
            quantile = stdtrit(freedom, (1 + level) / 2)
            lower, upper = wilson(value, found.standard_error**2, quantile, size, step).tolist()
            found = found._replace(lower=lower, upper=upper)
        return found, linear

    def _ends(self, rule: _Rule, plain: list[Figures], gamma: float, groups: Ints) -> Floats:
        """More doubt must not give a narrower interval, whatever the noise."""
        ends = []
        for group in groups:
            low = high = own = plain[group]
            if gamma > 1 and np.isfinite(own.value):
                low, high = (self._extreme(rule, group, gamma, side) for side in (-1, 1))
            least = np.fmin([low.lower, low.value], [own.lower, own.value])
            ends.append([*least, *np.fmax([high.value, high.upper], [own.value, own.upper])])
        return np.transpose(ends)

    def _extreme(self, rule: _Rule, group: int, gamma: float, side: int) -> Figures:
        up, down = self.stretched(gamma, side), self.stretched(gamma, -side)
        rises = self._above_best_cut(up, down, group, side) if rule.rises is None else rule.rises

        def mixed(field: str) -> Any:
            first, second = getattr(up, field), getattr(down, field)
            return second + rises[: len(first)] * (first - second)

        rows = up._replace(**{name: mixed(name) for name in ("y", "means", "variances", "steps")})
        return self._figures(rule, rows, group)[0]

    def _above_best_cut(self, up: Modelled, down: Modelled, group: int, side: int) -> Floats:
        """AUC's b grows with the rank, so its extreme lies at some cut. That may part tied rows."""
        (masses, above), (_, below) = self._masses(up, group), self._masses(down, group)
        counts = np.bincount(self.places)
        tops, cuts = counts.cumsum(), np.linspace(0, len(masses), _CUTS + 1)

        def at_each_cut(factors: Floats) -> Floats:
            gains = np.bincount(self.places, (below - above) * factors).cumsum()
            return above @ factors + np.interp(cuts, np.append(0, tops), np.append(0, gains))

        shares, ranks = at_each_cut(np.ones(len(masses))), at_each_cut(_below(self.places, masses))
        areas = (ranks - shares**2 / 2) / np.maximum(shares * (1 - shares), 1e-12)
        return np.clip((tops - cuts[np.argmax(side * areas)]) / counts, 0, 1)[self.places]
