"""Solve a cvxpy form. Its status is never the evidence: each attempt goes to the certificate."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np

from .._base.conic import TIGHT_CLARABEL
from .._base.errors import SpecError, listed
from .._program.conic_form import ConicForm
from .._program.program import Program
from .certificate import certify
from .limits import Limits, Outcome
from .newton import solve_newton

# No one setting suits every program, so each solver has several, tried until one certifies.
_ATTEMPTS: dict[str, list[dict[str, Any]]] = {
    "CLARABEL": [
        {**TIGHT_CLARABEL, "max_step_fraction": 0.8, "max_iter": 300},
        {**TIGHT_CLARABEL, "max_step_fraction": 0.95, "equilibrate_enable": False},
        {**TIGHT_CLARABEL, "max_step_fraction": 0.6, "max_iter": 500},
    ],
    "ECOS": [
        {"abstol": 1e-12, "reltol": 1e-12, "feastol": 1e-12, "max_iters": 500},
        {"abstol": 1e-9, "reltol": 1e-9, "feastol": 1e-9, "max_iters": 500},
    ],
    "SCS": [{"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 20_000}],
}
_ITERATION_OPTION = {"CLARABEL": "max_iter", "ECOS": "max_iters", "SCS": "max_iters"}
_TIME_OPTION = {"CLARABEL": "time_limit", "SCS": "time_limit_secs"}


@cache
def _installed() -> list[str]:
    return sorted(cp.installed_solvers())


def check_solver(solver: str, limits: Limits) -> None:
    if solver not in _installed():
        extra = " Install it with: pip install ecos." if solver == "ECOS" else ""
        raise SpecError(
            f"solver={solver!r} is unknown or not installed.{extra} Choose from 'NEWTON', "
            f"'GRADIENT', {listed(_installed(), 20)}."
        )
    for name, known in (("max_iter", _ITERATION_OPTION), ("time_limit", _TIME_OPTION)):
        if getattr(limits, name) is not None and solver not in known:
            raise SpecError(f"{solver} has no {name}. Drop it, or use {listed(list(known))}.")


def solve_conic(
    program: Program, conic: ConicForm, form: str, solver: str, limits: Limits, *, polish: bool
) -> Outcome:
    best: Outcome | None = None
    for settings in _ATTEMPTS.get(solver, [{}]):
        outcome = _attempt(program, conic, form, solver, settings, limits)
        if best is None or outcome.certificate._shortfall < best.certificate._shortfall:
            best = outcome
        if outcome.certificate.certified:
            return outcome
        if stopped := limits.reached(outcome.iterations, np.iinfo(np.int64).max):
            return replace(best, stopped=stopped)  # a user's limit is not worked around
        if program.may_be_infeasible and outcome.solver_value in (-np.inf, np.inf):
            break
    assert best is not None
    # Polishing mends an answer; it does not stand in for a solver that gave none.
    if polish and best.solver_value is not None and np.isfinite(best.solver_value):
        mended = solve_newton(program, replace(limits, max_iter=100), best.theta)
        if mended.certificate.certified:
            return replace(best, theta=mended.theta, certificate=mended.certificate, polished=True)
    return best


def _attempt(
    program: Program,
    conic: ConicForm,
    form: str,
    solver: str,
    settings: dict[str, Any],
    limits: Limits,
) -> Outcome:
    options, problem = dict(settings), conic.problem
    if limits.max_iter is not None:
        options[_ITERATION_OPTION[solver]] = max(limits.max_iter, 1)
    if (seconds := limits.seconds_left()) is not None:
        options[_TIME_OPTION[solver]] = max(seconds, 1e-9)  # to SCS, 0 means no limit
    theta, value, iterations = None, None, 0
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            # Clarabel would keep the last attempt's options under a warm start.
            problem.solve(solver=solver, verbose=limits.verbose, warm_start=False, **options)
    except cp.SolverError as error:
        if "failed" not in str(error):
            raise SpecError(
                f"{solver} cannot take this problem, which has exponential cones. Use CLARABEL. "
                f"cvxpy says: {error}"
            ) from error
        status = "failed"  # the problem's own status and values are still the last solve's
    else:
        status, iterations = problem.status, problem.solver_stats.num_iters or 0
        value = None if problem.value is None else float(problem.value) / program.design.n_rows
        theta = conic.theta() if value is not None and np.isfinite(value) else None
    # Or a user's own solve of this problem would inherit these options, limits included.
    getattr(problem, "_solver_cache", {}).clear()
    if theta is None or not np.isfinite(theta).all():
        theta = program.anchor
    theta = program.admissible(theta)
    certificate = certify(program, theta, limits.tol)
    stopped = None if certificate.certified else f"the solver's own status was {status!r}"
    return Outcome(theta, certificate, solver, form, iterations, stopped, solver_value=value)
