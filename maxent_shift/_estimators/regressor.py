"""A spec as a scikit-learn regressor, with a default that needs no tuning."""

from typing import Any

from sklearn.base import RegressorMixin

from .._base.arrays import Floats
from .._base.checks import check_flag
from .._base.process import leaving_no_trace
from .._data.chunks import is_dask
from .._outcomes.base import BaseOutcome
from .._outcomes.gaussian import Gaussian
from .._outcomes.reading import with_y
from .._results.solution import distribution_of
from .._samples.samples import Samples
from .of_spec import SpecEstimator


class RobustRegressor(RegressorMixin, SpecEstimator):
    """A regressor whose intervals widen as rows grow less like the labelled ones.

    Args:
        spec: What is assumed. None means the default. A spec with no outcome gets `Gaussian()`.
        cv: As for `RobustClassifier`.
        random_state: Seeds the folds, where `cv` is a number or None.
        verbose: Show the progress of a long fit.

    Attributes:
        spec_: The spec that was solved, with the selected strength.
        solution_: Its certified `Solution`, which has the report and `save`.
        selection_: The factors tried, their held-out losses and the choice. None without selection.
    """

    score = SpecEstimator.score  # in place of the mixin's

    def _fit(self, samples: Samples, y: Any) -> None:
        declared: BaseOutcome = Gaussian()
        if (spec := self._own_spec()) is not None:
            declared = spec.outcome = spec.outcome or declared
        self._solve(spec, with_y(samples, y, declared))

    @leaving_no_trace
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Each row's mean, or with `return_std` the means and the standard deviations."""
        self._check_width(X)
        if is_dask(X):
            mean, deviation = self.solution_.predict(X), self.solution_.predict_std(X)
        else:
            found = distribution_of(self.solution_, X, "predict")
            mean, deviation = found.mean(), found.std()
        return (mean, deviation) if check_flag("predict", "return_std", return_std) else mean

    def predict_interval(self, X: Any, level: float = 0.9) -> Floats:
        """The lower and upper end of each row's central interval, shape (n, 2)."""
        return self._call("predict_interval", X, level)
