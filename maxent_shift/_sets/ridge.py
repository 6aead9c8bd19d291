"""A quadratic payment in place of a limit."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .ball import numeric_ball
from .base import BuiltInSet
from .exact import NumericExact
from .formulas import Formulas, number
from .layout import Layout
from .numeric import NumericSet


class Ridge(BuiltInSet):
    """No hard limit: the primal pays `|residual|^2 / (2 * strength)`.

    In the dual that is the penalty `strength / 2 * |theta|^2`, so a larger strength is looser.
    """

    _takes_value, _size = True, "strength"

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def _native(self, layout: Layout) -> NumericSet:
        strength = check_number(self, "strength", self.strength, least=0)
        return NumericRidge(strength) if strength else NumericExact()

    def _loosened(self, factor: float) -> dict[str, Any]:
        return {"strength": self.strength * factor} if self.strength else {}


class NumericRidge(NumericSet):
    """In cvxpy the scale goes inside the squares, which keeps the solver's helpers near 1."""

    is_smooth = is_round = surrounds_zero = True
    is_hard = False
    ridge: float

    def __init__(self, strength: float) -> None:
        self.ridge = strength

    def constraints(self, residual: Any) -> list[Any]:
        return []

    def formulas(self) -> Formulas:
        payment = f"||e||^2 / {number(2 * self.ridge)}"
        return Formulas("", payment, f"{number(self.ridge / 2)} * ||theta||^2")

    def primal(self, residual: Any, scale: float) -> tuple[Any, list[Any]]:
        return cp.sum(cp.square(math.sqrt(scale / self.ridge) * residual)) / 2, []

    def primal_unit(self, unit: Floats, scale: float) -> Floats:
        return np.full_like(unit, math.sqrt(self.ridge / scale))

    def dual(self, direction: Any, scale: float) -> tuple[Any, list[Any]]:
        return cp.sum(cp.square(math.sqrt(scale * self.ridge) * direction)) / 2, []

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return float(self.ridge / 2 * direction @ direction)

    def project(self, point: Floats, unit: Floats) -> Floats:
        return point

    def payment(self, residual: Floats) -> float:
        return float(residual @ residual / (2 * self.ridge))

    def hardened(self, residual: Floats) -> NumericSet:
        return numeric_ball(float(np.linalg.norm(residual)), 2, len(residual))

    def settled(self, theta: Floats, residual: Floats, unit: Floats) -> Floats:
        return -self.ridge * theta
