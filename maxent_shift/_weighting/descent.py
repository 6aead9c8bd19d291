"""Newton's method for the schemes' small convex problems.

They are not programs over a label, so the package's own solver cannot take them. SciPy's minimisers
make a fit up to four times slower, and stall short of the tolerance.
"""

from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._base.errors import NotCertifiedError

TOLERANCE = 1e-9
_HALVINGS = 60


class SmallProblem:
    """A function to minimise, from `point`.

    A subclass gives `evaluate` and `hessian`. One with constraints gives its own `step` and `error`
    in place of the Hessian.
    """

    point: Floats

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """The value and the gradient."""
        raise NotImplementedError

    def hessian(self) -> Floats:
        raise NotImplementedError

    def step(self, gradient: Floats) -> Floats:
        return -cho_solve(cho_factor(self.hessian()), gradient)

    def error(self, gradient: Floats) -> float:
        return float(np.abs(gradient).max())

    def descend(self, tol: float, max_iter: int) -> float:
        """Move `point` towards the minimum, and give the error that is left."""
        value, gradient = self.evaluate(self.point)
        for _ in range(max_iter):
            check_time()
            if self.error(gradient) <= tol:
                break
            step, rounding = self.step(gradient), 1e-14 * (1 + abs(value))
            for _ in range(_HALVINGS):
                trial_value, trial_gradient = self.evaluate(self.point + step)
                if trial_value <= value + 1e-4 * gradient @ step + rounding:
                    break
                falls = trial_gradient @ step <= 1e-4 * gradient @ step < 0
                if falls and trial_value <= value + 1e4 * rounding:
                    break  # far from the origin, rounding hides a fall that the slope still shows
                step = step / 2
            else:
                break
            self.point, value, gradient = self.point + step, trial_value, trial_gradient
        return self.error(gradient)

    def solve(self, scheme: Any, remedy: str) -> None:
        """Reach the minimum within the scheme's `max_iter` steps, or raise."""
        error = self.descend(TOLERANCE, scheme.max_iter)
        if not error <= TOLERANCE:
            raise NotCertifiedError(
                f"{type(scheme).__name__} did not converge in max_iter={scheme.max_iter} steps: "
                f"its optimality conditions are off by {error:.2g}. Raise max_iter, or {remedy}."
            )
