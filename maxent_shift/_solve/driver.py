"""The way into the solvers: check the user's options, and run the solver that they name.

A conic solver can call a wrong answer optimal, so each of its attempts goes to the certificate. If
none passes, Newton's method polishes the best. Where several thetas are equally good, any solver's
answer is then moved to the one that all of them give.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_count, check_number
from .._base.conic import SOLVERS, Settings, attempts, conic_solver, cp
from .._base.deadline import Deadline
from .._base.errors import SpecError, listed
from .._program.forms import Forms, fits_conic_solvers
from .answer import Answer, Limits, Stopped
from .certificate import certify
from .directions import nearest_to_anchor
from .gradient import LearningRate, solve_gradient
from .newton import solve_newton

_NATIVE = ("NEWTON", "GRADIENT")
_MOST_ROWS_TO_RETRY = 20_000  # with more, another attempt costs minutes and polishing does not


@dataclass(frozen=True)
class Options:
    """A checked request. A solver of None means the native one, with cvxpy as the fallback."""

    form: str = "dual"
    solver: str | None = None
    limits: Limits = field(default_factory=Limits)
    polish: bool = True
    learning_rate: LearningRate = None
    solver_options: Settings = field(default_factory=dict)


def read_options(
    form: str | None,
    solver: str | None,
    limits: Limits,
    polish: bool,
    learning_rate: LearningRate,
    solver_options: Settings | None = None,
) -> Options:
    check_number("solve", "tol", limits.tol, least=0, exclusive=True)
    if limits.max_iter is not None:
        check_count("solve", "max_iter", limits.max_iter, least=0)
    if form is not None and str(form) not in ("primal", "dual"):
        raise SpecError(f'form must be "primal", "dual" or None, not {form!r}.')
    if solver is not None:
        solver = str(solver).upper()
    elif form is not None:
        solver = "CLARABEL"
    if solver in _NATIVE and form == "primal":
        raise SpecError(f'{solver} works on the dual. Drop form="primal", or use CLARABEL.')
    if solver is not None and solver not in _NATIVE:
        _check_conic(solver, limits)
    if learning_rate is not None and solver != "GRADIENT":
        raise SpecError(
            'learning_rate is for solver="GRADIENT" only. Drop it, or name that solver.'
        )
    given = {} if solver_options is None else solver_options
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise SpecError(f"solver_options must be a dict of options by name, not {given!r}.")
    if given and solver in (None, *_NATIVE):
        raise SpecError(
            'solver_options is for a conic solver. Name one, as in solver="CLARABEL". The native '
            "solvers take tol, max_iter and time_limit."
        )
    return Options(form or "dual", solver, limits, polish, learning_rate, dict(given))


@cache
def _installed() -> list[str]:
    return sorted(cp.installed_solvers())


def _check_conic(name: str, limits: Limits) -> None:
    solver = conic_solver(name)
    if name not in _installed():
        install = f" Install it with: pip install {solver.package}." if solver.package else ""
        raise SpecError(
            f"solver={name!r} is unknown or not installed.{install} Choose from "
            f"{listed([*_NATIVE, *_installed()], 22)}."
        )
    for limit, value, option in (
        ("max_iter", limits.max_iter, "iteration_option"),
        ("time_limit", limits.deadline.seconds, "time_option"),
    ):
        if value is not None and not getattr(solver, option):
            others = [other for other in SOLVERS if getattr(SOLVERS[other], option)]
            raise SpecError(f"{name} has no {limit}. Drop it, or use {listed(others)}.")


def solve_program(forms: Forms, options: Options, start: Floats | None = None) -> Answer:
    """One solver's answer, certified or not. Only Newton's method uses `start`."""
    program, limits = forms.program, options.limits
    if options.solver == "GRADIENT":
        answer = solve_gradient(program, limits, options.learning_rate)
    elif options.solver in (None, "NEWTON"):
        answer = solve_newton(program, limits, start)
    else:
        answer = _solve_conic(forms, options.solver, options)
    if not answer.certified:
        return answer
    theta = nearest_to_anchor(program, answer.at, polish=options.polish or len(answer.history) > 0)
    if theta is answer.at.theta:
        return answer
    at = program.evaluate(theta)
    certificate = certify(program, at, limits.tol)
    return replace(answer, at=at, certificate=certificate) if certificate.certified else answer


def with_fallback(forms: Forms, options: Options, failed: Answer) -> Answer:
    """The better of the native solver's answer and Clarabel's, where the options allow that."""
    limited = options.limits.max_iter is not None or options.limits.deadline.has_passed()
    if options.solver is not None or limited or not fits_conic_solvers(forms.program):
        return failed
    return min(
        failed, solve_program(forms, replace(options, solver="CLARABEL")), key=Answer.shortfall
    )


def _solve_conic(forms: Forms, name: str, options: Options) -> Answer:
    program, conic = forms.program, forms.primal if options.form == "primal" else forms.dual
    settings, limits = _settings_and_limits(name, options)
    is_costly = options.polish and program.rows.n_rows > _MOST_ROWS_TO_RETRY
    found: list[Answer] = []
    for attempt in attempts(conic.problem, name, settings, limits.deadline, verbose=limits.verbose):
        usable = attempt.has_answer and bool(np.isfinite(conic.theta()).all())
        at = program.evaluate(program.admissible(conic.theta() if usable else program.anchor))
        last = Answer(at, certify(program, at, limits.tol), name, options.form, attempt.iterations)
        if last.certified:
            return last
        status = "stalled" if attempt.stalled else attempt.status
        last = replace(last, stopped=Stopped(f"the solver's own status was {status!r}"))
        if usable:
            found.append(last)
        best = min(found, key=Answer.shortfall, default=last)
        if reached := limits.reached(attempt.iterations):
            return replace(best, stopped=reached)  # a user's limit is not worked around
        is_infeasible = program.may_be_infeasible and status in cp.settings.INF_OR_UNB
        if is_infeasible or (is_costly and usable and not attempt.stalled):
            break
    # Polishing mends an answer; it does not stand in for a solver that gave none.
    if options.polish and found:
        mended = solve_newton(program, replace(options.limits, max_iter=100), best.at.theta)
        if mended.certified:
            return replace(best, at=mended.at, certificate=mended.certificate, polished=True)
    return best


def _settings_and_limits(name: str, options: Options) -> tuple[list[Settings], Limits]:
    """Our settings under the user's. A limit among theirs counts as `max_iter` or `time_limit`."""
    solver, given, limits = conic_solver(name), dict(options.solver_options), options.limits
    if solver.iteration_option in given:
        limits = replace(limits, max_iter=given[solver.iteration_option])
    elif limits.max_iter is not None:  # Clarabel overflows on a larger number
        given[solver.iteration_option] = int(min(max(limits.max_iter, 1), 2**31 - 1))
    if (seconds := given.get(solver.time_option)) and isinstance(seconds, int | float):
        limits = replace(limits, deadline=Deadline(seconds))
    settings: list[Settings] = [{**usual, **given} for usual in solver.settings]
    return [each for place, each in enumerate(settings) if each not in settings[:place]], limits
