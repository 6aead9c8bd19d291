"""Feature functions f(x, y): the statistics that a constraint is about."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._base.arrays import Floats
from .._base.declaration import Declaration, runs_by_chunks, shortcut
from .._base.errors import SpecError
from .._base.records import record
from .._base.user_objects import UserObject
from .._data.calling import call_hook, call_user, row_values
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table

MOST_CELLS = 500_000_000  # 4 GB of float64: the most that a feature may build


class FittedFeature:
    """What a feature fits: a record that gives values for any rows.

    A crossed feature gives phi(x), and the compiler crosses it with the label. Any other gives
    f(x, y) for each class where that is not 0.
    """

    crossed: ClassVar[bool] = True
    from_user: ClassVar[bool] = False  # so its values are checked for depending on other rows
    may_be_flat: ClassVar[bool] = False  # if it barely varies, that is no fault of its units
    usual_ridge: ClassVar[float] = 1.0  # beside a standardised column's, in a learned model

    def values(self, table: Table) -> Numeric:
        raise NotImplementedError

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        raise NotImplementedError

    def names(self, width: int) -> Sequence[str]:
        raise NotImplementedError

    def stated_names(self, width: int) -> Sequence[str]:
        """The same in an `Expect`."""
        return self.names(width)


class BaseFeature(Declaration):
    """Base of features. `a + b` joins two, and `a * Label(k)` is a for class k and 0 for others.

    A feature of your own implements `values`, and `fit` if it learns from the rows. It is a
    function of x alone, and is crossed with the label. A subclass of a built-in feature may
    override any of the three methods.
    """

    _protocol = ("fit", "values", "names")
    _shortcut = "_fit"

    def fit(
        self, X: Any, sample_weight: Floats, X_target: Any, *, target_weight: Any = None
    ) -> None:
        """Learn whatever `values` needs, and keep it on `self`. It is called on a copy.

        `target_weight` is passed only where target rows have unequal weights, and an override may
        leave it out.
        """

    def values(self, X: Any) -> Any:
        """phi(x) for each row: shape (n,) or (n, k), dense or sparse."""
        raise SpecError(f"{type(self).__name__} must implement values(X) to be a feature.")

    def names(self) -> Sequence[str] | None:
        """A name for each column of `values`. By default they are numbered."""
        return None

    def __add__(self, other: BaseFeature) -> BaseFeature:
        from .built_in import Joined

        if not isinstance(other, BaseFeature):
            raise SpecError(
                f"Only features can be joined with +, not {other!r}. Wrap a function in "
                "Feature(fn), and a transformer in Transformed(transformer)."
            )
        return Joined(self, other)

    def __mul__(self, other: BaseFeature) -> BaseFeature:
        from .one_class import product

        return product(self, other)

    __rmul__ = __mul__

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        return [self._through_protocol(samples)]

    def _through_protocol(self, samples: Samples) -> UserColumns:
        feature, name = copy.deepcopy(self), type(self).__name__
        if not runs_by_chunks(feature):  # or it has nothing to learn
            call_hook(feature.fit, f"{name}.fit", samples)
        names = as_names(call_user(feature.names, f"{name}.names"))
        return UserColumns(UserObject("feature", feature), name, names)

    def _is_standardised(self) -> bool:
        return False


def fit_feature(feature: BaseFeature, samples: Samples) -> tuple[FittedFeature, ...]:
    """The records that give the feature's values. The declaration is left as it was."""
    if not runs_by_chunks(feature):
        remedy = "Fit it to some rows in memory with its fit method, and use Feature(it.values)."
        samples.require_memory(repr(feature), remedy * hasattr(feature, "_fit_parts"))
    return tuple(shortcut(feature)(samples))


def is_standardised(feature: BaseFeature) -> bool:
    """Whether its values are in units that the samples decide."""
    return feature._is_standardised()


def numbered(title: str, given: Sequence[str] | None, width: int) -> Sequence[str]:
    """Names for a function's columns."""
    if given is None:
        return (title,) if width == 1 else tuple(f"{title}[{i}]" for i in range(width))
    if len(given) != width:
        raise SpecError(f"{title} has {len(given)} names for {width} columns. Give one for each.")
    return given


def as_names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not np.iterable(names):
        raise SpecError(f"A feature's names must be a list, one for each column, not {names!r}.")
    return (names,) if isinstance(names, str) else tuple(map(str, names))


@record("user_columns")
@dataclass(frozen=True, eq=False)
class UserColumns(FittedFeature):
    source: UserObject  # a function of the rows, or a fitted feature of the user's class
    title: str
    column_names: tuple[str, ...] | None
    from_user = True

    def values(self, table: Table) -> Numeric:
        source = self.source.value
        function = source.values if isinstance(source, BaseFeature) else source
        return Numeric.plain(row_values(function, table, f"The feature function {self.title!r}"))

    def names(self, width: int) -> Sequence[str]:
        return numbered(self.title, self.column_names, width)
