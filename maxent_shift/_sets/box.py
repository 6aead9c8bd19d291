"""Sets that bound each entry apart: at 0, at stated ends, by sampling error, or by a sign."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from scipy.special import ndtri

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.conic import cp
from .._base.declaration import describe
from .._base.errors import SpecError
from .base import BuiltInSet
from .layout import Layout, scaled
from .numeric import Cost, Formulas, Jacobian, NumericSet, Softened, number


class Exact(BuiltInSet):
    """The moments equal their centre.

    Examples:
        >>> constraint = ms.Match(ms.Intercept(), within=ms.Exact())
    """

    _takes_value = True

    def _native(self, layout: Layout) -> NumericSet:
        return NumericExact()


class Box(BuiltInSet):
    """Bounds on each entry: on the residual in a `Match`, on the mean itself in an `Expect`.

    Args:
        lower: A number, one for each entry, or None for no bound.
        upper: The same.

    Examples:
        >>> constraint = ms.Expect(ms.Label("sick"), within=ms.Box(0.4, 0.6))
    """

    _takes_value = False

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower = lower
        self.upper = upper

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{type(self).__name__}({describe(self.lower)}, {describe(self.upper)})"

    def _native(self, layout: Layout) -> NumericSet:
        lower = layout.per_entry(self.lower, "Box's lower", -math.inf)
        upper = layout.per_entry(self.upper, "Box's upper", math.inf)
        if (lower > upper).any() or np.isposinf(lower).any() or np.isneginf(upper).any():
            raise SpecError(f"{self!r} is empty: lower is above upper. Swap them.")
        return NumericBox(lower, upper)

    def _loosened(self, factor: float) -> dict[str, Any]:
        ends = {"lower": self.lower, "upper": self.upper}
        return {name: scaled(end, math.sqrt(factor)) for name, end in ends.items()}


class SamplingError(BuiltInSet):
    """For a `Match`: a box as wide as the sampling error of the labels could be.

    Entry k has half-width `z * sqrt(sum_i (h_i * range_y f_ik)^2) / (2n)`, where z is the normal
    quantile for `level`, Bonferroni-corrected over the entries, and h_i is row i's weight in the
    constraint's population, which is 1 over `Source()`.

    Examples:
        >>> constraint = ms.Match(features, within=ms.SamplingError(0.9))
    """

    def __init__(self, level: float = 0.95) -> None:
        self.level = level

    def _native(self, layout: Layout) -> NumericSet:
        level = check_number(self, "level", self.level, least=0, most=1, exclusive=True)
        if layout.standard_error is None:
            raise SpecError(
                "SamplingError is for Match only, on its whole residual, since it measures the "
                "labelled sample. Give an Expect a Box, or a value and a Ball."
            )
        half_width = -ndtri((1 - level) / (2 * layout.size)) * layout.standard_error()
        return NumericBox(-half_width, half_width)


class Sign(BuiltInSet):
    """A `Match`'s multipliers (the second class's, of at most two) have this sign.

    In the primal, the model's moments may lie above the sample's (+1), or below them (-1).

    Args:
        sign: +1 or -1. A multiplier may also be 0.

    Examples:
        >>> age_only_raises_risk = ms.Match(ms.Linear(["age"]), within=ms.Sign(+1))
    """

    _for_match_only = True

    def __init__(self, sign: int) -> None:
        self.sign = sign

    def _native(self, layout: Layout) -> NumericSet:
        sign: Any = self.sign
        if isinstance(sign, bool) or not isinstance(sign, numbers.Real) or sign not in (1, -1):
            raise SpecError(
                f"Sign takes +1 or -1, not {sign!r}. For both signs, write a Match for each."
            )
        if layout.copies > 1:
            raise SpecError(
                f"Sign needs two classes, and y has {layout.copies}. With more, a feature's "
                "residuals add up to 0 over the classes, so one sign for all would be Exact. Merge "
                "classes, or give one class's JointFeature a Box(0, None) or a Box(None, 0)."
            )
        closed, open_end = np.zeros(layout.size), np.full(layout.size, np.inf)
        return NumericBox(closed, open_end) if sign == 1 else NumericBox(-open_end, closed)


class NumericExact(NumericSet):
    is_native = is_smooth = True

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        return [residual == 0]

    def formulas(self) -> Formulas:
        return Formulas("e = 0")

    def dual(self, direction: cp.Expression, scale: float) -> Cost:
        return 0.0, []

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return 0.0

    def project(self, point: Floats, unit: Floats) -> Floats:
        return np.zeros_like(point)


class NumericBox(NumericSet):
    is_native = True
    ends: tuple[Floats, Floats]

    def __init__(self, lower: Floats, upper: Floats) -> None:
        self.ends = lower, upper
        self.surrounds_zero = bool((lower < 0).all() and (upper > 0).all())
        # The dual term never reads an open end, since `admissible` keeps directions away from it.
        low = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
        self._finite_ends = low, np.where(np.isfinite(upper), upper, low)

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        lower, upper = self.ends
        fixed = np.flatnonzero(lower == upper)
        above, below = (np.flatnonzero(np.isfinite(end) & (lower < upper)) for end in self.ends)
        found = [residual[fixed] == lower[fixed]] if len(fixed) else []
        found += [residual[above] >= lower[above]] if len(above) else []
        return found + ([residual[below] <= upper[below]] if len(below) else [])

    def formulas(self) -> Formulas:
        lower, upper = self.ends
        has_lower, has_upper = (np.isfinite(end).any() for end in self.ends)
        at_lower, at_upper = (f"{number(-end)} * theta" for end in self.ends)
        if has_lower and has_upper:
            term = f"max({at_lower}, {at_upper})"
            term = f"{number(upper)} * |theta|" if (lower == -upper).all() else term
            return Formulas(f"{number(lower)} <= e <= {number(upper)}", "", f"sum({term})")
        if not (has_lower or has_upper):
            return Formulas(domain="theta = 0")
        end, side, term = (lower, ">=", at_lower) if has_lower else (upper, "<=", at_upper)
        return Formulas(
            f"e {side} {number(end)}", "", f"sum({term})" * bool(end.any()), f"theta {side} 0"
        )

    def dual(self, direction: cp.Expression, scale: float) -> Cost:
        lower, upper = self._finite_ends
        term, wide = (lower + upper) / 2 @ direction, np.flatnonzero(upper > lower)
        if len(wide):
            term += cp.sum(cp.abs(cp.multiply((upper - lower)[wide] / 2, direction[wide])))
        no_lower, no_upper = (np.flatnonzero(np.isinf(end)) for end in self.ends)
        domain = [direction[no_lower] >= 0] if len(no_lower) else []
        return scale * term, domain + ([direction[no_upper] <= 0] if len(no_upper) else [])

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return float(np.where(direction < 0, *self._finite_ends) @ direction)

    def admissible(self, direction: Floats) -> Floats:
        return np.where(np.isinf(np.where(direction < 0, *self.ends)), 0.0, direction)

    def project(self, point: Floats, unit: Floats) -> Floats:
        return np.minimum(np.maximum(point, self.ends[0]), self.ends[1])

    def jacobian(self, point: Floats, unit: Floats) -> Jacobian:
        return Jacobian(((point > self.ends[0]) & (point < self.ends[1])).astype(np.float64))

    def softened(self, direction: Floats, barrier: float, far: Floats) -> Softened:
        lower, upper = self._finite_ends
        lower, upper = lower - far * np.isinf(self.ends[0]), upper + far * np.isinf(self.ends[1])
        half = (upper - lower) / 2
        pull = np.abs(half * direction)
        length = np.hypot(barrier, pull)
        # Measured from the nearer end, the residual keeps its digits.
        inside = half * barrier * (1 + barrier / (length + pull)) / (barrier + length)
        root = half * np.sqrt(barrier / length / (barrier + length))
        return np.where(direction < 0, lower + inside, upper - inside), lambda: np.diag(root)
