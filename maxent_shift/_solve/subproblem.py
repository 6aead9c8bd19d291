"""The subproblem of a Newton step, where a set's dual term has kinks, as a norm has at zero.

The `Model` keeps the sets' dual terms, and replaces the rest of the dual by a quadratic:

    minimise over x   gradient . (x - theta) + |x - theta|^2_H / 2 + sum_j dual_term_j(-x_j)

It has as many unknowns as there are moments, whatever the number of rows. Three methods solve it.
`Multipliers` is the usual one, and needs two or three linear solves. `by_barrier` needs dozens, but
does not wander where a set is tiny beside the curvature. `by_corners` is for a lone 1-norm ball.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import brentq

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._sets.numeric import Jacobian, NumericSet
from .curvature import Curvature, DenseCurvature

MOST_FOR_BARRIER = 300  # moments
_LOG_SHORTEST = -100  # of a step's length
_ROUNDS, _STIFFEST = 60, 1e5  # of the method of multipliers
_SHRINK, _STEPS = 30, 20  # how fast the barrier falls, and the most steps under each
_CORNER_STEPS = 30
_FAR = 1e-4  # from the optimum, as a share of a ball's radius or of its dual term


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
        """The result of a failure. It is NaN, since theta itself would look like convergence."""
        return np.full(len(self.theta), np.nan)


def line_minimum(slope_at: Callable[[float], float], descent: float, flat: float = 0.01) -> float:
    """The length in [0, 1] where a convex function's slope is down to `flat` times `descent`.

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


class Multipliers:
    """The method of multipliers, with semismooth Newton inside.

    The multiplier is the `residual` that the step predicts. Each round minimises the model with
    the kinks smoothed, less so as `stiffness` grows, and then updates that residual. It asks a set
    only for its projection, and needs no dense Hessian.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.metric = model, model.curvature.diagonal.copy()
        for span, _ in model.sets:  # projection is faster if a set's entries share one unit
            if self.metric[span].max() < 1e3 * self.metric[span].min():
                self.metric[span] = self.metric[span].mean()
        self.stiffness, self.unit = 1.0, np.sqrt(self.metric)
        self.residual = self._project(model.gradient - self.metric * model.theta)

    def _project(self, point: Floats) -> Floats:
        projected = np.zeros_like(point)
        for span, within in self.model.sets:
            projected[span] = within.project(point[span], self.unit[span])
        return projected

    def _probe(self, step: Floats) -> Floats:
        return self.residual - self.stiffness * self.metric * (self.model.theta + step)

    def solve(self, *, patient: bool) -> Floats:
        """The Newton point, or NaN. Unless it is patient, it gives up at the first difficulty."""
        model = self.model
        step, pushed = np.zeros((2, len(model.theta)))  # pushed = H @ step
        for _ in range(_ROUNDS if patient else _ROUNDS // 6):
            step, pushed, settled = self._minimise(step, pushed, 25 if patient else 12)
            if not np.isfinite(step).all() or not (settled or patient):
                break
            if not settled:  # smooth the kinks more, and try again
                self.stiffness /= 100
                continue
            probe = self._probe(step)
            self.residual, point = self._project(probe), model.theta + step
            exact = (self.residual - probe) / (self.stiffness * self.metric)
            for span, _ in model.sets:  # this form is exactly 0 where a constraint is slack
                point[span] = exact[span]
            if model.curvature.square(point - model.theta - step) <= self._tolerance(step, pushed):
                return point
            self.stiffness = min(self.stiffness * 5, _STIFFEST)
        return model.unsolved

    def _tolerance(self, step: Floats, pushed: Floats) -> float:
        """The squared error to allow, in the Hessian's norm: a share of the step, and rounding."""
        model = self.model
        size = (model.theta**2 + step**2) @ self.metric + model.gradient**2 @ (1 / self.metric)
        return model.accuracy**2 * float(step @ pushed) + 1e-30 * float(size)

    def _minimise(self, step: Floats, pushed: Floats, most: int) -> tuple[Floats, Floats, bool]:
        """One round: the new step, the Hessian times it, and whether it converged."""
        model, root = self.model, math.sqrt(self.stiffness) * self.unit
        for _ in range(most):
            check_time()
            probe, smooth = self._probe(step), model.gradient + pushed
            slope = smooth - self._project(probe)
            extra = [(s, root[s], each.jacobian(probe[s], self.unit[s])) for s, each in model.sets]
            direction = -model.curvature.solve(slope, extra)
            descent, change = float(slope @ direction), model.curvature.times(direction)
            if not np.isfinite(descent) or step @ pushed > model.largest_square:
                return model.unsolved, pushed, False
            if descent >= 0:
                return step, pushed, True
            line = partial(self._slope_along, probe, smooth, direction, change)
            length = line_minimum(line, descent, 0.1)
            step, pushed = step + length * direction, pushed + length * change
            if -descent <= 0.1 * self._tolerance(step, pushed) + 1e-22:
                return step, pushed, True
        return step, pushed, False

    def _slope_along(
        self, probe: Floats, smooth: Floats, direction: Floats, change: Floats, length: float
    ) -> float:
        projected = self._project(probe - length * self.stiffness * self.metric * direction)
        return float((smooth + length * change - projected) @ direction)


@dataclass(frozen=True, eq=False)
class Rounded:
    """A smooth function plus the sets' dual terms, with their kinks rounded off by a log barrier.

    Its argument is a step from theta.
    """

    sets: list[tuple[slice, NumericSet]]
    theta: Floats
    far: Floats  # the distance at which a set's open side is closed
    slope: Callable[[Floats], Floats]  # the smooth function's
    root: Callable[[Floats], Floats]  # a square root of its Hessian
    quadratic: bool = True

    def improved(self, step: Floats, barrier: float) -> tuple[Floats, bool]:
        """The step after one of Newton's, and whether that has reached the minimum."""
        (slope, kinks), root = self._slope_and_kinks(step, barrier), self.root(step)
        axes = np.eye(len(step))
        rows = np.vstack([root, *(kink() @ axes[span] for span, kink in kinks)])
        # With the heavy rows first, QR keeps the digits of the light ones.
        order = np.argsort(-(np.abs(rows) / np.abs(root).max(axis=0)).max(axis=1))
        direction = -lapack.dpotrs(np.linalg.qr(rows[order], mode="r"), slope)[0]
        if not np.isfinite(descent := float(slope @ direction)):
            return step, False

        def slope_at(length: float) -> float:
            return float(self._slope_and_kinks(step + length * direction, barrier)[0] @ direction)

        if -descent <= 0.2 * barrier and (self.quadratic or descent >= 0):
            return step + direction, True
        return step + line_minimum(slope_at, descent, 0.1) * direction, -descent <= 0.2 * barrier

    def _slope_and_kinks(
        self, step: Floats, barrier: float
    ) -> tuple[Floats, list[tuple[slice, Callable[[], Floats]]]]:
        slope, kinks, pull = self.slope(step), [], -self.theta - step
        for span, within in self.sets:
            residual, root = within.softened(pull[span], barrier, self.far[span])
            slope[span] -= residual
            kinks.append((span, root))
        return slope, kinks


def by_barrier(model: Model, far: Floats, scale: float) -> Floats:
    """The Newton point, or NaN, by rounding off the sets' kinks ever less.

    `scale` is the size of the dual's values.
    """
    assert isinstance(model.curvature, DenseCurvature)
    root = model.curvature.factor().T
    rounded = Rounded(
        model.sets, model.theta, far, lambda s: model.gradient + root @ s @ root, lambda _: root
    )
    first = np.clip(_most_to_gain(model, far), 1e-20 * scale, scale)
    barrier, found, error = first, model.unsolved, math.inf
    step = before = np.zeros(len(model.theta))
    while barrier > 1e-26 * scale:
        # Near its end the path is straight, so the last two points foretell the next.
        centre = _centre(model, rounded, step + (step - before) / _SHRINK, barrier)
        if centre is None:
            break  # usually for rounding error
        before, step = step if error < math.inf else centre, centre
        found, error = model.theta + step, barrier * len(step)
        square = model.curvature.square(step)
        if error <= model.accuracy**2 * square and barrier < first:
            return model.unsolved if square > model.largest_square else found
        barrier /= _SHRINK
    return found if error <= 1e-10 * scale else model.unsolved


def _most_to_gain(model: Model, unit: Floats) -> float:
    """A bound on how far the model can fall. The first barrier need be no larger."""
    inside, gap = np.zeros(len(unit)), 0.0
    for span, within in model.sets:
        inside[span] = within.project(model.gradient[span], unit[span])
        gap += within.dual_term(-model.theta[span], inside[span]) + float(
            model.theta[span] @ inside[span]
        )
    outside = model.gradient - inside
    return abs(gap) + float(outside @ model.curvature.solve(outside))


def _centre(model: Model, rounded: Rounded, step: Floats, barrier: float) -> Floats | None:
    """The minimum under one barrier, if it can be found from this step."""
    for _ in range(_STEPS):
        check_time()
        moved, done = rounded.improved(step, barrier)
        if done:
            return moved
        if np.array_equal(moved, step):
            break
        step = moved
    return None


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
    """The Newton point under a 1-norm ball, or NaN, by Mehrotra's primal-dual method.

    The ball's dual term is a price on theta's largest entry, and at the optimum many entries tie
    for that. `Multipliers` finds them a few at a time. This takes about five factorisations however
    many they are, but never ties them exactly, so it is for steps far from the optimum. It writes
    the residual as a mixture of the ball's corners, in the proportions `shares`.
    """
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

    for _ in range(_CORNER_STEPS):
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
