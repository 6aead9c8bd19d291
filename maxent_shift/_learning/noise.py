"""The variance of a learned number, from the errors that its model made on held-out rows.

A learner predicts only the mean. Its noise is either one variance for all rows, or a log-linear
function of the prediction and of a few columns: a gamma regression of the squared errors.

Everything here is in the standard units of the `Normal` outcome.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from .._base.arrays import Floats, Ints, centre_and_spread
from .._base.deadline import check_time
from .._base.records import record
from .._data.table import Table
from .._outcomes.base import Outcome
from .._outcomes.gaussian import normal_eta
from .._samples.encoder import Encoder
from .._samples.numeric import Numeric
from .training import LearnedModel, Training, usable_columns

_LEAST_VARIANCE = 1e-7  # with less, an exact fit would drown in rounding error
_MOST_TERMS = 8  # that read columns
_CLEAR = 1.0  # by how many standard errors a column must beat the best that chance would give
_RIDGE = 1.0  # on each slope, against the squared errors' log likelihood
_STEPS = 8
# How far the log variance may lie from its mean, in its deviations over the labelled rows. A row
# may be noisier than any of those, but it is never trusted as one of the very quietest.
_BELOW, _ABOVE, _MOST_BEYOND = 1.3, 3.0, math.log(10)


@record("noise_terms")
class NoiseTerms:
    """What the log variance is linear in: a constant, the prediction, and some columns."""

    floor: float  # just below the labels
    centre: float  # of the predictions
    spread: float
    encoder: Encoder
    columns: Ints  # among its outputs
    powers: Ints  # 1 for a trend along that column, and 2 for a bend

    def of_prediction(self, mean: Floats) -> Floats:
        # The noise of a price or a count is a power of its height above the floor. The softplus
        # keeps that height positive.
        soft = max(self.centre - self.floor, self.spread) / 10
        height = np.log((np.logaddexp(0, (mean - self.floor) / soft) + 1) / 11)
        bend = _bounded((mean - self.centre) / self.spread) ** 2
        return np.array([np.ones_like(mean), height * 10 * soft / self.spread, bend])

    def of_columns(self, table: Table) -> Floats:
        if not len(self.columns):
            return np.zeros((0, table.n_rows))
        return (_bounded(self.encoder.encode(table).select(self.columns).dense()) ** self.powers).T


def _bounded(standard: Floats) -> Floats:
    """Nearly the same within a deviation or so, but no outlier can stretch it beyond 2."""
    return 2 * np.tanh(standard / 2)


@record("with_noise")
class WithNoise(LearnedModel):
    """A model of the mean, with one variance for all rows."""

    model: LearnedModel
    variance: float

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        return normal_eta(self.model.eta(table, outcome)[0], self.variance)


@record("with_uneven_noise")
class WithUnevenNoise(LearnedModel):
    """A model of the mean, with a variance for each row."""

    model: LearnedModel
    terms: NoiseTerms
    coefficients: Floats
    least: float
    most: float

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        mean = self.model.eta(table, outcome)[0]
        terms = np.vstack([self.terms.of_prediction(mean), self.terms.of_columns(table)])
        logs = (self.coefficients @ terms).clip(math.log(self.least), math.log(self.most))
        return normal_eta(mean, np.exp(logs))


def with_noise(
    model: LearnedModel, out_of_fold: Floats, training: Training, uneven: bool
) -> tuple[LearnedModel, Floats]:
    """The model and its `eta` out of fold, with the fitted variance in place of 1."""
    mean, weights = out_of_fold[0], training.weights
    squares = (training.labels - mean) ** 2
    variance = max(float(np.average(squares, weights=weights)), _LEAST_VARIANCE)
    if not uneven or variance == _LEAST_VARIANCE:
        return WithNoise(model, variance), normal_eta(mean, variance)
    terms, coefficients, logs = _regress(squares / variance, mean, training)
    centre, spread = centre_and_spread(logs, weights)
    beyond = min((_BELOW + _ABOVE) * spread, _MOST_BEYOND)
    ends = centre + np.array([-_BELOW * spread, _ABOVE * spread + beyond])
    variances = np.exp(logs.clip(*ends))
    # Ridge and clipping leave the level a little off, so it is set afresh.
    level = float(np.average(squares / variances, weights=weights))
    coefficients[0] += math.log(level)
    least, most = np.maximum(level * np.exp(ends), _LEAST_VARIANCE).tolist()
    noisy = WithUnevenNoise(model, terms, coefficients, least, most)
    return noisy, normal_eta(mean, (level * variances).clip(least, most))


def _regress(
    squares: Floats, mean: Floats, training: Training
) -> tuple[NoiseTerms, Floats, Floats]:
    """The terms, their coefficients, and each row's log variance out of fold.

    It averages three nested regressions by their held-out likelihood: on a constant, also on the
    prediction, and also on the columns. So even noise stays even.
    """
    weights, held_out, none = training.weights, training.held_out, np.zeros(0, np.intp)
    centre, spread = centre_and_spread(mean, weights)
    floor = math.floor(20 * training.labels.min() + 1e-6) / 20  # rounded, to keep no one's label
    encoder = training.samples.encoder(training.columns)
    terms = NoiseTerms(floor, centre, spread + 1e-3, encoder, none, none)
    # The gamma's dispersion: 2 for normal errors, and more where heavy tails make rows tell less.
    dispersion = max(centre_and_spread(squares, weights)[1] ** 2, 2)
    trained, values = (1 - held_out) * weights / dispersion, terms.of_prediction(mean)
    by_prediction = _gamma_regression(values, squares, trained, np.zeros((len(trained), 3)))
    left = np.sqrt(squares * np.exp(-by_prediction.mean(axis=0) @ values))
    columns, powers = _telling_columns(encoder.encode(training.table), left, weights)
    terms = replace(terms, columns=columns, powers=powers)
    values = np.vstack([values, terms.of_columns(training.table)])
    by_prediction = np.pad(by_prediction, [(0, 0), (0, len(columns))])
    constant = np.zeros_like(by_prediction)
    constant[:, 0] = np.log((trained @ squares + 1e-3) / (trained.sum(axis=1) + 1e-3))
    fits = [constant, by_prediction]
    if len(columns):
        fits.append(_gamma_regression(values, squares, trained, by_prediction))
    logs = np.array([(held_out * (fit @ values)).sum(axis=0) for fit in fits]).clip(-50, 50)
    losses = (logs + squares * np.exp(-logs)) @ weights / dispersion
    shares = softmax(-losses - np.arange(len(fits)))  # each addition must first gain a nat
    return terms, shares @ np.mean(fits, axis=1), shares @ logs


def _gamma_regression(values: Floats, squares: Floats, trained: Floats, start: Floats) -> Floats:
    """Each fold's coefficients. `trained` has each fold's weights, and `values` each term's."""
    ridge, found = np.append(1e-3, np.full(len(values) - 1, _RIDGE)), start.copy()
    for own, weights in zip(found, trained, strict=True):
        check_time()
        for _ in range(_STEPS):
            ratios = squares * np.exp(-(own @ values).clip(-50, 50))
            # Halfway between the observed and the expected curvature, no step overshoots.
            curvature = (values * weights * (1 + ratios) / 2) @ values.T + np.diag(ridge)
            own += np.linalg.solve(curvature, values @ (weights * (ratios - 1)) - ridge * own)
    return found


def _telling_columns(encoded: Numeric, sizes: Floats, weights: Floats) -> tuple[Ints, Ints]:
    """The columns and powers with which the errors' sizes clearly go, by a score test."""
    centre, spread = centre_and_spread(sizes, weights)
    scores, columns = [np.zeros((0, 2))], usable_columns(encoded)
    for start in range(0, len(columns), 50):
        check_time()
        cells = _bounded(encoded.select(columns[start : start + 50]).dense())
        both = np.array([cells, cells**2])
        both -= (weights @ both)[:, None] / weights.sum()
        error = spread * np.sqrt(weights @ both**2) + 1e-9
        scores.append((np.abs((weights * (sizes - centre)) @ both) / error).T)
    trend, bend = np.vstack(scores).round(6).T
    # For a column of two values, a bend is the trend again.
    found = np.column_stack([trend, bend * (np.abs(bend - trend) > 1e-5)]).ravel()
    best = np.argsort(-found, kind="stable")[:_MOST_TERMS]
    best = best[found[best] > math.sqrt(2 * math.log(len(found) + 1)) + _CLEAR]
    return columns[best // 2], best % 2 + 1


def fallback_variance(models: list[LearnedModel]) -> float:
    """The base's, or more where uneven noise comes near that.

    A fallback as sure as the models would pull their noisy rows towards its own mean. One that was
    much surer than any of them could leave a row no finite variance.
    """
    if not (uneven := [each for each in models if isinstance(each, WithUnevenNoise)]):
        return 1.0
    usual_range = float(np.median([each.most - each.least for each in uneven]))
    return max(1.0, 4 * usual_range, *(each.most / 2 for each in uneven))
