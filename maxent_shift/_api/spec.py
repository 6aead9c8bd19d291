"""A spec: constraints, a weighting and a prior, with no data."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from sklearn.base import clone

from .._base.checks import require
from .._base.deadline import takes_time_limit
from .._base.declaration import Declaration, describe, edited
from .._base.errors import DataError, SpecError
from .._compile.stages import Compilation, compile_constraints
from .._constraints.kinds import (
    Constraint,
    Expect,
    Hidden,
    as_list,
    by_name,
    names_of,
    require_kind,
)
from .._outcomes.base import BaseOutcome, Labels
from .._outcomes.classes import ClassLabels
from .._outcomes.reading import read_labelled
from .._priors import fit_prior, labels_of, learned_prior
from .._results.solution import Solution, as_prior, outcome_of
from .._samples.reading import read_target_alone, with_groups, with_target
from .._samples.samples import Samples
from .._weighting.base import BaseWeighting
from .._weighting.discriminator import Discriminator, chosen_weighting
from .._weighting.known import NoShift
from .problem import Problem


class Spec(Declaration):
    """What is assumed: the constraints on the label distribution, and how the samples differ.

    A grid search reaches a constraint by its name, as in `source__within__radius`.

    Args:
        constraints: `Match` and `Expect` declarations, and at most one `Hidden`.
        weighting: How the density ratio is known or estimated. None means `Discriminator()`.
        prior: What is predicted where no constraint says otherwise. None is equal shares, and
            "source" the labelled rows' shares. Or a mapping from labels to shares, a `Solution`,
            a fitted model with `predict_proba` and `classes_`, or a function of the rows that
            gives a column of probabilities for each class, in sorted order. `Learned(model)` is
            cross-fitted on the labelled rows, and "learned" is the class shares that the spec's
            `Learned` features predict for the target.
        statements: "override" lets each `Expect` overrule the labelled rows, by the least change
            on its own population's rows. "joint" holds all constraints together. So does None,
            but `solve` raises where a statement fights the matches and would wreck the model.
            Under `Hidden` they always override.
        outcome: None for classes, `Gaussian()` for a number or `Poisson()` for a count. Their prior
            is a `Solution`, "source", "learned", `Learned(model)`, or a fitted model or function
            that gives each row's mean. For a `Gaussian` it must give a deviation too, as
            `predict(X, return_std=True)` or as a second column.

    Examples:
        >>> prevalence = ms.Expect(ms.Label("sick"), value=0.45)
        >>> spec = ms.Spec([ms.Match(features), prevalence], statements="override")
        >>> solution = spec.compile(X, y, X_target=X_target).solve()
    """

    outcome: BaseOutcome | None = None  # for a subclass with a constructor of its own

    def __init__(
        self,
        constraints: Sequence[Constraint],
        *,
        weighting: BaseWeighting | None = None,
        prior: Any = None,
        statements: Literal["joint", "override"] | None = None,
        outcome: BaseOutcome | None = None,
    ) -> None:
        self.constraints = constraints
        self.weighting = weighting
        self.prior = prior
        self.statements = statements
        self.outcome = outcome

    @takes_time_limit()
    def compile(
        self,
        X: Any = None,
        y: Any = None,
        *,
        X_target: Any = None,
        sample_weight: Any = None,
        design_weight: Any = None,
        target_weight: Any = None,
        groups: Any = None,
        classes: Any = None,
        time_limit: float | None = None,
    ) -> Problem:
        """Fit the weighting and the features to the samples. The spec itself is not changed.

        Args:
            X: The labelled source rows: an array, a pandas or polars frame, a sparse matrix, or a
                Dask array or frame. A spec of `Expect` statements alone can do without them.
            y: Their labels.
            X_target: Unlabelled rows of the population to predict for.
            sample_weight: How many rows each source row stands for.
            design_weight: Survey weights of the source rows. Their scale does not matter.
            target_weight: The same for the target rows.
            groups: A name for each source row's person, site or household. Rows of one group are
                held out together. Without it, what belongs together is judged by distance.
            classes: All the labels, where `y` lacks some or there is no `y`. Without labelled
                rows they default to the prior's.
            time_limit: The most seconds for the whole call, or `NotCertifiedError` is raised.

        Examples:
            >>> problem = spec.compile(X, y, X_target=X_target)
        """
        named = checked_constraints(self)  # before any work on the rows
        if self.outcome is not None and classes is not None:
            raise SpecError(f"{self.outcome!r} has no classes. Drop classes=, or the outcome.")
        if all(each is None for each in (X, y, sample_weight, design_weight, groups)):
            remedy = "A Match needs labelled rows. Pass X and y, or drop it."
            require_kind(named, Expect | Hidden, remedy)
            samples = self._without_labels(X_target, target_weight, classes)
        elif X is None:
            raise DataError("y, weights and groups belong to the source rows. Pass those as X.")
        else:
            declared = self.outcome or ClassLabels(classes)
            samples = read_labelled(X, y, sample_weight, design_weight, declared)
            samples = with_target(with_groups(samples, groups), X_target, target_weight)
        return Problem(compile_spec(self, samples), copy.copy(self._weighting(samples)))

    def _without_labels(self, X_target: Any, weight: Any, classes: Any) -> Samples:
        classes = labels_of(self.prior) if classes is None and not self.outcome else classes
        outcome = (self.outcome or ClassLabels(classes)).without_rows(outcome_of(self.prior))
        if X_target is None or outcome is None:
            raise DataError(
                "Without labelled rows, a spec needs rows to predict for and their possible "
                "labels: compile(X_target=..., classes=[...]). A number needs an outcome=."
            )
        return read_target_alone(X_target, weight, Labels(outcome, None))

    def _weighting(self, samples: Samples) -> BaseWeighting:
        if self.weighting is None and samples.labels.codes is None:
            return NoShift()
        return chosen_weighting(self.weighting, samples.margins)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, and with `deep` each constraint's under its name."""
        parameters = super().get_params(deep=deep)
        if not deep:
            return parameters
        if hasattr(self.prior, "predict_proba"):  # it is fitted, so its parameters change nothing
            parameters = {k: v for k, v in parameters.items() if not k.startswith("prior__")}
        for name, constraint in zip(*self._named(), strict=True):
            if isinstance(constraint, Constraint):
                parameters[name] = constraint
                parameters |= {f"{name}__{k}": v for k, v in constraint.get_params().items()}
        return parameters

    def _named(self) -> tuple[list[Any], list[Any]]:
        return names_of(self.constraints), as_list(self.constraints)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A constraint's name replaces that constraint, and keeps the name."""
        self.constraints = params.pop("constraints", self.constraints)
        if self.weighting is None and any(key.startswith("weighting__") for key in params):
            self.weighting = Discriminator()
        names, constraints = self._named()
        for position, name in enumerate(names):
            if name in params and name != "weighting":
                new = copy.copy(params.pop(name))
                require(
                    new, Constraint, repr(name), "a Match(...), an Expect(...) or a Hidden(...)"
                )
                new.name = name if new.name is None else new.name
                constraints[position] = new
                self.constraints = constraints
        nested = [key for key in params if key.startswith("prior__") and "prior" not in names]
        if nested and hasattr(self.prior, "predict_proba"):
            raise SpecError(
                f"{nested[0]} would change nothing, since the prior is fitted already. Fit "
                "another, and set that as prior."
            )
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        """A fitted prior stays fitted."""
        if self.prior is None:
            return super().__sklearn_clone__()
        return edited(clone(edited(self, prior=None)), prior=copy.deepcopy(self.prior))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        lines = "".join(f"        {constraint!r},\n" for constraint in as_list(self.constraints))
        prior = "<Solution>" if isinstance(self.prior, Solution) else describe(self.prior)
        arguments = "".join(
            f"    {name}={prior if name == 'prior' else repr(value)},\n"
            for name in ("weighting", "prior", "statements", "outcome")
            if (value := getattr(self, name)) is not None
        )
        return f"Spec(\n    [\n{lines}    ],\n{arguments})"


def checked_constraints(spec: Spec) -> dict[str, Constraint]:
    """The constraints by name."""
    chosen_weighting(spec.weighting)
    if str(spec.statements) not in ("joint", "override") and spec.statements is not None:
        raise SpecError(
            f'statements must be "joint", "override" or None, not {describe(spec.statements)}. An '
            "Expect goes in the list of constraints."
        )
    if spec.outcome is not None:
        require(spec.outcome, BaseOutcome, "outcome", "Gaussian(), Poisson(), or None for classes")
    return by_name(spec.constraints)


def compile_spec(spec: Spec, samples: Samples) -> Compilation:
    named, prior = checked_constraints(spec), spec.prior
    if prior is not None:
        features = (each.features for each in named.values() if not isinstance(each, Hidden))
        learned = learned_prior(prior, features, samples)
        prior = learned or as_prior(prior, samples) or fit_prior(prior, samples)
    weighting = spec._weighting(samples)
    compiled = compile_constraints(named, samples, weighting, prior, spec.statements == "override")
    return replace(compiled, insists=spec.statements == "joint")
