"""The built-in sets. Each owns its primal form, dual term and projection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import ndtri

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.declaration import describe
from .._base.errors import SpecError
from .base import BaseSet, Jacobian, Layout

_DUAL_NORM = {1: math.inf, 2: 2, math.inf: 1}


class Exact(BaseSet):
    """The moments equal their centre."""

    _is_native = _is_separable = _takes_value = True

    def constraints(self, residual: Any) -> list[Any]:
        return [residual == 0]

    def _resolve(self, layout: Layout) -> BaseSet:
        return Exact()

    def _dual(self, direction: Any) -> tuple[Any, list[Any]]:
        return 0.0, []

    def _support(self, direction: Floats, near: Floats) -> float:
        return 0.0

    def _project(self, point: Floats) -> Floats:
        return np.zeros_like(point)


class Ridge(BaseSet):
    """No hard limit: the primal pays `|residual|^2 / (2 * strength)`.

    In the dual that is the penalty `strength / 2 * |theta|^2`, so a larger strength is looser.
    """

    _is_native = _is_separable = _takes_value = True

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def constraints(self, residual: Any) -> list[Any]:
        return []

    def _resolve(self, layout: Layout) -> BaseSet:
        strength = check_number(self, "strength", self.strength, least=0)
        return Ridge(strength) if strength else Exact()

    def _ridge(self) -> float:
        return self.strength

    def _dual(self, direction: Any) -> tuple[Any, list[Any]]:
        return cp.sum(cp.square(math.sqrt(self.strength) * direction)) / 2, []

    def _support(self, direction: Floats, near: Floats) -> float:
        return float(self.strength / 2 * direction @ direction)

    def _project(self, point: Floats) -> Floats:
        return point

    def _is_round(self) -> bool:
        return True

    def _surrounds_zero(self) -> bool:
        return True


class Ball(BaseSet):
    """The residual's norm is at most `radius`. The dual pays `radius` times theta's dual norm.

    Args:
        radius: Zero or more.
        norm: 1, 2 or `np.inf`.
    """

    _is_native = _takes_value = True

    def __init__(self, radius: float, norm: float = 2) -> None:
        self.radius = radius
        self.norm = norm

    def constraints(self, residual: Any) -> list[Any]:
        size = self.radius or 1.0
        return [cp.norm(residual / size, self.norm) <= self.radius / size]

    def _resolve(self, layout: Layout) -> BaseSet:
        radius = check_number(self, "radius", self.radius, least=0)
        if np.ndim(self.norm) or self.norm not in (1, 2, math.inf):
            raise SpecError(f"Ball: norm must be 1, 2 or np.inf, not {self.norm!r}.")
        if radius == 0:
            return Exact()
        if self.norm == math.inf or layout.size == 1:
            return Box(-radius, radius)._resolve(layout)
        return Ball(radius, int(self.norm))

    def _dual(self, direction: Any) -> tuple[Any, list[Any]]:
        return self.radius * cp.norm(direction, _DUAL_NORM[self.norm]), []

    def _support(self, direction: Floats, near: Floats) -> float:
        return float(self.radius * np.linalg.norm(direction, _DUAL_NORM[self.norm]))

    def _project(self, point: Floats) -> Floats:
        length = np.linalg.norm(point, self.norm)
        if length <= self.radius:
            return point
        if self.norm == 2:
            return point * (self.radius / length)
        # Work with distances below the largest entry, which keep their digits far from the ball.
        below = np.abs(point).max() - np.abs(point)
        level = ((np.cumsum(np.sort(below)) + self.radius) / np.arange(1, len(point) + 1)).min()
        return np.sign(point) * np.maximum(level - below, 0)

    def _jacobian(self, point: Floats) -> Jacobian:
        length = float(np.linalg.norm(point, self.norm))
        if length <= self.radius:
            return Jacobian(np.ones(len(point)))
        if self.norm == 2:
            shrink = self.radius / length
            normal = point * (math.sqrt(shrink) / length)
            return Jacobian(np.full(len(point), shrink), normal[:, None], -1.0)
        signs = np.sign(self._project(point))
        return Jacobian(np.abs(signs), signs[:, None] / np.linalg.norm(signs), -1.0)

    def _is_round(self) -> bool:
        return self.norm == 2

    def _surrounds_zero(self) -> bool:
        return True


class Box(BaseSet):
    """Bounds on each entry: on the residual in a `Match`, on the mean itself in an `Expect`.

    Args:
        lower: A number, one for each entry, or None for no bound.
        upper: The same.
    """

    _is_native = _is_separable = True
    _takes_value = False

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower = lower
        self.upper = upper

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"Box({describe(self.lower)}, {describe(self.upper)})"

    def _ends(self, layout: Layout) -> tuple[Floats, Floats]:
        return (
            layout.per_entry(self.lower, "Box's lower", -math.inf),
            layout.per_entry(self.upper, "Box's upper", math.inf),
        )

    def constraints(self, residual: Any) -> list[Any]:
        lower, upper = self._ends(Layout.plain(residual.size))
        fixed = np.flatnonzero(lower == upper)
        above, below = (np.flatnonzero(np.isfinite(e) & (lower < upper)) for e in (lower, upper))
        found = [residual[fixed] == lower[fixed]] if len(fixed) else []
        found += [residual[above] >= lower[above]] if len(above) else []
        return found + ([residual[below] <= upper[below]] if len(below) else [])

    def _resolve(self, layout: Layout) -> BaseSet:
        lower, upper = self._ends(layout)
        if (lower > upper).any() or np.isposinf(lower).any() or np.isneginf(upper).any():
            raise SpecError(f"{self!r} is empty: lower is above upper. Swap them.")
        return Box(lower, upper)

    def _finite_ends(self) -> tuple[Floats, Floats]:
        """The ends, an open one replaced by the other: the domain rules that side out."""
        lower = np.where(np.isfinite(self.lower), self.lower, self.upper)
        lower = np.where(np.isfinite(lower), lower, 0.0)
        return lower, np.where(np.isfinite(self.upper), self.upper, lower)

    def _dual(self, direction: Any) -> tuple[Any, list[Any]]:
        lower, upper = self._finite_ends()
        term, wide = (lower + upper) / 2 @ direction, np.flatnonzero(upper > lower)
        if len(wide):
            term += cp.sum(cp.abs(cp.multiply((upper - lower)[wide] / 2, direction[wide])))
        no_lower, no_upper = (np.flatnonzero(np.isinf(e)) for e in (self.lower, self.upper))
        domain = [direction[no_lower] >= 0] if len(no_lower) else []
        return term, domain + ([direction[no_upper] <= 0] if len(no_upper) else [])

    def _support(self, direction: Floats, near: Floats) -> float:
        lower, upper = self._finite_ends()
        return float(np.where(direction > 0, upper, lower) @ direction)

    def _admissible(self, direction: Floats) -> Floats:
        open_side = np.isinf(np.where(direction > 0, self.upper, self.lower))
        return np.where(open_side, 0.0, direction)

    def _project(self, point: Floats) -> Floats:
        return np.minimum(np.maximum(point, self.lower), self.upper)

    def _jacobian(self, point: Floats) -> Jacobian:
        return Jacobian(((point > self.lower) & (point < self.upper)).astype(np.float64))

    def _surrounds_zero(self) -> bool:
        return bool((self.lower < 0).all() and (self.upper > 0).all())


class SamplingError(BaseSet):
    """For a `Match`: a box as wide as the sampling error of the labels could be.

    Entry k has half-width `z * sqrt(sum_i (h_i * range_y f_ik)^2) / (2n)`, where z is the normal
    quantile for `level`, Bonferroni-corrected over the entries.
    """

    def __init__(self, level: float = 0.95) -> None:
        self.level = level

    def _resolve(self, layout: Layout) -> BaseSet:
        level = check_number(self, "level", self.level, least=0, most=1, exclusive=True)
        if layout.standard_error is None:
            raise SpecError(
                "SamplingError is for Match only, since it measures the labelled sample. "
                "Give an Expect a Box, or a value and a Ball."
            )
        half_width = -ndtri((1 - level) / (2 * layout.size)) * layout.standard_error()
        return Box(-half_width, half_width)


class Convex(BaseSet):
    """Any convex condition.

    Args:
        fn: `fn(residual)` returns a list of cvxpy constraints. In an `Expect` without a `value`,
            the residual is the vector of means, group by group.
    """

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.fn = fn

    def constraints(self, residual: Any) -> list[Any]:
        return self.fn(residual)
