"""Solutions as one part of one constraint changes."""

import copy
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest
from operator import add
from typing import Any

import numpy as np

from .._analysis.bounds import NO_INTERVAL, Bounds
from .._base.checks import blaming
from .._base.declaration import describe
from .._base.errors import MaxentShiftError, SpecError, listed
from .._base.printing import Printable, Section, stacked
from .._compile.stages import Compilation
from .._compile.statements import Statement, with_population
from .._constraints.groups import By, Where
from .._constraints.kinds import Hidden, checked
from .._features.base import BaseFeature
from .._features.response import Label, Response
from .._outcomes.base import Outcome
from .._populations import BasePopulation, Between
from .._results.fit import Fit
from .._results.report import ConstraintReport, printed_multipliers
from .._results.solution import Solution
from .._sets.base import BaseSet, resized
from .._solve.options import Options
from .questions import Allowed, question_about

_ARGUMENT = {"sets": "within", "values": "value", "populations": "over", "gammas": "at"}


@dataclass(frozen=True, repr=False, eq=False)
class Path(Printable, Sequence[Solution]):
    """A sequence of solutions, one for each step. Its frame has a row for each step and moment.

    Attributes:
        name: The constraint that changes.
        sets: Its set at each step.
        solutions: The solution at each.
        values: Its stated value at each, if that is what changes; otherwise None.
        populations: Its population at each, if that is what changes; otherwise None.
        gammas: For `Hidden`, its gamma at each, and `sets` is empty. Otherwise None.
        bounds: A mean's `Bounds` at each, for `Hidden` or if a feature was named. The table and
            the frame then show those.
    """

    name: str
    sets: tuple[BaseSet, ...]
    solutions: tuple[Solution, ...]
    values: tuple[Any, ...] | None
    populations: tuple[BasePopulation, ...] | None
    _optima: tuple[float, ...]  # of the last stage that holds the constraint
    gammas: tuple[float, ...] | None = None
    bounds: tuple[Bounds, ...] | None = None

    def __getitem__(self, index: Any) -> Any:
        return self.solutions[index]

    def __len__(self) -> int:
        return len(self.solutions)

    def _columns(self) -> dict[str, Any]:
        kind, steps = steps_of(self)
        plain = all(isinstance(step, numbers.Real) for step in steps)
        parts = self.bounds or [solution.constraints[self.name] for solution in self]
        tables = [
            {"step": place, kind: step if plain else describe(step), "optimum": self._optima[place]}
            | dict(part._columns())
            for place, (step, part) in enumerate(zip(steps, parts, strict=True))
        ]
        return stacked(tables)

    def _sections(self) -> list[Section]:
        if self.bounds:
            columns = self._columns()
            del columns["step"], columns["optimum"]
            rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
            return [Section(f"Path of {self.name}", tuple(columns), rows, [NO_INTERVAL], names=2)]
        (kind, steps), reports = steps_of(self), [each.constraints[self.name] for each in self]
        # Without a centre, as for a Box on a stated mean, the residual is the mean itself.
        has_centre = kind != "value" and any(report.centre.any() for report in reports)
        rows = [
            (
                describe(step),
                optimum,
                report.binding,
                float(np.linalg.norm(report.residual)) if has_centre else _means(report),
                float(np.linalg.norm(printed_multipliers(report))),
            )
            for step, optimum, report in zip(steps, self._optima, reports, strict=True)
        ]
        measure = "|residual|" if has_centre else "mean"
        header = (kind, "optimum (nats)", "binding", measure, "|multipliers|")
        whose = list(dict.fromkeys(report.rows for report in reports))
        notes = [f"The optima are on {', then '.join(whose)}."] if whose else []
        if len(whose) > 1 or (self.populations and "population's" in whose[0]):
            notes.append("Optima on different rows cannot be compared.")
        return [Section(f"Path of {self.name}", header, rows, notes)]


def steps_of(path: Path) -> tuple[str, tuple[Any, ...]]:
    """What changes along a path, and what it is at each step."""
    if path.gammas is not None:
        return "gamma", path.gammas
    if path.values is not None:
        return "value", path.values
    return ("set", path.sets) if path.populations is None else ("population", path.populations)


def _means(report: ConstraintReport) -> str:
    shown = ", ".join(f"{mean:.4g}" for mean in report.moments[:4])
    return shown + ", ..." * (len(report.moments) > 4)


def trace_path(
    fit: Fit,
    name: str,
    offered: Mapping[str, Any],
    feature: BaseFeature | None,
    where: Where,
    by: By,
) -> Path:
    """`offered` holds the arguments sets, values and populations."""
    compilation, hidden = fit.compilation, fit.compilation.hidden
    statements = {statement.name: statement for statement in compilation.statements}
    names = [*statements, hidden.name] if hidden else list(statements)
    if not isinstance(name, str) or name not in names:
        raise SpecError(f"No constraint is named {name!r}. Choose from {listed(names)}.")
    given = {kind: items for kind, items in offered.items() if items is not None}
    if len(given) != 1:
        raise SpecError("path changes one thing. Give either sets, values= or populations=.")
    ((kind, items),) = given.items()
    if not np.iterable(items) or isinstance(items, str | Mapping):
        raise SpecError(f"path takes a list of {kind}, one for each step, not {items!r}.")
    with blaming(name):  # a wrong step is refused before any solve
        if name in statements:
            versions = [_version(compilation, statements[name], kind, item) for item in items]
            steps = tuple(getattr(version.declared, _ARGUMENT[kind]) for version in versions)
        else:
            kind, versions = "gammas", []
            feature = _y_itself(compilation.outcome) if feature is None else feature
            steps = tuple(checked(Hidden(gamma)).gamma for gamma in items)
    if feature is not None:
        compilation.samples.require_memory("A path of bounds")
    elif where is not None or by is not None:
        raise SpecError("where and by choose the rows of a mean's bounds. Name its feature=.")
    question = None if feature is None else question_about(fit, feature, where, by)
    solutions: list[Solution] = []
    optima, bounds, is_moved = [], [], kind == "populations"
    for step, version in zip_longest(steps, versions):  # a Hidden has no statement to change
        if version is None:
            fit = fit.at(step)
        else:
            fit = fit.variant({**statements, name: version}.values(), rewitness=is_moved)
        # Under another population or gamma, an earlier theta is no place to start.
        start = solutions[-1].theta if solutions and kind in ("sets", "values") else None
        try:
            solution, solved = fit.by_default = fit.solve(Options(), start=start, study=True)
            bounds += [Allowed.of(fit).bounds(question)] if question else []
        except MaxentShiftError as error:
            error.args = (f"With {name!r} {_ARGUMENT[kind]} {describe(step)}: {error}",)
            raise
        own = [each for each in solved if version is None or version in each.stage.statements][-1]
        solutions.append(solution)
        optima.append(own.answer.certificate.primal_value)
        for stage in fit.stages if is_moved else ():
            stage.sample.forget(version.fitted)
    sets, found = tuple(version.within for version in versions), tuple(bounds) or None
    values, populations, gammas = (
        steps if kind == each else None for each in ("values", "populations", "gammas")
    )
    return Path(name, sets, tuple(solutions), values, populations, tuple(optima), gammas, found)


def _y_itself(outcome: Outcome) -> BaseFeature:
    """The feature whose means are those of y: its classes' shares, or its value."""
    if outcome.is_ordered:
        return Response()
    return reduce(add, (Label(outcome.names[k]) for k in outcome.crossed))


def _version(compilation: Compilation, statement: Statement, kind: str, item: Any) -> Statement:
    """The statement at one step."""
    is_number = isinstance(item, numbers.Real)
    if kind == "sets":
        return statement.with_set(resized(statement.within, float(item)) if is_number else item)
    if kind == "values":
        return statement.with_value(copy.deepcopy(item))
    over = Between(float(item)) if is_number else item
    weighted, outcome = compilation.weighted.apart(), compilation.outcome
    version = with_population(statement, over, weighted, outcome, compilation.overrides)
    version.sample.forget(version.fitted)  # or every step's columns would be held at once
    return version
