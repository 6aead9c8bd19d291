"""How far to go along a Newton step that overshoots.

A row with a huge ratio bends the dual almost like a hinge. Backtracking stops short of such a bend
again and again. The exact minimum lands on it, so that the next Hessian includes it.
"""

import math
from collections.abc import Callable
from functools import cache

from scipy.optimize import brentq

from .._base.arrays import Floats
from .._program.program import Evaluation, Program
from .._program.rows import Block

_LOG_SHORTEST = -100


def line_minimum(slope_at: Callable[[float], float], descent: float, flat: float = 0.01) -> float:
    """The length up to 1 at which a convex function has a `flat` share of its first slope left.

    Slopes stay meaningful where differences of values are lost in rounding. A flat direction can
    be too long by many orders of magnitude, so the search is on logarithms.
    """

    def squashed(log_length: float) -> float:
        slope = slope_at(math.exp(log_length))
        return 0.0 if abs(slope) < -flat * descent else math.asinh(slope / -descent)

    squashed, longest = cache(squashed), 0.0
    if squashed(longest) <= 0:
        return 1.0
    while not squashed(shorter := 2 * longest - 2) <= 0:
        if (longest := shorter) < _LOG_SHORTEST:
            return 0.0
    if math.isnan(squashed(longest)):
        return math.exp(shorter)
    return math.exp(brentq(squashed, shorter, longest, xtol=1e-13, disp=False))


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
