"""A square's cone holds the constant 1, beside which a tiny number's square is rounding error."""

from functools import cache
from typing import Any

import numpy as np

from .._base.optional import cp

_LEAST_SIZE = 1e-6


@cache
def _atoms() -> list[Any]:
    """cvxpy's releases differ in which of these names are classes."""
    x = cp.Variable(2)
    return list(
        map(type, (cp.huber(x), cp.square(x), cp.sum_squares(x), cp.quad_form(x, np.eye(2))))
    )


def with_squares_near_one(expression: Any) -> Any:
    """The same function, but that each square is of numbers near 1 at the variables' values."""
    if not expression.args or expression.is_constant():
        return expression
    first, *others = map(with_squares_near_one, expression.args)
    size = float(np.fmin(np.fmax(np.abs(first.value).max(), _LEAST_SIZE), 1))
    huber, power, *quadratic = _atoms()
    if isinstance(expression, huber):
        return size**2 * cp.huber(first / size, expression.M.value / size)
    is_square = isinstance(expression, power) and expression.p.value == 2
    if is_square or isinstance(expression, tuple(quadratic)):
        return size**2 * expression.copy([first / size, *others])
    return expression.copy([first, *others])
