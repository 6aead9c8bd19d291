"""The dual's Hessian, in the three forms that a Newton step can use.

`DenseCurvature` is a plain matrix. `RootCurvature` holds its square root, which keeps twice the
digits, for nearly collinear columns. `ImplicitCurvature` never forms it, for thousands of moments.
Each is damped: a little is added to the diagonal, so that it stays positive definite.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, cg

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._base.errors import SpecError
from .._program.program import Evaluation, Program
from .._program.rows import Block
from .._program.span import root_of
from .._sets.numeric import Jacobian

MOST_DENSE = 1200
ABOVE_ROUNDING = 1e-13  # the least damping that a Hessian of collinear columns needs
_MOST_DENSE_FOR_CVXPY = 5000
_CG_STEPS = 2000
_MOST_PRODUCTS = 20_000  # for one Newton step
# What the sets add to the Hessian for one solve: each one's place in theta, unit and Jacobian.
Extra: TypeAlias = Sequence[tuple[slice, Floats, Jacobian]]


class Curvature(ABC):
    """The Hessian of the dual's smooth part, with the ridge, made positive definite."""

    diagonal: Floats
    takes_any_basis = True  # whether it accepts a `Jacobian` whose basis is not orthonormal

    @abstractmethod
    def times(self, vector: Floats) -> Floats: ...

    def square_of_damping(self, vector: Floats) -> float:
        """The part of `square` that is there only to stay above rounding."""
        return 0.0

    def square(self, vector: Floats) -> float:
        return max(float(vector @ self.times(vector)), 0.0)

    @abstractmethod
    def solve(self, vector: Floats, extra: Extra = ()) -> Floats: ...

    def solver(self, extra: Extra) -> Callable[[Floats], Floats]:
        """`solve` as a function of the vector, which factors the matrix only once."""
        return lambda vector: self.solve(vector, extra)


def _damping(program: Program, diagonal: Floats, unit: Floats, share: Floats | float) -> Floats:
    """A share of the Hessian's diagonal, and a little for columns whose curvature has vanished."""
    floor = np.maximum(1e-7 * share, 1e-10 * (diagonal <= 0) * (program.ridge == 0))
    return share * np.abs(diagonal) + floor * unit**2 / program.totals.mass


class DenseCurvature(Curvature):
    def __init__(self, matrix: Floats, damped: Floats | float = 0.0) -> None:
        self.matrix, self.diagonal, self._damped = matrix, matrix.diagonal(), damped

    def square_of_damping(self, vector: Floats) -> float:
        return float(np.sum(self._damped * vector**2))

    @classmethod
    def of(cls, program: Program, hessian: Floats, damping: float = 0.0) -> DenseCurvature:
        damped = _damping(program, hessian.diagonal(), program.unit, ABOVE_ROUNDING + damping)
        return cls(hessian + np.diag(program.ridge + damped), damped * (damping == 0))

    def times(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def factor(self, extra: Extra = ()) -> Floats:
        """The lower Cholesky factor, damped further if rounding has made that necessary."""
        matrix = self.matrix.copy()
        for span, unit, jacobian in extra:
            jacobian.add_to(matrix[span, span], unit)
        for damping in 10.0 ** np.arange(-12, 1):
            lower, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True)
            if not failed:
                return lower
            matrix[np.diag_indices_from(matrix)] *= 1 + damping
        return np.diag(np.sqrt(np.abs(matrix.diagonal())))

    def solve(self, vector: Floats, extra: Extra = ()) -> Floats:
        return self.solver(extra)(vector)

    def solver(self, extra: Extra) -> Callable[[Floats], Floats]:
        lower = self.factor(extra)
        return lambda vector: scipy.linalg.lapack.dpotrs(lower, vector, lower=True)[0]

    def updated(self, step: Floats, change: Floats) -> DenseCurvature:
        """The BFGS update for a step and the change that it made in the gradient."""
        pushed = self.times(step)
        if change @ step <= 1e-8 * (pushed @ step):
            return self
        gain = np.outer(change, change) / (change @ step)
        return DenseCurvature(self.matrix + gain - np.outer(pushed, pushed) / (pushed @ step))


class RootCurvature(DenseCurvature):
    """Held as a square root, and damped in a basis where nearly collinear columns lie apart."""

    takes_any_basis = False

    def __init__(self, program: Program, theta: Floats, damping: float) -> None:
        design, predict = program.design, program.predicting(theta)

        def weigh(block: Block, eta: Floats) -> Floats:
            return design.row(block).root_times(predict(block), eta) * np.sqrt(block.mass)

        root = root_of(design, program.rows, np.arange(design.size), weigh)
        inverse, apart, share = np.eye(design.size), root, np.full(design.size, damping)
        if (basis := program.basis) is not None:
            inverse[np.ix_(basis.entries, basis.entries)] = basis.root
            # An exactly collinear column has no direction of its own in the basis, so it is damped
            # directly. That must be light: it may be the only column whose set lets theta move
            # along the weakest direction.
            apart = np.linalg.solve(inverse.T, root.T).T.astype(np.float64)
            apart[:, basis.flat] = (root / inverse.diagonal())[:, basis.flat]
            share[basis.flat] *= min(1e9 * basis.least**2, 1.0)
        unit = program.unit / np.linalg.norm(inverse, axis=0)
        damped = np.sqrt(_damping(program, (apart**2).sum(axis=0), unit, share))[:, None] * inverse
        self.root = np.vstack([root, np.diag(np.sqrt(program.ridge)), damped])
        self._damped_rows = damped * (damping <= ABOVE_ROUNDING)
        self.diagonal = (self.root**2).sum(axis=0)

    def times(self, vector: Floats) -> Floats:
        return self.root @ vector @ self.root

    def square(self, vector: Floats) -> float:
        return float(np.sum((self.root @ vector) ** 2))

    def square_of_damping(self, vector: Floats) -> float:
        return float(np.sum((self._damped_rows @ vector) ** 2))

    def factor(self, extra: Extra = ()) -> Floats:
        parts = [self.root]
        for span, unit, jacobian in extra:
            parts.append(np.zeros((len(unit), len(self.diagonal))))
            parts[-1][:, span] = jacobian.root_times(np.diag(unit)).T
        return np.transpose(np.linalg.qr(np.vstack(parts), mode="r"))


class ImplicitCurvature(Curvature):
    """Each product is one pass over the rows, and systems go to conjugate gradients."""

    def __init__(
        self,
        program: Program,
        theta: Floats,
        accuracy: float,
        damping: float = 0.0,
    ) -> None:
        self._program, self._accuracy = program, accuracy
        self._products_left = _MOST_PRODUCTS
        row = program.design.row
        self._rows = program.rows.keeping(program.predicting(theta))
        sums = self._rows.reduce(lambda b: b.columns.squares(row(b).variances(b.kept) * b.mass))
        diagonal = program.design.squares(*sums)
        share = ABOVE_ROUNDING + damping * (program.ridge == 0)
        self._added = program.ridge + _damping(program, diagonal, program.unit, share)
        self.diagonal = diagonal + self._added

    def times(self, vector: Floats) -> Floats:
        design = self._program.design
        coefficients = design.for_eta(vector)

        def sums(block: Block) -> tuple[Floats]:
            change = design.row(block).curvature_times(
                block.kept, block.columns.forward(coefficients)
            )
            return (block.columns.backward(change * block.mass),)

        return design.gradient(self._rows.reduce(sums)[0]) + self._added * vector

    def solve(self, vector: Floats, extra: Extra = ()) -> Floats:
        diagonal = self.diagonal.copy()
        for span, unit, jacobian in extra:
            diagonal[span] += 0 if jacobian.keeps else (unit * jacobian.diagonal) ** 2
        scale = diagonal**-0.5

        def product(scaled: Floats) -> Floats:
            check_time()
            self._products_left -= 1
            if self._products_left < 0:
                raise TimeoutError
            direction = scale * scaled
            result = self.times(direction)
            for span, unit, jacobian in extra:
                result[span] += unit * jacobian.times(unit * direction[span])
            return scale * result

        operator = LinearOperator((len(vector),) * 2, matvec=product, dtype=np.float64)
        try:
            return scale * cg(operator, scale * vector, rtol=self._accuracy, maxiter=_CG_STEPS)[0]
        except TimeoutError:
            return np.full(len(vector), np.nan)


def has_dense_hessian(program: Program) -> bool:
    design = program.design
    order = max(design.size, design.order * design.width // 2)
    if program.is_native:
        return order <= MOST_DENSE
    if order > _MOST_DENSE_FOR_CVXPY:
        raise SpecError(
            f"With Convex or a set of your own, a spec may have {_MOST_DENSE_FOR_CVXPY:,} moments, "
            f"and this one has {order:,}. Use built-in sets, or fewer features."
        )
    return True


def hessian_at(program: Program, theta: Floats) -> Floats:
    hessian = program.evaluate(theta, hessian=True).hessian
    assert hessian is not None
    return hessian


def dense_curvature(program: Program, at: Evaluation, damping: float = 0.0) -> DenseCurvature:
    if program.basis is not None:
        return RootCurvature(program, at.theta, ABOVE_ROUNDING + damping)
    hessian = hessian_at(program, at.theta) if at.hessian is None else at.hessian
    return DenseCurvature.of(program, hessian, damping)
