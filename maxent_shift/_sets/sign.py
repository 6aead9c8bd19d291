"""A sign for the multipliers, which is a one-sided bound on the residual."""

import numbers
from typing import Any

import numpy as np

from .._base.errors import SpecError
from .base import BuiltInSet
from .box import NumericBox
from .layout import Layout
from .numeric import NumericSet


class Sign(BuiltInSet):
    """For a `Match` on two classes: its multipliers, those of the second class, have this sign.

    In the primal, the model's moments may lie above the sample's (+1), or below them (-1).

    Args:
        sign: +1 or -1. A multiplier may also be 0.
    """

    _for_match_only = True

    def __init__(self, sign: int) -> None:
        self.sign = sign

    def _native(self, layout: Layout) -> NumericSet:
        sign: Any = self.sign
        if isinstance(sign, bool) or not isinstance(sign, numbers.Real) or sign not in (1, -1):
            raise SpecError(
                f"Sign takes +1 or -1, not {sign!r}. For both signs, write a Match for each."
            )
        if layout.copies > 1:
            raise SpecError(
                f"Sign needs two classes, and y has {layout.copies}. With more, a feature's "
                "residuals add up to 0 over the classes, so one sign for all would be Exact. Merge "
                "classes, or give one class's JointFeature a Box(0, None) or a Box(None, 0)."
            )
        closed, open_end = np.zeros(layout.size), np.full(layout.size, np.inf)
        return NumericBox(closed, open_end) if sign == 1 else NumericBox(-open_end, closed)
