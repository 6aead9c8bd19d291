"""The way into the solvers: check the user's options, and run the solver that they name.

Where several thetas are equally good, the answer is then moved to the one that every solver gives.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._base.arrays import Floats
from .._base.checks import check_count, check_number
from .._base.errors import SpecError
from .._program.forms import Forms, fits_conic_solvers
from .certificate import Answer, certify
from .conic import check_solver, solve_conic
from .directions import nearest_to_anchor
from .gradient import LearningRate, solve_gradient
from .limits import Limits
from .newton import solve_newton

_NATIVE = ("NEWTON", "GRADIENT")


@dataclass(frozen=True)
class Options:
    """A checked request. A solver of None means the native one, with cvxpy as the fallback."""

    form: str = "dual"
    solver: str | None = None
    limits: Limits = field(default_factory=Limits)
    polish: bool = True
    learning_rate: LearningRate = None
    solver_options: Mapping[str, Any] = field(default_factory=dict)


def read_options(
    form: str | None,
    solver: str | None,
    limits: Limits,
    polish: bool,
    learning_rate: LearningRate,
    solver_options: Mapping[str, Any] | None = None,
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
        check_solver(solver, limits)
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


def solve_program(forms: Forms, options: Options, start: Floats | None = None) -> Answer:
    """One solver's answer, certified or not. Only Newton's method uses `start`."""
    program, limits = forms.program, options.limits
    if options.solver == "GRADIENT":
        answer = solve_gradient(program, limits, options.learning_rate)
    elif options.solver in (None, "NEWTON"):
        answer = solve_newton(program, limits, start)
    else:
        given, polish = options.solver_options, options.polish
        answer = solve_conic(forms, options.form, options.solver, limits, given, polish=polish)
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
