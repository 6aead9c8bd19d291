"""A set at its constraint's size, in the form that solvers and reports use.

The primal keeps the residual e within the set, and may pay for it as well. The dual then pays
`dual_term(d)`, the most that `d . e - payment(e)` can be, at d = -theta. `NumericSet` is the
protocol. `Jacobian` and `Formulas` are what two of its methods give.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from .._base.arrays import Floats
from .._base.conic import cp

Softened: TypeAlias = tuple[Floats, Callable[[], Floats]]
Cost: TypeAlias = "tuple[cp.Expression | float, list[cp.Constraint]]"  # a term, and where it holds
LEAST_BARRIER = 1e-14  # of a dual term: with less, its kinks are narrower than rounding error
_MOST_SHOWN = 4
_SYMBOL = re.compile(r"\b(?:e|theta|S|g|sigma)\b")
_LATEX = {
    r"\|\|(.+?)\|\|": r"\\lVert \1 \\rVert",
    r"(\d)e\+?(-?)0*(\d+)": r"\1 \\times 10^{\2\3}",
    r"(?<![a-z])inf\b": r"\\infty",
    r"\b(theta|sigma|max|in)\b": r"\\\1",
    r"\b(sum|cumsum|diff)\b": r"\\operatorname{\1}",
    r"\.\.\.": r"\\ldots",
    r" \* ": r" \\cdot ",
    r"\^\*": r"^{*}",
    "<=": r"\\le",
    ">=": r"\\ge",
}


class NumericSet(ABC):
    """A hard set needs the four abstract methods. Every other member has a default.

    With those alone, cvxpy finds each Newton step. For steps in NumPy, set `is_native` and add
    `jacobian` and `softened`. A set that charges for its residual also overrides `formulas` and
    the last group.
    """

    is_native = False
    is_smooth = False  # its dual term is `ridge * theta**2 / 2 - pull * theta`, plus a constant
    ridge: Floats | float = 0.0
    pull: Floats | float = 0.0
    is_hard = True  # some residuals are ruled out
    is_round = False  # it has no corners, so of the thetas that predict alike it prefers one
    surrounds_zero = False  # so that a Match has finite multipliers
    peak_price = 0.0  # if not 0, the dual term is this times theta's largest entry
    ends: tuple[Floats, Floats] | None = None  # for reports: each entry's range
    radius: float | None = None  # or that of all together
    parameters: Sequence[cp.Parameter] = ()  # those that it reads at each solve

    @abstractmethod
    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        """For cvxpy: what must hold."""

    @abstractmethod
    def dual(self, direction: cp.Expression, scale: float) -> Cost:
        """For cvxpy: `scale` times the dual term, and constraints for its domain."""

    @abstractmethod
    def dual_term(self, direction: Floats, near: Floats) -> float:
        """The same in numbers. `near` is a residual close to the optimal one."""

    @abstractmethod
    def project(self, point: Floats, unit: Floats) -> Floats:
        """The nearest point of the set, with each entry measured in its own unit."""

    def admissible(self, direction: Floats) -> Floats:
        """For an unbounded set: the nearest direction in which the dual term is finite."""
        return direction

    def formulas(self) -> Formulas:
        """How it prints."""
        note = "S is the constraint's set, and sigma is its support function."
        return Formulas("e in S", dual_term="sigma(-theta)", note=note)

    # For a native set that is not smooth.

    def jacobian(self, point: Floats, unit: Floats) -> Jacobian:
        """The derivative of `project`."""
        raise NotImplementedError

    def softened(self, direction: Floats, barrier: float, far: Floats) -> Softened:
        """The dual term with its kinks rounded off: its gradient, and a root of its Hessian.

        That gradient is a residual, which `barrier` times a log barrier keeps off the set's edge.
        An open side is closed at the distance `far`. The root is computed only when called for.
        """
        raise NotImplementedError

    # For a set that charges.

    def primal(self, residual: cp.Expression, scale: float) -> Cost:
        """For cvxpy: `scale` times the payment, and the constraints."""
        return 0.0, self.constraints(residual)

    def primal_unit(self, unit: Floats, scale: float) -> Floats:
        """The residual's unit in a primal that is multiplied by `scale`."""
        return unit / scale

    def payment(self, residual: Floats) -> float:
        return 0.0

    def most_payment(self, reach: Floats) -> float:
        """The most that it can charge for a residual whose entries are no larger than these."""
        return 0.0

    @property
    def is_point(self) -> bool:
        """Whether it allows only a residual of 0, as a smooth set with no ridge does."""
        return self.is_smooth and not np.any(self.ridge)

    def unpaid(self) -> NumericSet:
        """The set with no payment, of all the residuals that this one allows."""
        return self

    def hardened(self, residual: Floats) -> NumericSet:
        """The set with no payment, of the residuals that cost no more than this one."""
        return self

    def settled(self, theta: Floats, residual: Floats, unit: Floats) -> Floats:
        """The residual, moved by its rounding error to where theta is exactly optimal."""
        return self.project(residual - theta * unit**2, unit)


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


class Formulas(NamedTuple):
    """A set's parts of the two programs, in the residual e and in theta. "" means none.

    They are plain text in a small vocabulary, from which `as_latex` derives the typeset form.
    """

    limit: str = ""  # what the primal requires
    payment: str = ""  # what it subtracts
    dual_term: str = ""  # what the dual adds
    domain: str = ""  # what it requires
    note: str = ""  # in words, never typeset

    def written(self, subscript: str, *, latex: bool = False) -> Formulas:
        """With the subscript after each symbol. It is not translated to LaTeX."""
        parts = map(as_latex, self[:-1]) if latex else self[:-1]
        marked = [_SYMBOL.sub(lambda found: found[0] + subscript, part) for part in parts]
        return Formulas(*[*marked, self.note])


def as_latex(text: str) -> str:
    for pattern, replacement in _LATEX.items():
        text = re.sub(pattern, replacement, text)
    return text


def number(values: Floats | float) -> str:
    """One number if all are the same, and otherwise the first few."""
    entries = np.ravel(values) + 0.0  # adding zero turns -0 into 0
    shown = [f"{entry:.4g}" for entry in entries[:_MOST_SHOWN]]
    if (entries == entries[0]).all():
        return shown[0]
    return f"[{', '.join(shown)}{', ...' * (len(entries) > _MOST_SHOWN)}]"
