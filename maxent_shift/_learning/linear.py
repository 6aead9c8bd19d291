"""Logistic or linear regression on some features, with its ridge tuned on the folds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.errors import SpecError
from .._base.records import record
from .._data.table import Table
from .._features.base import BaseFeature, FittedFeature, fit_feature
from .._features.linear import ConstantColumn
from .._outcomes.base import Outcome
from .._program.design import ConstraintColumns, Piece, lay_out
from .._program.program import Program, Term, Totals
from .._program.rows import Block
from .._samples.numeric import Numeric
from .._sets.ridge import NumericRidge
from .strength import Trial, search
from .training import LearnedModel, Training

# Ridges on the summed loss. The intercept's only keeps it finite where a fold lacks a class.
_USUAL_RIDGE, _INTERCEPT_RIDGE = 3.0, 0.02


@record("linear_model")
@dataclass(frozen=True, eq=False)
class LinearModel(LearnedModel):
    features: tuple[FittedFeature, ...]
    coefficients: Floats  # a row for each margin

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        return _times([feature.values(table) for feature in self.features], self.coefficients)


def _times(parts: Sequence[Numeric], coefficients: Floats) -> Floats:
    split = np.split(coefficients, np.cumsum([part.width for part in parts]), axis=1)
    terms = zip(parts, split, strict=False)
    return np.sum([[part.times(row) for row in rows] for part, rows in terms], axis=0)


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
