"""Recover theta after a user has edited the primal and solved it.

The primal holds probabilities for its own rows, but predicting on new rows needs a theta. There
are two sources: the multipliers of the moment constraints, called their prices here, and a fit of
theta to the probabilities. If the fit does not reproduce them, no theta does, which is an error.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from .._base.arrays import Floats
from .._base.conic import attempts, cp
from .._base.errors import SpecError, warn
from .._program.forms import Forms
from .._program.program import Program
from .._sets.ridge import NumericRidge
from .newton import solve_newton
from .options import Options

# What a solver's default tolerances leave in a probability: more on a row of little mass.
_NOISE, _MOST_NOISE = 1e-3, 1e-2
_PULL = 1e-11  # enough to keep rounding error from driving theta along free directions


def thetas_in(forms: Forms, solved: cp.Problem) -> list[Floats]:
    """The thetas that give its probabilities: the moments' prices if they do, and a fitted one."""
    program = forms.program
    outcome = program.design.outcome
    found = outcome.tidied(np.array([means.value for means in forms.primal.means]))
    moments, prices = program.moments(lambda block: found[:, block.span]), _prices(forms, solved)

    def misfit(theta: Floats) -> float:
        """The divergence from what was found, but for a constant."""
        return program.evaluate(theta).value + float(theta @ (program.centre - moments))

    # Prices are in the objective's units, which the user may have changed.
    power = minimize_scalar(lambda p: misfit(prices * np.exp(p)), bounds=(-25, 25)).x
    start = min(prices, prices * np.exp(power), program.anchor, key=misfit)
    fitted = _with_moments(program, moments, start)
    if (moves := _moves(program, fitted, found)).max() > 1:
        apart = outcome.distance(program.predictions(fitted), found)[moves.argmax()]
        raise SpecError(
            "No theta gives the predictions that this problem found: the nearest is "
            f"{apart:.2g} off in row {moves.argmax()}. An edit to single rows says nothing of new "
            "ones, so read its result from problem.expressions.proba.value. If you edited only "
            'moments, solve more exactly, as with solver="CLARABEL", max_step_fraction=0.8.'
        )
    is_priced = _moves(program, start, found).max() <= 1
    if not is_priced and program.design.size >= program.rows.n_rows * program.design.order:
        warn(
            "There are more moments than rows, so the probabilities do not say what the edit does "
            "to new rows. Write it in problem.expressions.moments, or on the dual."
        )
    return [start, fitted] if is_priced else [fitted]


def _prices(forms: Forms, solved: cp.Problem) -> Floats:
    """The moments' multipliers, which fix theta even in directions that the rows leave free.

    Where an edit uses `expressions.moments`, no constraint gives a multiplier for that use. So a
    copy is solved, in which a new variable stands for the moments and a constraint ties the two.
    """
    program, matching = forms.program, forms.primal.matching
    scale = program.rows.n_rows
    kept = any(constraint is matching for constraint in solved.constraints)
    theta = forms.primal.theta() if kept and matching.dual_value is not None else 0 * program.unit
    if not forms.has_built("moments"):
        return theta
    free, moments = cp.Variable(len(theta)), forms.moments
    swaps = {id(moments[t.name]): cp.multiply(t.unit / scale, free[s]) for t, s in program.spans}
    objective = solved.objective.tree_copy(swaps)
    constraints = [
        each if each is matching else each.tree_copy(swaps) for each in solved.constraints
    ]
    if not any(variable is free for variable in cp.Problem(objective, constraints).variables()):
        return theta
    tie = cp.multiply(scale / program.unit, cp.hstack(list(moments.values()))) == free
    copy = cp.Problem(objective, [*constraints, tie])
    with contextlib.suppress(SpecError):  # the user's edit may need another solver
        if next(attempts(copy, "CLARABEL", [{"max_step_fraction": 0.8}])).has_answer:
            theta = (forms.primal.theta() if kept else 0) - tie.dual_value / program.unit
    solved.unpack(solved.solution)
    return theta


def _with_moments(program: Program, moments: Floats, start: Floats) -> Floats:
    """The theta near `start` that has these moments. If any gives the probabilities, it does."""
    pull = _PULL * program.unit**2
    centre = moments + pull * start
    terms = (
        replace(term, set=NumericRidge(pull[span]), centre=centre[span], is_match=False)
        for term, span in program.spans
    )
    return solve_newton(replace(program, terms=tuple(terms)), Options(max_iter=50), start).at.theta


def _moves(program: Program, theta: Floats, found: Floats) -> Floats:
    """How far theta's prediction for each row lies from these, in units of a solver's noise."""
    mass = np.hstack(program.rows.gather(lambda block: block.mass))
    noise = _NOISE / np.sqrt(np.clip(mass / mass.mean(), (_NOISE / _MOST_NOISE) ** 2, 1))
    return program.design.outcome.distance(program.predictions(theta), found) / noise
