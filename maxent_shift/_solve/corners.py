"""The Newton step under a 1-norm ball, by Mehrotra's primal-dual method.

The ball's dual term is a price on theta's largest entry, and at the optimum many entries tie for
that. The method of multipliers finds them a few at a time. This takes about five factorisations
however many they are, but never ties them exactly, so it is for steps far from the optimum.
With more columns than rows, it makes a solve about two to four times faster.
"""

import numpy as np

from .._base.arrays import Floats
from .._sets.numeric import Jacobian
from .model import Model

_MOST_STEPS = 30
_FAR = 1e-4  # as a share of the radius, or of the dual term


def is_far_among_corners(model: Model, scale: float) -> bool:
    """Whether the only set with kinks is a 1-norm ball, and theta is still far from optimal."""
    (span, ball), *others = model.sets
    if others or not ball.peak_price or not model.curvature.takes_any_basis:
        return False
    theta, residual = model.theta[span], model.gradient[span]
    paid = ball.peak_price * np.abs(theta).max()
    outside = np.abs(residual).sum() > (1 + _FAR) * ball.peak_price
    return bool(outside or abs(paid + theta @ residual) > max(_FAR * paid, 1e-8 * scale))


def by_corners(model: Model) -> Floats:
    """The Newton point, or NaN. The residual is a mixture of the corners, with these `shares`."""
    ((span, ball),), curvature = model.sets, model.curvature
    corners, theta = np.array([[1.0], [-1.0]]) * ball.peak_price, model.theta[span]
    first = np.abs(theta).max() + np.abs(model.gradient / curvature.diagonal)[span].mean()
    slack = 1.5 * first * ball.peak_price + corners * theta  # how far each corner is from binding
    shares, step, infeasible = (1 / slack) / (1 / slack).sum(), np.zeros(len(model.theta)), 1.0
    ones = np.ones(len(theta))

    def towards(change: Floats) -> tuple[Floats, Floats, Floats, float]:
        """The direction that changes `shares * slack` by this, and how far it can be followed."""
        wanted, right = change / slack, -slope
        right[span] += (corners * wanted).sum(axis=0) - lean * (wanted.sum() / total)
        direction = solve(right)
        more_slack = corners * direction[span] + (wanted.sum() - lean @ direction[span]) / total
        more_shares = wanted - weights * more_slack
        worst = -min((more_slack / slack).min(), (more_shares / shares).min())
        return direction, more_slack, more_shares, 1 / max(worst / 0.98, 1.0)

    for _ in range(_MOST_STEPS):
        slope, products = model.gradient + curvature.times(step), shares * slack
        square = float((slope - model.gradient) @ step)
        if not np.isfinite(square) or square > model.largest_square:
            break
        if products.sum() <= (3 * model.accuracy) ** 2 * square and infeasible < 0.01:
            return model.theta + step
        slope[span] -= (corners * shares).sum(axis=0)
        weights = shares / slack
        total, lean = weights.sum(), (corners * weights).sum(axis=0)
        diagonal = ball.peak_price * np.sqrt(weights.sum(axis=0))
        kink = Jacobian(diagonal, (lean / diagonal)[:, None] / np.sqrt(total))
        solve = curvature.solver([(span, ones, kink)])
        _, more_slack, more_shares, length = towards(-products)
        reached = np.mean((shares + length * more_shares) * (slack + length * more_slack))
        aim = reached**3 / products.mean() ** 2
        direction, more_slack, more_shares, length = towards(
            aim - products - more_slack * more_shares
        )
        step, infeasible = step + length * direction, infeasible * (1 - length)
        slack, shares = slack + length * more_slack, shares + length * more_shares
    return model.unsolved
