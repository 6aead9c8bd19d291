"""The Newton step by an interior path: round off the sets' kinks, ever less.

It takes dozens of linear solves, but no more for sets that are tiny beside the curvature, or that
alone decide some direction. Those are where the method of multipliers wanders.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._sets.numeric import NumericSet
from .curvature import DenseCurvature
from .line_search import line_minimum
from .model import Model

MOST_FOR_BARRIER = 300  # moments
_SHRINK = 30
_STEPS = 20  # for one barrier


@dataclass(frozen=True, eq=False)
class Rounded:
    """A smooth function plus the sets' rounded dual terms, of a step from theta."""

    sets: list[tuple[slice, NumericSet]]
    theta: Floats
    far: Floats  # the distance at which a set's open side is closed
    slope: Callable[[Floats], Floats]  # the smooth function's
    root: Callable[[Floats], Floats]  # of its Hessian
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
    """The Newton point, or NaN. `scale` is the size of the dual's values."""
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
