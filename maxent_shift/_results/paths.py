"""Solutions as one part of one constraint changes."""

import copy
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.checks import blaming
from .._base.declaration import describe
from .._base.errors import MaxentShiftError, SpecError, listed
from .._base.printing import Printable, Section, stacked
from .._compile.stages import Compilation
from .._compile.statements import Statement, with_population
from .._populations import BasePopulation, Between
from .._sets.base import BaseSet, resized
from .._solve.driver import Options
from .fit import Fit
from .report import ConstraintReport, printed_multipliers
from .solution import Solution

_ARGUMENT = {"sets": "within", "values": "value", "populations": "over"}


@dataclass(frozen=True, repr=False, eq=False)
class Path(Printable, Sequence[Solution]):
    """A sequence of solutions, one for each step. Its frame has a row for each step and moment.

    Attributes:
        name: The constraint that changes.
        sets: Its set at each step.
        solutions: The solution at each.
        values: Its stated value at each, if that is what changes; otherwise None.
        populations: Its population at each, if that is what changes; otherwise None.
    """

    name: str
    sets: tuple[BaseSet, ...]
    solutions: tuple[Solution, ...]
    values: tuple[Any, ...] | None
    populations: tuple[BasePopulation, ...] | None
    _optima: tuple[float, ...]  # of the last stage that holds the constraint

    def __getitem__(self, index: Any) -> Any:
        return self.solutions[index]

    def __len__(self) -> int:
        return len(self.solutions)

    def _columns(self) -> dict[str, Any]:
        kind, steps = steps_of(self)
        plain = all(isinstance(step, numbers.Real) for step in steps)
        tables = [
            {"step": place, kind: step if plain else describe(step), "optimum": self._optima[place]}
            | solution.constraints[self.name]._columns()
            for place, (step, solution) in enumerate(zip(steps, self, strict=True))
        ]
        return stacked(tables)

    def _sections(self) -> list[Section]:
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
    if path.values is not None:
        return "value", path.values
    return ("set", path.sets) if path.populations is None else ("population", path.populations)


def _means(report: ConstraintReport) -> str:
    shown = ", ".join(f"{mean:.4g}" for mean in report.moments[:4])
    return shown + ", ..." * (len(report.moments) > 4)


def trace_path(fit: Fit, name: str, offered: Mapping[str, Any]) -> Path:
    """`offered` holds the arguments sets, values and populations."""
    compilation = fit.compilation
    statements = {statement.name: statement for statement in compilation.statements}
    if not isinstance(name, str) or name not in statements:
        raise SpecError(f"No constraint is named {name!r}. Choose from {listed(list(statements))}.")
    given = {kind: items for kind, items in offered.items() if items is not None}
    if len(given) != 1:
        raise SpecError("path changes one thing. Give either sets, values= or populations=.")
    ((kind, items),) = given.items()
    if not np.iterable(items) or isinstance(items, str | Mapping):
        raise SpecError(f"path takes a list of {kind}, one for each step, not {items!r}.")
    with blaming(name):  # a wrong step is refused before any solve
        versions = [_version(compilation, statements[name], kind, item) for item in items]
    word, is_moved = _ARGUMENT[kind], kind == "populations"
    steps = tuple(getattr(version.declared, word) for version in versions)
    solutions: list[Solution] = []
    optima = []
    for step, version in zip(steps, versions, strict=True):
        fit = fit.variant({**statements, name: version}.values(), rewitness=is_moved)
        # A population scales the logits, so another one's theta is no place to start.
        start = solutions[-1].theta if solutions and not is_moved else None
        try:
            solution, solved = fit.solve(Options(), start=start, study=True)
        except MaxentShiftError as error:
            error.args = (f"With {name!r} {word} {describe(step)}: {error}",)
            raise
        own = [each for each in solved if version in each.stage.statements][-1]
        solutions.append(solution)
        optima.append(own.answer.certificate.primal_value)
        for stage in fit.stages * is_moved:
            stage.sample.forget(version.fitted)
    sets = tuple(version.within for version in versions)
    values, populations = (steps if kind == each else None for each in ("values", "populations"))
    return Path(name, sets, tuple(solutions), values, populations, tuple(optima))


def _version(compilation: Compilation, statement: Statement, kind: str, item: Any) -> Statement:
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
