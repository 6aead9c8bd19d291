"""Features that depend on the label, and so are not crossed with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .._base.arrays import Floats, Matrix
from .._base.errors import SpecError, listed
from .._base.records import UserObject, record
from .._data.calling import row_values
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table
from .base import BaseFeature, FittedFeature, UserColumns, as_names, numbered
from .function import function_title


class LabelledFeature(BaseFeature):
    """The protocol has no place for a label, so these can neither offer it nor be overridden."""

    def fit(self, X: Any, sample_weight: Floats, X_target: Any) -> None:
        """Refused, since this feature depends on the label."""
        self._refuse()

    def values(self, X: Any) -> Any:
        """Refused, since this feature depends on the label."""
        self._refuse()

    def _through_protocol(self, samples: Samples) -> UserColumns:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise SpecError(
            f"{type(self).__name__} depends on the label, but fit, values and names are about the "
            "rows alone, so they cannot be called or overridden here. For a function of the rows "
            "and the label, put JointFeature(fn) in a Match or an Expect."
        )


@record("joint_columns")
@dataclass(frozen=True, eq=False)
class JointColumns(FittedFeature):
    function: UserObject
    title: str
    column_names: tuple[str, ...] | None
    crossed = False
    from_user = True

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        def for_label(label: Any) -> Matrix:
            what = f"The joint feature {self.title!r}, for label {label!r},"
            return row_values(lambda rows: self.function.value(rows, label), table, what)

        return {k: Numeric.plain(for_label(label)) for k, label in enumerate(classes.tolist())}

    def names(self, width: int) -> Sequence[str]:
        return numbered(self.title, self.column_names, width)


class JointFeature(LabelledFeature):
    """Any function of x and the label, not crossed.

    Args:
        fn: `fn(X, label)` gives shape (n,) or (n, k). It is called once for each class.
        column_names: A name for each of its columns, for reports.
    """

    def __init__(
        self, fn: Callable[[Any, Any], Any], *, column_names: Sequence[str] | None = None
    ) -> None:
        self.fn = fn
        self.column_names = column_names

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        names = as_names(self.column_names)
        return [
            JointColumns(UserObject("joint_feature", self.fn), function_title(self, self.fn), names)
        ]


@record("label_indicator")
@dataclass(frozen=True)
class LabelIndicator(FittedFeature):
    position: int
    text: str
    crossed = False

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        return {self.position: Numeric.ones(table.n_rows)}

    def names(self, width: int) -> Sequence[str]:
        return (f"P(y={self.text})",)


class Label(LabelledFeature):
    """1 where the label is `value`. Its mean is that class's prevalence."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        if samples.labels is None:
            raise SpecError("Label needs labels. Use features of the rows alone here.")
        classes = samples.labels.classes.tolist()
        if np.ndim(self.value) or self.value not in classes:
            raise SpecError(
                f"Label({self.value!r}) is not a class of y. Choose from {listed(classes, 20)}."
            )
        position = classes.index(self.value)
        return [LabelIndicator(position, str(classes[position]))]
