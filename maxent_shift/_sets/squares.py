"""A square's cone holds the constant 1, beside which a tiny number's square is rounding error."""

from typing import Any

import cvxpy as cp
import numpy as np

_LEAST_SIZE = 1e-6
# cvxpy's releases differ in which of these names are classes.
_VECTOR = cp.Variable(2)
_HUBER, _POWER = type(cp.huber(_VECTOR)), type(cp.square(_VECTOR))
_QUADRATIC = type(cp.sum_squares(_VECTOR)), type(cp.quad_form(_VECTOR, np.eye(2)))


def with_squares_near_one(expression: Any) -> Any:
    """The same function, but that each square is of numbers near 1 at the variables' values."""
    if not expression.args or expression.is_constant():
        return expression
    first, *others = map(with_squares_near_one, expression.args)
    size = float(np.fmin(np.fmax(np.abs(first.value).max(), _LEAST_SIZE), 1))
    if isinstance(expression, _HUBER):
        return size**2 * cp.huber(first / size, expression.M.value / size)
    is_square = isinstance(expression, _POWER) and expression.p.value == 2
    if is_square or isinstance(expression, _QUADRATIC):
        return size**2 * expression.copy([first / size, *others])
    return expression.copy([first, *others])
