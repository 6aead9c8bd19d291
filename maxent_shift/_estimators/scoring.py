"""A scorer for model selection that estimates the score on the target population."""

from functools import partial
from typing import Any, NoReturn

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from .._base.arrays import Floats
from .._base.declaration import describe
from .._base.errors import DataError, SpecError, leaving_no_trace, unheard
from .._data.reading import read_vector, real_numbers
from .._data.weights import read_weights
from .._results.solution import distribution_of, outcome_of
from .._samples.reading import read_samples
from .._user_code.calling import call_user
from .._weighting.base import BaseWeighting
from .._weighting.discriminator import chosen_weighting
from .._weighting.ratio import RowWeights
from .base import flat_labels


def shift_scorer(
    X: Any,
    *,
    X_target: Any = None,
    weighting: BaseWeighting | None = None,
    scoring: Any = "neg_log_loss",
    sample_weight: Any = None,
    design_weight: Any = None,
    target_weight: Any = None,
) -> "ShiftScorer":
    """A `scoring=` for `GridSearchCV` that weights held-out rows by P_target / P_source.

    The ratio is fitted here, once and without labels. Every candidate is then judged with the same
    weights, so none can win by choosing its own. It scores any scikit-learn estimator.

    Args:
        X: The source rows, as the search will get them.
        X_target: Unlabelled target rows.
        weighting: The scheme. None means `Discriminator()`. A `temper` below 1 makes the score
            steadier, and moves it towards the source's.
        scoring: The name of a scikit-learn scorer, or a scorer that takes `sample_weight`. For a
            `RobustRegressor`, the default is the log density of its predictions.
        sample_weight: How often each row of `X` counts in fitting the ratio.
        design_weight: Survey weights of `X`. A held-out row's own is found again by its cells, so
            equal rows share their mean, unless metadata routing hands the scorer `design_weight`.
        target_weight: Survey weights of `X_target`.

    Examples:
        >>> from sklearn.model_selection import cross_val_score
        >>> scorer = ms.shift_scorer(X, X_target=X_target)
        >>> scores = cross_val_score(model, X, y, scoring=scorer, params={"X_target": (X_target,)})
    """
    weighting = chosen_weighting(weighting, X_target)
    if not (isinstance(scoring, str) or callable(scoring)):
        raise SpecError(f"scoring must be one scorer or its name, not {describe(scoring)}.")
    try:
        get_scorer(scoring)
    except ValueError as error:
        raise SpecError(
            f"scoring={scoring!r} is unknown. Choose from sklearn.metrics.get_scorer_names()."
        ) from error
    survey = {"design_weight": design_weight, "target_weight": target_weight}
    given = {name: value for name, value in survey.items() if value is not None}
    fit = partial(clone(weighting).fit, X_target=X_target, **given)  # a subclass's may lack them
    fitted = call_user(fit, f"{type(weighting).__name__}.fit", X, None, sample_weight)
    if fitted.diagnostics_.overlap is None:
        raise SpecError(
            f"{weighting!r} gives weights for the source rows only, and a scorer needs a ratio "
            "for any rows. Use a scheme such as Discriminator()."
        )
    if design_weight is None:
        return ShiftScorer(fitted, scoring)
    with unheard():
        rows = read_samples(X, None, sample_weight, None, None)
    return ShiftScorer(
        fitted, scoring, RowWeights(rows, read_weights(design_weight, rows.given.n_rows))
    )


class ShiftScorer:
    """A scikit-learn scorer that weights rows by P_target / P_source. `shift_scorer` makes one.

    Call it as `scorer(estimator, X, y, sample_weight=None)`; higher is better. A `sample_weight`
    multiplies the importance weights.

    Attributes:
        weighting: The fitted scheme, with its `diagnostics_`.
        scoring: The scorer that is weighted, or its name.
    """

    def __init__(
        self, weighting: BaseWeighting, scoring: Any, design: RowWeights | None = None
    ) -> None:
        self.weighting = weighting
        self.scoring = scoring
        self._design = design

    @leaving_no_trace
    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        design_weight: Any = None,
    ) -> float:
        weights = 1 / self.weighting.source_over_target(X)
        weights *= read_weights(sample_weight, len(weights))
        if design_weight is None and self._design is not None:
            design_weight = self._design.look_up(X, slice(None))
            if design_weight is None:
                raise DataError(
                    "The scorer knows the design weights of its own X only. For other rows, call "
                    "it with design_weight=."
                )
        weights *= read_weights(design_weight, len(weights), "design_weight")
        if self.scoring == "neg_log_loss":
            return -float(np.average(_log_losses(estimator, X, y), weights=weights))
        # Under routing, a pipeline's or a search's own score would refuse unrequested weights.
        with config_context(enable_metadata_routing=False):
            score = partial(get_scorer(self.scoring), sample_weight=weights)
            return float(call_user(score, f"scoring={describe(self.scoring)}", estimator, X, y))

    def get_metadata_routing(self) -> MetadataRequest:
        """Under metadata routing, a search's `sample_weight` multiplies the importance weights."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        if self._design is not None:
            request.score.add_request(param="design_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:  # a search asks each of several scorers
        return True

    @property
    def _score_func(self) -> NoReturn:  # a threshold search takes the metric out of its scorer
        raise SpecError(
            "TunedThresholdClassifierCV shows its scorer no rows, so shift_scorer cannot weight "
            "them. Give it a plain scoring, such as 'balanced_accuracy', and wrap it in "
            "Reweighted(...), which tunes the threshold for the target."
        )

    def __repr__(self) -> str:
        return f"shift_scorer(weighting={self.weighting!r}, scoring={self.scoring!r})"


def _log_losses(estimator: Any, X: Any, y: Any) -> Floats:
    """scikit-learn's own scorer fails on a fold that lacks one of the classes."""
    if outcome_of(estimator) is not None and not hasattr(estimator, "classes_"):
        found = distribution_of(getattr(estimator, "solution_", estimator), X, "This score")
        y = read_vector(y, len(found.mean()), "y")
        values = real_numbers(y, "Pass the true values.", whole=False)
        return -(found.logpdf if hasattr(found, "logpdf") else found.logpmf)(values)
    if not hasattr(estimator, "predict_proba"):
        raise SpecError(
            f"{type(estimator).__name__} gives no probabilities, so it has no log loss. Pass "
            'another scoring to shift_scorer, such as "accuracy" or "r2".'
        )
    proba = call_user(estimator.predict_proba, f"{type(estimator).__name__}.predict_proba", X)
    labels = np.asarray(flat_labels(y))
    if labels.shape != (len(proba),):
        raise DataError(f"X has {len(proba)} rows but y has shape {labels.shape}. Pass one a row.")
    given = (proba * (labels[:, None] == np.asarray(estimator.classes_))).sum(axis=1)
    return -np.log(np.maximum(given, np.finfo(float).eps))
