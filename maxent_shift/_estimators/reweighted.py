"""Any scikit-learn classifier or regressor, fitted with importance weights."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from .._base.arrays import Floats
from .._base.checks import check_flag
from .._base.deadline import check_time
from .._base.declaration import describe
from .._base.errors import DataError, SpecError, leaving_no_trace
from .._data.native import as_array
from .._data.reading import real_numbers
from .._samples.samples import Samples
from .._user_code.calling import call_user
from .._user_code.estimators import EstimatorInput, contains, is_estimator, is_predictor
from .._user_code.routing import fit_weighted, takes_weights
from .._weighting.base import BaseWeighting
from .._weighting.ratio import on_kept_rows
from .base import ShiftEstimator, usable_encoder

_WHAT = "Reweighted's estimator"


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class Reweighted(MetaEstimatorMixin, ShiftEstimator):
    """Fits a classifier or regressor with each row's loss weighted by P_target / P_source.

    With `IWPL()` as the weighting, this is the IWPL framework.

    Args:
        estimator: A scikit-learn classifier or regressor that takes `sample_weight`, or a
            `Pipeline`, search or ensemble of such.
        weighting: The scheme. None means `Discriminator()`.
        encode: True gives the estimator an array: numbers as they are, categories one-hot and
            blanks filled and marked. False gives it the rows as passed. "auto" is False for
            an estimator that is or holds a `Pipeline`, and True for any other. Where an option such
            as `monotonic_cst` names columns, each keeps its place and categories become codes.

    Attributes:
        estimator_: The fitted copy of `estimator`.
        weighting_: The fitted weighting, with its `importance_weights_` and `diagnostics_`.

    Examples:
        >>> from sklearn.linear_model import LogisticRegression
        >>> model = ms.Reweighted(LogisticRegression()).fit(X, y, X_target=X_target)
        >>> labels = model.predict(X_target)
    """

    def __init__(
        self, estimator: Any, weighting: BaseWeighting | None = None, *, encode: bool | str = "auto"
    ) -> None:
        self.estimator = estimator
        self.weighting = weighting
        self.encode = encode

    def _fit(self, samples: Samples, y: Any) -> None:
        if not is_predictor(self.estimator):
            raise SpecError(
                "Reweighted: estimator must be a scikit-learn classifier or regressor, such as "
                f"LogisticRegression(); got {describe(self.estimator)}."
            )
        if not takes_weights(self.estimator):
            raise SpecError(
                f"Reweighted: {describe(self.estimator)} takes no sample_weight, so it cannot be "
                "reweighted. Choose an estimator that does."
            )
        if np.ndim(encode := self.encode) or encode not in ("auto", True, False):
            raise SpecError(f"Reweighted: encode must be 'auto', True or False, not {encode!r}.")
        estimator, labels = clone(self.estimator), samples.labels
        outcomes = _outcomes(y, samples) if labels is None else labels.classes[labels.codes]
        encoder = usable_encoder(samples, scale=False) if self._encodes() else None
        self._form = EstimatorInput.for_estimator(estimator, encoder, samples.source)
        self.weighting_, weights = self._fit_weighting(self.weighting, samples, y)
        rows = self._form(samples.source)
        check_time()
        cv = getattr(estimator, "cv", "prefit")  # which, like having no cv, makes no folds
        if samples.groups is not None and cv != "prefit":
            splitter = GroupKFold(cv or 5) if isinstance(cv, int | None) else check_cv(cv)
            splits = splitter.split(rows, outcomes, samples.groups)
            estimator.cv = call_user(list, _WHAT, splits)
        self.estimator_ = fit_weighted(estimator, _WHAT, rows, outcomes, weights, samples.weights)

    def _encodes(self) -> bool:
        if isinstance(self.encode, str):
            return not contains(self.estimator, Pipeline)
        return check_flag(self, "encode", self.encode)

    @leaving_no_trace
    def _call(self, method: str, X: Any) -> Any:
        table = self._table(X)
        return call_user(getattr(self.estimator_, method), _WHAT, self._form(table))

    def predict(self, X: Any) -> np.ndarray:
        """The fitted estimator's predictions."""
        return self._call("predict", X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """The fitted estimator's probabilities, one column for each of `classes_`."""
        return self._call("predict_proba", X)

    @available_if(_inner_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithms of `predict_proba`."""
        return self._call("predict_log_proba", X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """The fitted estimator's decision function."""
        return self._call("decision_function", X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if not is_estimator(self.estimator):
            return tags
        inner = copy.deepcopy(get_tags(self.estimator))
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = False
        tags.non_deterministic = inner.non_deterministic
        tags.target_tags.positive_only = inner.target_tags.positive_only
        tags.input_tags.positive_only = inner.input_tags.positive_only
        if not self._encodes():
            tags.input_tags = inner.input_tags
        return tags


def _outcomes(y: Any, samples: Samples) -> Floats:
    """A regressor's y, on the rows that have weight."""
    if y is None:
        raise DataError("Fitting requires y to be passed, but the target y is None. Pass it.")
    return real_numbers(
        on_kept_rows(samples, as_array(y)), "For labels, use a classifier.", times=True
    )
