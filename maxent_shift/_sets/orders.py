"""Sets that put the means of groups in order."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.optimize import isotonic_regression

from .._base.arrays import Floats
from .._base.errors import SpecError
from .base import BuiltInSet
from .layout import Layout
from .numeric import Jacobian, NumericSet


class _Ordered(BuiltInSet):
    _rises: ClassVar[bool]

    def _numeric(self, layout: Layout) -> NumericSet:
        if len(layout.groups) < 2:
            raise SpecError(
                f"{self!r} orders the means of groups, so it needs an Expect whose by= gives at "
                "least two. Bins with k + 1 edges give k groups."
            )
        return self._native(layout)

    def _native(self, layout: Layout) -> NumericSet:
        # Given a vector without groups, `constraints` orders its entries.
        count = len(layout.groups)
        return NumericOrder(self._rises, layout.size // count if count > 1 else 1)


class Increasing(_Ordered):
    """Each `by` group's mean is at least the one before. It orders means, not single rows."""

    _rises = True


class Decreasing(_Ordered):
    """Each `by` group's mean is at most the one before. It orders means, not single rows."""

    _rises = False


@dataclass(frozen=True)
class NumericOrder(NumericSet):
    """The cone of residuals that are monotone over the groups, for each feature."""

    rises: bool
    width: int  # features in each group

    def _steps(self, size: int) -> sp.csr_array:
        """The matrix of differences that must not be negative."""
        count = size - self.width
        steps = sp.eye_array(count, size, k=self.width) - sp.eye_array(count, size)
        return sp.csr_array(steps if self.rises else -steps)

    def constraints(self, residual: Any) -> list[Any]:
        return [self._steps(residual.size) @ residual >= 0]

    def dual(self, direction: Any, scale: float) -> tuple[Any, list[Any]]:
        steps = self._steps(direction.size)
        prices = cp.Variable(steps.shape[0], nonneg=True)
        return 0.0, [direction + steps.T @ prices == 0]

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return 0.0

    def admissible(self, direction: Floats) -> Floats:
        return direction - self.project(direction)  # Moreau: the projection on the polar cone

    def _fits(self, point: Floats) -> list[Any]:
        series = point.reshape(-1, self.width).T
        return [isotonic_regression(means, increasing=self.rises) for means in series]

    def project(self, point: Floats) -> Floats:
        return np.column_stack([fit.x for fit in self._fits(point)]).ravel()

    def jacobian(self, point: Floats) -> Jacobian:
        """Each run of pooled groups moves as its average."""
        basis = []
        for feature, fit in enumerate(self._fits(point)):
            for start, stop in pairwise(fit.blocks):
                run = np.zeros(len(point))
                run[np.arange(start, stop) * self.width + feature] = (stop - start) ** -0.5
                basis.append(run)
        return Jacobian(np.zeros(len(point)), np.column_stack(basis))
