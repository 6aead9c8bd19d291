"""Every solver on every form of one problem."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.errors import SpecError, unheard
from .._base.printing import Printable, Section, stacked
from .._results.fit import Fit
from .._results.solution import Solution
from .._solve.answer import Answer, Limits
from .._solve.driver import read_options

_NATIVE = ("NEWTON", "GRADIENT")
_CONIC = ("CLARABEL", "ECOS", "SCS")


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
                options = read_options(way[1], way[0], Limits(), False, None)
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
        names = [*_NATIVE, *_CONIC]
    else:
        several = np.iterable(solvers) and not isinstance(solvers, str)
        names = [str(name).upper() for name in (solvers if several else [solvers])]
        if not names:
            raise SpecError('solvers is empty. Name some, as in ["NEWTON", "SCS"], or pass None.')
        for name in names:  # a wrong name is refused before any solve
            read_options(None, name, Limits(), False, None)
    forms = {name: ["dual"] if name in _NATIVE else ["primal", "dual"] for name in names}
    return [(name, form) for name in forms for form in forms[name]]
