"""Choose a solver for a program, run it, and make its answer canonical."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_count, check_number
from .._base.errors import SpecError
from .._program.conic_form import ConicForm, fits_conic_solvers
from .._program.dual import build_dual
from .._program.primal import build_primal
from .._program.program import Program
from .certificate import certify
from .conic import check_solver, solve_conic
from .directions import nearest_to_anchor
from .gradient import LearningRate, solve_gradient
from .limits import Limits, Outcome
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


def read_options(
    form: str | None, solver: str | None, limits: Limits, polish: bool, learning_rate: LearningRate
) -> Options:
    check_number("solve", "tol", limits.tol, least=0, exclusive=True)
    if limits.max_iter is not None:
        check_count("solve", "max_iter", limits.max_iter, least=0)
    if limits.time_limit is not None:
        check_number("solve", "time_limit", limits.time_limit, least=0)
    if form not in (None, "primal", "dual"):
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
    return Options(form or "dual", solver, limits, polish, learning_rate)


class Solvable:
    """A program with its two cvxpy forms, each built on first use."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __reduce__(self) -> tuple[Any, ...]:
        return Solvable, (self.program,)  # a solved cvxpy problem cannot be pickled

    @cached_property
    def primal(self) -> ConicForm:
        return build_primal(self.program)

    @cached_property
    def dual(self) -> ConicForm:
        return build_dual(self.program)

    def solve(self, options: Options, start: Floats | None = None) -> Outcome:
        program, limits = self.program, options.limits
        if options.solver == "GRADIENT":
            outcome = solve_gradient(program, limits, options.learning_rate)
        elif options.solver in (None, "NEWTON"):
            outcome = solve_newton(program, limits, start)
        else:
            return self.by_cvxpy(options)
        return _canonical(program, outcome)

    def can_fall_back(self, options: Options) -> bool:
        limited = options.limits.max_iter is not None or options.limits.is_late()
        return options.solver is None and not limited and fits_conic_solvers(self.program.design)

    def by_cvxpy(self, options: Options) -> Outcome:
        form = self.primal if options.form == "primal" else self.dual
        solver = options.solver or "CLARABEL"
        outcome = solve_conic(
            self.program, form, options.form, solver, options.limits, polish=options.polish
        )
        return _canonical(self.program, outcome)


def _canonical(program: Program, outcome: Outcome) -> Outcome:
    if not outcome.certificate.certified:
        return outcome
    theta = nearest_to_anchor(program, outcome.theta)
    if np.array_equal(theta, outcome.theta):
        return outcome
    certificate = certify(program, theta, outcome.certificate.tol)
    return (
        replace(outcome, theta=theta, certificate=certificate) if certificate.certified else outcome
    )
