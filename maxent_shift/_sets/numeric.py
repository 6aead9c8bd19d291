"""A set at its constraint's size, in the form that solvers and reports use.

The primal keeps the residual e within the set, and may pay for it as well. The dual then pays
`dual_term(d)`, the most that `d . e - payment(e)` can be, at d = -theta.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._base.arrays import Floats
from .formulas import Formulas

Softened: TypeAlias = tuple[Floats, Callable[[], Floats]]
LEAST_BARRIER = 1e-14  # of a dual term: with less, its kinks are narrower than rounding error


@dataclass(frozen=True)
class Jacobian:
    """A projection's derivative, in its units: `D @ P @ D`, for a diagonal D and a projector P.

    P takes away the directions of an orthonormal `basis`, or with `keeps` all the others.
    """

    diagonal: Floats
    basis: Floats | None = None
    keeps: bool = False

    def root_times(self, vectors: Floats) -> Floats:
        """`P @ D` times a vector, or times each row of a matrix."""
        scaled = vectors * self.diagonal
        if self.basis is None:
            return scaled
        along = scaled @ self.basis @ self.basis.T
        return along if self.keeps else scaled - along

    def times(self, vectors: Floats) -> Floats:
        return self.root_times(vectors) * self.diagonal

    def add_to(self, matrix: Floats, unit: Floats) -> None:
        """Add it, with both sides multiplied by `unit`."""
        scale = self.diagonal * unit
        if self.basis is None:
            matrix.flat[:: len(unit) + 1] += scale**2
            return
        along = self.basis * scale[:, None]
        part = np.dot(along, along.T if self.keeps else -along.T)
        part.flat[:: len(unit) + 1] += 0 if self.keeps else scale**2
        matrix += part


class NumericSet(ABC):
    """Nothing outside this folder asks which set it has. It asks for one of these."""

    ridge: Floats | float = 0.0  # the dual term's curvature, which Newton's method adds
    pull: Floats | float = 0.0  # that part's gradient is `ridge * theta - pull`
    is_smooth = False  # the dual term is that ridge and nothing more
    is_native = True  # it needs no cvxpy to project, and has a `jacobian`
    is_hard = True  # some residuals are ruled out
    is_round = False  # with no corners, it tells apart thetas that predict alike
    surrounds_zero = False  # so that a Match has finite multipliers
    peak_price = 0.0  # if not 0, the dual term is this times theta's largest entry
    ends: tuple[Floats, Floats] | None = None  # for reports: each entry's range
    radius: float | None = None  # or that of all together
    parameters: Sequence[Any] = ()  # the cvxpy Parameters that it reads

    @abstractmethod
    def constraints(self, residual: Any) -> list[Any]:
        """For cvxpy: what must hold."""

    def formulas(self) -> Formulas:
        """How it prints."""
        note = "S is the constraint's set, and sigma is its support function."
        return Formulas("e in S", dual_term="sigma(-theta)", note=note)

    def primal(self, residual: Any, scale: float) -> tuple[Any, list[Any]]:
        """For cvxpy: `scale` times the payment, and the constraints."""
        return 0.0, self.constraints(residual)

    def primal_unit(self, unit: Floats, scale: float) -> Floats:
        """The residual's unit in a primal that is multiplied by `scale`."""
        return unit / scale

    @abstractmethod
    def dual(self, direction: Any, scale: float) -> tuple[Any, list[Any]]:
        """For cvxpy: `scale` times the dual term, and constraints for its domain."""

    @abstractmethod
    def dual_term(self, direction: Floats, near: Floats) -> float:
        """`near` is a residual close to the optimal one."""

    @abstractmethod
    def project(self, point: Floats, unit: Floats) -> Floats:
        """The nearest point of the set, with each entry measured in its own unit."""

    def jacobian(self, point: Floats, unit: Floats) -> Jacobian:
        """For a native set that is not smooth."""
        raise NotImplementedError

    def softened(self, direction: Floats, barrier: float, far: Floats) -> Softened:
        """For the same: the rounded dual term's gradient, and how to get a root of its Hessian.

        The residual is kept off the set's edge by `barrier` times a log barrier. An open side is
        closed at the distance `far`.
        """
        raise NotImplementedError

    def payment(self, residual: Floats) -> float:
        return 0.0

    def most_payment(self, reach: Floats) -> float:
        """The most that it can charge for a residual whose entries are no larger than these."""
        return self.payment(reach)

    def admissible(self, direction: Floats) -> Floats:
        """The nearest direction in which the dual term is finite."""
        return direction

    def unpaid(self) -> NumericSet:
        """The set with no payment: all the residuals that it allows."""
        return self

    def hardened(self, residual: Floats) -> NumericSet:
        """The set with no payment: the residuals that cost no more than this one."""
        return self

    def settled(self, theta: Floats, residual: Floats, unit: Floats) -> Floats:
        """The residual, moved by its rounding error to where theta is exactly optimal."""
        return self.project(residual - theta * unit**2, unit)
