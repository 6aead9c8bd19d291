"""A stated mean among the rows of one class, as in `Expect(..., among=label)`.

That mean is a ratio of two moments, which is not linear in the probabilities. But it equals v just
when the mean of (f - v) 1{y} is 0, and that is linear. So the statement is rewritten that way.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.errors import SpecError
from .._base.records import record
from .._constraints.groups import Groups
from .._data.column import is_gap
from .._data.table import Table
from .._features.base import FittedFeature
from .._features.linear import EncodedColumns
from .._features.response import ClassColumns
from .._samples.numeric import Numeric
from .._sets.box import NumericBox
from .._sets.numeric import NumericSet
from .fitted import FittedConstraint


@record("excess_columns")
class ExcessColumns(FittedFeature):
    """For one class, the features less their stated means, or less each of their two bounds."""

    parts: tuple[ClassColumns, ...]
    widths: tuple[int, ...]
    groups: Groups
    marks: Floats  # by group, side and feature
    sides: tuple[str, ...]
    crossed = False

    @property
    def position(self) -> int:
        return self.parts[0].position

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        values = np.hstack([part.feature.values(table).dense() for part in self.parts])
        excess = values[:, None] - self.marks[self.groups.codes(table)]
        pairs = zip(self.parts, self.widths, strict=True)
        excess *= np.hstack([_recorded(table, part.feature, own) for part, own in pairs])[:, None]
        return {self.position: Numeric.plain(excess.reshape(table.n_rows, -1))}

    def names(self, width: int) -> Sequence[str]:
        pairs = zip(self.parts, self.widths, strict=True)
        names = [name for part, own in pairs for name in part.feature.names(own)]
        label = self.parts[0].text
        return [f"({name} - {side}) [y={label}]" for side in self.sides for name in names]


def _recorded(table: Table, feature: FittedFeature, width: int) -> Bools:
    """Which values count. The mean of a column is that of the rows where it is not blank."""
    if table.complete or not isinstance(feature, EncodedColumns):
        return np.ones((table.n_rows, width), dtype=bool)
    gaps = np.transpose([is_gap(table.column(name)) for name in feature.encoder.columns])
    return ~gaps[:, feature.encoder.origin]


def as_excess(
    fitted: FittedConstraint, within: NumericSet, value: Floats
) -> tuple[FittedConstraint, NumericSet]:
    """The linear constraint which says that these features' means lie in `value + within`."""
    if within.ends is None and not within.is_point:
        raise SpecError(
            "among= takes a value or a Box(lower, upper), since only those stay convex for a mean "
            "within a class. For another set, state the mean of feature * Label(label)."
        )
    assert fitted.groups is not None
    shape = (len(fitted.groups.names), -1)
    lower, upper = (np.reshape(value + end, shape) for end in within.ends or (0, 0))
    is_equal = lower == upper
    # Each side has its mark, and the least and the most that the excess over that may be.
    sides: dict[str, Any] = {
        "value" if is_equal.all() else "lower": (lower, 0.0, np.where(is_equal, 0.0, np.inf)),
        "upper": (np.where(is_equal, np.inf, upper), -np.inf, 0.0),
    }
    sides = {name: side for name, side in sides.items() if np.isfinite(side[0]).any()} or sides
    marks, least, most = np.stack([np.broadcast_arrays(*side) for side in sides.values()], axis=2)
    is_open, parts = np.isinf(marks), fitted.features
    marks[is_open], least[is_open], most[is_open] = 0.0, -np.inf, np.inf
    box = NumericBox(least.ravel(), most.ravel())
    excess = ExcessColumns(cast(Any, parts), fitted.widths, fitted.groups, marks, tuple(sides))
    return replace(fitted, features=(excess,), widths=(marks[0].size,)), box


def excess_in(fitted: FittedConstraint) -> ExcessColumns | None:
    return first if isinstance(first := fitted.features[0], ExcessColumns) else None
