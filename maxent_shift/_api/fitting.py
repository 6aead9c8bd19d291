"""Solve a compilation, in one step or two, and hold the result to its certificate."""

from __future__ import annotations

from dataclasses import replace

from .._analysis.conflicts import find_conflict
from .._base.arrays import Floats
from .._base.errors import NotCertifiedError, listed, warn
from .._base.process import own_threads
from .._compile.compiler import Compilation
from .._results.predictor import Predictor
from .._results.report import constraint_reports, input_notes
from .._results.solution import Solution
from .._solve.directions import diverging_terms, newly_certain_share
from .._solve.driver import Options, Solvable
from .._solve.limits import Limits, Outcome
from .._weighting.diagnostics import WeightDiagnostics

_STRAINED_SHARE = 0.05


class Fitting:
    """A compilation's programs, with the source step's solution kept once it is certified."""

    def __init__(
        self, compilation: Compilation, weights: WeightDiagnostics, first: Outcome | None = None
    ) -> None:
        self.compilation, self.weights, self.first = compilation, weights, first
        self._source: Solvable | None = None
        self._target: Solvable | None = None

    def on_source(self) -> Solvable:
        if self._source is None:
            self._source = Solvable(self.compilation.source_program)
        return self._source

    def first_step(self, limits: Limits, start: Floats | None = None) -> Outcome:
        if self.first is not None:
            return self.first
        outcome = _run(self.on_source(), Options(limits=replace(limits, max_iter=None)), start)
        self.first = outcome if outcome.certificate.certified else None
        return outcome

    def on_target(self) -> Solvable:
        if self._target is None:
            first = self.first_step(Limits())
            if not first.certificate.certified:
                raise NotCertifiedError(f"On the source rows: {_failure(first)}")
            self._target = Solvable(self.compilation.target_program(first.theta))
        return self._target

    def final(self) -> Solvable:
        return self.on_target() if self.compilation.has_two_steps else self.on_source()

    @own_threads()
    def solve(
        self, options: Options, *, strict: bool = True, start: Floats | None = None
    ) -> Solution:
        compilation, first = self.compilation, None
        if compilation.has_two_steps:
            first = self.first_step(options.limits)
            certified = first.certificate.certified
            solvable = (
                self.final() if certified else Solvable(compilation.target_program(first.theta))
            )
        else:
            solvable = self.on_source()
        outcome = _run(solvable, options, start)
        failure = None if outcome.certificate.certified else _failure(outcome)
        if first is not None and not first.certificate.certified:  # both steps must certify
            failure = f"On the source rows: {_failure(first)}"
            outcome = replace(outcome, certificate=replace(outcome.certificate, certified=False))

        predictor = Predictor.of(compilation, outcome.theta)
        first_theta = None if first is None else first.theta
        reports = constraint_reports(compilation, solvable.program, predictor, first_theta)
        steps = (
            [(solvable, outcome)]
            if first is None
            else [(self.on_source(), first), (solvable, outcome)]
        )
        doubt = next(filter(None, (_divergence(*step, options) for step in steps)), None)
        separable = doubt is not None
        if first is not None and not separable and not failure:
            doubt = _strain(solvable, outcome)
        notes = (*input_notes(compilation.samples), *filter(None, [doubt]))
        solution = Solution(
            predictor,
            outcome.certificate,
            reports,
            self.weights,
            outcome.solver,
            outcome.form,
            outcome.iterations,
            outcome.polished,
            separable,
            notes,
        )
        message = " ".join(filter(None, [doubt, failure]))
        if failure and strict:
            raise NotCertifiedError(message, solution)
        if message:
            warn(message)
        return solution


def _run(solvable: Solvable, options: Options, start: Floats | None) -> Outcome:
    outcome = solvable.solve(options, start)
    if outcome.certificate.certified:
        return outcome
    if solvable.program.may_be_infeasible and not options.limits.is_late():
        try:
            conflict = find_conflict(solvable.program, options.limits.is_late)
        except NotCertifiedError:
            conflict = None  # undecided, so the solver's own failure is what gets reported
        if conflict is not None:
            raise conflict
    if not solvable.can_fall_back(options):
        return outcome
    return min(outcome, solvable.by_cvxpy(options), key=lambda o: o.certificate._shortfall)


def _failure(outcome: Outcome) -> str:
    certificate, why = outcome.certificate, f" ({outcome.stopped})" if outcome.stopped else ""
    limited = "max_iter" in why or "time_limit" in why
    remedy = "Raise that limit" if limited else "Try another solver, a wider set or a narrower clip"
    return (
        f"The result of {outcome.solver} is not certified{why}: gap {certificate.gap:.1e}, "
        f"violation {certificate.violation:.1e}, next Newton step {certificate.newton_step:.1e}, "
        f"with tol={certificate.tol:g}. {remedy}; strict=False returns the result as it is."
    )


def _strain(solvable: Solvable, outcome: Outcome) -> str | None:
    share = newly_certain_share(solvable.program, outcome.theta)
    if share < _STRAINED_SHARE:
        return None
    return (
        f"The statements about the target nearly conflict with the other constraints: meeting "
        f"them all takes {share:.0%} of the target rows to near certainty. Widen a set or raise a "
        "Ridge's strength; problem.influence() shows which."
    )


def _divergence(solvable: Solvable, outcome: Outcome, options: Options) -> str | None:
    if options.limits.is_late() and not outcome.certificate.certified:
        return None
    names = diverging_terms(solvable.program, outcome.theta)
    if not names:
        return None
    if solvable.program.labels is None:
        return (
            f"The multipliers of {listed(names)} have no finite optimum: the constraints force "
            "some target rows to certainty, as separable labels do. Widen a set."
        )
    return (
        f"The labels are separable, on all rows or on some, by the features of {listed(names)}. "
        "So theta has no finite optimum, and those rows are predicted with false certainty. "
        "Relax the constraint, as with within=Ball(0.05), Ridge(0.01) or SamplingError()."
    )
