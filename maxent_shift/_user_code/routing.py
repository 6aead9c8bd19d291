"""Get weights to every part of a user's estimator that can take them, and name the others.

Two vectors travel. Predictors and scorers get the importance `weights`. Transformers get the user's
own `counts`, so that 2 equals a repeated row there.

scikit-learn's metadata routing delivers both. It only serves parts that have asked, so we ask on
their behalf, on a clone and under a setting that is local to the thread. Some estimators, such as
AdaBoost, raise under routing. A model that holds one gets plain `step__sample_weight` arguments.
"""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn import ensemble, preprocessing
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RANSACRegressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._base.arrays import Floats
from .._base.declaration import Declaration
from .._base.errors import listed, warn
from .calling import call_user
from .estimators import is_predictor

# These weight their members' rows themselves, and so count as one predictor.
_RESAMPLERS = (
    ensemble.AdaBoostClassifier,
    ensemble.AdaBoostRegressor,
    ensemble.BaggingClassifier,
    ensemble.BaggingRegressor,
    RANSACRegressor,
)
# These learn only which values occur, so going without weights needs no warning.
_NEED_NO_WEIGHTS = (
    preprocessing.FunctionTransformer,
    preprocessing.MinMaxScaler,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PolynomialFeatures,
)
_SEARCHES_WEIGHT_SCORES = not sklearn.__version__.startswith("1.6")  # without routing
_is_weighted = partial(has_fit_parameter, parameter="sample_weight")


def takes_weights(estimator: BaseEstimator, *, everywhere: bool = False) -> bool:
    """Whether weights can reach some of its predictors, or all of them."""
    if not _can_route(estimator):
        return _plain_argument(estimator) is not None
    found = [_is_weighted(p) for p, prepares in _parts(estimator) if not (prepares or _members(p))]
    return all(found) if everywhere else any(found) or _is_weighted(estimator)


def fit_weighted(
    estimator: BaseEstimator,
    what: str,
    rows: Any,
    y: Any,
    weights: Floats,
    counts: Floats | None = None,
) -> Any:
    """Fit a predictor that `takes_weights`. `counts` are the user's `sample_weight`."""
    if missed := fit_routed(estimator, what, (rows, y), weights, counts):
        warn(
            f"{what}: no sample_weight can reach {listed(missed)}, which is fitted as "
            "if all rows weighed the same. Choose a step that takes weights, if that matters."
        )
    return estimator


def fit_routed(
    estimator: BaseEstimator,
    what: str,
    data: tuple[Any, ...],
    weights: Floats | None,
    counts: np.ndarray | None,
) -> list[str]:
    """Fit a predictor, or without `weights` a transformer. Gives the parts that went without."""
    if counts is not None and (counts == 1).all() and _members(estimator):
        counts = None
    routed = _can_route(estimator)
    with sklearn.config_context(enable_metadata_routing=routed):
        prepare = _routed_arguments if routed else _plain_arguments
        name, counted = call_user(prepare, what, estimator)
        arguments: dict[str, Any] = {} if counts is None else dict.fromkeys(counted, counts)
        arguments |= {} if weights is None else {name: weights}
        # One of our own estimators would otherwise take large fractions for survey weights.
        if has_fit_parameter(estimator, "design_weight"):
            arguments["design_weight"] = 1.0
        call_user(partial(estimator.fit, **arguments), what, *data)
    leaves = [(part, prepares) for part, prepares in _parts(estimator) if not _members(part)]
    missed = [part for part, prepares in leaves if not (prepares or _is_weighted(part))]
    if counts is not None and np.ptp(counts) > 0:
        missed += [part for part, prepares in leaves if prepares and part not in counted.values()]
    return sorted({type(part).__name__ for part in missed if type(part) not in _NEED_NO_WEIGHTS})


def _within(value: Any) -> list[Any]:
    """The estimators in an argument, be it one, a list of steps or a grid of candidates."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [part for item in items for part in _within(item)]
    will_fit = hasattr(value, "fit") and not isinstance(value, type | FrozenEstimator)
    return [value] if will_fit else []


def _members(estimator: BaseEstimator) -> list[Any]:
    """The estimators directly within it, which it will fit."""
    opens = hasattr(estimator, "get_params") and not isinstance(estimator, _RESAMPLERS)
    return _within(estimator.get_params(deep=False)) if opens else []


def _parts(estimator: BaseEstimator, prepares: bool = False) -> Iterator[tuple[Any, bool]]:
    """The estimator and all within it, each with whether it only prepares rows for a predictor."""
    prepares = prepares or not is_predictor(estimator)
    yield estimator, prepares
    for member in _members(estimator):
        not_last = isinstance(estimator, Pipeline) and member is not estimator.steps[-1][1]
        yield from _parts(member, prepares or not_last)


def _is_search(part: BaseEstimator) -> bool:
    return bool(_members(part)) and hasattr(part, "scoring")


def _can_route(estimator: BaseEstimator) -> bool:
    """Whether it has members, and metadata routing works for it and for all of them."""

    def routes(part: BaseEstimator) -> bool:
        if members := _members(part):
            router = partial(call_user, get_routing_for_object, type(part).__name__, part)
            return all(map(routes, members)) and isinstance(router(), MetadataRouter)
        # Without routing, LogisticRegressionCV and its like weight their own scores unasked.
        by_itself = isinstance(part, _RESAMPLERS) or hasattr(part, "cv")
        return not _is_weighted(part) or (hasattr(part, "set_fit_request") and not by_itself)

    return bool(_members(estimator)) and routes(estimator)


def _routed_arguments(estimator: BaseEstimator) -> tuple[str, dict[str, Any]]:
    """Make every part request its weights, and give the names under which to pass them to `fit`.

    Those are one name for the importance weights, and for the counts a name for each part that
    will get them.
    """
    asking = {"counts": None}  # the name that scorers ask for
    for index, (part, prepares) in enumerate(_parts(estimator)):
        if _is_weighted(part):
            part.set_fit_request(sample_weight=f"counts{index}" if prepares else True)
            asking[f"counts{index}"] = part
        if type(part) is preprocessing.TargetEncoder:
            part.__class__ = TargetEncoder
        if _is_search(part):
            part.scoring = _weighted_scoring(part, part.scoring, prepares)
    if any(_misroutes_counts(part) for part, _ in _parts(estimator)):
        return "sample_weight", {}
    names = get_routing_for_object(estimator).consumes("fit", list(asking))
    return "sample_weight", {name: asking[name] for name in names}


class TargetEncoder(preprocessing.TargetEncoder):
    """scikit-learn 1.9's own fails under metadata routing, unless it is given groups."""

    def fit_transform(self, X: Any, y: Any) -> Any:
        with sklearn.config_context(enable_metadata_routing=False):
            return super().fit_transform(X, y)


def _misroutes_counts(part: BaseEstimator) -> bool:
    """Whether routing counts through it would raise, so that its transformers must go without.

    A grid may swap out the step that asked for them. A stack hands all that it gets to its final
    estimator. An `IterativeImputer` hands all rows' counts to a model that it fits on some rows.
    """
    grid = getattr(part, "param_grid", None) or getattr(part, "param_distributions", [])
    keys = [key for each in ([grid] if isinstance(grid, dict) else grid) for key in each]
    swaps = any(_within(part.estimator.get_params().get(key)) for key in keys)
    return swaps or hasattr(part, "final_estimator") or hasattr(part, "imputation_order")


def _weighted_scoring(search: BaseEstimator, scoring: Any, prepares: bool) -> Any:
    """A search's `scoring` argument, with each scorer made to request weights."""
    if isinstance(scoring, list | tuple | set | dict):
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        return {name: _weighted_scoring(search, each, prepares) for name, each in named.items()}
    scorer = check_scoring(search.estimator, scoring)
    if isinstance(search, TunedThresholdClassifierCV):  # it takes the scorer apart
        return scorer.set_score_request(sample_weight=True)
    # A shift_scorer has importance weights of its own.
    counted = prepares or isinstance(getattr(scorer, "weighting", None), Declaration)
    return _Scorer(None if scoring is None else scorer, "counts" if counted else True)


class _Scorer:
    """Asks for weights on behalf of any scorer, or of the estimator's own `score`.

    Routing gives a plain function no weights, and does not say so.
    """

    def __init__(self, scorer: Any, request: str | bool) -> None:
        self.scorer, self.request = scorer, request

    def __call__(self, estimator: BaseEstimator, X: Any, y: Any, **weights: Any) -> Any:
        score = self.scorer or type(estimator).score
        with sklearn.config_context(enable_metadata_routing=False):
            try:
                return score(estimator, X, y, **weights)
            except (TypeError, ValueError):
                unweighted = score(estimator, X, y)
        warn(f"{score!r} takes no sample_weight, so the search's scores ignore the weights.")
        return unweighted

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.request)
        return request


def _plain_argument(estimator: BaseEstimator) -> str | None:
    """The name under which `fit` takes weights without routing, or None if it takes none."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _plain_argument(last)
        return inner and f"{name}__{inner}"
    if _is_weighted(estimator):
        return "sample_weight"
    # A search or a vote hands its other arguments on to its members.
    names = {_plain_argument(member) for member in _members(estimator)}
    if hasattr(estimator, "cv") and hasattr(estimator, "estimator"):
        names = {_plain_argument(estimator.estimator)}
    hands_on = len(names) == 1 and inspect.getfullargspec(inspect.unwrap(estimator.fit)).varkw
    return names.pop() if hands_on else None


def _plain_arguments(estimator: BaseEstimator) -> tuple[str, dict[str, Any]]:
    """The same as `_routed_arguments`. Counts reach no deeper than a pipeline's own steps."""
    predictors = [part for part, prepares in _parts(estimator) if not prepares]
    for search in filter(_is_search, predictors):
        if _plain_argument(search) != "sample_weight" or not _SEARCHES_WEIGHT_SCORES:
            warn(
                f"{type(search).__name__} fits with the weights but scores without them, since "
                "scikit-learn cannot route weights through all of its steps. Search outside "
                "instead, with scoring=shift_scorer(...)."
            )
    steps = {"": estimator}
    if isinstance(estimator, Pipeline):
        steps = {f"{key}__": step for key, step in estimator.steps}
    counted = {f"{key}sample_weight": step for key, step in steps.items() if _is_weighted(step)}
    return str(_plain_argument(estimator)), counted
