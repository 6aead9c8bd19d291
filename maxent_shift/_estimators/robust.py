"""`RobustClassifier` and `RobustRegressor`: a spec, or the default, as a scikit-learn estimator.

A fit compiles the spec, selects its strength, solves it, and sums up its held-out errors for the
prediction sets or intervals. Every prediction then comes from the `Solution`.
"""

import copy
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._api.spec import Spec, checked_constraints, compile_spec
from .._base.arrays import Bools, Floats
from .._base.checks import check_flag
from .._base.declaration import describe, edited
from .._base.errors import SpecError, leaving_no_trace
from .._constraints.kinds import Expect, Hidden, Match, as_list, names_of
from .._dask.draw import drawn
from .._data.chunks import is_dask, not_by_chunks
from .._outcomes.base import BaseOutcome
from .._outcomes.gaussian import Gaussian
from .._outcomes.reading import with_y
from .._results.fit import Fit
from .._results.held_out import HeldOut, HeldOutErrors, HeldOutLosses
from .._results.solution import Solution, distribution_of
from .._samples.folds import make_folds, with_splits
from .._samples.samples import Samples
from .._solve.options import Options
from .base import ShiftEstimator
from .default import default_spec, without_negative_shares
from .validation import Selection, loosen, select_strength, with_held_out_losses

_DEFAULT_FOLDS = 3


class SpecEstimator(ShiftEstimator):
    """What the classifier and the regressor share."""

    def __init__(
        self,
        spec: Spec | None = None,
        *,
        cv: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.spec = spec
        self.cv = cv
        self.random_state = random_state
        self.verbose = verbose

    def _read_and_fit(self, arguments: dict[str, Any]) -> Samples:
        """Only the default spec is fitted to a draw of Dask's rows. A user's can take them all."""
        if self.spec is not None:
            return super()._read_and_fit(arguments)
        draw = drawn(arguments, self.random_state)
        if "X" in draw.positions and isinstance(self.cv, Iterable):
            raise not_by_chunks("A list of splits", "Pass a number of folds or a splitter as cv.")
        samples = super()._read_and_fit(draw.arguments)
        if draw.notes:
            notes = (*draw.notes, *self.solution_.notes)
            self.solution_: Solution = replace(self.solution_, notes=notes)
        return samples

    def _solve(
        self, spec: Spec | None, samples: Samples, kind: type[HeldOut], outcome: BaseOutcome | None
    ) -> None:
        """Set the fitted attributes. `kind` sums up the held-out losses."""
        seed, verbose = self._seed(), check_flag(self, "verbose", self.verbose)
        cv = _DEFAULT_FOLDS if self.cv is None and spec is None else self.cv
        samples, cv = with_splits(samples, cv)
        folds = None if cv is None else make_folds(cv, samples, seed)
        if spec is None:
            assert folds is not None
            own = self.random_state if isinstance(self.random_state, numbers.Integral) else seed
            spec = default_spec(samples, folds, int(own), verbose)
        spec.weighting, spec.outcome = self._usable_weighting(spec.weighting, samples), outcome
        compilation, start = compile_spec(spec, samples), None
        self.selection_: Selection | None = None
        if folds is not None:
            selection, start = select_strength(compilation, folds)
            if self.spec is None and folds.n_blocks > 1 and compilation.outcome.has_noise:
                selection, start = without_negative_shares(compilation, selection)
            loose = loosen(compilation.statements, selection.factor)
            changed = {s.name: s.within for s in loose if s not in compilation.statements}
            spec.constraints = [
                edited(each, within=changed[name]) if name in changed else each
                for name, each in zip(
                    names_of(spec.constraints), as_list(spec.constraints), strict=True
                )
            ]
            compilation, self.selection_ = compilation.variant(loose), selection
        solution = Fit(compilation).solve(Options(), start=start)[0]
        self.solution_, self.spec_ = with_held_out_losses(solution, compilation, kind, seed), spec

    def _own_spec(self) -> Spec | None:
        if self.spec is None:
            return None
        if not isinstance(self.spec, Spec):
            raise SpecError(
                f"{type(self).__name__}: spec must be a Spec or None, not {describe(self.spec)}. "
                "Wrap constraints as Spec([...], weighting=...)."
            )
        checked_constraints(self.spec)
        return copy.deepcopy(self.spec)

    def _seed(self) -> int:
        try:
            return int(check_random_state(self.random_state).randint(2**31 - 1))
        except ValueError as error:
            raise SpecError(
                f"{type(self).__name__}: random_state must be a whole number from 0 to 2**32 - 1, "
                f"a RandomState or None, not {describe(self.random_state)}."
            ) from error

    def given(
        self,
        statements: Expect | Hidden | Sequence[Expect | Hidden],
        *,
        X_target: Any,
        target_weight: Any = None,
        time_limit: float | None = None,
    ) -> Self:
        """A fitted copy whose solution is `solution_.given(...)`. Its `spec_` is this one's.

        Examples:
            >>> adjusted = model.given(ms.Expect(ms.Label("sick"), value=0.4), X_target=X_target)
        """
        return self._revised(
            "given",
            statements,
            X_target=X_target,
            target_weight=target_weight,
            time_limit=time_limit,
        )

    def update(
        self,
        X: Any,
        y: Any,
        *,
        constraints: Match | Sequence[Match] | None = None,
        sample_weight: Any = None,
        time_limit: float | None = None,
    ) -> Self:
        """A fitted copy whose solution is `solution_.update(...)`. Its `spec_` is this one's.

        Examples:
            >>> updated = model.update(X_target[:30], y_target[:30])
        """
        return self._revised(
            "update",
            X,
            y,
            constraints=constraints,
            sample_weight=sample_weight,
            time_limit=time_limit,
        )

    def _revised(self, method: str, *arguments: Any, **options: Any) -> Self:
        check_is_fitted(self)
        solution = getattr(self.solution_, method)(*arguments, **options)
        specs = copy.deepcopy({"spec": self.spec, "spec_": self.spec_})
        return edited(self, solution_=solution, **specs)

    def in_scope(self, X: Any) -> Bools:
        """Whether each row is like those that the model has met, as `Solution.in_scope` says.

        Examples:
            >>> familiar = X_target[model.in_scope(X_target)]
        """
        return self._call("in_scope", X)

    @leaving_no_trace
    def _call(self, method: str, X: Any, *arguments: Any, **options: Any) -> Any:
        self._check_width(X)  # for the errors that scikit-learn expects
        return getattr(self.solution_, method)(X, *arguments, **options)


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

    Examples:
        >>> model = ms.RobustClassifier().fit(X, y, X_target=X_target)
        >>> proba = model.predict_proba(X_target)
    """

    score = SpecEstimator.score  # in place of the mixin's

    def _fit(self, samples: Samples, y: Any) -> None:
        if (spec := self._own_spec()) is not None and spec.outcome is not None:
            raise SpecError("This spec's outcome is a number. Give it to RobustRegressor.")
        self._solve(spec, samples, HeldOutLosses, None)

    def predict_proba(self, X: Any) -> Floats:
        """Class probabilities, one column for each of `classes_`."""
        return self._call("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Floats:
        """Natural logs of the class probabilities, exact even for those too small to store."""
        return self._call("predict_log_proba", X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row."""
        return self._call("predict", X)

    def decide(self, X: Any, costs: Any) -> np.ndarray:
        """Each row's action of least expected cost, as `Solution.decide` says.

        Examples:
            >>> actions = model.decide(X_target, {"treat": [1, 0], "wait": [0, 5]})
        """
        return self._call("decide", X, costs)

    def predict_set(self, X: Any, level: float = 0.9, *, by_class: bool = True) -> Bools:
        """Labels that together hold the truth at this level, as `Solution.predict_set` says.

        Examples:
            >>> plausible = model.predict_set(X_target, level=0.95)
        """
        return self._call("predict_set", X, level, by_class=by_class)


class RobustRegressor(RegressorMixin, SpecEstimator):
    """A regressor whose intervals follow each row's noise, and widen where evidence ends.

    Args:
        spec: What is assumed. None means the default. A spec with no outcome gets `Gaussian()`.
        cv: As for `RobustClassifier`.
        random_state: Seeds the folds, where `cv` is a number or None.
        verbose: Show the progress of a long fit.

    Attributes:
        spec_: The spec that was solved, with the selected strength.
        solution_: Its certified `Solution`, which has the report and `save`.
        selection_: The factors tried, their held-out losses and the choice. None without selection.

    Examples:
        >>> regressor = ms.RobustRegressor().fit(X, pressure, X_target=X_target)
        >>> means, deviations = regressor.predict(X_target, return_std=True)
    """

    score = SpecEstimator.score  # in place of the mixin's

    def _fit(self, samples: Samples, y: Any) -> None:
        spec = self._own_spec()
        declared = Gaussian() if spec is None or spec.outcome is None else spec.outcome
        self._solve(spec, with_y(samples, y, declared), HeldOutErrors, declared)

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
        """The lower and upper end of each row's interval, as `Solution.predict_interval` says.

        Examples:
            >>> lower, upper = regressor.predict_interval(X_target, level=0.8).T
        """
        return self._call("predict_interval", X, level)
