"""A limit on the residual's norm."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.errors import SpecError
from .base import BuiltInSet
from .box import NumericBox
from .exact import NumericExact
from .layout import Layout
from .numeric import Jacobian, NumericSet

_DUAL_NORM = {1: math.inf, 2: 2}


class Ball(BuiltInSet):
    """The residual's norm is at most `radius`. The dual pays `radius` times theta's dual norm.

    Args:
        radius: Zero or more.
        norm: 1, 2 or `np.inf`.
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


class NumericBall(NumericSet):
    surrounds_zero = True
    radius: float

    def __init__(self, radius: float, norm: int) -> None:
        self.radius, self.norm, self.is_round = radius, norm, norm == 2

    def constraints(self, residual: Any) -> list[Any]:
        return [cp.norm(residual / self.radius, self.norm) <= 1]

    def dual(self, direction: Any, scale: float) -> tuple[Any, list[Any]]:
        return scale * self.radius * cp.norm(direction, _DUAL_NORM[self.norm]), []

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return float(self.radius * np.linalg.norm(direction, _DUAL_NORM[self.norm]))

    def project(self, point: Floats) -> Floats:
        length = np.linalg.norm(point, self.norm)
        if length <= self.radius:
            return point
        if self.norm == 2:
            return point * (self.radius / length)
        # Work with distances below the largest entry, which keep their digits far from the ball.
        below = np.abs(point).max() - np.abs(point)
        level = ((np.cumsum(np.sort(below)) + self.radius) / np.arange(1, len(point) + 1)).min()
        return np.sign(point) * np.maximum(level - below, 0)

    def jacobian(self, point: Floats) -> Jacobian:
        length = float(np.linalg.norm(point, self.norm))
        if length <= self.radius:
            return Jacobian(np.ones(len(point)))
        if self.norm == 2:
            shrink = self.radius / length
            normal = point * (math.sqrt(shrink) / length)
            return Jacobian(np.full(len(point), shrink), normal[:, None], -1.0)
        signs = np.sign(self.project(point))
        return Jacobian(np.abs(signs), signs[:, None] / np.linalg.norm(signs), -1.0)
