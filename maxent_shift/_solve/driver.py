"""The way into the solvers: run the one that the options name.

A conic solver can call a wrong answer optimal, so each of its attempts goes to the certificate. If
none passes, Newton's method polishes the best. Where several thetas are equally good, any solver's
answer is then moved to the one that all of them give.
"""

from dataclasses import replace

import numpy as np

from .._base.arrays import Floats
from .._base.conic import Settings, attempts, conic_solver, cp
from .._base.deadline import Deadline
from .._program.forms import Forms, fits_conic_solvers
from .answer import Answer
from .certificate import certify
from .directions import nearest_to_anchor
from .gradient import solve_gradient
from .newton import solve_newton
from .options import Options, Stopped

_MOST_ROWS_TO_RETRY = 20_000  # with more, another attempt costs minutes and polishing does not


def solve_program(forms: Forms, options: Options, start: Floats | None = None) -> Answer:
    """One solver's answer, certified or not. Only Newton's method uses `start`."""
    program = forms.program
    if options.solver == "GRADIENT":
        answer = solve_gradient(program, options)
    elif options.solver in (None, "NEWTON"):
        answer = solve_newton(program, options, start)
    else:
        answer = _solve_conic(forms, options.solver, options)
    if not answer.certified:
        return answer
    theta = nearest_to_anchor(program, answer.at, polish=options.polish or len(answer.history) > 0)
    if theta is answer.at.theta:
        return answer
    at = program.evaluate(theta)
    certificate = certify(program, at, options.tol)
    return replace(answer, at=at, certificate=certificate) if certificate.certified else answer


def with_fallback(forms: Forms, options: Options, failed: Answer) -> Answer:
    """The better of the native solver's answer and Clarabel's, where the options allow that."""
    limited = options.max_iter is not None or options.deadline.has_passed()
    if options.solver is not None or limited or not fits_conic_solvers(forms.program):
        return failed
    return min(
        failed, solve_program(forms, replace(options, solver="CLARABEL")), key=Answer.shortfall
    )


def _solve_conic(forms: Forms, name: str, options: Options) -> Answer:
    program, form = forms.program, options.form or "dual"
    conic = forms.primal if form == "primal" else forms.dual
    settings, limited = _with_settings(name, options)
    is_costly = options.polish and program.rows.n_rows > _MOST_ROWS_TO_RETRY
    found: list[Answer] = []
    for attempt in attempts(
        conic.problem, name, settings, limited.deadline, verbose=limited.verbose
    ):
        usable = attempt.has_answer and bool(np.isfinite(conic.theta()).all())
        at = program.evaluate(program.admissible(conic.theta() if usable else program.anchor))
        last = Answer(at, certify(program, at, limited.tol), name, form, attempt.iterations)
        if last.certified:
            return last
        status = "stalled" if attempt.stalled else attempt.status
        last = replace(last, stopped=Stopped(f"the solver's own status was {status!r}"))
        if usable:
            found.append(last)
        best = min(found, key=Answer.shortfall, default=last)
        if reached := limited.reached(attempt.iterations):
            return replace(best, stopped=reached)  # a user's limit is not worked around
        is_infeasible = program.may_be_infeasible and status in cp.settings.INF_OR_UNB
        if is_infeasible or (is_costly and usable and not attempt.stalled):
            break
    # Polishing mends an answer; it does not stand in for a solver that gave none.
    if options.polish and found:
        mended = solve_newton(program, replace(options, max_iter=100), best.at.theta)
        if mended.certified:
            return replace(best, at=mended.at, certificate=mended.certificate, polished=True)
    return best


def _with_settings(name: str, options: Options) -> tuple[list[Settings], Options]:
    """Our settings under the user's. A limit among theirs counts as `max_iter` or `time_limit`."""
    solver, given = conic_solver(name), dict(options.solver_options or {})
    if solver.iteration_option in given:
        options = replace(options, max_iter=given[solver.iteration_option])
    elif options.max_iter is not None:  # Clarabel overflows on a larger number
        given[solver.iteration_option] = int(min(max(options.max_iter, 1), 2**31 - 1))
    if (seconds := given.get(solver.time_option)) and isinstance(seconds, int | float):
        options = replace(options, deadline=Deadline(seconds))
    settings: list[Settings] = [{**usual, **given} for usual in solver.settings]
    return [each for place, each in enumerate(settings) if each not in settings[:place]], options
