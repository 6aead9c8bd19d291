"""What a feature is, and how one is fitted.

A feature is the statistic f(x, y) that a constraint is about. Every one has the methods `fit`,
`values` and `names`, and a new one needs no more. `fit_feature` turns it into `FittedFeature`
records, which are all that the rest of the package sees.

Such a record usually calls the feature's `values`, so a saved file needs the feature's code. A
`BuiltInFeature` avoids that: it fits records of plain arrays, and its three methods evaluate them.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats
from .._base.declaration import Declaration, inherits
from .._base.errors import SpecError
from .._base.records import UserObject, record
from .._data.chunks import refusing_as
from .._data.table import Table
from .._data.untidy import check_new_rows
from .._samples.numeric import Numeric
from .._samples.reading import read_samples
from .._samples.samples import Samples
from .._user_code.calling import call_hook, call_user, row_values

MOST_CELLS = 500_000_000  # 4 GB of float64: the most that a feature may build
_LONGEST_CHAIN = 50
_ON_A_SUBSAMPLE = "Fit it to some rows in memory with its fit method, and use Feature(it.values)."


class FittedFeature:
    """A record that gives a feature's columns for any rows.

    Most depend on x alone and implement `values`. They are `crossed`: the compiler makes a copy of
    their columns for each class. The others implement `values_by_class`, which gives f(x, y) under
    the position of each class for which it is not 0.
    """

    crossed: ClassVar[bool] = True
    from_user: ClassVar[bool] = False  # if so, check that a row's value ignores the other rows
    may_be_flat: ClassVar[bool] = False  # if so, a nearly constant column is not an error
    usual_ridge: ClassVar[float] = 1.0  # its penalty in `Learned`; a standardised column's is 1

    def values(self, table: Table) -> Numeric:
        raise NotImplementedError

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        raise NotImplementedError

    def names(self, width: int) -> Sequence[str]:
        raise NotImplementedError

    def stated_names(self, width: int) -> Sequence[str]:
        """The columns' names in an `Expect`, where y keeps its own units."""
        return self.names(width)


class BaseFeature(Declaration):
    """Base of features. `a + b` joins two, and `a * Label(k)` is a for class k and 0 for others.

    A feature of your own implements `values`, and `fit` if it learns from the rows. It is a
    function of x alone, and is crossed with the label. A subclass of a built-in feature may
    override any of the three methods.

    Examples:
        >>> class LogAge(ms.BaseFeature):
        ...     def values(self, X):
        ...         return np.log(X["age"])
    """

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
        if not isinstance(other, BaseFeature):
            raise SpecError(
                f"Only features can be joined with +, not {other!r}. Wrap a function in "
                "Feature(fn), and a transformer in Transformed(transformer)."
            )
        return Joined(self, other)

    def __mul__(self, other: BaseFeature) -> BaseFeature:
        from .response import product  # that module imports this one

        return product(self, other)

    __rmul__ = __mul__

    def _is_standardised(self) -> bool:
        return False


class BuiltInFeature(BaseFeature):
    """A feature whose `fit`, `values` and `names` all follow from the records of `_fit_parts`."""

    _reads_label: ClassVar[bool] = False  # if so, it refuses `fit` and `values`, which have no y
    _names: tuple[str, ...] | None = None  # set by `fit`

    def fit(
        self, X: Any, sample_weight: Floats | None, X_target: Any, *, target_weight: Any = None
    ) -> None:
        """Fit as `compile` would. `sample_weight` and `X_target` may be None."""
        if self._reads_label:
            raise _refusal(type(self).__name__)
        # With a design weight given, sample_weight is taken as it is, even if it is fractional.
        weights = {"design_weight": 1, "target_weight": target_weight}
        samples = read_samples(X, None, sample_weight, X_target, read_y=None, **weights)
        parts, first = self._fit_parts(samples), samples.source.example.take(slice(3))
        if not all(part.crossed for part in parts):
            raise _refusal(repr(self))
        names = tuple(name for part in parts for name in part.names(part.values(first).width))
        self._parts, self._names = parts, names
        self._schema, self._levels = samples.schema, samples.encoded_levels()

    def values(self, X: Any) -> Any:
        """The columns that `compile` uses. Before `fit`, they are fitted to these rows alone.

        They are sparse if they are stored so and need no centring.
        """
        fitted = self
        if self._names is None:
            fitted = copy.copy(self)
            BuiltInFeature.fit(fitted, X, None, None)  # an override might call `values`
        table = check_new_rows(fitted._schema.read(X, "X"), fitted._levels.items())
        parts = [part.values(table) for part in fitted._parts]
        sparse = [part for part in parts if part.is_sparse]
        if sparse and not any(part.offset.any() for part in sparse):
            return sp.hstack([p.uncentred() if p.is_sparse else p.dense() for p in parts], "csr")
        return np.hstack([part.dense() for part in parts])

    def names(self) -> Sequence[str] | None:
        """A name for each column of `values`, or None before `fit`."""
        return None if self._names is None else list(self._names)

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        """Check the arguments, and give the records whose columns, side by side, are its own."""
        raise NotImplementedError


class Joined(BuiltInFeature):
    """The result of `left + right`."""

    def __init__(self, left: BaseFeature, right: BaseFeature) -> None:
        self.left = left
        self.right = right

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return " + ".join(map(repr, terms_of(self)))

    def __add__(self, other: BaseFeature) -> BaseFeature:
        """A long sum becomes a balanced tree, since `clone` would recurse too deep in a chain."""
        chain = total = super().__add__(other)
        length = 0
        while isinstance(chain, Joined):
            chain, length = chain.left, length + 1
        return _balanced(terms_of(total)) if length > _LONGEST_CHAIN else total

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [part for term in terms_of(self) for part in fit_feature(term, samples)]


def terms_of(feature: BaseFeature) -> list[BaseFeature]:
    """The terms of a sum in order, or else the feature alone."""
    if isinstance(feature, Joined):
        return terms_of(feature.left) + terms_of(feature.right)
    return [feature]


def _balanced(terms: list[BaseFeature]) -> BaseFeature:
    half = len(terms) // 2
    return Joined(_balanced(terms[:half]), _balanced(terms[half:])) if half else terms[0]


def _refusal(feature: str) -> SpecError:
    return SpecError(
        f"{feature} depends on the label, but fit, values and names are about the rows alone, "
        "so they cannot be called or overridden here. For a function of the rows and the label, "
        "put JointFeature(fn) in a Match or an Expect."
    )


def fit_feature(feature: BaseFeature, samples: Samples) -> tuple[FittedFeature, ...]:
    """The records that give the feature's values. The declaration is left as it was."""
    reads_label = isinstance(feature, BuiltInFeature) and feature._reads_label
    with refusing_as(feature, "" if reads_label else _ON_A_SUBSAMPLE):
        if inherits(feature, BuiltInFeature, "fit", "values", "names"):  # an override must count
            return tuple(feature._fit_parts(samples))
        return (_fit_users_own(feature, samples),)


def _fit_users_own(feature: BaseFeature, samples: Samples) -> UserColumns:
    """Fit a copy of a feature that has methods of the user's, and wrap it as a record."""
    fitted, title = copy.deepcopy(feature), type(feature).__name__
    if isinstance(feature, BuiltInFeature) and feature._reads_label:
        raise _refusal(title)
    if not inherits(feature, BaseFeature, "fit"):
        call_hook(fitted.fit, f"{title}.fit", samples)
    names = as_names(call_user(fitted.names, f"{title}.names"))
    columns = UserColumns(UserObject("feature", fitted), title, names)
    # A built-in's names no longer fit if an override of `values` adds or drops columns.
    inherited = names if inherits(fitted, BuiltInFeature, "names") else None
    if inherited is not None and columns.values(samples.source.example).width != len(inherited):
        return replace(columns, column_names=None)
    return columns


def is_standardised(feature: BaseFeature) -> bool:
    """Whether its values are in units that the samples decide."""
    return any(term._is_standardised() for term in terms_of(feature))


def numbered(title: str, given: Sequence[str] | None, width: int) -> Sequence[str]:
    """The names given for a function's columns, or else its title with each one's number."""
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
class UserColumns(FittedFeature):
    """Columns that the user's own code computes."""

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
