"""Features made from others: the sum `a + b`, and the product `a * Label(k)` for one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from .._base.errors import SpecError
from .._base.records import record
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table
from .base import BaseFeature, BuiltInFeature, FittedFeature, fit_feature
from .linear import Linear
from .response import Label, LabelIndicator

_DEEPEST = 50  # terms in a sum before it is regrouped


class Joined(BuiltInFeature):
    """The result of `left + right`."""

    _by_chunks = True

    def __init__(self, left: BaseFeature, right: BaseFeature) -> None:
        self.left = left
        self.right = right

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.left!r} + {self.right!r}"

    def __add__(self, other: BaseFeature) -> BaseFeature:
        """A long sum is regrouped, or it would be too deep to copy or print."""
        rest, terms = super().__add__(other), list[BaseFeature]()
        while isinstance(rest, Joined):
            rest, terms = rest.left, [rest.right, *terms]
        return _balanced([rest, *terms]) if len(terms) > _DEEPEST else Joined(self, other)

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [*fit_feature(self.left, samples), *fit_feature(self.right, samples)]

    def _is_standardised(self) -> bool:
        return self.left._is_standardised() or self.right._is_standardised()


def _balanced(terms: list[BaseFeature]) -> BaseFeature:
    half = len(terms) // 2
    return Joined(_balanced(terms[:half]), _balanced(terms[half:])) if half else terms[0]


@record("class_columns")
@dataclass(frozen=True, eq=False)
class ClassColumns(FittedFeature):
    feature: FittedFeature
    position: int
    text: str
    crossed = False

    @property
    def from_user(self) -> bool:  # type: ignore[override]
        return self.feature.from_user

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        return {self.position: self.feature.values(table)}

    def names(self, width: int) -> Sequence[str]:
        return [f"{name} [y={self.text}]" for name in self.feature.names(width)]


class ForClass(BuiltInFeature):
    """The result of `feature * Label(k)`."""

    _by_chunks = True
    _reads_label = True

    def __init__(self, feature: BaseFeature, label: Label) -> None:
        self.feature = feature
        self.label = label

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        shown = f"({self.feature!r})" if isinstance(self.feature, Joined) else repr(self.feature)
        return f"{shown} * {self.label!r}"

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        label = cast(LabelIndicator, fit_feature(self.label, samples)[0])
        parts = fit_feature(self.feature, samples)
        if not all(part.crossed for part in parts):
            raise SpecError(
                f"{self.feature!r} depends on the label already. Only a feature of the rows alone "
                "can be taken among a class, or multiplied by a Label."
            )
        return [ClassColumns(part, label.position, label.text) for part in parts]

    def _is_standardised(self) -> bool:
        return self.feature._is_standardised()


def product(left: object, right: object) -> ForClass:
    feature, label = (left, right) if isinstance(right, Label) else (right, left)
    if not (isinstance(feature, BaseFeature) and isinstance(label, Label)):
        raise SpecError(
            f"* takes a feature and a Label, not {left!r} and {right!r}. For products of columns, "
            "use Moments(2, mixed=True) or Feature(fn)."
        )
    return ForClass(feature, label)


def has_bare_columns(feature: BaseFeature) -> bool:
    """Whether it has a `Linear` or `Moments` term that is not multiplied by a `Label`."""
    if isinstance(feature, Joined):
        return has_bare_columns(feature.left) or has_bare_columns(feature.right)
    return isinstance(feature, Linear)
