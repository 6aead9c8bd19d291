"""A spec as a scikit-learn classifier, with a default that needs no tuning."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from .._base.arrays import Bools, Floats
from .._base.errors import SpecError
from .._samples.samples import Samples
from .held_out import with_held_out_losses
from .of_spec import SpecEstimator


class RobustClassifier(ClassifierMixin, SpecEstimator):
    """A classifier that grows less sure as rows grow less like the labelled ones.

    Args:
        spec: What is assumed. None means the default, whose strength is always selected.
        cv: Select the strength of the spec's `Match` constraints by importance-weighted
            cross-validation on the source rows: a number of folds, a scikit-learn splitter, or a
            list of (train, test) row numbers. None means 3 folds for the default spec, and uses
            any other spec as it is written. Given splits also bind the folds of `Learned`
            and of the prediction sets.
        random_state: Seeds the folds, where `cv` is a number or None.
        verbose: Show the progress of a long fit.

    Attributes:
        spec_: The spec that was solved, with the selected strength. Print it, or edit it and pass
            it as `spec`.
        solution_: Its certified `Solution`, which has the report and `save`.
        selection_: The factors tried, their held-out losses and the choice. None without selection.
    """

    score = SpecEstimator.score  # in place of the mixin's

    def _fit(self, samples: Samples, y: Any) -> None:
        if (spec := self._own_spec()) is not None and spec.outcome is not None:
            raise SpecError("This spec's outcome is a number. Give it to RobustRegressor.")
        compilation, seed = self._solve(spec, samples)
        self.solution_ = with_held_out_losses(self.solution_, compilation, seed)

    def predict_proba(self, X: Any) -> Floats:
        """Class probabilities, one column for each of `classes_`."""
        return self._call("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Floats:
        """Their natural logarithms, exact even where a probability is too small to store."""
        return self._call("predict_log_proba", X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row."""
        return self._call("predict", X)

    def predict_set(self, X: Any, level: float = 0.9, *, by_class: bool = True) -> Bools:
        """Labels that together hold the truth at this level, as `Solution.predict_set` says."""
        return self._call("predict_set", X, level, by_class=by_class)
