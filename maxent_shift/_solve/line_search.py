"""The best length for a Newton step that overshoots.

A row with a huge ratio bends the dual almost like a hinge. Backtracking stops short of such a bend
again and again; the exact minimum lands on it, so that the next Hessian knows of it.
"""

from __future__ import annotations

import math

from scipy.optimize import brentq

from .._base.arrays import Floats
from .._program.program import Program
from .._program.rows import Block

_SHORTEST = 1e-40


def best_length(program: Program, theta: Floats, step: Floats, slope: float) -> float:
    """The length in [0, 1] that minimises the dual along `step`, given its slope at 0.

    The sets' terms are replaced by their chord, which lies above them. Only slopes are used,
    since they stay meaningful where differences of values are lost in rounding.
    """
    design, outcome, ridge = program.design, program.design.outcome, float(step**2 @ program.ridge)
    origin, direction = design.for_margins(theta), design.for_margins(step)

    def line(block: Block) -> tuple[Floats, ...]:
        start, change = block.margins(origin), block.columns.forward(direction)
        return start, change, outcome.loss_and_slope(start.copy(), block.labels)[1]

    rows = program.rows.keeping(line)

    def slope_at(log_length: float) -> float:
        length = math.exp(log_length)

        def rise(block: Block) -> tuple[float]:
            start, change, before = block.kept
            after = outcome.loss_and_slope(start + length * change, block.labels)[1]
            return (float(((after - before) * change).sum(axis=0) @ block.mass),)

        found = slope + rows.reduce(rise)[0] + length * ridge
        return 0.0 if abs(found) < -0.01 * slope else math.asinh(found / -slope)

    if slope_at(0.0) <= 0:
        return 1.0
    if not slope_at(math.log(_SHORTEST)) < 0:
        return 0.0
    return math.exp(brentq(slope_at, math.log(_SHORTEST), 0.0, xtol=1e-9, disp=False))
