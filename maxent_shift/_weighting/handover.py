"""Hand rows and weights to a user's scikit-learn estimator."""

from __future__ import annotations

import inspect
from typing import Any

from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._base.arrays import Floats


def contains(estimator: Any, kind: type) -> bool:
    """Whether the estimator, or one nested in it, is of this class."""
    return any(isinstance(part, kind) for part in (estimator, *estimator.get_params().values()))


def weight_argument(estimator: Any) -> str | None:
    """The name under which `fit` takes sample weights, or None if it takes none."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_argument(last)
        return inner and f"{name}__{inner}"
    if not hasattr(estimator, "fit"):
        return None
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    # A grid search hands its other arguments on to the estimator that it tunes.
    parameters = inspect.signature(estimator.fit).parameters.values()
    hands_on = hasattr(estimator, "cv") and any(p.kind is p.VAR_KEYWORD for p in parameters)
    return weight_argument(getattr(estimator, "estimator", None)) if hands_on else None


def fit_weighted(estimator: Any, rows: Any, y: Any, weights: Floats, **others: Any) -> Any:
    """Fit an estimator that has a `weight_argument`."""
    # These weights are ours, so the user has had no reason to route them.
    with config_context(enable_metadata_routing=False):
        estimator.fit(rows, y, **{str(weight_argument(estimator)): weights}, **others)
    return estimator
