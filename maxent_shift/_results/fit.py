"""Solve a compilation stage by stage, and turn the answers into a `Solution` or an error.

The user's solver runs on the last stage only. The stages before it are solved by the default one,
and are kept, so that the cvxpy forms, a path and a second solve all stand on the same numbers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from .._analysis.conflicts import raise_any_conflict, revives
from .._analysis.least_gamma import raise_if_beyond
from .._base.arrays import Floats
from .._base.blocks import own_threads
from .._base.errors import NotCertifiedError, warn
from .._compile.stages import Compilation, SolvedStage, Stage
from .._compile.statements import Statement
from .._program.forms import Forms
from .._solve.answer import Answer
from .._solve.directions import collinear_entries
from .._solve.driver import solve_program, with_fallback
from .._solve.options import Options
from .doubts import (
    check_classes_remain,
    collinearity_of,
    divergence_of,
    explaining,
    first_failure,
    strain_of,
)
from .predictor import Predictor
from .probes import Witness
from .report import constraint_reports, dispersion_note, dispersion_of, notes_on
from .solution import Solution


class Fit:
    """A compilation's programs, each built on the solution of the stages before it."""

    def __init__(
        self,
        compilation: Compilation,
        witness: Witness | None = None,
        settled: Sequence[SolvedStage] = (),
    ) -> None:
        self.compilation, self.stages = compilation, compilation.stages()
        self.witness = witness or Witness(compilation)
        # The leading stages' certified solutions, which every solve of the last one shares.
        pairs = zip(settled, self.stages[:-1], strict=False)
        self.settled = [kept for kept, _ in takewhile(lambda p: p[0].stage == p[1], pairs)]
        self._held: tuple[list[SolvedStage], Forms] | None = None  # what `_prepare` first gave

    def variant(self, statements: Iterable[Statement], *, rewitness: bool = False) -> Fit:
        """The fit of other statements, which keeps the stages that they leave as they were.

        Pass `rewitness` if they bring in new objects of the user's, which must be watched too.
        """
        witness = None if rewitness else self.witness
        return Fit(self.compilation.variant(statements), witness, self.settled)

    def at(self, gamma: float) -> Fit:
        """The same for another gamma."""
        assert self.compilation.hidden is not None
        hidden = replace(self.compilation.hidden, gamma=gamma)
        return Fit(replace(self.compilation, hidden=hidden), self.witness, self.settled)

    def _prepare(self, options: Options) -> tuple[list[SolvedStage], Forms]:
        """Solve all stages but the last by the default solver, and build the last."""
        tol = min(options.tol, Options.tol)
        options = Options(tol=tol, deadline=options.deadline, verbose=options.verbose)
        solved = list(takewhile(lambda s: s.answer.certificate.tol <= options.tol, self.settled))
        if self._held and all(s.answer.certificate.tol <= options.tol for s in self._held[0]):
            return self._held
        for stage in self.stages[len(solved) : -1]:
            forms = Forms(stage.program(solved))
            answer = _run(stage, solved, forms, options)
            solved.append(SolvedStage(stage, forms.program, answer))
        self.settled = list(takewhile(lambda each: each.answer.certified, solved))
        prepared = solved, Forms(self.stages[-1].program(solved))
        if self._held is None and self.settled == solved:  # a user may be editing its forms
            self._held = prepared
        return prepared

    def earlier(self) -> list[SolvedStage]:
        """The solved stages on which `forms` stands."""
        solved, _ = self._prepare(Options())
        if failure := first_failure(solved, several=True):
            raise NotCertifiedError(failure)
        return solved

    def forms(self) -> Forms:
        """The last stage's. They are the same on every call."""
        self.earlier()
        return self._prepare(Options())[1]

    @own_threads()
    def solve(
        self,
        options: Options,
        *,
        strict: bool = True,
        start: Floats | None = None,
        study: bool = False,
    ) -> tuple[Solution, list[SolvedStage]]:
        """`start` is a theta of all the statements. A `study` only warns of a poor model."""
        (earlier, forms), last = self._prepare(options), self.stages[-1]
        if start is not None:
            parts = parts_of(self.compilation.statements, start)
            start = forms.program.joined(lambda term, _: parts[term.name])
        answer = _run(last, earlier, forms, options, start)
        solved = [*earlier, SolvedStage(last, forms.program, answer)]
        return self._judged(solved, options, strict, study=study), solved

    def finish(self, answer: Answer, *, strict: bool = True, edited: bool = False) -> Solution:
        """The solution for an answer to `forms`. An edited problem's need not be certified."""
        last = SolvedStage(self.stages[-1], self.forms().program, answer)
        return self._judged([*self.earlier(), last], Options(), strict, edited=edited)

    def _judged(
        self,
        solved: list[SolvedStage],
        options: Options,
        strict: bool,
        *,
        edited: bool = False,
        study: bool = False,
    ) -> Solution:
        judged = solved[:-1] if edited else solved
        check_classes_remain(judged)
        failure = first_failure(judged, several=len(solved) > 1)
        divergence = next(filter(None, (divergence_of(s, options) for s in judged)), None)
        separated = divergence is not None and divergence.is_separable
        unchecked = failure or edited or separated or self.compilation.overrides
        strain = None if unchecked else strain_of(solved)
        found = [divergence.words if divergence else None, strain, *map(collinearity_of, solved)]
        predictor = Predictor.of(self.compilation, self.witness, self._theta(solved))
        reports, broken = constraint_reports(solved, predictor)
        doubts = [*dict.fromkeys(filter(None, found)), *broken]
        dispersion, answer = dispersion_of(solved[0]), solved[-1].answer
        notes = [*notes_on(self.compilation, predictor, solved), dispersion_note(dispersion)]
        certified = all(each.answer.certified for each in solved)
        solution = Solution(
            predictor,
            certificate=replace(answer.certificate, certified=certified, rows=solved[-1].rows),
            constraints=reports,
            weights=self.compilation.diagnostics,
            solver=answer.solver,
            form=answer.form,
            iterations=answer.iterations,
            polished=answer.polished,
            separable=divergence is not None,
            notes=(*filter(None, notes), *doubts),
            history=answer.history,
            edited=edited,
            _dispersion=dispersion,
        )
        message = " ".join(filter(None, [*doubts, failure]))
        if failure and strict:
            raise NotCertifiedError(message, solution)
        if strict and not study and separated:
            raise NotCertifiedError(
                f"{message} This error's .solution is the fit, which strict=False returns.",
                solution,
            )
        if strict and not study and strain and not self.compilation.insists:
            raise NotCertifiedError(f'{message} statements="joint" insists on this fit.', solution)
        if message:
            warn(message)
        return solution

    def _theta(self, solved: Sequence[SolvedStage]) -> Floats:
        """Each statement's multipliers, from the last stage that holds it."""
        parts: dict[str, Floats] = {}
        for each in solved:
            parts |= parts_of(each.stage.statements, each.answer.at.theta)
        return np.concatenate([np.zeros(0), *(parts[s.name] for s in self.compilation.statements)])

    @cached_property
    def by_default(self) -> tuple[Solution, list[SolvedStage]]:
        return self.solve(Options(), study=True)


def parts_of(statements: Sequence[Statement], theta: Floats) -> dict[str, Floats]:
    ends = np.cumsum([statement.layout.size for statement in statements], dtype=np.intp)
    return {s.name: part for s, part in zip(statements, np.split(theta, ends), strict=False)}


def _run(
    stage: Stage,
    earlier: Sequence[SolvedStage],
    forms: Forms,
    options: Options,
    start: Floats | None = None,
) -> Answer:
    program, answer = forms.program, solve_program(forms, options, start)
    is_done = answer.certified or collinear_entries(program).lost.any()
    if program.may_be_infeasible and (not is_done or revives(program, answer.at.theta)):
        deadline = options.deadline
        # If the search is undecided, the solver's own failure is what gets reported.
        with deadline.enforced(), contextlib.suppress(NotCertifiedError), explaining(stage):
            if stage.hidden:
                raise_if_beyond(stage, earlier)
            else:
                raise_any_conflict(program)
    return answer if is_done else with_fallback(forms, options, answer)
