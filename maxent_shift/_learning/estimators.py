"""Any scikit-learn model, fitted once for each fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._base.declaration import seeded_clone
from .._base.errors import warn
from .._base.records import record
from .._base.user_objects import UserObject
from .._data.table import Table
from .._outcomes.base import Outcome
from .._user_code.calling import call_user, checked_matrix
from .._user_code.estimators import EstimatorInput, contains, copies, resampled, runs_own_code
from .._user_code.routing import fit_weighted, takes_weights
from .training import LearnedModel, Training


@record("fold_estimators")
@dataclass(frozen=True, eq=False)
class FoldEstimators(LearnedModel):
    estimators: UserObject  # a tuple
    rows: EstimatorInput

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        rows = self.rows(table)
        each = [_margins(one, rows, table.n_rows, outcome) for one in self.estimators.value]
        return np.mean(each, axis=0)


def _margins(estimator: Any, rows: Any, n_rows: int, outcome: Outcome) -> Floats:
    what = f"{type(estimator).__name__}.{outcome.method}"
    found = call_user(getattr(estimator, outcome.method), what, rows)
    return outcome.margins_by(estimator, checked_matrix(found, n_rows, what))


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
        found = _margins(estimator, form(table.take(rows)), len(rows), outcome)
        out_of_fold[:, rows] += held[rows] * found
        fitted.append(estimator)
    return FoldEstimators(UserObject("learned", tuple(fitted)), form), out_of_fold
