"""Solve a program's primal or dual cvxpy form with Clarabel, ECOS, SCS or another conic solver.

These can call a wrong answer optimal, so every attempt goes to the certificate. If none passes,
Newton's method polishes the best of them.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .._base.conic import STALLED, TIGHT_CLARABEL, TIME_OPTION, attempts
from .._base.deadline import Deadline
from .._base.errors import SpecError, listed
from .._base.optional import cp
from .._program.forms import Forms
from .certificate import Answer, certify
from .limits import Limits
from .newton import solve_newton

# No one setting suits every program, so each solver has several, tried until one certifies.
_ATTEMPTS: dict[str, list[dict[str, Any]]] = {
    "CLARABEL": [
        {**TIGHT_CLARABEL, "max_step_fraction": 0.8, "max_iter": 300},
        # After one short step Clarabel changes its scaling, and with many cones it then stalls.
        {
            **TIGHT_CLARABEL,
            "max_step_fraction": 0.8,
            "max_iter": 100,
            "min_switch_step_length": 1e-8,
            "min_terminate_step_length": 1e-8,
        },
        {**TIGHT_CLARABEL, "max_step_fraction": 0.95, "equilibrate_enable": False},
        {**TIGHT_CLARABEL, "max_step_fraction": 0.6, "max_iter": 500},
    ],
    "ECOS": [
        {"abstol": 1e-12, "reltol": 1e-12, "feastol": 1e-12, "max_iters": 500},
        {"abstol": 1e-9, "reltol": 1e-9, "feastol": 1e-9, "max_iters": 500},
    ],
    "SCS": [{"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 20_000}],
}
_MOST_ROWS_TO_RETRY = 20_000  # with more, another attempt costs minutes and polishing does not
_ITERATION_OPTION = {"CLARABEL": "max_iter", "ECOS": "max_iters", "SCS": "max_iters"}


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
    for name, limit, known in (
        ("max_iter", limits.max_iter, _ITERATION_OPTION),
        ("time_limit", limits.deadline.seconds, TIME_OPTION),
    ):
        if limit is not None and solver not in known:
            raise SpecError(f"{solver} has no {name}. Drop it, or use {listed(list(known))}.")


def solve_conic(
    forms: Forms, form: str, solver: str, limits: Limits, given: Mapping[str, Any], *, polish: bool
) -> Answer:
    program, conic = forms.program, forms.primal if form == "primal" else forms.dual
    ours = {}
    if limits.max_iter is not None:  # Clarabel overflows on a larger number
        ours[_ITERATION_OPTION[solver]] = int(min(max(limits.max_iter, 1), 2**31 - 1))
    settings: list[dict[str, Any]] = []
    for usual in _ATTEMPTS.get(solver, [{}]):
        if (merged := {**usual, **ours, **given}) not in settings:
            settings.append(merged)
    # A limit in `solver_options` ends the solve just as `max_iter` or `time_limit` does.
    seconds = given.get(TIME_OPTION.get(solver, ""))
    theirs = Limits(
        max_iter=given.get(_ITERATION_OPTION.get(solver, ""), limits.max_iter),
        deadline=Deadline(seconds)
        if seconds and isinstance(seconds, int | float)
        else limits.deadline,
    )
    found: list[tuple[Answer, bool]] = []
    for attempt in attempts(
        conic.problem, solver, settings, theirs.deadline, verbose=limits.verbose
    ):
        usable = attempt.has_answer and bool(np.isfinite(conic.theta()).all())
        at = program.evaluate(program.admissible(conic.theta() if usable else program.anchor))
        answer = Answer(at, certify(program, at, limits.tol), solver, form, attempt.iterations)
        if answer.certified:
            return answer
        stopped = theirs.reached(attempt.iterations)
        status = f"the solver's own status was {attempt.status!r}"
        found.append((replace(answer, stopped=status), usable))
        if stopped or (program.may_be_infeasible and attempt.status in cp.settings.INF_OR_UNB):
            break
        if (
            polish
            and usable
            and attempt.status != STALLED
            and program.rows.n_rows > _MOST_ROWS_TO_RETRY
        ):
            break
    best, usable = min(found, key=lambda pair: (not pair[1], pair[0].shortfall()))
    if stopped:
        return replace(best, stopped=stopped)  # a user's limit is not worked around
    # Polishing mends an answer; it does not stand in for a solver that gave none.
    if polish and usable:
        mended = solve_newton(program, replace(limits, max_iter=100), best.at.theta)
        if mended.certified:
            return replace(best, at=mended.at, certificate=mended.certificate, polished=True)
    return best
