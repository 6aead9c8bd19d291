"""The Newton step by an interior path: round off the sets' kinks, ever less.

It takes dozens of linear solves, but no more for sets that are tiny beside the curvature, or that
alone decide some direction. Those are where the method of multipliers wanders.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import lapack

from .._base.arrays import Floats
from .curvature import DenseCurvature
from .model import Model, line_minimum

_SHRINK = 30
_STEPS = 20  # for one barrier


def by_barrier(model: Model, far: Floats, scale: float) -> Floats:
    """The Newton point, or NaN. `scale` is the size of the dual's values."""
    assert isinstance(model.curvature, DenseCurvature)
    root = model.curvature.factor().T
    first = np.clip(_most_to_gain(model, far), 1e-20 * scale, scale)
    barrier, found, error = first, model.unsolved, math.inf
    step = before = np.zeros(len(model.theta))
    while barrier > 1e-26 * scale:
        # Near its end the path is straight, so the last two points foretell the next.
        centre = _centre(model, root, far, step + (step - before) / _SHRINK, barrier)
        if centre is None:
            break  # usually for rounding error
        before, step = step if error < math.inf else centre, centre
        found, error = model.theta + step, barrier * len(step)
        square = model.curvature.square(step)
        if error <= model.accuracy**2 * square and barrier < first:
            return model.unsolved if model.gives_up(square) else found
        barrier /= _SHRINK
    return found if error <= 1e-10 * scale else model.unsolved


def _most_to_gain(model: Model, unit: Floats) -> float:
    """A bound by duality, which says how far along the path theta is already."""
    inside, gap = np.zeros(len(unit)), 0.0
    for span, within in model.sets:
        inside[span] = within.project(model.gradient[span], unit[span])
        gap += within.dual_term(-model.theta[span], inside[span]) + float(
            model.theta[span] @ inside[span]
        )
    outside = model.gradient - inside
    return abs(gap) + float(outside @ model.curvature.solve(outside))


def _centre(model: Model, root: Floats, far: Floats, step: Floats, barrier: float) -> Floats | None:
    """The minimum under one barrier, if it can be found from this step."""

    def slope_and_roots(step: Floats) -> tuple[Floats, list[Callable[[], Floats]]]:
        slope, roots, pull = model.gradient + root @ step @ root, [], -model.theta - step
        for span, within in model.sets:
            residual, its_root = within.softened(pull[span], barrier, far[span])
            slope[span] -= residual
            roots.append(its_root)
        return slope, roots

    def slope_along(step: Floats, direction: Floats, length: float) -> float:
        return float(slope_and_roots(step + length * direction)[0] @ direction)

    axes = np.eye(len(step))
    for _ in range(_STEPS):
        slope, roots = slope_and_roots(step)
        kinks = (part() @ axes[span] for part, (span, _) in zip(roots, model.sets, strict=True))
        rows = np.vstack([root, *kinks])
        # With the heavy rows first, QR keeps the digits of the light ones.
        order = np.argsort(-(np.abs(rows) / np.abs(root).max(axis=0)).max(axis=1))
        direction = -lapack.dpotrs(np.linalg.qr(rows[order], mode="r"), slope)[0]
        if not np.isfinite(descent := float(slope @ direction)) or model.gives_up(0.0):
            return None
        if -descent <= 0.2 * barrier:
            return step + direction
        moved = step + line_minimum(partial(slope_along, step, direction), descent, 0.1) * direction
        if np.array_equal(moved, step):
            return None
        step = moved
    return None
