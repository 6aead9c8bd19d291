"""Sets that put the means of groups in order."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from scipy.optimize import isotonic_regression

from .._base.arrays import Floats
from .._base.conic import cp
from .._base.errors import SpecError, listed
from .._base.records import record
from .base import BuiltInSet
from .box import NumericBox
from .layout import Layout
from .numeric import LEAST_BARRIER, Cost, Formulas, Jacobian, NumericSet, Softened


class _Ordered(BuiltInSet):
    _rises: ClassVar[bool]

    def _check_constraint(self, layout: Layout) -> None:
        if len(layout.groups) < 2:
            raise SpecError(
                f"{self!r} orders the means of groups, so it needs an Expect whose by= gives at "
                "least two. Bins with k + 1 edges give k groups."
            )

    def _native(self, layout: Layout) -> NumericSet:
        # Given a vector without groups, `constraints` orders its entries.
        if (count := len(layout.groups)) > 1 and not layout.ordered:
            raise SpecError(
                f"{self!r} needs groups in an order, and {listed(layout.groups, 4)} have none. Let "
                "by= be one column: numbers, Bins(column, edges), or an ordered categorical, as "
                "from pd.Categorical(column, levels, ordered=True)."
            )
        return NumericOrder(self._rises, layout.size // count if count > 1 else 1)


class Increasing(_Ordered):
    """Each `by` group's mean is at least the one before. It orders means, not single rows.

    Examples:
        >>> bands = ms.Bins("age", [None, 40, 60, None])
        >>> constraint = ms.Expect(ms.Label("sick"), within=ms.Increasing(), by=bands)
    """

    _rises = True


class Decreasing(_Ordered):
    """Each `by` group's mean is at most the one before. It orders means, not single rows.

    Examples:
        >>> bands = ms.Bins("age", [None, 40, 60, None])
        >>> constraint = ms.Expect(ms.Label("healthy"), within=ms.Decreasing(), by=bands)
    """

    _rises = False


@record("order", eq=True)
class NumericOrder(NumericSet):
    """The cone of residuals that are monotone over the groups, for each feature."""

    rises: bool
    width: int  # features in each group
    is_native = True

    def _steps(self, size: int) -> sp.csr_array:
        """The matrix of differences that must not be negative."""
        count = size - self.width
        steps = sp.eye_array(count, size, k=self.width) - sp.eye_array(count, size)
        return sp.csr_array(steps if self.rises else -steps)

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        return [self._steps(residual.size) @ residual >= 0]

    def formulas(self) -> Formulas:
        side, other = (">=", "<=") if self.rises else ("<=", ">=")
        domain = f"cumsum(theta) {other} 0, sum(theta) = 0"
        note = "diff, cumsum and sum run over the groups, for each feature."
        return Formulas(f"diff(e) {side} 0", domain=domain, note=note)

    def dual(self, direction: cp.Expression, scale: float) -> Cost:
        steps = self._steps(direction.size)
        prices = cp.Variable(steps.shape[0], nonneg=True)
        return 0.0, [direction + steps.T @ prices == 0]

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return 0.0

    def admissible(self, direction: Floats) -> Floats:
        # Moreau: what a projection on the cone leaves is the projection on its polar.
        return direction - self.project(direction, np.ones(len(direction)))

    def _fits(self, point: Floats, unit: Floats) -> list[Any]:
        series = zip(*(a.reshape(-1, self.width).T for a in (point, unit**-2)), strict=True)
        return [isotonic_regression(means, weights=w, increasing=self.rises) for means, w in series]

    def project(self, point: Floats, unit: Floats) -> Floats:
        return np.column_stack([fit.x for fit in self._fits(point, unit)]).ravel()

    def jacobian(self, point: Floats, unit: Floats) -> Jacobian:
        """Each run of pooled groups moves as its average."""
        runs = [
            np.arange(start, stop) * self.width + feature
            for feature, fit in enumerate(self._fits(point, unit))
            for start, stop in pairwise(fit.blocks)
        ]
        basis = np.zeros((len(point), len(runs)))
        for column, run in zip(basis.T, runs, strict=True):
            column[run] = 1 / unit[run]
        return Jacobian(np.ones(len(point)), basis / np.linalg.norm(basis, axis=0), keeps=True)

    def softened(self, direction: Floats, barrier: float, far: Floats) -> Softened:
        """The cone is a box in the first group's means and the steps between groups."""
        size, first = len(direction), np.arange(len(direction)) < self.width
        steps = np.kron(np.tri(size // self.width), np.eye(self.width)) * (1 if self.rises else -1)
        box = NumericBox(np.where(first, -np.inf, 0.0), np.full(size, np.inf))
        barrier = max(barrier, LEAST_BARRIER * float(np.abs(direction) @ far))
        residual, root = box.softened(direction @ steps, barrier, far)
        return steps @ residual, lambda: root() @ steps.T
