"""The dual with its smooth part made quadratic, whose minimiser is the proximal Newton step.

    minimise over x   gradient . (x - theta) + |x - theta|^2_H / 2 + sum_j dual_term_j(-x_j)

It has as many unknowns as there are moments, whatever the number of rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq

from .._base.arrays import Floats
from .._sets.numeric import NumericSet
from .curvature import Curvature

_LOG_SHORTEST = -100


@dataclass(frozen=True, eq=False)
class Model:
    sets: list[tuple[slice, NumericSet]]  # those that are not smooth
    theta: Floats
    gradient: Floats
    curvature: Curvature
    accuracy: float  # the error to allow, as a share of the step
    largest_square: float  # of a step that is worth finding, in the Hessian's norm

    @property
    def unsolved(self) -> Floats:
        """A step that was not found must never pass for a short one."""
        return np.full(len(self.theta), np.nan)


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
