"""A spec: constraints and a weighting, with no data."""

import copy
from collections.abc import Sequence
from typing import Any, Self

from .._base.checks import blaming, require
from .._base.declaration import Declaration
from .._base.errors import SpecError
from .._base.process import leaving_no_trace
from .._compile.stages import Compilation, compile_constraints
from .._constraints.kinds import Expect, Match, checked
from .._data.samples import Samples, read_samples
from .._outcomes.classes import Classes
from .._weighting.base import BaseWeighting
from .._weighting.discriminator import Discriminator
from .problem import Problem


class Spec(Declaration):
    """What is assumed: the constraints on the label distribution, and how the samples differ.

    A grid search reaches a constraint by its name, as in `source__within__radius`.

    Args:
        constraints: `Match` and `Expect` declarations.
        weighting: How the density ratio is known or estimated. None means `Discriminator()`.
    """

    def __init__(
        self, constraints: Sequence[Match | Expect], *, weighting: BaseWeighting | None = None
    ) -> None:
        self.constraints = constraints
        self.weighting = weighting

    @leaving_no_trace
    def compile(
        self, X: Any, y: Any, *, X_target: Any = None, sample_weight: Any = None
    ) -> Problem:
        """Fit the weighting and the features to the samples. The spec itself is not changed.

        Args:
            X: The labelled source rows: an array, a pandas or polars frame, or a sparse matrix.
            y: Their labels.
            X_target: Unlabelled rows of the population to predict for.
            sample_weight: How many rows each source row stands for.
        """
        checked_constraints(self)  # before any work on the rows
        compilation = compile_spec(self, read_samples(X, y, sample_weight, X_target, Classes.read))
        return Problem(compilation, copy.copy(self._weighting()))

    def _weighting(self) -> BaseWeighting:
        weighting = Discriminator() if self.weighting is None else self.weighting
        return require(weighting, BaseWeighting, "weighting", "a scheme, such as Discriminator()")

    def _names(self) -> list[Any]:
        return [
            f"{'expect' if isinstance(constraint, Expect) else 'match'}{position}"
            if getattr(constraint, "name", None) is None
            else constraint.name
            for position, constraint in enumerate(listed_constraints(self))
        ]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, and with `deep` each constraint's under its name."""
        parameters = super().get_params(deep=deep)
        for name, constraint in zip(self._names(), listed_constraints(self), strict=True):
            if deep and isinstance(constraint, Match | Expect):
                parameters.setdefault(name, constraint)
                parameters |= {f"{name}__{k}": v for k, v in constraint.get_params().items()}
        return parameters

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A constraint's name replaces that constraint, and keeps the name."""
        self.constraints = params.pop("constraints", self.constraints)
        if self.weighting is None and any(key.startswith("weighting__") for key in params):
            self.weighting = Discriminator()
        for position, name in enumerate(self._names()):
            if name in params and name != "weighting":
                constraints, new = listed_constraints(self), copy.copy(params.pop(name))
                require(new, Match | Expect, repr(name), "a Match(...) or an Expect(...)")
                new.name = name if new.name is None else new.name
                constraints[position] = new
                self.constraints = constraints
        return super().set_params(**params)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        lines = "".join(f"        {constraint!r},\n" for constraint in listed_constraints(self))
        weighting = "" if self.weighting is None else f"    weighting={self.weighting!r},\n"
        return f"Spec(\n    [\n{lines}    ],\n{weighting})"


def listed_constraints(spec: Spec) -> list[Any]:
    given: Any = spec.constraints
    return list(given) if isinstance(given, list | tuple) else [given]


def checked_constraints(spec: Spec) -> dict[str, Match | Expect]:
    """The constraints by name."""
    spec._weighting()
    named: dict[str, Match | Expect] = {}
    for name, constraint in zip(spec._names(), listed_constraints(spec), strict=True):
        require(constraint, Match | Expect, "Each constraint", "a Match(...) or an Expect(...)")
        if not isinstance(name, str) or "__" in name or name in ("", "constraints", "weighting"):
            raise SpecError(
                f"{name!r} cannot name a constraint, since a grid search could not reach it. "
                'Use text without "__", other than "constraints" and "weighting".'
            )
        if name in named:
            raise SpecError(f"The name {name!r} is repeated. Give each constraint its own.")
        with blaming(name):
            named[name] = checked(constraint)
    if not named:
        raise SpecError("A spec needs a constraint, such as Match(Intercept() + Linear()).")
    return named


def compile_spec(spec: Spec, samples: Samples) -> Compilation:
    return compile_constraints(checked_constraints(spec), samples, spec._weighting())
