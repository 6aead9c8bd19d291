"""A linear objective's maximum, as the limit of ordinary solves.

Under a prior whose logits are the gain over a heat, the solution maximises the gain plus that heat
times the entropy. As it cools, it closes in on the dual bound that its theta gives.
"""

from dataclasses import replace

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import own_threads
from .._program.program import Evaluation, Program
from .._program.rows import Block
from .._solve.certificate import violation_at
from .._solve.newton import solve_roughly

_COOLING, _LEVELS = 4.0, 14
_CLOSE = 3e-7


@own_threads()
def cooled_maximum(program: Program, gain: Floats) -> float | None:
    """The most that `sum(gain * p)` can be, for a gain of size 1, or None if that was not found.

    The program must be feasible, and its sets must charge nothing.
    """
    design, outcome = program.design, program.design.outcome
    margins = outcome.contrast @ gain / np.hstack(program.rows.gather(lambda block: block.mass))
    # Calling every term a Match turns off the solver's test for infeasibility. The program is known
    # to be feasible, and a cold prior takes the dual to values that would trip that test.
    terms = tuple(replace(term, is_match=True) for term in program.terms)
    feasible = replace(program, terms=terms, is_labelled=False)
    earlier = multipliers = np.zeros(design.size)
    for level in range(_LEVELS):
        offset, heat = margins * _COOLING**level, _COOLING**-level
        cooled = feasible.on(program.rows.under(offset, outcome.likeliest(offset, gain.shape[1])))
        # Near its end the path is straight, so the last two points foretell the next.
        start = multipliers + (multipliers - earlier) / _COOLING * (level > 1)
        at = cooled.evaluate(cooled.admissible(start / heat))
        at = cooled.evaluate(solve_roughly(cooled, at, 1e-4)[1])
        earlier, multipliers = multipliers, at.theta * heat
        if _gaps(cooled, gain, at, heat)[1] <= _CLOSE:
            at = cooled.evaluate(solve_roughly(cooled, at, 1e-14)[1])
            bound, _, gap = _gaps(cooled, gain, at, heat)
            if abs(gap) <= 2 * _CLOSE and violation_at(cooled, at) <= _CLOSE:
                return bound
        if not np.isfinite(at.value):
            break
    return None


def _gaps(program: Program, gain: Floats, at: Evaluation, heat: float) -> tuple[float, ...]:
    """The dual bound, what the heat costs the rows, and the bound less the predictions' gain."""
    coefficients, predict = program.design.for_logits(at.theta * heat), program.predicting(at.theta)

    def sums(block: Block) -> tuple[float, ...]:
        own, proba = gain[:, block.span], predict(block)
        scores = own + block.columns.forward(coefficients) * block.mass
        return scores.max(axis=0).sum(), (scores * proba).sum(), (own * proba).sum()

    best, scored, gained = program.rows.reduce(sums)
    bound = best + heat * (program.penalty(at.theta, at.residual) - at.theta @ program.centre)
    return float(bound), float(best - scored), float(bound - gained)
