"""The dual's Hessian: a dense matrix, or for thousands of moments only its products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, cg

from .._base.arrays import Floats
from .._base.blocks import sum_blocks
from .._base.errors import SpecError
from .._outcomes.softmax import softmax
from .._program.program import Evaluation, Program, margins
from .._sets.base import Jacobian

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
    floor = np.where(empty, 1e-10, 1e-20) * program.unit**2 / program.total_mass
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
        self._proba = proba = softmax(margins(program.design, theta))
        self._chunks = {}
        if program.design.is_sparse:  # cutting sparse blocks costs as much as using them
            self._chunks = {
                rows.start: program.design.chunk(rows) for rows in program.design.blocks
            }
        spread = np.array(
            [p * np.delete(proba, k, axis=0).sum(axis=0) for k, p in enumerate(proba)]
        )
        diagonal = squared_columns(program, spread * program.mass)
        self._added = _added_diagonal(program, diagonal, damping)
        self.diagonal = diagonal + self._added

    def times(self, vector: Floats) -> Floats:
        design = self._program.design
        contrasts = design.contrasts(vector)

        def sums(rows: slice) -> tuple[Floats]:
            chunk, proba = self._chunks.get(rows.start) or design.chunk(rows), self._proba[:, rows]
            change = np.zeros_like(proba)
            change[1:] = chunk.forward(contrasts)
            if len(proba) == 2:  # this form keeps its digits when one probability is near 1
                change = np.outer([-1.0, 1.0], proba[0] * proba[1] * change[1])
            else:
                change = proba * (change - (proba * change).sum(axis=0))
            return (chunk.backward(change[design.first_class :] * self._program.mass[rows]),)

        return design.moments(sum_blocks(sums, design.blocks)[0]) + self._added * vector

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


def squared_columns(program: Program, weights: Floats) -> Floats:
    """For each entry of theta, the sum of its squared column, weighted by class and row."""
    total = np.zeros(program.design.size)
    for rows, start in zip(program.design.constraints, program.design.starts, strict=False):
        for piece in rows.pieces:
            for label, entries in zip(piece.classes, piece.entries, strict=True):
                scaled = weights[label] if rows.rho is None else weights[label] * rows.rho**2
                total[start + entries] += piece.values.weighted_squares(scaled)
    return total


def has_dense_hessian(program: Program) -> bool:
    design = program.design
    order = max(design.size, (design.n_classes - 1) * design.width // 2)
    if program.is_native:
        return order <= MOST_DENSE
    if order > _MOST_DENSE_FOR_CVXPY:
        raise SpecError(
            f"With Convex or a set of your own, a spec may have {_MOST_DENSE_FOR_CVXPY:,} moments, "
            f"and this one has {order:,}. Use built-in sets, or fewer features."
        )
    return True


def curvature_at(
    program: Program,
    theta: Floats,
    accuracy: float,
    damping: float = 0.0,
    is_late: Callable[[], bool] = bool,
) -> tuple[Evaluation, Curvature]:
    """The curvature at theta. `accuracy` and `is_late` say when an iterative solve ends."""
    evaluation = program.evaluate(theta, hessian=has_dense_hessian(program))
    if evaluation.hessian is None:
        return evaluation, ImplicitCurvature(program, theta, accuracy, damping, is_late)
    return evaluation, DenseCurvature.of(program, evaluation.hessian, damping)
