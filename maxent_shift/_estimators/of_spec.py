"""What the classifier and the regressor share: a spec, or the default, fitted and solved."""

import copy
import numbers
from typing import Any, Self

from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._api.spec import Spec, checked_constraints, compile_spec
from .._base.arrays import Bools
from .._base.checks import check_flag
from .._base.declaration import describe, edited
from .._base.errors import SpecError
from .._base.process import leaving_no_trace
from .._compile.stages import Compilation
from .._constraints.kinds import as_list
from .._results.fit import Fit
from .._samples.folds import make_folds, with_splits
from .._samples.samples import Samples
from .._solve.driver import Options
from .base import ShiftEstimator
from .default import default_spec
from .selection import Selection, loosen, select_strength

_DEFAULT_FOLDS = 3


class SpecEstimator(ShiftEstimator):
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

    def _solve(self, spec: Spec | None, samples: Samples) -> tuple[Compilation, int]:
        """Sets the fitted attributes. Gives what was solved, and the seed that was drawn."""
        seed, verbose = self._seed(), check_flag(self, "verbose", self.verbose)
        cv = _DEFAULT_FOLDS if self.cv is None and spec is None else self.cv
        samples, cv = with_splits(samples, cv)
        folds = None if cv is None else make_folds(cv, samples, seed)
        if spec is None:
            assert folds is not None
            own = self.random_state if isinstance(self.random_state, numbers.Integral) else seed
            spec = default_spec(samples, folds, int(own), verbose)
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
        return compilation, seed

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
        statements: Any,
        *,
        X_target: Any,
        target_weight: Any = None,
        time_limit: float | None = None,
    ) -> Self:
        """A fitted copy whose solution is `solution_.given(...)`. Its `spec_` is this one's."""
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
        constraints: Any = None,
        sample_weight: Any = None,
        time_limit: float | None = None,
    ) -> Self:
        """A fitted copy whose solution is `solution_.update(...)`. Its `spec_` is this one's."""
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
        """Whether each row is like those that the model has met, as `Solution.in_scope` says."""
        return self._call("in_scope", X)

    @leaving_no_trace
    def _call(self, method: str, X: Any, *arguments: Any, **options: Any) -> Any:
        self._check_width(X)  # for the errors that scikit-learn expects
        return getattr(self.solution_, method)(X, *arguments, **options)
