"""The learners that are fitted afresh for each fold.

One is a generalised linear model on some features, whose ridge the held-out rows choose. The other
is any scikit-learn model of the user's.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise, starmap
from operator import add
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._base.declaration import seeded_clone
from .._base.errors import SpecError, warn
from .._base.records import UserObject, record
from .._data.table import Table
from .._features.base import BaseFeature, FittedFeature, fit_feature
from .._features.linear import ConstantColumn
from .._outcomes.base import Outcome
from .._program.design import ConstraintColumns, Piece, lay_out
from .._program.program import Program, Term, Totals
from .._program.rows import Block
from .._samples.numeric import Numeric
from .._sets.ridge import NumericRidge
from .._user_code.calling import call_user, checked_matrix
from .._user_code.estimators import EstimatorInput, contains, copies, resampled, runs_own_code
from .._user_code.routing import fit_weighted, takes_weights
from .strength import Trial, search
from .training import LearnedModel, Training

# Ridges on the summed loss. The intercept's only keeps it finite where a fold lacks a class.
_USUAL_RIDGE, _INTERCEPT_RIDGE = 3.0, 0.02


@record("linear_model")
class LinearModel(LearnedModel):
    features: tuple[FittedFeature, ...]
    coefficients: Floats  # a row for each natural parameter

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        return _times([feature.values(table) for feature in self.features], self.coefficients)


def _times(parts: Sequence[Numeric], coefficients: Floats) -> Floats:
    spans = pairwise(accumulate((part.width for part in parts), initial=0))
    terms = zip(parts, starmap(slice, spans), strict=True)
    return reduce(add, (part.products(coefficients[:, span]) for part, span in terms))


def _profiled(training: Training) -> Callable[[float], float]:
    """From a number's loss at the base's variance, to its loss at the variance that fits best."""
    if not training.outcome.has_noise:
        return float
    square = float(np.average(training.labels**2, weights=training.weights))
    return lambda loss: math.log(max(2 * loss + square, 1e-10)) / 2


def fit_linear(declared: BaseFeature, training: Training) -> tuple[LinearModel, Floats]:
    features = (ConstantColumn(), *fit_feature(declared, training.samples))
    if not all(feature.crossed for feature in features):
        raise SpecError(f"Learned fits features of the rows alone, and {declared!r} has others.")
    parts = [feature.values(training.table) for feature in features]
    widths, outcome, weights = [part.width for part in parts], training.outcome, training.weights
    entries = np.arange(len(outcome.crossed) * sum(widths)).reshape(len(outcome.crossed), -1)
    places = np.split(entries, np.cumsum(widths), axis=1)
    pieces = [
        Piece(v, outcome.crossed, at) for v, at in zip(parts, places, strict=False) if v.width
    ]
    columns = ConstraintColumns(tuple(pieces), None, entries.size)
    design, wide = lay_out([columns], outcome, len(weights))
    rows = design.in_memory(
        Block(wide, weights / (size := weights.sum()), weights, training.labels)
    )
    totals, usual = Totals.of(design, rows), np.repeat([f.usual_ridge for f in features], widths)

    def sets(factor: float) -> list[NumericRidge]:
        ridges = np.append(_INTERCEPT_RIDGE, factor * _USUAL_RIDGE * usual[1:])
        return [NumericRidge(np.tile(ridges, len(entries)) / size)]

    term = Term("", sets(1)[0], totals.observed, np.ones(design.size), True)
    program = Program(design, rows, totals, (term,), True, np.zeros(design.size))
    trials = [Trial(program, 1 - held, held, size) for held in training.held_out]
    step = round(search(trials, sets, size, as_log_loss=_profiled(training))[0])
    contrast = outcome.contrast[:, outcome.crossed]
    each = [contrast @ trial.thetas[step][entries] for trial in trials]
    out_of_fold = sum(
        held * _times(parts, c) for held, c in zip(training.held_out, each, strict=True)
    )
    return LinearModel(features, np.mean(each, axis=0)), np.asarray(out_of_fold)


@record("fold_estimators")
class FoldEstimators(LearnedModel):
    estimators: UserObject  # a tuple
    rows: EstimatorInput

    def eta(self, table: Table, outcome: Outcome) -> Floats:
        rows = self.rows(table)
        each = [_eta(one, rows, table.n_rows, outcome) for one in self.estimators.value]
        return np.mean(each, axis=0)


def _eta(estimator: Any, rows: Any, n_rows: int, outcome: Outcome) -> Floats:
    what = f"{type(estimator).__name__}.{outcome.method}"
    found = call_user(getattr(estimator, outcome.method), what, rows)
    return outcome.eta_by(estimator, checked_matrix(found, n_rows, what))


def fit_estimator(declared: Any, training: Training) -> tuple[FoldEstimators, Floats]:
    samples, table, outcome = training.samples, training.table, training.outcome
    columns = None if runs_own_code(declared) else training.columns
    encoder = None if contains(declared, ColumnTransformer) else samples.encoder(columns)
    form, what = EstimatorInput.for_estimator(declared, encoder, table), type(declared).__name__
    if not (is_weighted := takes_weights(declared)) and np.ptp(samples.weights % 1) > 0:
        warn(f"Learned: {what} takes no sample_weight, so rows are resampled by their weights.")
    fitted, out_of_fold = [], np.zeros((len(outcome.contrast), table.n_rows))
    for held in training.held_out:
        check_time()
        estimator, trained = seeded_clone(declared, training.seed), np.flatnonzero(held < 1)
        counts = (training.weights * (1 - held))[trained]
        repeats = copies(estimator, counts) if is_weighted else resampled(counts)
        chosen = np.repeat(trained, repeats)
        data = form(table.take(chosen)), training.y[chosen]
        if is_weighted and not np.allclose(counts, repeats):
            fit_weighted(estimator, f"{what}.fit", *data, np.repeat(counts / repeats, repeats))
        else:
            call_user(estimator.fit, f"{what}.fit", *data)
        rows = np.flatnonzero(held)
        found = _eta(estimator, form(table.take(rows)), len(rows), outcome)
        out_of_fold[:, rows] += held[rows] * found
        fitted.append(estimator)
    return FoldEstimators(UserObject("learned", tuple(fitted)), form), out_of_fold
