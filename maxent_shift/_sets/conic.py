"""A user's set, which is known only by its cvxpy constraints and cost.

Its projection and its dual term are each a small cvxpy problem, of the size of the constraint.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.conic import cp, solve_small
from .._base.declaration import describe
from .._base.errors import SpecError
from .._user_code.calling import call_user
from .numeric import Cost, Formulas, NumericSet

_INWARDS = 1e-9  # of the way from a domain's edge to a point well inside
_LEAST_SCALE = 1e-6  # the smallest cost or argument that `hardened` divides by


class ConicSet(NumericSet):
    """Holds a copy of what the user's code gave once. Only its Parameters can still change."""

    def __init__(
        self,
        title: str,
        unit: Floats,
        residual: cp.Expression,
        cost: Any,
        limits: list[cp.Constraint],
    ) -> None:
        self._title, self._unit = title, unit
        self.parameters = cp.Problem(cp.Minimize(cost), limits).parameters()
        self._residual = cp.Variable(len(unit))
        kept = [(parameter, parameter) for parameter in self.parameters]
        self._written = _copied((cost, limits), [(residual, self._residual), *kept])
        self._pays, self.is_hard = not cost.is_constant(), bool(limits)
        # Parameters let cvxpy compile each problem once, for the many times that it is solved.
        self._scaled = scaled = cp.Variable(len(unit))
        self._point, self._slope = cp.Parameter(len(unit)), cp.Parameter(len(unit))
        self._price = cp.Parameter(nonneg=True)
        (cost, inside), apart = self._on(cp.multiply(unit, scaled)), scaled - self._point
        self._nearest = cp.Problem(cp.Minimize(cp.norm(apart)), inside)
        if self._pays:  # through a variable, since the cost may hold Parameters too
            inside, cost = [*inside, cost <= (paid := cp.Variable())], paid
        gain = self._slope @ scaled - self._price * cost
        self._furthest = cp.Problem(cp.Maximize(gain), [*inside, cp.abs(apart) <= 1])
        self._latest: tuple[bytes, Floats] | None = None
        self.project(np.zeros(len(unit)), unit)  # refuses a set that is empty

    @classmethod
    def of(
        cls, constraints: Sequence[cp.Constraint], title: str, residual: cp.Expression
    ) -> ConicSet:
        limits = [each for each in constraints if payer_of(each) is None]
        costs = [each.args[0] for each in constraints if payer_of(each) is not None]
        cost = sum(costs, cp.Constant(0.0))
        if any(variable is not residual for variable in cost.variables()):
            raise SpecError(
                f"{title} puts a penalty or a Ridge on a variable of its own. Put it on the "
                "residual alone."
            )
        # Parts of a domain that are not convex always hold, as `abs(e) >= 0` does under a power.
        domain = call_user(lambda: list(cost.domain), f"Reading the domain of {title}")
        limits += [each for each in domain if each.variables() and each.is_dcp()]
        return cls(title, residual.layout.unit, residual, cost, limits)

    def __reduce__(self) -> tuple[Any, ...]:
        # A solved cvxpy problem cannot be pickled.
        return ConicSet, (self._title, self._unit, self._residual, *self._written)

    def __deepcopy__(self, memo: dict[int, Any]) -> ConicSet:
        return ConicSet(*self.__reduce__()[1])  # the Parameters stay the user's own

    def _on(self, residual: cp.Expression, *, fixed: bool = False) -> tuple[Any, list[Any]]:
        """The cost and the limits for an expression. `fixed` takes the Parameters' values."""
        parameters = [(p, cp.Constant(p.value) if fixed else p) for p in self.parameters]
        cost, limits = _copied(self._written, [(self._residual, residual), *parameters])
        return cost, [part for limit in limits for part in _finite_part(limit, self._title)]

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        return self._on(residual)[1]

    def formulas(self) -> Formulas:
        if not self._pays:
            return super().formulas()
        note = "g is the constraint's penalty, and g^* is its convex conjugate"
        note += " within its set S." if self.is_hard else "."
        return Formulas("e in S" * self.is_hard, "g(e)", "g^*(-theta)", note=note)

    def primal(self, residual: cp.Expression, scale: float) -> Cost:
        cost, limits = self._on(residual)
        return scale * cost, limits

    def dual(self, direction: cp.Expression, scale: float) -> Cost:
        size, bound = len(self._unit), cp.Variable()
        point = cp.Variable(size + self._pays)  # the residual in units, and then what it costs
        cost, inside = self._on(cp.multiply(self._unit, point[:size]), fixed=True)
        slope = cp.multiply(self._unit, direction)
        if self._pays:
            inside, slope = [*inside, cost <= point[size]], cp.hstack([slope, -np.ones(1)])
        if not inside:
            return 0.0, [direction == 0]
        try:
            support = cp.suppfunc(point, inside)(slope)
        except (ValueError, NotImplementedError) as error:
            raise SpecError(
                f"cvxpy cannot form the dual of {self._title}: {' '.join(str(error).split())} "
                'Write it with numbers and plain variables, or solve with form="primal".'
            ) from error
        # Through an epigraph, or reading the problem's value would solve the set once more.
        return scale * bound, [support <= bound]

    def dual_term(self, direction: Floats, near: Floats) -> float:
        # An unbounded set has infinite support a rounding error away from the right direction.
        # Cutting it far from the optimum makes that finite and leaves the optimum as it is.
        slope = direction * self._unit
        size = max(np.abs(slope).max(), float(self._pays))
        if size == 0:
            return 0.0
        furthest = self._furthest_from(near, slope / size, 1 / size)
        return float(direction @ furthest) - self.payment(furthest)

    def _furthest_from(self, near: Floats, slope: Floats, price: float) -> Floats:
        self._point.value = self.project(near, self._unit) / self._unit
        self._slope.value, self._price.value = slope, price
        return self._optimum(self._furthest)

    def project(self, point: Floats, unit: Floats) -> Floats:
        """Always in the constraint's own units, since only native sets are asked for others."""
        key = point.tobytes() + values_of(self.parameters)
        if self._latest is None or self._latest[0] != key:
            self._point.value = point / self._unit
            self._latest = key, self._optimum(self._nearest) if self.is_hard else point.copy()
        return self._latest[1]

    def payment(self, residual: Floats) -> float:
        """Outside the cost's domain, it is the cost just inside. The violation tells the rest."""
        if math.isfinite(cost := self._cost(residual)) or not self.is_hard:
            return cost
        inside = self._furthest_from(residual, np.zeros(len(residual)), 0.0)
        edge = self.project(residual, self._unit)
        return self._cost(edge + _INWARDS * (inside - edge))

    @np.errstate(all="ignore")
    def _cost(self, residual: Floats) -> float:
        self._residual.value = residual
        return float(self._written[0].value)

    def most_payment(self, reach: Floats) -> float:
        return math.inf if self._pays else 0.0

    def unpaid(self) -> NumericSet:
        return self._limited_by(self._written[1]) if self._pays else self

    def _limited_by(self, limits: list[cp.Constraint]) -> ConicSet:
        return ConicSet(self._title, self._unit, self._residual, cp.Constant(0.0), limits)

    def hardened(self, residual: Floats) -> NumericSet:
        if not self._pays:
            return self
        (cost, limits), most = self._written, self.payment(residual)
        self._residual.value = residual
        with np.errstate(all="ignore"):
            excess = _with_squares_near_one(cost) - most
        return self._limited_by([*limits, excess / max(abs(most), _LEAST_SCALE) <= 0])

    def settled(self, theta: Floats, residual: Floats, unit: Floats) -> Floats:
        return self.project(residual, unit)

    def _optimum(self, problem: cp.Problem) -> Floats:
        if not solve_small(problem):
            raise SpecError(
                f"{self._title} is empty, or Clarabel cannot work with it. Check that its "
                "constraints can hold together, and standardise features of very unlike sizes."
            )
        return self._scaled.value * self._unit


def as_payment(cost: Any, payer: object) -> Any:
    """A cost in the form of a constraint, so that it travels into a subclass or a `Convex`."""
    bound = cp.Variable()
    bound.payer = payer
    return cost <= bound


def payer_of(constraint: cp.Constraint) -> object | None:
    """The set whose cost this is, if it came from `as_payment`."""
    return getattr(constraint.args[-1], "payer", None)


def values_of(parameters: Sequence[cp.Parameter]) -> bytes:
    """A key that changes whenever one of these cvxpy Parameters does."""
    if any(parameter.value is None for parameter in parameters):
        raise SpecError("A set has a cvxpy Parameter without a value. Give it one.")
    return b"".join(np.asarray(p.value, dtype=np.float64).tobytes() for p in parameters)


def _copied(written: Any, replacements: Sequence[tuple[Any, Any]]) -> Any:
    """A copy of cvxpy objects, with constants and variables of its own, but for those replaced."""
    return copy.deepcopy(written, {id(old): new for old, new in replacements})


def _finite_part(limit: cp.Constraint, title: str) -> list[cp.Constraint]:
    """A constraint without the entries whose bound is infinite, since few solvers take those."""
    if limit.parameters() or not any(np.isinf(abs(c.value).max()) for c in limit.constants()):
        return [limit]
    if not isinstance(limit, cp.constraints.Inequality):
        raise SpecError(f"{title} holds an infinite number. Write an open end with <= or >=.")
    probe = _copied(limit.expr, [])
    for variable in probe.variables():
        variable.value = variable.project(np.zeros(variable.shape))
    with np.errstate(all="ignore"):
        closed = np.flatnonzero(np.ravel(probe.value, order="F") != -np.inf)
    return [cp.vec(limit.expr, order="F")[closed] <= 0] if len(closed) else []


def checked_limits(result: Any, title: str) -> list[cp.Constraint]:
    """What a user's `constraints` returned, as a list."""
    constraints = list(result) if isinstance(result, list | tuple) else [result]
    for each in constraints:
        if not isinstance(each, cp.constraints.constraint.Constraint):
            hint = " To pay for an expression, use Penalty(fn)." * isinstance(each, cp.Expression)
            raise SpecError(
                f"{title} must return cvxpy constraints on the residual, such as "
                f"[cp.norm(residual) <= 0.1], not {type(each).__name__}.{hint}"
            )
        whole = any(v.attributes["integer"] or v.attributes["boolean"] for v in each.variables())
        if whole or isinstance(each, cp.FiniteSet) or not each.is_dcp():
            raise SpecError(
                f"{title} is not convex by cvxpy's rules: {each}. Write it as convex <= "
                "concave or affine == affine, without integer variables or finite sets."
            )
    return constraints


def checked_cost(cost: Any, title: str) -> cp.Expression:
    """What a user's `penalty` returned, as a scalar."""
    if not isinstance(cost, cp.Expression) or not cost.variables() or cost.is_complex():
        raise SpecError(
            f"{title} must return a real cvxpy expression of the residual, such as "
            f"cp.sum_squares(residual), not {describe(cost)}. For a hard limit, use Convex(fn)."
        )
    if cost.size != 1:
        raise SpecError(
            f"{title} must return one number, but its shape is {cost.shape}. Add it up with cp.sum."
        )
    if not cost.is_convex():
        raise SpecError(
            f"{title} is not convex by cvxpy's rules: {cost}. Build it from convex functions, "
            "such as cp.sum_squares, cp.norm and cp.huber, with weights that are not negative."
        )
    if not all(np.isfinite(leaf.value.sum()) for leaf in cost.constants()):
        raise SpecError(f"{title} holds NaN or an infinity. Give finite numbers.")
    return cp.sum(cost) if cost.shape else cost


@cache
def _square_atoms() -> list[Any]:
    """The classes of cvxpy's squares. In some releases these names are only functions."""
    x = cp.Variable(2)
    return list(
        map(type, (cp.huber(x), cp.square(x), cp.sum_squares(x), cp.quad_form(x, np.eye(2))))
    )


def _with_squares_near_one(expression: cp.Expression) -> cp.Expression:
    """The same function, rescaled so that what it squares is near 1 at the variables' values.

    cvxpy writes a square as a cone that holds the constant 1. Beside that, the square of a tiny
    number is lost in rounding.
    """
    if not expression.args or expression.is_constant():
        return expression
    first, *others = map(_with_squares_near_one, expression.args)
    size = float(np.fmin(np.fmax(np.abs(first.value).max(), _LEAST_SCALE), 1))
    huber, power, *quadratic = _square_atoms()
    if isinstance(expression, huber):
        return size**2 * cp.huber(first / size, expression.M.value / size)
    is_square = isinstance(expression, power) and expression.p.value == 2
    if is_square or isinstance(expression, tuple(quadratic)):
        return size**2 * expression.copy([first / size, *others])
    return expression.copy([first, *others])
