"""The base of sets, and the numeric form in which solvers see one."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np

from .._base.arrays import Floats, Matrix
from .._base.conic import solve_small
from .._base.declaration import Declaration
from .._base.errors import SpecError, listed
from .._data.calling import call_user
from .._data.column import level_name


@dataclass(frozen=True)
class Layout:
    """What a set needs to know of its constraint. Entries run group by group."""

    size: int
    groups: tuple[str, ...]  # their names; without `by` there is one
    unit: Floats  # the typical size of each entry
    standard_error: Callable[[], Floats] | None  # an upper bound; only a Match has one

    @classmethod
    def plain(cls, size: int) -> Layout:
        ones = np.ones(size)
        return cls(size, ("",), ones, lambda: ones)

    def per_entry(self, values: Any, what: str, missing: float = math.nan) -> Floats:
        """One number, or one for each entry, as a vector. None stands for `missing`."""
        if hasattr(values, "keys") and len(self.groups) > 1:
            values = self._in_group_order(dict(values.items()), what)
        try:
            cells = np.array(values, dtype=object)
            array = np.array([missing if v is None else v for v in cells.flat], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise SpecError(f"{what} must be a number or an array of numbers: {error}") from error
        if np.isnan(array).any():
            raise SpecError(f"{what} holds NaN or None. Give numbers.")
        if len(array) not in (1, self.size):
            raise SpecError(
                f"{what} has {len(array)} entries, but the constraint has {self.size} moments. "
                "Give one number, or one for each."
            )
        if len(self.groups) > 1 and cells.squeeze().ndim > 1 and len(cells) != len(self.groups):
            raise SpecError(f"{what} has shape {cells.shape}. Give one row for each group.")
        return np.broadcast_to(array, self.size).copy()

    def _in_group_order(self, values: dict[Any, Any], what: str) -> list[Any]:
        """A mapping or a pandas Series, by its keys."""
        by_level = {level_name(key): value for key, value in values.items()}
        levels = [name.partition("=")[2] for name in self.groups]
        if set(levels) <= set(by_level):
            return [by_level[level] for level in levels]
        keys = list(values)
        if keys == list(range(len(keys))) or all(hasattr(key, "mid") for key in keys):
            return [values[key] for key in sorted(keys)]  # positions, or the intervals of pd.cut
        raise SpecError(
            f"{what} has the keys {listed(keys)}, but the groups are {listed(self.groups)}. "
            "Use the groups' levels as keys, or give a list in that order."
        )


@dataclass(frozen=True)
class Jacobian:
    """The derivative of a projection: `diag(diagonal) + sign * basis @ basis.T`."""

    diagonal: Floats
    basis: Matrix = None
    sign: float = 1.0

    def times(self, vector: Floats) -> Floats:
        product = self.diagonal * vector
        if self.basis is None:
            return product
        return product + self.sign * (self.basis @ (vector @ self.basis))

    def dense(self) -> Floats:
        matrix = np.diag(self.diagonal)
        return matrix if self.basis is None else matrix + self.sign * (self.basis @ self.basis.T)


class BaseSet(Declaration):
    """Base of the convex sets that a constraint's residual (moments less centre) must lie in.

    A set of your own implements `constraints` alone. Its dual term, and everything that the
    native solver needs, are derived from that. Test it with `check_declaration`.
    """

    _is_native: ClassVar[bool] = False  # has `_project` and `_jacobian` in NumPy
    _is_separable: ClassVar[bool] = False  # a product of intervals
    _takes_value: ClassVar[bool | None] = None  # whether an Expect must, or must not, give one

    def constraints(self, residual: Any) -> list[Any]:
        """cvxpy constraints that hold exactly when the vector `residual` is in the set."""
        raise SpecError(f"{type(self).__name__} must implement constraints(residual) to be a set.")

    def _resolve(self, layout: Layout) -> BaseSet:
        """Check the arguments, and return the set at the constraint's size."""
        return Derived(copy.copy(self), layout.unit)

    def _ridge(self) -> float:
        """The strength of the quadratic penalty that stands in for a set, or 0."""
        return 0.0

    def _dual(self, direction: Any) -> tuple[Any, list[Any]]:
        """The support function, for cvxpy: an expression, and constraints for its domain."""
        raise NotImplementedError

    def _support(self, direction: Floats, near: Floats) -> float:
        """The support function, in numbers. `near` is a residual close to the optimal one."""
        raise NotImplementedError

    def _admissible(self, direction: Floats) -> Floats:
        """The nearest direction in which the support function is finite."""
        return direction

    def _project(self, point: Floats) -> Floats:
        raise NotImplementedError

    def _jacobian(self, point: Floats) -> Jacobian:
        raise NotImplementedError

    def _is_round(self) -> bool:
        """Whether it has no corners, so that it tells apart thetas that predict alike."""
        return False

    def _surrounds_zero(self) -> bool:
        """Whether 0 is inside the set, so that a Match has finite multipliers."""
        return False


class Derived(BaseSet):
    """A user's set. Its support function and projection are small cvxpy problems."""

    def __init__(self, declared: BaseSet, unit: Floats) -> None:
        self.declared = declared
        self.unit = unit
        # Parameters let cvxpy compile each problem once, for the many times that it is solved.
        self._scaled = scaled = cp.Variable(len(unit))
        self._point, self._slope = cp.Parameter(len(unit)), cp.Parameter(len(unit))
        inside, apart = self.constraints(cp.multiply(unit, scaled)), scaled - self._point
        self._nearest = cp.Problem(cp.Minimize(cp.norm(apart)), inside)
        self._furthest = cp.Problem(
            cp.Maximize(self._slope @ scaled), [*inside, cp.abs(apart) <= 1]
        )
        self._latest: tuple[Floats, Floats] | None = None
        self._project(np.zeros(len(unit)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Derived, (self.declared, self.unit)  # a solved cvxpy problem cannot be pickled

    def constraints(self, residual: Any) -> list[Any]:
        what = repr(self.declared)
        result = call_user(self.declared.constraints, what, residual)
        found = list(result) if isinstance(result, list | tuple) else [result]
        for constraint in found:
            if not isinstance(constraint, cp.constraints.constraint.Constraint):
                raise SpecError(
                    f"{what} must return cvxpy constraints on the residual, such as "
                    f"[cp.norm(residual) <= 0.1], not {type(constraint).__name__}."
                )
            discrete = any(
                v.attributes["integer"] or v.attributes["boolean"] for v in constraint.variables()
            )
            if discrete or not constraint.is_dcp():
                raise SpecError(
                    f"{what} is not convex by cvxpy's rules: {constraint}. Write it as convex <= "
                    "concave or affine == affine, without integer variables."
                )
            if any(parameter.value is None for parameter in constraint.parameters()):
                raise SpecError(f"{what} has a cvxpy Parameter without a value. Use a number.")
        return found

    def _dual(self, direction: Any) -> tuple[Any, list[Any]]:
        scaled, bound = cp.Variable(len(self.unit)), cp.Variable()
        inside = self.constraints(cp.multiply(self.unit, scaled))
        if not inside:
            return 0.0, [direction == 0]
        try:
            support = cp.suppfunc(scaled, inside)(cp.multiply(self.unit, direction))
        except (ValueError, NotImplementedError) as error:
            raise SpecError(
                f"cvxpy cannot form the dual of {self.declared!r}: {error} "
                'Write it with numbers and plain variables, or solve with form="primal".'
            ) from error
        # Through an epigraph, or reading the problem's value would solve the set once more.
        return bound, [support <= bound]

    def _support(self, direction: Floats, near: Floats) -> float:
        # An unbounded set has infinite support a rounding error away from the right direction.
        # Cutting it far from the optimum makes that finite and leaves the optimum as it is.
        slope = direction * self.unit
        size = np.abs(slope).max()
        if size == 0:
            return 0.0
        self._slope.value, self._point.value = slope / size, self._project(near) / self.unit
        return float(slope @ self._optimum(self._furthest))

    def _project(self, point: Floats) -> Floats:
        """The nearest point, with each entry measured in its own unit."""
        if self._latest is None or not np.array_equal(self._latest[0], point):
            self._point.value = point / self.unit
            self._latest = point.copy(), self._optimum(self._nearest) * self.unit
        return self._latest[1]

    def _optimum(self, problem: Any) -> Floats:
        if not solve_small(problem):
            raise SpecError(
                f"{self.declared!r} is empty, or Clarabel cannot work with it (status "
                f"{problem.status}). Check that its constraints can hold together."
            )
        return np.array(self._scaled.value)
