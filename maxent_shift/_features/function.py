"""A user's function of the rows as a feature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import SpecError
from .._base.records import UserObject
from .._data.samples import Samples
from .base import FittedFeature, UserColumns, as_names
from .built_in import BuiltInFeature


class Feature(BuiltInFeature):
    """Any function of x, used as it is and crossed with the label.

    Args:
        fn: `fn(X)` gives shape (n,) or (n, k). It gets rows in the type that you passed.
        column_names: A name for each of its columns, for reports.
    """

    def __init__(
        self, fn: Callable[[Any], Any], *, column_names: Sequence[str] | None = None
    ) -> None:
        self.fn = fn
        self.column_names = column_names

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        names = as_names(self.column_names)
        return [UserColumns(UserObject("feature", self.fn), function_title(self, self.fn), names)]


def function_title(owner: Any, function: Any) -> str:
    if not callable(function):
        raise SpecError(f"{type(owner).__name__} takes a function, not {type(function).__name__}.")
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "feature"
