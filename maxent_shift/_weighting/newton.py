"""Newton's method for the small, strongly convex duals of the balancing schemes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from .._base.arrays import Floats

_HALVINGS = 60


def minimise(
    evaluate: Callable[[Floats], tuple[float, Floats]],
    hessian: Callable[[Floats], Floats],
    start: Floats,
    *,
    tol: float,
    max_iter: int,
) -> tuple[Floats, float]:
    """The point reached, and its gradient's largest entry. `evaluate` gives value and gradient."""
    point = start
    value, gradient = evaluate(point)
    for _ in range(max_iter):
        if np.abs(gradient).max() <= tol:
            break
        step = -cho_solve(cho_factor(hessian(point)), gradient)
        rounding = 1e-14 * (1 + abs(value))
        for _ in range(_HALVINGS):
            trial_value, trial_gradient = evaluate(point + step)
            if trial_value <= value + 1e-4 * gradient @ step + rounding:
                break
            step = step / 2
        else:
            break
        point, value, gradient = point + step, trial_value, trial_gradient
    return point, float(np.abs(gradient).max())
