"""Predictions of y for both samples, from models that never saw the row that they predict."""

from functools import reduce
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import Pipeline

from .._base.arrays import Floats, Ints
from .._base.deadline import check_time
from .._base.declaration import describe, seeded_clone
from .._base.errors import SpecError, warn
from .._data.calling import call_user, one_value_a_row
from .._data.distinct import content_order, row_ranks
from .._data.folds import deal
from .._data.routing import fit_weighted, takes_weights
from .._data.samples import Samples
from .._data.table import stack
from .._data.user_estimators import EstimatorInput, contains, is_predictor
from .._features.linear import Linear
from .._features.ranks import Ranks
from .._weighting.features import fit_row_features, pooled_values

_FOLDS = 5
_WHAT = "estimate_mean's model"


def cross_fitted(
    model: Any, samples: Samples, y: Floats, is_share: bool, clusters: Ints, seed: int
) -> tuple[Floats, Floats]:
    """The source rows' predictions, and the target rows' mean prediction over the folds."""
    model, rows = _default(samples, is_share) if model is None else _own(model, samples, is_share)
    uneven = np.ptp(samples.weights) > 0
    if uneven and not takes_weights(model):
        warn(f"{_WHAT} takes no sample_weight, so it is fitted without the design weights.")
    folds, target = (
        _folds(samples, y, is_share, clusters, seed),
        np.arange(len(samples.target_weights)),
    )
    ours, theirs = np.empty(len(y)), []
    for fold in np.unique(folds):
        check_time()
        trained, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        asked, fitted = np.append(held, len(y) + target), seeded_clone(model, seed)
        found, seen = np.full(len(asked), y[trained].mean()), y[trained]
        if rows is not None and np.ptp(seen):
            if uneven and takes_weights(model):
                fit_weighted(fitted, _WHAT, rows(trained), seen, samples.weights[trained])
            else:
                call_user(fitted.fit, _WHAT, rows(trained), seen)
            found = one_value_a_row(call_user(_mean, _WHAT, fitted, rows(asked)), len(asked), _WHAT)
        ours[held] = found[: len(held)]
        theirs.append(found[len(held) :])
    return ours, np.mean(theirs, axis=0)


def _default(samples: Samples, is_share: bool) -> tuple[Any, Any]:
    """A model, and a function from row numbers of both samples to its input, if there is any."""
    values = pooled_values(fit_row_features(Linear() + Ranks(), samples, _WHAT), samples)
    shares, means = LogisticRegression(solver="newton-cg"), RidgeCV(np.logspace(-1, 4, 11))
    # scikit-learn 1.10 replaces C by its inverse.
    shares.set_params(**({"alpha": 2.0} if "alpha" in shares.get_params() else {"C": 0.5}))
    return shares if is_share else means, values.uncentred().__getitem__ if values.width else None


def _own(model: Any, samples: Samples, is_share: bool) -> tuple[Any, Any]:
    if not is_predictor(model) or (
        is_classifier(model) and not (is_share and hasattr(model, "predict_proba"))
    ):
        raise SpecError(
            "estimate_mean: model must be a scikit-learn regressor, or for a share a classifier "
            f"with predict_proba; got {describe(model)}."
        )
    both = reduce(stack, (table for table, _ in samples.parts))
    encoder = None if contains(model, Pipeline) else samples.encoder()
    form = EstimatorInput.for_estimator(model, encoder, both)
    return model, lambda rows: form(both.take(rows))


def _mean(model: Any, rows: Any) -> Any:
    return model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)


def _folds(samples: Samples, y: Floats, is_share: bool, clusters: Ints, seed: int) -> Ints:
    """Clusters stay whole. They are dealt in an order that their rows' content decides."""
    ranks = row_ranks(samples.source, content_order(samples.source, samples.weights))
    order = np.lexsort((samples.weights, y, ranks))
    first = order[np.sort(np.unique(clusters[order], return_index=True)[1])]
    shares, _ = deal(y[first] * is_share, _FOLDS, np.random.default_rng(seed))
    return shares.argmax(axis=0)[np.argsort(clusters[first])][clusters]
