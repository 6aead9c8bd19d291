"""A spec as a scikit-learn classifier, with a default that needs no tuning."""

import copy
import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._api.spec import Spec, checked_constraints, compile_spec
from .._base.arrays import Bools, Floats
from .._base.checks import check_flag, check_number
from .._base.declaration import describe, edited
from .._base.errors import SpecError, unheard
from .._base.process import leaving_no_trace
from .._constraints.naming import as_list
from .._data.folds import make_folds
from .._data.samples import Samples
from .._results.fit import Fit
from .._solve.driver import Options
from .base import ShiftEstimator
from .conformal import Calibration
from .default import learned_spec, linear_spec
from .selection import Selection, loosen, select_strength

_DEFAULT_FOLDS = 3


class RobustClassifier(ClassifierMixin, ShiftEstimator):
    """A classifier that grows less sure as rows grow less like the labelled ones.

    Args:
        spec: What is assumed. None means the default, whose strength is always selected.
        cv: Select the strength of the spec's `Match` constraints by importance-weighted
            cross-validation on the source rows: a number of folds, a scikit-learn splitter, or a
            list of (train, test) row numbers. None means 3 folds for the default spec, and uses
            any other spec as it is written.
        random_state: Seeds the folds, where `cv` is a number or None.
        verbose: Show the progress of a long fit.

    Attributes:
        spec_: The spec that was solved, with the selected strength. Print it, or edit it and pass
            it as `spec`.
        solution_: Its certified `Solution`, which has the report and `save`.
        selection_: The factors tried, their held-out losses and the choice. None without selection.
    """

    score = ShiftEstimator.score  # in place of the mixin's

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

    def _fit(self, samples: Samples, y: Any) -> None:
        seed, verbose = self._seed(), check_flag(self, "verbose", self.verbose)
        if self.spec is None:
            # Columns that the default drops, such as identifiers, must not decide the folds.
            table = samples.source.select(samples.encoder().columns)
            cv = _DEFAULT_FOLDS if self.cv is None else self.cv
            folds = make_folds(cv, samples, table, seed)
            if isinstance(cv, numbers.Number) and folds.groups.any():
                own = self.random_state if isinstance(self.random_state, int) else seed
                spec = learned_spec(samples, folds.sample_size, own, verbose)
            else:
                spec = linear_spec(folds.sample_size)
        else:
            spec, folds = self._own_spec(), None
            if self.cv is not None:
                folds = make_folds(self.cv, samples, samples.source, seed)
        spec.weighting = self._usable_weighting(spec.weighting, samples)
        compilation, start = compile_spec(spec, samples), None
        self.selection_: Selection | None = None
        if folds is not None:
            self.selection_, start = select_strength(compilation, folds)
            loose = loosen(compilation.statements, self.selection_.factor)
            pairs = zip(as_list(spec.constraints), compilation.statements, loose, strict=True)
            spec.constraints = [
                c if s is new else edited(c, within=new.within) for c, s, new in pairs
            ]
            compilation = compilation.variant(loose)
        self.solution_ = Fit(compilation).solve(Options(), start=start)[0]
        self.spec_ = spec
        self._calibration = Calibration(spec, samples, compilation.weighting, seed)

    def _own_spec(self) -> Spec:
        if not isinstance(self.spec, Spec):
            raise SpecError(
                f"RobustClassifier: spec must be a Spec or None, not {describe(self.spec)}. Wrap "
                "constraints as Spec([...], weighting=...)."
            )
        checked_constraints(self.spec)
        return copy.deepcopy(self.spec)

    def _seed(self) -> int:
        try:
            return int(check_random_state(self.random_state).randint(2**31 - 1))
        except ValueError as error:
            raise SpecError(
                "RobustClassifier: random_state must be a whole number from 0 to 2**32 - 1, a "
                f"RandomState or None, not {describe(self.random_state)}."
            ) from error

    def given(self, statements: Any, *, X_target: Any, target_weight: Any = None) -> Self:
        """A fitted copy whose solution is `solution_.given(...)`. Its `spec_` is this one's."""
        return self._revised("given", statements, X_target=X_target, target_weight=target_weight)

    def update(self, X: Any, y: Any, *, constraints: Any = None, sample_weight: Any = None) -> Self:
        """A fitted copy whose solution is `solution_.update(...)`. Its `spec_` is this one's."""
        return self._revised("update", X, y, constraints=constraints, sample_weight=sample_weight)

    def _revised(self, method: str, *arguments: Any, **options: Any) -> Self:
        check_is_fitted(self)
        solution = getattr(self.solution_, method)(*arguments, **options)
        specs = copy.deepcopy({"spec": self.spec, "spec_": self.spec_})
        return edited(self, solution_=solution, **specs)

    def predict_proba(self, X: Any) -> Floats:
        """Class probabilities, one column for each of `classes_`."""
        return self._call("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Floats:
        """Their natural logarithms, exact even where a probability is too small to store."""
        return self._call("predict_log_proba", X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row."""
        return self._call("predict", X)

    @leaving_no_trace
    def predict_set(self, X: Any, level: float = 0.9) -> Bools:
        """Labels that together hold the truth for about `level` of the target rows.

        It is True or False for each row and each of `classes_`. The likeliest label is always in,
        and all are for a row that is out of scope. The first call fits `spec_` five more times.
        """
        level = check_number("predict_set", "level", level, least=0, most=1, exclusive=True)
        log_proba = self.predict_log_proba(X)
        with unheard():  # the fit and the rows have been warned of once
            sets = self._calibration.sets(self._table(X), log_proba, level)
            return sets | ~self.solution_.in_scope(X)[:, None]

    @leaving_no_trace
    def _call(self, method: str, X: Any) -> Any:
        self._check_width(X)  # for the errors that scikit-learn expects
        return getattr(self.solution_, method)(X)
