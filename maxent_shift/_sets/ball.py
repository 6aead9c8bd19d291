"""A limit on the residual's norm."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.conic import cp
from .._base.errors import SpecError
from .._base.records import record
from .base import BuiltInSet
from .box import NumericBox, NumericExact
from .layout import Layout
from .numeric import LEAST_BARRIER, Cost, Formulas, Jacobian, NumericSet, Softened, number

_DUAL_NORM = {1: math.inf, 2: 2}


class Ball(BuiltInSet):
    """The residual's norm is at most `radius`. The dual pays `radius` times theta's dual norm.

    Args:
        radius: Zero or more.
        norm: 1, 2 or `np.inf`.

    Examples:
        >>> constraint = ms.Match(features, within=ms.Ball(0.05))
    """

    _takes_value, _size = True, "radius"

    def __init__(self, radius: float, norm: float = 2) -> None:
        self.radius = radius
        self.norm = norm

    def _native(self, layout: Layout) -> NumericSet:
        radius = check_number(self, "radius", self.radius, least=0)
        if np.ndim(self.norm) or self.norm not in (1, 2, math.inf):
            raise SpecError(f"Ball: norm must be 1, 2 or np.inf, not {self.norm!r}.")
        return numeric_ball(radius, self.norm, layout.size)

    def _loosened(self, factor: float) -> dict[str, Any]:
        return {"radius": self.radius * math.sqrt(factor)} if self.radius else {}


def numeric_ball(radius: float, norm: float, size: int) -> NumericSet:
    if radius == 0:
        return NumericExact()
    if norm == math.inf or size == 1:
        return NumericBox(np.full(size, -radius), np.full(size, radius))
    return NumericBall(radius, int(norm))


@record("ball", eq=True)
class NumericBall(NumericSet):
    radius: float
    norm: int = 2
    is_native = surrounds_zero = True

    def __post_init__(self) -> None:
        vars(self).update(is_round=self.norm == 2, peak_price=self.radius * (self.norm == 1))

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        return [cp.norm(residual / self.radius, self.norm) <= 1]

    def formulas(self) -> Formulas:
        radius, dual_norm = number(self.radius), _DUAL_NORM[self.norm]
        return Formulas(f"||e||_{self.norm} <= {radius}", "", f"{radius} * ||theta||_{dual_norm}")

    def dual(self, direction: cp.Expression, scale: float) -> Cost:
        return scale * self.radius * cp.norm(direction, _DUAL_NORM[self.norm]), []

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return float(self.radius * np.linalg.norm(direction, _DUAL_NORM[self.norm]))

    def project(self, point: Floats, unit: Floats) -> Floats:
        if np.linalg.norm(point, self.norm) <= self.radius:
            return point
        weights = unit**2
        if self.norm == 2:
            return point * self._shrinkage(point, weights)
        # Work with distances below the largest entry, which keep their digits far from the ball.
        heights = np.abs(point) / weights
        below = heights.max() - heights
        order = below.argsort()
        level = (((weights * below)[order].cumsum() + self.radius) / weights[order].cumsum()).min()
        return np.sign(point) * weights * np.maximum(level - below, 0)

    def _shrinkage(self, point: Floats, weights: Floats) -> Floats:
        """`1 / (1 + price * weights)`, at the price that brings the point to the sphere."""
        price = (np.linalg.norm(point) / self.radius - 1) / weights.max()
        for _ in range(100):  # one over the length is concave, so its tangents approach from below
            shrinkage = 1 / (1 + price * weights)
            squares = (point * shrinkage) ** 2
            excess = math.sqrt(total := squares.sum()) / self.radius - 1
            if not excess > 1e-15:
                break
            price += excess * total / (squares @ (weights * shrinkage))
        return shrinkage

    def jacobian(self, point: Floats, unit: Floats) -> Jacobian:
        if np.linalg.norm(point, self.norm) <= self.radius:
            return Jacobian(np.ones(len(point)))
        if self.norm == 2:
            diagonal = np.sqrt(self._shrinkage(point, unit**2))
            normal = point * unit * diagonal**3
        else:
            normal = np.sign(self.project(point, unit)) * unit
            diagonal = (normal != 0).astype(np.float64)
        return Jacobian(diagonal, normal[:, None] / np.linalg.norm(normal))

    def softened(self, direction: Floats, barrier: float, far: Floats) -> Softened:
        radius, pull = self.radius, self.radius * direction
        if self.norm == 2:
            length = math.hypot(barrier, size := math.sqrt(pull @ pull))
            radial = (1 - math.sqrt(barrier / length)) / (size**2 or 1.0)
            scale = radius / math.sqrt(barrier + length)
            residual = pull * (radius / (barrier + length))
            return residual, lambda: scale * (np.eye(len(pull)) - radial * np.outer(pull, pull))
        # The residual is a mixture of the corners, and the barrier is on their shares.
        barrier = max(barrier, LEAST_BARRIER * (top := np.abs(pull).max()))
        below, level = (top - np.concatenate([pull, -pull])) / barrier, 1.0
        for _ in range(100):  # one over the total is concave, as in `_shrinkage`
            total = (shares := 1 / (level + below)).sum()
            if not total > 1 + 1e-8:
                break
            level += total * (total - 1) / (shares @ shares)
        # The last step is taken in the shares themselves, which is exact to rounding by now.
        shares -= (total - 1) * shares**2 / (shares @ shares)

        def root() -> Floats:
            corners = radius * np.vstack([np.eye(len(pull)), -np.eye(len(pull))])
            spread = corners - shares**2 @ corners / (shares @ shares)
            return spread * shares[:, None] / math.sqrt(barrier)

        return radius * (shares[: len(pull)] - shares[len(pull) :]), root
