"""What a set needs to know of its constraint."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import SpecError
from .labelled import Keys, by_label, is_labelled


@dataclass(frozen=True)
class Layout:
    """A constraint's entries, which run group by group."""

    size: int
    groups: tuple[str, ...]  # their names; without `by` there is one
    unit: Floats  # the typical size of each entry
    standard_error: Callable[[], Floats] | None  # an upper bound; only a Match has one
    copies: int = 1  # of a feature of x alone, once it is crossed with the label
    ordered: bool = True  # whether the groups' sequence means something
    keys: Callable[[], Keys] | None = None

    @classmethod
    def of(cls, residual: Any) -> Layout:
        """That of the constraint whose whole residual this expression is, or else a plain one."""
        from .variables import Residual

        for variable in residual.variables():
            if isinstance(variable, Residual) and variable.size == residual.size:
                return variable.layout
        return cls(residual.size, ("",), np.ones(residual.size), None)

    def per_entry(self, values: Any, what: str, missing: float = math.nan) -> Floats:
        """One number, or one for each entry, as a vector. None stands for `missing`."""
        if is_labelled(values):
            values = by_label(values, self.keys() if self.keys else Keys(), what)
        try:
            cells = np.array(values, dtype=object)
            array = np.array([missing if v is None else v for v in cells.flat], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise SpecError(f"{what} must be a number or an array of numbers: {error}") from error
        if np.isnan(array).any():
            raise SpecError(f"{what} holds NaN or None. Give numbers.")
        if len(array) not in (1, self.size):
            raise SpecError(
                f"{what} has {len(array)} entries, but the constraint has {self.size} moments. "
                "Give one number, or one for each."
            )
        if len(self.groups) > 1 and cells.squeeze().ndim > 1 and len(cells) != len(self.groups):
            raise SpecError(f"{what} has shape {cells.shape}. Give one row for each group.")
        return np.broadcast_to(array, self.size).copy()
