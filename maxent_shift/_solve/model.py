"""The subproblem of a Newton step where a set's dual term has kinks, and its usual solver.

The `Model` keeps the sets' dual terms, and replaces the rest of the dual by a quadratic:

    minimise over x   gradient . (x - theta) + |x - theta|^2_H / 2 + sum_j dual_term_j(-x_j)

It has as many unknowns as there are moments, whatever the number of rows. `Multipliers` minimises
it, usually in two or three linear solves. `barrier` and `corners` take the hard cases.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._sets.numeric import NumericSet
from .curvature import Curvature
from .line_search import line_minimum

_ROUNDS = 60
_STIFFEST = 1e5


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
