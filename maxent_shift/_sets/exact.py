"""The set that holds 0 alone."""

from typing import Any

import numpy as np

from .._base.arrays import Floats
from .base import BuiltInSet
from .formulas import Formulas
from .layout import Layout
from .numeric import NumericSet


class Exact(BuiltInSet):
    """The moments equal their centre."""

    _takes_value = True

    def _native(self, layout: Layout) -> NumericSet:
        return NumericExact()


class NumericExact(NumericSet):
    is_smooth = True

    def constraints(self, residual: Any) -> list[Any]:
        return [residual == 0]

    def formulas(self) -> Formulas:
        return Formulas("e = 0")

    def dual(self, direction: Any, scale: float) -> tuple[Any, list[Any]]:
        return 0.0, []

    def dual_term(self, direction: Floats, near: Floats) -> float:
        return 0.0

    def project(self, point: Floats, unit: Floats) -> Floats:
        return np.zeros_like(point)
