"""A linear objective's maximum, as the limit of ordinary solves.

Take the gain, divided by a temperature, as a prior's logits. The solution then maximises the gain
plus that temperature times the entropy. As it cools, it closes in on the dual bound of its theta.
"""

from dataclasses import replace

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import own_threads
from .._outcomes.limited import Limited
from .._program.program import Program
from .._solve.certificate import violation_at
from .._solve.curvature import has_dense_hessian
from .._solve.newton import solve_roughly

_COOLING, _LEVELS = 4.0, 14
_CLOSE = 3e-7


@own_threads()
def cooled_maximum(program: Program, gain: Floats) -> float | None:
    """The most that `sum(gain * p)` can be, for a gain of size 1, or None if that was not found.

    The program must be feasible, and its sets must charge nothing.
    """
    outcome, row, dense = program.design.outcome, program.whole_row(), has_dense_hessian(program)
    pull = outcome.contrast @ gain / np.hstack(program.rows.gather(lambda block: block.mass))
    centre = row.centre if isinstance(row, Limited) else 0.0  # where no limit holds a row
    # Calling every term a Match turns off the solver's test for infeasibility. The program is known
    # to be feasible, and a cold prior takes the dual to values that would trip that test.
    terms = tuple(replace(term, is_match=True) for term in program.terms)
    feasible = replace(program, terms=terms, is_labelled=False)
    earlier = prices = np.zeros(program.design.size)
    for level in range(_LEVELS):
        offset = centre + pull / (heat := _COOLING ** -(level + 1))
        cooled = feasible.on(program.rows.under(offset, outcome.likeliest(offset, gain.shape[1])))
        # Near its end the path is straight, so the last two points foretell the next.
        start = cooled.admissible((prices + (prices - earlier) / _COOLING * (level > 1)) / heat)
        theta = solve_roughly(cooled, cooled.evaluate(start, hessian=dense), 1e-4)[1]
        earlier, prices = prices, theta * heat
        # Any prices give a bound. The best are at a heat of 0, to which the last two point.
        coldest = program.admissible(prices + (prices - earlier) / (_COOLING - 1))
        if not np.isfinite(coldest).all():
            break
        scores = gain + weighted_logits(program, coldest)
        most = np.vdot(scores, row.extreme(scores))
        if most - np.vdot(scores, cooled.predictions(theta)) <= _CLOSE:
            at = cooled.evaluate(theta, hessian=dense)
            at = cooled.evaluate(solve_roughly(cooled, at, 1e-14)[1])
            bound = most + program.penalty(coldest, at.residual) - coldest @ program.centre
            gap = bound - np.vdot(gain, cooled.predictions(at.theta))
            if abs(gap) <= 2 * _CLOSE and violation_at(cooled, at) <= _CLOSE:
                return float(bound)
    return None


def weighted_logits(program: Program, theta: Floats) -> Floats:
    """Every row's logits times its mass. Classes run down."""
    coefficients = program.design.for_logits(theta)
    return np.hstack(program.rows.gather(lambda b: b.columns.forward(coefficients) * b.mass))
