"""One problem solved in several ways: the primal beside the dual, and every solver on each."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.conic import SOLVERS
from .._base.errors import SpecError, unheard
from .._base.printing import Printable, Section, stacked
from .._data.table import Table
from .._results.fit import Fit
from .._results.solution import Solution, predictor_of
from .._solve.answer import Answer
from .._solve.options import NATIVE, Options

_SHOWN_MULTIPLIERS = 24


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Printable):
    """Two separate, unpolished cvxpy solves of the last stage. Its frame holds their multipliers.

    Attributes:
        primal: The solution of the primal form.
        dual: The solution of the dual form.
        gap: The absolute difference between the first's primal value and the second's dual value.
        max_probability_difference: The largest disagreement on any source or target row. For a
            number, it is that of a mean or a deviation, in deviations.
    """

    primal: Solution
    dual: Solution
    gap: float
    max_probability_difference: float

    def _columns(self) -> dict[str, Any]:
        pairs = zip(self.primal.constraints.values(), self.dual.constraints.values(), strict=True)
        tables = [
            {
                "constraint": ours.name,
                "moment": ours.moment_names,
                "primal": ours.multipliers,
                "dual": theirs.multipliers,
                "difference": ours.multipliers - theirs.multipliers,
            }
            for ours, theirs in pairs
            if ours.rows == self.primal.certificate.rows  # both share the earlier stages' solve
        ]
        return stacked(tables)

    def _multipliers(self) -> Section:
        columns = self._columns()
        shown = np.argsort(-np.abs(columns["difference"]), kind="stable")[:_SHOWN_MULTIPLIERS]
        table = list(zip(*columns.values(), strict=True))
        rows = [(*table[i][:-1], f"{table[i][-1]:.1e}") for i in np.sort(shown)]
        notes = ["The primal's are the prices of its moments, and the dual's are its variables."]
        if unshown := len(table) - len(rows):
            notes.append(f"{unshown} that differ less are not shown. to_frame() has them all.")
        return Section("Multipliers", tuple(columns), rows, notes, names=2)

    def _sections(self) -> list[Section]:
        ours, theirs = self.primal.certificate, self.dual.certificate
        rows = [
            ("optimum (nats)", f"{ours.primal_value:.9g}", f"{theirs.dual_value:.9g}"),
            ("gap", f"{ours.gap:.1e}", f"{theirs.gap:.1e}"),
            ("violation", f"{ours.violation:.1e}", f"{theirs.violation:.1e}"),
            ("iterations", self.primal.iterations, self.dual.iterations),
            ("certified", ours.certified, theirs.certified),
        ]
        note = (
            f"The optima, on {self.primal.certificate.rows}, differ by {self.gap:.1e} nats, and "
            f"the predictions by at most {self.max_probability_difference:.1e}."
        )
        title = f"Primal beside dual, by {self.primal.solver}"
        return [Section(title, ("", "primal", "dual"), rows, [note]), self._multipliers()]


def distance_between(first: Solution, second: Solution, table: Table) -> float:
    """The most that their predictions for these rows differ."""
    outcome = predictor_of(first).outcome
    means = (outcome.means(predictor_of(each).eta(table)) for each in (first, second))
    return float(outcome.distance(*means).max())


@dataclass(frozen=True, repr=False, eq=False)
class SolverComparison(Printable):
    """Separate, unpolished solves of one problem. Each mapping's keys are `(solver, form)`.

    Attributes:
        solutions: What each found, certified or not.
        seconds: The wall time of each, with cvxpy's compiling and the certificate.
        distances: The most that a probability on the program's rows differs from the best
            solution's, which is the one furthest inside the certificate's limits.
        refused: Why a solver could not take a form.
    """

    solutions: Mapping[tuple[str, str], Solution]
    seconds: Mapping[tuple[str, str], float]
    distances: Mapping[tuple[str, str], float]
    refused: Mapping[tuple[str, str], str]

    def _columns(self) -> dict[str, Any]:
        rows = [
            {
                "solver": solver,
                "form": form,
                "optimum": getattr(solution.certificate, f"{form}_value"),
                "gap": solution.certificate.gap,
                "violation": solution.certificate.violation,
                "iterations": solution.iterations,
                "seconds": self.seconds[solver, form],
                "certified": solution.certificate.certified,
                "distance": self.distances[solver, form],
            }
            for (solver, form), solution in self.solutions.items()
        ]
        return stacked(rows)

    def _sections(self) -> list[Section]:
        styles = {"optimum": ".9g", "seconds": ".3f"}
        styles |= dict.fromkeys(("gap", "violation", "distance"), ".1e")
        columns = {
            title: [format(v, styles[title]) if title in styles else v for v in column.tolist()]
            for title, column in self._columns().items()
        }
        where = next(iter(self.solutions.values())).certificate.rows
        notes = [
            f"Optima are in nats, on {where}. Distance is "
            "the most that a prediction there differs from that of the best solve."
        ]
        for why in dict.fromkeys(self.refused.values()):
            ways = (f"{key[0]} on the {key[1]}" for key, own in self.refused.items() if own == why)
            notes.append(f"Left out, {', '.join(ways)}: {why}")
        rows = list(zip(*columns.values(), strict=True))
        return [Section("Solvers", tuple(columns), rows, notes, names=2)]


def compare_solvers(fit: Fit, solvers: Iterable[str] | str | None) -> SolverComparison:
    program = fit.forms().program  # the earlier stages are solved once, off the clock
    solutions, seconds, refused = {}, {}, {}
    answers: dict[tuple[str, str], Answer] = {}
    for way in _ways(solvers):
        started = time.perf_counter()
        try:
            with unheard():  # the table says which are not certified
                options = Options(way[1], way[0], polish=False).checked()
                solutions[way], solved = fit.solve(options, strict=False)
        except SpecError as error:
            refused[way] = str(error)
        else:
            seconds[way], answers[way] = time.perf_counter() - started, solved[-1].answer
    if not answers:
        raise SpecError(next(iter(refused.values())))
    best = min(answers.values(), key=Answer.shortfall).at.theta
    distances = {way: program.largest_move(best, each.at.theta) for way, each in answers.items()}
    return SolverComparison(solutions, seconds, distances, refused)


def _ways(solvers: Iterable[str] | str | None) -> list[tuple[str, str]]:
    """Each solver with each form that it works on."""
    if solvers is None:
        names = [*NATIVE, *SOLVERS]
    else:
        several = np.iterable(solvers) and not isinstance(solvers, str)
        names = [str(name).upper() for name in (solvers if several else [solvers])]
        if not names:
            raise SpecError('solvers is empty. Name some, as in ["NEWTON", "SCS"], or pass None.')
        for name in names:  # a wrong name is refused before any solve
            Options(solver=name).checked()
    forms = {name: ["dual"] if name in NATIVE else ["primal", "dual"] for name in names}
    return [(name, form) for name in forms for form in forms[name]]
