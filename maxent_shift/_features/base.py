"""Feature functions f(x, y): the statistics that a constraint is about."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._base.arrays import Floats, Matrix, Name
from .._base.declaration import Declaration
from .._base.errors import SpecError, listed
from .._base.records import UserObject, record
from .._data.calling import call_user, row_values
from .._data.encoder import Encoder
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table


class FittedFeature:
    """What a feature fits: a record that gives values for any rows.

    A crossed feature gives phi(x), and the compiler crosses it with the label. Any other gives
    f(x, y) for each class where that is not 0.
    """

    crossed: ClassVar[bool] = True
    from_user: ClassVar[bool] = False  # so its values are checked for depending on other rows

    def values(self, table: Table) -> Numeric:
        raise NotImplementedError

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        raise NotImplementedError

    def names(self, width: int) -> Sequence[str]:
        raise NotImplementedError


class BaseFeature(Declaration):
    """Base of features. `a + b` joins two.

    A feature of your own implements `values`, and `fit` if it learns from the rows. It is a
    function of x alone, and is crossed with the label.
    """

    def fit(self, X: Any, sample_weight: Floats, X_target: Any) -> None:
        """Learn whatever `values` needs, and keep it on `self`. It is called on a copy."""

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

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        """Built-in features override this, and work on checked columns."""
        feature, name = copy.deepcopy(self), type(self).__name__
        target = None if samples.target is None else samples.target.native
        call_user(feature.fit, f"{name}.fit", samples.source.native, samples.weights, target)
        names = _as_names(call_user(feature.names, f"{name}.names"))
        return [UserColumns(UserObject("feature", feature), name, names)]

    def _is_standardised(self) -> bool:
        return False


def fit_feature(feature: BaseFeature, samples: Samples) -> tuple[FittedFeature, ...]:
    """The records that give the feature's values. The declaration is left as it was."""
    return tuple(feature._fit(samples))


def is_standardised(feature: BaseFeature) -> bool:
    """Whether its values are in units that the samples decide."""
    return feature._is_standardised()


class Joined(BaseFeature):
    """The result of `left + right`."""

    def __init__(self, left: BaseFeature, right: BaseFeature) -> None:
        self.left = left
        self.right = right

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.left!r} + {self.right!r}"

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        return self.left._fit(samples) + self.right._fit(samples)

    def _is_standardised(self) -> bool:
        return self.left._is_standardised() or self.right._is_standardised()


@record("constant_column")
@dataclass(frozen=True)
class ConstantColumn(FittedFeature):
    def values(self, table: Table) -> Numeric:
        return Numeric.ones(table.n_rows)

    def names(self, width: int) -> Sequence[str]:
        return ("intercept",)


class Intercept(BaseFeature):
    """The constant 1. Its moment is the share of a class."""

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        return [ConstantColumn()]


@record("encoded_columns")
@dataclass(frozen=True, eq=False)
class EncodedColumns(FittedFeature):
    encoder: Encoder

    def values(self, table: Table) -> Numeric:
        return self.encoder.encode(table)

    def names(self, width: int) -> Sequence[str]:
        return self.encoder.names


class Linear(BaseFeature):
    """Numeric columns as they are, and categories one-hot. Missing cells are filled.

    Args:
        columns: Names or positions; None means all.
        scale: Standardise numbers on the source and target rows together, and drop constant
            columns.
    """

    def __init__(self, columns: Sequence[Name] | Name | None = None, *, scale: bool = True) -> None:
        self.columns = columns
        self.scale = scale

    def _encoder(self, samples: Samples) -> Encoder:
        names = samples.source.resolve(self.columns, type(self).__name__)
        return samples.encoder(names, scale=bool(self.scale))

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        return [EncodedColumns(self._encoder(samples))]

    def _is_standardised(self) -> bool:
        return bool(self.scale)


def numbered(title: str, given: Sequence[str] | None, width: int) -> Sequence[str]:
    """Names for a function's columns."""
    if given is None:
        return (title,) if width == 1 else tuple(f"{title}[{i}]" for i in range(width))
    if len(given) != width:
        raise SpecError(f"{title} has {len(given)} names for {width} columns. Give one for each.")
    return given


def _as_names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _title(owner: Any, function: Any) -> str:
    if not callable(function):
        raise SpecError(f"{type(owner).__name__} takes a function, not {type(function).__name__}.")
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "feature"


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


class Feature(BaseFeature):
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

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        names = _as_names(self.column_names)
        return [UserColumns(UserObject("feature", self.fn), _title(self, self.fn), names)]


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


class JointFeature(BaseFeature):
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
        names = _as_names(self.column_names)
        return [JointColumns(UserObject("joint_feature", self.fn), _title(self, self.fn), names)]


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


class Label(BaseFeature):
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
