"""The best length for a Newton step that overshoots.

A row with a huge ratio bends the dual almost like a hinge. Backtracking stops short of such a bend
again and again; the exact minimum lands on it, so that the next Hessian knows of it.
"""

import math

from .._base.arrays import Floats
from .._program.program import Evaluation, Program
from .._program.rows import Block
from .model import line_minimum


def best_length(program: Program, at: Evaluation, step: Floats, squared: float) -> float:
    """The length in [0, 1] that minimises the dual along a Newton step, given that step's square.

    The sets' terms are replaced by their chord, which lies above them.
    """
    design, outcome, ridge = program.design, program.design.outcome, float(step**2 @ program.ridge)
    origin, direction = design.for_margins(at.theta), design.for_margins(step)
    if not (slope := program.slope_towards(at, at.theta + step)) < -program.rounding(at):
        slope = -squared

    def line(block: Block) -> tuple[Floats, ...]:
        start, change = block.margins(origin), block.columns.forward(direction)
        return start, change, outcome.loss_and_slope(start.copy(), block.labels)[1]

    rows = program.rows.keeping(line)

    def slope_at(length: float) -> float:
        def rise(block: Block) -> tuple[float]:
            start, change, before = block.kept
            loss, after = outcome.loss_and_slope(start + length * change, block.labels)
            if not loss.max() < math.inf:  # outside the outcome's domain
                return (math.nan,)
            return (float(((after - before) * change).sum(axis=0) @ block.mass),)

        return slope + rows.reduce(rise)[0] + length * ridge

    return line_minimum(slope_at, slope) if slope < 0 else 0.0
