"""Predictions of y for both samples. A source row's is from a fit that did not have it.

Only the choice of the default model's terms reads all the labels.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.pipeline import Pipeline

from .._base.arrays import Floats, Ints, Matrix
from .._base.deadline import check_time
from .._base.declaration import describe, seeded_clone
from .._base.errors import SpecError, warn
from .._data.calling import call_user, one_value_a_row
from .._data.distinct import content_form, row_ranks
from .._data.folds import deal
from .._data.numeric import stack_numeric
from .._data.routing import fit_weighted, takes_weights
from .._data.samples import Samples
from .._data.table import stack
from .._data.user_estimators import EstimatorInput, contains, is_predictor
from .basis import Basis
from .bending import Bending

_FOLDS = 5
_DENSE_CELLS = 20_000_000
_WHAT = "The estimate's model"


def default_model(
    basis: Basis,
    groups: Ints,
    samples: Samples,
    y: Floats,
    is_share: bool,
    clusters: Ints,
    seed: int,
) -> tuple[Floats, Floats]:
    """The source rows' predictions, and the target rows' mean prediction over the folds.

    The `groups` are those of both samples.
    """
    folds = _folds(samples, y, is_share, clusters, seed)

    def predictions(basis: Basis) -> tuple[Floats, Floats]:
        values = stack_numeric(*(basis.encode(table) for table, _ in samples.parts))
        rows = values.dense() if values.n_rows * values.width < _DENSE_CELLS else values.uncentred()
        model = _linear_model(rows[: len(y)], y, samples.weights, is_share)
        means = _each_fold(model, rows.__getitem__, samples, y, folds, seed)
        if values.width and (not is_share or min(y.sum(), (1 - y).sum()) >= _FOLDS):
            bending = Bending(y, samples.weights, folds, is_share)
            scores = logit(means.clip(1e-9, 1 - 1e-9)) if is_share else means
            means = bending.means(bending.bent(scores, values, groups))
        return _held_out(means, folds)

    found = predictions(basis)
    errors = y - found[0]
    errors = samples.weights * (errors - np.average(errors, weights=samples.weights))
    # A run of small errors on one side is usual where y is skewed, and no sign of a step.
    banded = basis.banded(errors, (errors**2 + np.mean(errors**2)) / 2)
    return found if banded is None else predictions(banded)


def _linear_model(rows: Matrix, y: Floats, weights: Floats, is_share: bool) -> Any:
    """None if there are no columns. A number's ridge is chosen once, for all the folds."""
    if not rows.shape[1]:
        return None
    if not is_share:
        return Ridge(RidgeCV(np.logspace(-1, 4, 11)).fit(rows, y, weights).alpha_, tol=1e-8)
    model = LogisticRegression(solver="newton-cg")
    # scikit-learn 1.10 replaces C by its inverse.
    return model.set_params(**({"alpha": 2.0} if "alpha" in model.get_params() else {"C": 0.5}))


def own_model(
    model: Any, samples: Samples, y: Floats, is_share: bool, clusters: Ints, seed: int
) -> tuple[Floats, Floats]:
    """The same of a user's model."""
    if not is_predictor(model) or (
        is_classifier(model) and not (is_share and hasattr(model, "predict_proba"))
    ):
        raise SpecError(
            "model must be a scikit-learn regressor, or for a share a classifier with "
            f"predict_proba; got {describe(model)}."
        )
    if np.ptp(samples.weights) > 0 and not takes_weights(model):
        warn(f"{_WHAT} takes no sample_weight, so it is fitted without the design weights.")
    both = reduce(stack, (table for table, _ in samples.parts))
    encoder = None if contains(model, Pipeline) else samples.encoder()
    form = EstimatorInput.for_estimator(model, encoder, both)
    folds = _folds(samples, y, is_share, clusters, seed)
    means = _each_fold(model, lambda rows: form(both.take(rows)), samples, y, folds, seed)
    return _held_out(means, folds)


def _each_fold(
    model: Any, rows: Callable[[Ints], Any], samples: Samples, y: Floats, folds: Ints, seed: int
) -> Floats:
    """Each fold's predictions for all rows. `rows` gives the model's input for some of them."""
    everyone, found = np.arange(len(y) + len(samples.target_weights)), []
    for fold in range(folds.max() + 1):
        check_time()
        seen = y[trained := np.flatnonzero(folds != fold)]
        if model is None or not np.ptp(seen):
            found.append(np.full(len(everyone), seen.mean()))
            continue
        fitted = seeded_clone(model, seed)
        if np.ptp(samples.weights) > 0 and takes_weights(model):
            fit_weighted(fitted, _WHAT, rows(trained), seen, samples.weights[trained])
        else:
            call_user(fitted.fit, _WHAT, rows(trained), seen)
        means = call_user(_mean, _WHAT, fitted, rows(everyone))
        found.append(one_value_a_row(means, len(everyone), _WHAT))
    return np.array(found)


def _held_out(means: Floats, folds: Ints) -> tuple[Floats, Floats]:
    return means[folds, np.arange(len(folds))], means[:, len(folds) :].mean(axis=0)


def _mean(model: Any, rows: Any) -> Any:
    return model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)


def _folds(samples: Samples, y: Floats, is_share: bool, clusters: Ints, seed: int) -> Ints:
    """Clusters stay whole. They are dealt in an order that their rows' content decides."""
    ranks = row_ranks(content_form(samples.source.select(samples.columns()), samples.weights))
    order = np.lexsort((samples.weights, y, ranks))
    first = order[np.sort(np.unique(clusters[order], return_index=True)[1])]
    shares, _ = deal(
        y[first] if is_share else np.zeros(len(first)), _FOLDS, np.random.default_rng(seed)
    )
    return shares.argmax(axis=0)[np.argsort(clusters[first])][clusters]
