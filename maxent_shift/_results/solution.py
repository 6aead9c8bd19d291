"""A solved problem: parameters, predictions and diagnostics."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import DataError
from .._base.printing import Printable, Section, stacked
from .._base.records import record
from .._compile.stages import Compilation, SolvedStage
from .._data.table import Table
from .._solve.certificate import Certificate, certificate_sections
from .._weighting.diagnostics import WeightDiagnostics
from . import files
from .predictor import Predictor
from .report import ConstraintReport, constraint_reports, input_notes

_SHOWN_MOMENTS = 12


@record("solution")
@dataclass(frozen=True, repr=False, eq=False)
class Solution(Printable):
    """The result of `Problem.solve`. Print it for a report.

    Attributes:
        certificate: The recomputed gap and violation.
        constraints: For each constraint's name, its moments, residual and multipliers.
        weights: The importance weights' effective sample size, clipped share and overlap.
        solver: The solver that found theta.
        form: "primal" or "dual".
        iterations: How many that solver took.
        polished: Whether Newton steps had to mend a conic solver's answer.
        separable: Whether theta has no finite optimum, so that some rows are falsely certain.
        notes: What was done about the input, and any doubts about the result.
    """

    _predictor: Predictor
    certificate: Certificate
    constraints: Mapping[str, ConstraintReport]
    weights: WeightDiagnostics
    solver: str
    form: str
    iterations: int
    polished: bool
    separable: bool
    notes: tuple[str, ...]

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels, in the order of `predict_proba`'s columns."""
        return self._predictor.classes.copy()

    @property
    def theta(self) -> Floats:
        """All multipliers, joined in the order of the constraints."""
        return self._predictor.theta.copy()

    @property
    def parameters(self) -> dict[str, Floats]:
        """One flat array of multipliers for each constraint's name."""
        return {name: report.multipliers.copy() for name, report in self.constraints.items()}

    @property
    def user_objects(self) -> dict[str, Any]:
        """The functions and third-party objects that `load` will need again, by name."""
        return files.user_objects(self)

    def predict_proba(self, X: Any) -> Floats:
        """Class probabilities. A row's answer never depends on the other rows."""
        return self._predictor.proba(self._predictor.read(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """Their natural logarithms, exact even where a probability is too small to store."""
        return self._predictor.proba(self._predictor.read(X), log=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row."""
        return self._predictor.classes[self.predict_proba(X).argmax(axis=1)]

    def evidence(self, X: Any) -> Floats:
        """How much source evidence stands behind each row's prediction.

        It is the estimated P_source(x) / P_target(x), before tempering and clipping. At 1, rows
        like this one are as common among the labelled rows as in the target. At 0.01 they are a
        hundred times rarer, and a confident prediction rests on the assumptions, not on labels.
        """
        with np.errstate(over="ignore"):
            return np.exp(self._predictor.ratio.raw(self._predictor.read(X)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically, that `load` reads without running any code from it."""
        files.write(self, path)

    def _columns(self) -> dict[str, Any]:
        return stacked([report._columns() for report in self.constraints.values()])

    def _sections(self) -> list[Section | Printable]:
        how = f"{self.solver} on the {self.form}, {self.iterations} iterations"
        if self.polished:
            how += ", then polished by Newton steps"
        classes = ", ".join(map(str, self._predictor.classes))
        sections = [Section(f"Solution by {how}", notes=[f"Classes: {classes}", *self.notes])]
        for report in self.constraints.values():
            sections += report._sections(_SHOWN_MOMENTS)
        return [*sections, self.weights, *certificate_sections(self.certificate, rows_of(self))]


def rows_of(solution: Solution) -> str:
    """The rows that the optimum and the certificate belong to."""
    # In an older file, a carried constraint names the source rows.
    named = {report.rows for report in solution.constraints.values()} - {"the source rows"}
    return named.pop() if named else "the source rows"


def read_rows(solution: Solution, X: Any) -> Table:
    return solution._predictor.read(X)


def proba_of(solution: Solution, table: Table, *, log: bool = False) -> Floats:
    """Predictions for rows that have been read already."""
    return solution._predictor.proba(table, log=log)


def solution_of(
    compilation: Compilation,
    predictor: Predictor,
    solved: Sequence[SolvedStage],
    separable: bool,
    doubts: Sequence[str],
) -> Solution:
    answer, notes = solved[-1].answer, list(input_notes(compilation))
    if len(solved) > 1:
        optima = (f"{s.answer.certificate.primal_value:.6g} on {s.rows}" for s in solved)
        notes.append(
            f"It was solved in steps, whose optima in nats are {', then '.join(optima)}. Optima "
            "on different rows cannot be compared."
        )
    return Solution(
        predictor,
        replace(answer.certificate, certified=all(each.answer.certified for each in solved)),
        constraint_reports(solved, predictor),
        compilation.weighting.diagnostics,
        answer.solver,
        answer.form,
        answer.iterations,
        answer.polished,
        separable,
        (*notes, *doubts),
    )


def load(path: str | os.PathLike[str], *, objects: Mapping[str, Any] | None = None) -> Solution:
    """Read a file that `Solution.save` wrote.

    Args:
        path: The file.
        objects: The functions and third-party objects that the file stores by name only, as
            `Solution.user_objects` lists them.

    Raises:
        DataError: The file is cut short, altered or of a newer format.
        SpecError: An object is missing, or its output on a few made-up rows differs from that
            of the one that was saved.
    """
    solution = files.read(path, {} if objects is None else objects)
    if not isinstance(solution, Solution):
        raise DataError(f"{os.fspath(path)!r} holds no solution. Load a file from Solution.save.")
    return solution
