"""The dual's Hessian: a dense matrix, or for thousands of moments only its products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, cg

from .._base.arrays import Floats
from .._base.errors import SpecError
from .._program.program import Evaluation, Program
from .._program.rows import Block
from .._sets.numeric import Jacobian

MOST_DENSE = 1200
_MOST_DENSE_FOR_CVXPY = 5000
_CG_STEPS = 2000
_MOST_PRODUCTS = 20_000  # for one Newton step
Extra: TypeAlias = Sequence[tuple[slice, Floats, Jacobian]]  # adds weights * Jacobian on a span


class Curvature(Protocol):
    """The Hessian of the dual's smooth part, with the ridge, made positive definite."""

    diagonal: Floats

    def times(self, vector: Floats) -> Floats: ...

    def solve(self, vector: Floats, extra: Extra = ()) -> Floats: ...


def _added_diagonal(program: Program, diagonal: Floats, damping: float) -> Floats:
    """The ridge, and a damping that is at least above rounding, for collinear or empty columns."""
    empty = diagonal <= 0
    floor = np.where(empty, 1e-10, 1e-20) * program.unit**2 / program.totals.mass
    return (
        program.ridge
        + np.where(empty & (program.ridge > 0), 0, floor)
        + (1e-13 + damping * (program.ridge == 0)) * np.abs(diagonal)
    )


class DenseCurvature:
    def __init__(self, matrix: Floats) -> None:
        self.matrix, self.diagonal = matrix, matrix.diagonal()

    @classmethod
    def of(cls, program: Program, hessian: Floats, damping: float = 0.0) -> DenseCurvature:
        return cls(hessian + np.diag(_added_diagonal(program, hessian.diagonal(), damping)))

    def times(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def factor(self, extra: Extra = ()) -> Floats:
        """The lower Cholesky factor, damped further if rounding has made that necessary."""
        matrix = self.matrix.copy()
        for span, weights, jacobian in extra:
            matrix[span, span] += weights[:, None] * jacobian.dense()
        for damping in 10.0 ** np.arange(-12, 1):
            lower, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True)
            if not failed:
                return lower
            matrix[np.diag_indices_from(matrix)] *= 1 + damping
        return np.diag(np.sqrt(np.abs(matrix.diagonal())))

    def solve(self, vector: Floats, extra: Extra = ()) -> Floats:
        return scipy.linalg.lapack.dpotrs(self.factor(extra), vector, lower=True)[0]

    def updated(self, step: Floats, change: Floats) -> DenseCurvature:
        """The BFGS update for a step and the change that it made in the gradient."""
        pushed = self.times(step)
        if change @ step <= 1e-8 * (pushed @ step):
            return self
        gain = np.outer(change, change) / (change @ step)
        return DenseCurvature(self.matrix + gain - np.outer(pushed, pushed) / (pushed @ step))


class ImplicitCurvature:
    """Each product is one pass over the rows, and systems go to conjugate gradients."""

    def __init__(
        self,
        program: Program,
        theta: Floats,
        accuracy: float,
        damping: float = 0.0,
        is_late: Callable[[], bool] = bool,
    ) -> None:
        self._program, self._accuracy, self._is_late = program, accuracy, is_late
        self._products_left = _MOST_PRODUCTS
        outcome = program.design.outcome
        self._rows = program.rows.keeping(program.predicting(theta))
        sums = self._rows.reduce(lambda b: b.columns.squares(outcome.variances(b.kept) * b.mass))
        diagonal = program.design.squares(*sums)
        self._added = _added_diagonal(program, diagonal, damping)
        self.diagonal = diagonal + self._added

    def times(self, vector: Floats) -> Floats:
        design = self._program.design
        coefficients = design.for_margins(vector)

        def sums(block: Block) -> tuple[Floats]:
            change = design.outcome.curvature_times(block.kept, block.columns.forward(coefficients))
            return (block.columns.backward(change * block.mass),)

        return design.gradient(self._rows.reduce(sums)[0]) + self._added * vector

    def solve(self, vector: Floats, extra: Extra = ()) -> Floats:
        diagonal = self.diagonal.copy()
        for span, weights, jacobian in extra:
            diagonal[span] += weights * jacobian.diagonal
        scale = diagonal**-0.5

        def product(scaled: Floats) -> Floats:
            self._products_left -= 1
            if self._products_left < 0 or self._is_late():
                raise TimeoutError
            direction = scale * scaled
            result = self.times(direction)
            for span, weights, jacobian in extra:
                result[span] += weights * jacobian.times(direction[span])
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


def curvature_at(
    program: Program,
    at: Evaluation,
    accuracy: float,
    damping: float = 0.0,
    is_late: Callable[[], bool] = bool,
) -> Curvature:
    """`accuracy` and `is_late` say when an iterative solve ends."""
    if not has_dense_hessian(program):
        return ImplicitCurvature(program, at.theta, accuracy, damping, is_late)
    hessian = hessian_at(program, at.theta) if at.hessian is None else at.hessian
    return DenseCurvature.of(program, hessian, damping)
