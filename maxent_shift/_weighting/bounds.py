"""Bounds on importance weights, and how far they must give for an exact balance to exist."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linprog

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.deadline import check_time, time_left
from .._base.errors import DataError, SpecError

Bounds = tuple[float, float]
OPEN: Bounds = (0.0, math.inf)
NO_LIMITS: Bounds = (-math.inf, math.inf)
_LEAST = 1e-9


def read_bounds(bounds: Any) -> Bounds | None:
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise SpecError(f"EntropyBalance: bounds must be (lower, upper) or None, not {bounds!r}.")
    lower, upper = (
        far
        if end is None or (isinstance(end, float) and end == far)
        else check_number("EntropyBalance", "each end of bounds", end, least=0)
        for end, far in zip(bounds, OPEN, strict=True)
    )
    if not lower < 1 < upper:
        raise SpecError(
            f"EntropyBalance: bounds={bounds!r} must have its lower end below 1 and its upper end "
            "above 1, since importance weights average 1. For example, bounds=(0.3, 3)."
        )
    return lower, upper


def log_limits(bounds: Bounds | None) -> Bounds:
    """Finite under any bounds, so that a row which loses all its weight still has a ratio."""
    if bounds is None:
        return NO_LIMITS
    lower, upper = np.log(np.clip(bounds, _LEAST, 1 / _LEAST)).tolist()
    return lower + 4e-15, upper - 4e-15  # or exp could round a weight to just outside


def check_reach(gaps: Floats, shares: Floats, bounds: Bounds | None) -> None:
    """Raise if these bounds leave no weights that close the gaps, but wider ones would."""
    if bounds is None:
        return
    (lower, upper), other_end = bounds, partial(_other_end, gaps, shares / shares.mean())
    if (least := other_end(lower)) <= upper and least < math.inf:
        return
    fault = "The least upper bound that would do is {}"
    if least == math.inf:
        if not lower or (least := other_end(0)) == math.inf:
            return
        fault = "The lower bound is at fault: no upper bound would do with it"
        # An open upper end gives the linear program nothing to start from, so a wide one stands in.
        greatest = other_end(min(upper, 100 * least)) if least < upper else 0
        lower = _rounded(greatest * (1 - 1e-6), math.floor) if 1e-3 < greatest <= 1 else 0
    upper = max(_rounded(least * (1 + 1e-6), math.ceil), upper)
    raise DataError(
        f"EntropyBalance: no weights within the bounds reach the target. {fault.format(upper)}. "
        f"Use bounds={(lower or None, upper if upper < math.inf else None)} or wider, or balance "
        "loosely with a penalty above 0."
    )


def _other_end(gaps: Floats, sizes: Floats, end: float) -> float:
    """The tightest bound that can go with `end`, or infinity. The `sizes` average 1.

    The weights are `end + h / t`, with each h in [0, 1]. A linear program makes |t| greatest.
    """
    count, sign = len(sizes), np.sign(1 - end)
    rows = np.block([[gaps.T * sizes, end * (sizes @ gaps)[:, None]], [sizes, (end - 1) * count]])
    ranges = [(0, 1)] * count + [(None, None)]
    costs, zeros = np.append(0 * sizes, -sign * count), np.zeros(len(rows))
    how = {"method": "highs-ipm", "options": {"time_limit": time_left(), "presolve": False}}
    found = linprog(costs, A_eq=rows, b_eq=zeros, bounds=ranges, **how)
    check_time()
    return float(end + 1 / found.x[-1]) if found.success and abs(found.x[-1]) > _LEAST else math.inf


def _rounded(value: float, towards: Callable[[float], int]) -> float:
    scale = 10.0 ** (3 - math.floor(math.log10(value)))
    return float(f"{towards(value * scale) / scale:.4g}")
