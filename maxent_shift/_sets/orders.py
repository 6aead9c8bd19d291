"""Sets that put the means of groups in order."""

from __future__ import annotations

from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.optimize import isotonic_regression

from .._base.arrays import Floats
from .._base.errors import SpecError
from .base import BaseSet, Jacobian, Layout


class _Ordered(BaseSet):
    """The cone of residuals that are monotone over the groups, for each feature."""

    _is_native = True
    _rises: ClassVar[bool]
    _width = 1  # features in each group

    def _resolve(self, layout: Layout) -> BaseSet:
        if len(layout.groups) < 2:
            raise SpecError(
                f"{self!r} orders the means of groups, so it needs an Expect whose by= gives at "
                "least two. Bins with k + 1 edges give k groups."
            )
        resolved = type(self)()
        resolved._width = layout.size // len(layout.groups)
        return resolved

    def _steps(self, size: int) -> sp.csr_array:
        """The matrix of differences that must not be negative."""
        count = size - self._width
        steps = sp.eye_array(count, size, k=self._width) - sp.eye_array(count, size)
        return sp.csr_array(steps if self._rises else -steps)

    def constraints(self, residual: Any) -> list[Any]:
        return [self._steps(residual.size) @ residual >= 0]

    def _dual(self, direction: Any) -> tuple[Any, list[Any]]:
        steps = self._steps(direction.size)
        prices = cp.Variable(steps.shape[0], nonneg=True)
        return 0.0, [direction + steps.T @ prices == 0]

    def _support(self, direction: Floats, near: Floats) -> float:
        return 0.0

    def _admissible(self, direction: Floats) -> Floats:
        return direction - self._project(direction)  # Moreau: the projection on the polar cone

    def _fits(self, point: Floats) -> list[Any]:
        series = point.reshape(-1, self._width).T
        return [isotonic_regression(means, increasing=self._rises) for means in series]

    def _project(self, point: Floats) -> Floats:
        return np.column_stack([fit.x for fit in self._fits(point)]).ravel()

    def _jacobian(self, point: Floats) -> Jacobian:
        """Each run of pooled groups moves as its average."""
        basis = []
        for feature, fit in enumerate(self._fits(point)):
            for start, stop in zip(fit.blocks[:-1], fit.blocks[1:], strict=True):
                run = np.zeros(len(point))
                run[np.arange(start, stop) * self._width + feature] = (stop - start) ** -0.5
                basis.append(run)
        return Jacobian(np.zeros(len(point)), np.column_stack(basis))


class Increasing(_Ordered):
    """Each `by` group's mean is at least the one before. It orders means, not single rows."""

    _rises = True


class Decreasing(_Ordered):
    """Each `by` group's mean is at most the one before. It orders means, not single rows."""

    _rises = False
