"""For users who edit the cvxpy forms, or solve them by their own means.

`Expressions` gives the forms' unknowns, in natural units and by the user's names. `solution_from`
is the way back: it takes a theta, or a solved cvxpy problem, as an answer to the last stage.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.conic import cp
from .._base.errors import NotCertifiedError, SpecError, listed, warn
from .._program.forms import Forms
from .._program.program import Program
from .._results.fit import Fit, parts_of
from .._results.solution import Solution
from .._solve.answer import Answer
from .._solve.certificate import LARGEST_STEP, Certificate, certify, violation_at
from .._solve.options import Options, Stopped
from .._solve.recovery import thetas_in


def solution_from(fit: Fit, given: Any, strict: bool) -> Solution:
    if not isinstance(given, cp.Problem):
        answer = _judged(fit.forms().program, _last_theta(fit, given), "the user", "dual", 0)
        return fit.finish(answer, strict=strict)
    answer, edited = _answer_in(fit.forms(), given)
    solution = fit.finish(answer, strict=strict, edited=edited)
    if edited and given.status == cp.USER_LIMIT:
        message = "The edited problem's solver stopped at a limit, short of the optimum. Raise it."
        if strict:
            raise NotCertifiedError(
                f"{message} strict=False returns the result as it is.", solution
            )
        warn(message)
    return solution


def _last_theta(fit: Fit, given: Any) -> Floats:
    """The last stage's theta, from its own multipliers or from those of the whole spec."""
    program, statements = fit.forms().program, fit.compilation.statements
    sizes = {statement.name: statement.layout.size for statement in statements}
    sizes |= {hidden.name: 0 for hidden in [fit.compilation.hidden] if hidden}
    if not isinstance(given, Mapping):
        theta = _vector(given, {program.design.size, sum(sizes.values())}, "theta")
        if len(theta) == program.design.size:
            return theta
        given = parts_of(statements, theta)
    last = [term.name for term in program.terms]
    if not set(last) <= set(given) <= set(sizes):
        raise SpecError(f"theta has the keys {listed(list(given))}. Give it {listed(last)}.")
    parts = {name: _vector(part, {sizes[name]}, f"theta[{name!r}]") for name, part in given.items()}
    for solved in fit.earlier() if fit.compilation.overrides else ():
        ours = solved.answer.at.theta
        own = parts_of(solved.stage.statements, ours)
        theirs = np.concatenate([parts.get(name, part) for name, part in own.items()])
        if not solved.program.largest_move(ours, theirs) <= 2 * LARGEST_STEP:
            raise SpecError(
                f"The multipliers of {listed(list(own))} are not those of their stage's solution, "
                f"which is the last stage's prior. Give only those of {listed(last)}."
            )
    return program.joined(lambda term, _: parts[term.name])


def _answer_in(forms: Forms, solved: cp.Problem) -> tuple[Answer, bool]:
    """The answer, and whether it comes from an edited problem."""
    own = {variable.id for variable in solved.variables()}
    is_dual = forms.has_built("dual") and forms.dual.scaled.id in own
    is_primal = forms.has_built("primal") and own >= {
        variable.id for means in forms.primal.means for variable in means.variables()
    }
    if not (is_dual or is_primal):
        raise SpecError(
            "This cvxpy problem has none of the unknowns of problem.primal or problem.dual. Build "
            "it from this Problem's, and again after a cvxpy Parameter of a set has changed."
        )
    if solved.status not in cp.settings.SOLUTION_PRESENT:
        remedy = "Loosen the edit, or try another solver" if solved.status else "Call its solve()"
        raise SpecError(
            f"The cvxpy problem has no answer: its status is {solved.status}. {remedy}."
        )
    solved.unpack(solved.solution)  # another solve may have overwritten the variables it shares
    program, stats = forms.program, solved.solver_stats
    how = stats.solver_name, "dual" if is_dual else "primal", stats.num_iters or 0
    if is_dual:
        return _judged(program, forms.dual.theta(), *how), solved is not forms.dual.problem
    edited = solved is not forms.primal.problem
    # A light row's probability may be far off where the prices are right, and a certificate tells.
    answers = [] if edited else [_judged(program, forms.primal.theta(), *how)]
    if not any(each.certified for each in answers):
        with contextlib.nullcontext() if edited else contextlib.suppress(SpecError):
            answers += [_judged(program, theta, *how) for theta in thetas_in(forms, solved)]
    return next((each for each in answers if each.certified), answers[-1]), edited


def _vector(given: Any, sizes: set[int], what: str) -> Floats:
    try:
        theta = np.array(given, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise SpecError(
            f"{what} must be an array of numbers, not {type(given).__name__}. solution_from takes "
            "a theta, a dict of its parts by name, or a solved cvxpy.Problem."
        ) from None
    if theta.ndim > 1 or len(theta) not in sizes:
        wanted = " or ".join(map(str, sorted(sizes)))
        raise SpecError(f"{what} has shape {theta.shape}. Give one flat array of length {wanted}.")
    if not np.isfinite(theta).all():
        raise SpecError(f"{what} holds NaN, None or infinite values. Give finite numbers.")
    return theta


def _judged(program: Program, theta: Floats, solver: str, form: str, iterations: int) -> Answer:
    """Theta is moved into the dual's domain only by a rounding error, so it predicts as given."""
    inside, tol = program.admissible(theta), Options.tol
    if np.abs((inside - theta) * program.unit).max() <= LARGEST_STEP:
        at = program.evaluate(inside)
        return Answer(at, certify(program, at, tol), solver, form, iterations)
    at = program.evaluate(theta)
    payment = sum(term.set.payment(at.residual[span]) for term, span in program.spans)
    value, violation = float(at.value - theta @ at.residual - payment), violation_at(program, at)
    certificate = Certificate(value, math.inf, math.inf, violation, math.nan, tol, False)
    return Answer(
        at, certificate, solver, form, iterations, Stopped("a multiplier has a forbidden sign")
    )


class _ByName(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise KeyError(
            f"The last stage has no constraint {name!r}, only {listed(list(self), 20)}. To edit an "
            "earlier stage, compile a spec of its constraints alone."
        )


class Expressions:
    """cvxpy expressions to build on `problem.primal` or `problem.dual` with.

    They belong to the last stage: its rows and its constraints. Each has a `value` once a problem
    that holds it is solved.
    """

    def __init__(self, forms: Forms) -> None:
        self._forms = forms

    @property
    def proba(self) -> cp.Expression:
        """The primal's probabilities, rows by classes, with the classes in sorted order."""
        self._forms.program.design.outcome.classes_for("proba", "Use moments.")
        return cp.vstack(self._forms.primal.means).T

    @property
    def moments(self) -> dict[str, cp.Expression]:
        """For each constraint's name, its moments under `proba`, in the order of its report."""
        return _ByName(self._forms.moments)

    @property
    def theta(self) -> dict[str, cp.Expression]:
        """For each constraint's name, the dual's multipliers, in the same order."""
        scaled, spans = self._forms.dual.scaled, self._forms.program.spans
        return _ByName({t.name: cp.multiply(1 / t.unit, scaled[span]) for t, span in spans})
