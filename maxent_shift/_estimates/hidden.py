"""How far a mean can move if something unrecorded also decides who is labelled.

Given the columns, let the target's chance of each y be within a factor gamma of the source's. The
mean is greatest when every y above its quantile `a` at gamma / (1 + gamma) is gamma times likelier,
and every y below it gamma times rarer. That mean is the ordinary one of `a + s(y - a)`, where
s(w) = max(gamma w, w / gamma). Any other `a` gives more, so a poor quantile errs wide. See Dorn,
Guo and Kallus, "Doubly-Valid/Doubly-Sharp Sensitivity Analysis".
"""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy.special import logit

from .._base.arrays import Floats, Ints, Name
from .._base.errors import DataError
from .._data.table import at_most
from .._samples.encoder import display_name
from .._samples.margins import Margins, read_margins
from .._samples.samples import Samples
from .._weighting.discriminator import chosen_weighting
from .._weighting.pooled import compared_columns
from .estimate import Estimate
from .intervals import Modelled, group_figures
from .study import Study
from .tipping import Sensitivity

_LEAST_BEYOND = 10  # a group's effective rows or clusters, on the far side of a quantile
_LEAST_SCALE = 0.2  # of the errors' mean size
_RAMP = 0.2  # in logits
_MOST_YARDSTICKS, _MOST_ROWS = 50, 10_000


def under_hidden_selection(
    estimate: Estimate, study: Study, rows: Modelled, gamma: float
) -> Estimate:
    """The estimate of these rows' mean, with its interval widened for gamma, and able to tip."""
    limits = (-np.inf, np.inf) if rows.labels is None else (0.0, 1.0)
    extremes = Extremes(study, rows, estimate._ends)
    measure = cache(partial(yardsticks, study.samples))
    found = estimate._under(Sensitivity(extremes.ends, len(study.names), measure, limits), gamma)
    study.release()
    return found


@dataclass(frozen=True, eq=False)
class Extremes:
    """No model is fitted again for a new gamma, so many can be tried."""

    study: Study
    rows: Modelled
    plain: Floats  # the ends at a gamma of 1

    def ends(self, gamma: float, groups: Ints) -> Floats:
        if gamma == 1:
            return self.plain[:, groups]
        study, stretched = self.study, self.of_number if self.rows.labels is None else self.of_share
        low, high = (
            [group_figures(rows, study.source, study.target, each, study.level) for each in groups]
            for rows in (stretched(gamma, -1), stretched(gamma, 1))
        )
        pairs = zip(low, high, strict=True)
        ends = np.transpose([(a.lower, a.value, b.value, b.upper) for a, b in pairs])
        plain = self.plain[:, groups]
        if self.rows.labels is None:
            # A group of equal values has nothing to stretch but the rows that may differ unseen.
            is_flat = [self._is_flat(each) for each in groups]
            ends = np.where(is_flat, plain[1] + gamma * (plain - plain[1]), ends)
        # Whatever the noise, the interval must hold the ordinary one.
        return np.vstack([np.minimum(ends, plain)[:2], np.maximum(ends, plain)[2:]])

    def _is_flat(self, group: int) -> bool:
        y = self.rows.y[self.study.source.groups == group]
        return bool(len(y)) and not np.ptp(y)

    def of_share(self, gamma: float, side: int) -> Modelled:
        """A label's quantile is 0 or 1. Between them it slides, so that no end jumps with gamma."""
        rows, n_rows = self.rows, len(self.rows.y)
        odds = logit(self._means.clip(1e-12, 1 - 1e-12)) + side * np.log(gamma)
        quantiles = np.clip(0.5 + odds / _RAMP, 0, 1)
        at_0, at_1 = (_stretched(label, quantiles, gamma, side) for label in (0.0, 1.0))
        steps = at_1 - at_0
        return rows._replace(
            y=at_0[:n_rows] + steps[:n_rows] * rows.y,
            means=rows.means if self.study.target is None else at_0 + steps * rows.means,
            variances=None if rows.variances is None else steps**2 * rows.variances,
            steps=steps[:n_rows],
        )

    def of_number(self, gamma: float, side: int) -> Modelled:
        """A row's quantile is its mean, plus its scale times a quantile of all scaled errors."""
        y, (scales, errors, below) = self.rows.y, self._scaled_errors
        weights, beyond = self.study.source.weights, self._least_beyond.clip(1 / (1 + gamma))
        reach = np.interp(1 - beyond if side > 0 else beyond, below, errors)
        quantiles = (self._means[: len(y)] + scales[: len(y)] * reach).clip(y.min(), y.max())
        stretched, means = _stretched(y, quantiles, gamma, side), self.rows.means
        if self.study.target is not None:
            means = means + scales * (weights @ (stretched - y)) / (weights @ scales[: len(y)])
        return Modelled.of_numbers(stretched, means)

    @cached_property
    def _least_beyond(self) -> Floats:
        """For each source row, the least share of its group to leave beyond the quantile.

        With hardly a row there, a group's interval would not see how much its tail weighs.
        """
        source, found = self.study.source, np.zeros(len(self.rows.y))
        for group in np.unique(source.groups):
            count = source.sampling.count(source.shares(group))
            found[source.groups == group] = min(_LEAST_BEYOND / count, 0.5)
        return found

    @cached_property
    def _means(self) -> Floats:
        """An estimate without target rows has no model of y, but its quantiles need one."""
        return self.rows.means if self.study.target is not None else self._predict(self.rows.y)

    @cached_property
    def _scaled_errors(self) -> tuple[Floats, Floats, Floats]:
        """Each row's typical error, the sorted errors in those units, and the weight below each."""
        errors = self.rows.y - self._means[: len(self.rows.y)]
        least = _LEAST_SCALE * np.abs(errors).mean() + 1e-100
        scales = self._predict(np.abs(errors)).clip(least)
        order = np.argsort(scaled := errors / scales[: len(errors)])
        shares = self.study.source.weights[order] / self.study.source.weights.sum()
        return scales, scaled[order], shares.cumsum() - shares / 2

    def _predict(self, y: Floats) -> Floats:
        _check_unchanged(self.study.samples)
        return self.study.predict(y)


def _stretched(y: Floats | float, quantiles: Floats, gamma: float, side: int) -> Floats:
    """`a + s(y - a)` for the upper end, whose side is 1, and its mirror image for the lower."""
    gaps = y - quantiles
    return quantiles + gaps * np.where(side * gaps > 0, gamma, 1 / gamma)


def _check_unchanged(samples: Samples) -> None:
    try:
        samples.check_unchanged()
    except DataError as error:
        raise DataError(
            "X or X_target was changed in place after the estimate, which does not copy large "
            "input. Estimate again, or pass a copy."
        ) from error


def yardsticks(samples: Samples) -> dict[str, float]:
    """How strongly each recorded column selects rows, on gamma's scale. The strongest is first.

    It is the factor, up or down, by which leaving the column out changes a row's importance weight,
    at the 90th percentile of the source rows. The weights are always those of the default scheme,
    since a user's own may not do without a column.
    """
    _check_unchanged(samples)
    draws = [(at_most(_MOST_ROWS, table.n_rows), table, w) for table, w in samples.parts]
    tables = [table.take(rows) for rows, table, _ in draws]
    weights = [own[rows] for rows, _, own in draws]
    survey: dict[str, Any] = dict(zip(("design_weight", "target_weight"), weights, strict=False))
    if samples.margins is not None:
        margins = read_margins(samples.margins, samples.source)
        gaps = {each.column: each.values(samples.source) - each.goal for each in margins}
        names, survey = list(gaps), {"design_weight": samples.weights}
    else:
        names = [] if samples.target is None else _most_shifted(samples)

    def log_weights(kept: list[Name]) -> Floats:
        if not kept:
            return np.zeros(len(survey["design_weight"]))
        if samples.margins is None:
            rows, target = (table.select(kept).native for table in tables)
        else:
            rows = np.hstack([gaps[name] for name in kept])
            target = Margins(dict.fromkeys(range(rows.shape[1]), 0.0))
        scheme = chosen_weighting(None, target).fit(rows, X_target=target, **survey)
        found = scheme.importance_weights_
        return np.log(found / np.average(found, weights=survey["design_weight"]))

    full, found = log_weights(names), {}
    for name in names:
        changes = np.abs(full - log_weights([other for other in names if other != name]))
        found[display_name(name)] = float(np.exp(np.quantile(changes, 0.9)))
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _most_shifted(samples: Samples) -> list[Name]:
    """Each yardstick costs a fit, so of many columns only those whose means differ most get one."""
    if len(names := compared_columns(samples)) <= _MOST_YARDSTICKS:
        return names
    encoder = samples.encoder(names)
    ours, theirs = (encoder.encode(table).weighted_sum(w / w.sum()) for table, w in samples.parts)
    shifts = np.bincount(encoder.origin, np.abs(ours - theirs))
    return [encoder.columns[place] for place in np.argsort(-shifts)[:_MOST_YARDSTICKS]]
