"""A quadratic payment in place of a limit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.conic import cp
from .._base.errors import SpecError
from .ball import NumericBall, numeric_ball
from .base import BuiltInSet
from .box import NumericBox, NumericExact
from .layout import Layout, is_labelled, scaled
from .numeric import Cost, Formulas, NumericSet, number


class Ridge(BuiltInSet):
    """No hard limit: the primal pays `|residual|^2 / (2 * strength)`.

    In the dual that is the penalty `strength / 2 * |theta|^2`, so a larger strength is looser.

    Args:
        strength: Zero or more: one number, or one for each moment. At 0 a moment is exact.
        towards: The multipliers to shrink towards in place of 0: one number, or one for each
            moment. The dual pays for `theta - towards`, and the primal gains `towards . residual`.

    Examples:
        >>> constraint = ms.Match(features, within=ms.Ridge(0.01))
    """

    _takes_value, _size = True, "strength"
    towards: Any = 0.0  # for a subclass with a constructor of its own

    def __init__(self, strength: Any, *, towards: Any = 0.0) -> None:
        self.strength = strength
        self.towards = towards

    def _native(self, layout: Layout) -> NumericSet:
        strength = self.strength
        if isinstance(strength, str) or not (np.iterable(strength) or is_labelled(strength)):
            strength = check_number(self, "strength", strength, least=0)
        strength = layout.per_entry(strength, "Ridge's strength")
        towards = layout.per_entry(self.towards, "Ridge's towards")
        check_number(self, "each strength", float(strength.min()), least=0)
        if not np.isfinite([strength, towards]).all():
            raise SpecError("Ridge's strength and towards must be finite. Give finite numbers.")
        return NumericRidge(strength, towards) if strength.any() else NumericExact()

    def _loosened(self, factor: float) -> dict[str, Any]:
        strength = scaled(self.strength, factor)
        return {"strength": strength} if strength != scaled(self.strength, 0) else {}


class NumericRidge(NumericSet):
    """In cvxpy the scale goes inside the squares, which keeps the solver's helpers near 1."""

    is_native = is_smooth = True

    def __init__(self, strength: Floats | float, towards: Floats | float = 0.0) -> None:
        self.ridge, self._exact = strength, np.equal(strength, 0)
        self._towards = np.where(self._exact, 0.0, towards)
        self._price = np.where(self._exact, 0.0, 1 / np.where(self._exact, 1.0, strength))
        self.pull, self.is_hard = strength * self._towards, bool(self._exact.any())
        self.is_round = self.surrounds_zero = not self.is_hard

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        return [residual[np.flatnonzero(self._exact)] == 0] if self.is_hard else []

    def formulas(self) -> Formulas:
        half, twice, towards = number(self.ridge / 2), number(2 * self.ridge), number(self._towards)
        away = f"(theta - {towards})".replace("- -", "+ ") if self._towards.any() else "theta"
        payment, dual_term = f"sum(e^2 / {twice})", f"sum({half} * {away}^2)"
        if not np.ptp(self.ridge):
            payment, dual_term = f"||e||^2 / {twice}", f"{half} * ||{away.strip('()')}||^2"
        if self._towards.any():
            payment = f"({payment} - sum({towards} * e))"
        note = "An entry of e that is divided by 0 must be 0." * self.is_hard
        return Formulas("", payment, dual_term, note=note)

    def primal(self, residual: cp.Expression, scale: float) -> Cost:
        payment = cp.sum(cp.square(cp.multiply(np.sqrt(scale * self._price), residual))) / 2
        if self._towards.any():
            payment -= cp.sum(cp.multiply(scale * self._towards, residual))
        return payment, self.constraints(residual)

    def primal_unit(self, unit: Floats, scale: float) -> Floats:
        return np.where(self._exact, unit / scale, np.sqrt(self.ridge / scale))

    def dual(self, direction: cp.Expression, scale: float) -> Cost:
        away = cp.multiply(np.sqrt(scale * self.ridge), direction + self._towards)
        return cp.sum(cp.square(away)) / 2, []

    def dual_term(self, direction: Floats, near: Floats) -> float:
        away = direction + self._towards
        return float(self.ridge / 2 * away @ away)

    def project(self, point: Floats, unit: Floats) -> Floats:
        return np.where(self._exact, 0.0, point)

    def payment(self, residual: Floats) -> float:
        return float((self._price / 2 * residual - self._towards) @ residual)

    def most_payment(self, reach: Floats) -> float:
        return float((self._price / 2 * reach + np.abs(self._towards)) @ reach)

    def unpaid(self) -> NumericSet:
        end = np.where(self._exact, 0.0, np.inf)
        return NumericBox(-end, end)

    def hardened(self, residual: Floats) -> NumericSet:
        if not (np.ptp(self.ridge) or self._towards.any()):
            return numeric_ball(float(np.linalg.norm(residual)), 2, len(residual))
        radius = float(np.sqrt(self._price @ (residual - self.pull) ** 2))
        return _Ellipsoid(self.pull, radius * np.sqrt(self.ridge))

    def settled(self, theta: Floats, residual: Floats, unit: Floats) -> Floats:
        return self.pull - self.ridge * theta


@dataclass(frozen=True, eq=False)
class _Ellipsoid(NumericSet):
    """`centre + axes * u`, for u in the unit ball. An axis may be 0."""

    centre: Any
    axes: Floats

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        inside = cp.Variable(len(self.axes))
        return [residual == self.centre + cp.multiply(self.axes, inside), cp.norm(inside) <= 1]

    def dual(self, direction: cp.Expression, scale: float) -> Cost:
        return scale * (self.centre @ direction + cp.norm(cp.multiply(self.axes, direction))), []

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return float(self.centre @ direction + np.linalg.norm(self.axes * direction))

    def project(self, point: Floats, unit: Floats) -> Floats:
        axes = np.where(self.axes > 0, self.axes, 1.0)
        scaled = (point - self.centre) / axes * (self.axes > 0)
        return self.centre + axes * NumericBall(1.0, 2).project(scaled, unit / axes)
