"""The proximal Newton step: the minimiser of the dual with its smooth part made quadratic.

    minimise over x   gradient . (x - theta) + |x - theta|^2_H / 2 + sum_j dual_term_j(-x_j)

It has as many unknowns as there are moments, whatever the number of rows.
"""

from __future__ import annotations

from collections.abc import Callable

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

from .._base.arrays import Floats
from .._base.conic import solve_small
from .._program.program import Evaluation, Program
from .._sets.exact import NumericExact
from .._sets.numeric import NumericSet
from .curvature import Curvature, DenseCurvature

_ROUNDS = 60
_INNER_STEPS = 25
_STIFFEST = 1e5


def newton_point(
    program: Program,
    at: Evaluation,
    curvature: Curvature,
    is_late: Callable[[], bool] = bool,
    accuracy: float = 0.03,
) -> Floats:
    """Where a full Newton step from `at` lands, or NaN if it runs off or takes too long.

    `accuracy` is the error to allow, as a share of the step.
    """
    gradient = at.residual + program.ridge * at.theta
    sets = [(span, term.set) for term, span in program.spans if not term.set.is_smooth]
    if not sets:
        return at.theta - curvature.solve(gradient) if len(gradient) else at.theta
    if program.is_native:
        # A step that promises far more than all the entropy there is has left the model's range.
        most = 100 * program.totals.mass
        return _Multipliers(
            sets, at.theta, gradient, curvature, accuracy, lambda gain: gain > most or is_late()
        ).solve()
    assert isinstance(curvature, DenseCurvature)
    return program.admissible(_through_cvxpy(program, at.theta, gradient, curvature))


class _Multipliers:
    """The method of multipliers, with semismooth Newton inside.

    The multiplier is the residual that the step predicts. A set enters only through its
    projection, and convergence does not depend on how ill-conditioned the Hessian is.
    """

    def __init__(
        self,
        sets: list[tuple[slice, NumericSet]],
        theta: Floats,
        gradient: Floats,
        curvature: Curvature,
        accuracy: float,
        gives_up: Callable[[float], bool],
    ) -> None:
        self.accuracy, self.gives_up = accuracy, gives_up
        self.sets, self.theta, self.gradient, self.curvature = sets, theta, gradient, curvature
        self.metric = curvature.diagonal.copy()
        for span, within in sets:
            if not within.is_separable:  # its projection is Euclidean, so one weight serves all
                self.metric[span] = np.mean(self.metric[span])
        self.stiffness = self.metric
        self.residual = self._project(gradient - self.metric * theta)

    def _project(self, point: Floats) -> Floats:
        projected = np.zeros_like(point)
        for span, within in self.sets:
            projected[span] = within.project(point[span])
        return projected

    def _probe(self, step: Floats) -> Floats:
        return self.residual - self.stiffness * (self.theta + step)

    def solve(self) -> Floats:
        """The Newton point, or NaN: a step that was not found must never pass for a short one."""
        step, pushed = np.zeros((2, len(self.theta)))  # pushed = H @ step
        for _ in range(_ROUNDS):
            step, pushed, settled = self._minimise(step, pushed)
            if not np.isfinite(step).all():
                break
            if not settled:  # softer sets have milder kinks
                self.stiffness = self.stiffness / 100
                continue
            probe = self._probe(step)
            residual, point = self._project(probe), self.theta + step
            for span, _ in self.sets:  # this form is exactly 0 where a constraint is slack
                point[span] = (residual[span] - probe[span]) / self.stiffness[span]
            mismatch = (point - self.theta - step) ** 2 @ self.metric
            if mismatch <= self._tolerance(step, pushed):
                return point
            self.residual = residual
            self.stiffness = np.minimum(self.stiffness * 5, self.metric * _STIFFEST)
        return np.full(len(step), np.nan)

    def _tolerance(self, step: Floats, pushed: Floats) -> float:
        """The squared error to allow, in the Hessian's norm: a share of the step, and rounding."""
        size = (self.theta**2 + step**2) @ self.metric + self.gradient**2 @ (1 / self.metric)
        return self.accuracy**2 * float(step @ pushed) + 1e-26 * float(size)

    def _minimise(self, step: Floats, pushed: Floats) -> tuple[Floats, Floats, bool]:
        for _ in range(_INNER_STEPS):
            probe = self._probe(step)
            slope = self.gradient + pushed - self._project(probe)
            extra = [(s, self.stiffness[s], within.jacobian(probe[s])) for s, within in self.sets]
            direction = -self.curvature.solve(slope, extra)
            descent, change = float(slope @ direction), self.curvature.times(direction)
            if not np.isfinite(descent) or self.gives_up(float(step @ pushed)):
                return np.full_like(step, np.nan), pushed, False
            if descent >= 0:
                return step, pushed, True
            length = self._line_minimum(probe, direction, self.gradient + pushed, change, descent)
            step, pushed = step + length * direction, pushed + length * change
            if -descent <= 0.1 * self._tolerance(step, pushed) + 1e-22:
                return step, pushed, True
        return step, pushed, False

    def _line_minimum(
        self, probe: Floats, direction: Floats, smooth: Floats, change: Floats, descent: float
    ) -> float:
        """The best step length up to 1."""

        def slope_at(length: float) -> float:
            if length == 0:
                return descent
            projected = self._project(probe - length * self.stiffness * direction)
            slope = float((smooth + length * change - projected) @ direction)
            return 0.0 if abs(slope) < -0.01 * descent else slope

        return 1.0 if slope_at(1.0) <= 0 else brentq(slope_at, 0.0, 1.0, xtol=1e-30, disp=False)


def _through_cvxpy(
    program: Program, theta: Floats, gradient: Floats, curvature: DenseCurvature
) -> Floats:
    """The same step from the sets' primal forms: the new theta is a constraint's multiplier."""
    unit, lower = program.unit, curvature.factor()
    whitened, scaled = cp.Variable(len(theta)), cp.Variable(len(theta))
    # whitened = lower.T @ step, so the predicted residual is gradient + lower @ whitened.
    predicted = gradient / unit + (lower / unit[:, None]) @ whitened == scaled
    constraints = [predicted]
    objective = cp.sum_squares(whitened) / 2 + (theta * unit) @ scaled
    for term, span in program.spans:
        within = NumericExact() if term.set.is_smooth else term.set  # a ridge is in the Hessian
        payment, limits = within.primal(cp.multiply(term.unit, scaled[span]), 1.0)
        objective, constraints = objective + payment, constraints + limits
    if not solve_small(cp.Problem(cp.Minimize(objective), constraints)):
        return np.full(len(theta), np.nan)
    return theta - predicted.dual_value / unit
