"""Solve a compilation stage by stage, and hold the result to its certificates."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from .._analysis.bounds import allowed_labels
from .._analysis.conflicts import raise_any_conflict
from .._analysis.linear import LabelSets
from .._base.arrays import Floats
from .._base.errors import NotCertifiedError, warn
from .._base.process import own_threads
from .._compile.stages import Compilation, SolvedStage
from .._compile.statements import Statement
from .._program.forms import Forms
from .._results.doubts import collinearity_of, divergence_of, first_failure, strain_of
from .._results.predictor import Predictor
from .._results.probes import Witness
from .._results.solution import Solution, solution_of
from .._solve.certificate import Answer
from .._solve.collinear import collinear_entries
from .._solve.driver import Options, solve_program, with_fallback
from .._solve.limits import Limits


class Fit:
    """A compilation's programs, each built on the solution of the stage before it."""

    def __init__(
        self, compilation: Compilation, witness: Witness, settled: Sequence[SolvedStage] = ()
    ) -> None:
        self.compilation, self._witness, self.stages = compilation, witness, compilation.stages()
        # The leading stages' certified solutions, which every solve of the last one shares.
        pairs = zip(settled, self.stages[:-1], strict=False)
        self.settled = [kept for kept, _ in takewhile(lambda p: p[0].stage == p[1], pairs)]
        self._last: tuple[list[SolvedStage], Forms] | None = None

    def variant(self, statements: Iterable[Statement]) -> Fit:
        """The fit of other statements, which keeps the stages that they leave as they were."""
        return Fit(self.compilation.variant(statements), self._witness, self.settled)

    def _prepare(self, limits: Limits) -> tuple[list[SolvedStage], Forms]:
        """Solve all stages but the last by the default solver, and build the last."""
        limits = replace(limits, max_iter=None, tol=min(limits.tol, Limits.tol))
        solved = list(takewhile(lambda s: s.answer.certificate.tol <= limits.tol, self.settled))
        for stage in self.stages[len(solved) : -1]:
            forms = Forms(stage.program(solved))
            solved.append(SolvedStage(stage, forms.program, _run(forms, Options(limits=limits))))
        self.settled = list(takewhile(lambda each: each.answer.certified, solved))
        if self._last is None or self._last[0] != solved:
            self._last = solved, Forms(self.stages[-1].program(solved))
        return self._last

    def forms(self) -> Forms:
        """The last stage's."""
        solved, forms = self._prepare(Limits())
        if failure := first_failure(solved, several=True):
            raise NotCertifiedError(failure)
        return forms

    @own_threads()
    def solve(
        self, options: Options, *, strict: bool = True, start: Floats | None = None
    ) -> tuple[Solution, list[SolvedStage]]:
        earlier, forms = self._prepare(options.limits)
        answer = _run(forms, options, start)
        solved = [*earlier, SolvedStage(self.stages[-1], forms.program, answer)]
        failure = first_failure(solved, several=len(solved) > 1)
        divergence = next(filter(None, (divergence_of(s, options.limits) for s in solved)), None)
        doubt = divergence or (strain_of(solved[-1]) if earlier and not failure else None)
        doubts = list(dict.fromkeys(filter(None, [doubt, *map(collinearity_of, solved)])))
        predictor = Predictor.of(self.compilation, self._witness, answer.at.theta)
        solution = solution_of(self.compilation, predictor, solved, divergence is not None, doubts)
        message = " ".join(filter(None, [*doubts, failure]))
        if failure and strict:
            raise NotCertifiedError(message, solution)
        if message:
            warn(message)
        return solution, solved

    @cached_property
    def by_default(self) -> tuple[Solution, list[SolvedStage]]:
        return self.solve(Options())

    @cached_property
    def allowed_labels(self) -> LabelSets:
        """The labels that the whole spec allows on the target rows."""
        solved = self.by_default[1]
        last = self.compilation.stages(self.compilation.weighted.target)[-1]
        program = solved[-1].program if last == solved[-1].stage else last.program(solved)
        return allowed_labels(program, solved[-1].answer.at.theta)


def _run(forms: Forms, options: Options, start: Floats | None = None) -> Answer:
    answer = solve_program(forms, options, start)
    if answer.certified or collinear_entries(forms.program).lost.any():
        return answer
    if forms.program.may_be_infeasible and not options.limits.is_late():
        # If the search is undecided, the solver's own failure is what gets reported.
        with contextlib.suppress(NotCertifiedError):
            raise_any_conflict(forms.program, options.limits.is_late)
    return with_fallback(forms, options, answer)
