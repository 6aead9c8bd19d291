"""A user's function as a feature: of the rows, or of the rows and the label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Matrix
from .._base.checks import check_function
from .._base.records import record
from .._base.user_objects import UserObject
from .._data.calling import row_values
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table
from .base import BuiltInFeature, FittedFeature, UserColumns, as_names, numbered


class Feature(BuiltInFeature):
    """Any function of x, used as it is and crossed with the label.

    Args:
        fn: `fn(X)` gives shape (n,) or (n, k). It gets rows in the type that you passed.
        column_names: A name for each of its columns, for reports.
    """

    _by_chunks = True

    def __init__(
        self, fn: Callable[[Any], Any], *, column_names: Sequence[str] | None = None
    ) -> None:
        self.fn = fn
        self.column_names = column_names

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        names = as_names(self.column_names)
        return [UserColumns(UserObject("feature", self.fn), _title(self), names)]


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


class JointFeature(BuiltInFeature):
    """Any function of x and the label, not crossed.

    Args:
        fn: `fn(X, label)` gives shape (n,) or (n, k). It is called once for each class.
        column_names: A name for each of its columns, for reports.
    """

    _by_chunks = True
    _reads_label = True

    def __init__(
        self, fn: Callable[[Any, Any], Any], *, column_names: Sequence[str] | None = None
    ) -> None:
        self.fn = fn
        self.column_names = column_names

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        if samples.labels is not None:
            samples.labels.classes_for("JointFeature", "Use Feature(fn), or Response with where=.")
        names = as_names(self.column_names)
        return [JointColumns(UserObject("joint_feature", self.fn), _title(self), names)]


def _title(feature: Feature | JointFeature) -> str:
    name = getattr(check_function(feature), "__name__", "")
    return name if name.isidentifier() else "feature"
