"""Features that read y: `Label` for a class, `feature * Label(k)`, and `Response` for a number."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from .._base.checks import check_count
from .._base.errors import SpecError, listed
from .._base.records import record
from .._data.table import Table
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .base import BaseFeature, BuiltInFeature, FittedFeature, Joined, fit_feature, is_standardised


@record("label_indicator", eq=True)
class LabelIndicator(FittedFeature):
    position: int
    text: str
    crossed = False

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        return {self.position: Numeric.ones(table.n_rows)}

    def names(self, width: int) -> Sequence[str]:
        return (f"P(y={self.text})",)


class Label(BuiltInFeature):
    """1 where the label is `value`. Its mean is that class's prevalence.

    Examples:
        >>> constraint = ms.Expect(ms.Label("sick"), value=0.45)
    """

    _reads_label = True

    def __init__(self, value: Any) -> None:
        self.value = value

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        if samples.labels is None:
            raise SpecError("Label needs labels. Use features of the rows alone here.")
        classes = samples.labels.classes_for("Label", "Use Response().").tolist()
        if np.ndim(self.value) or self.value not in classes:
            raise SpecError(
                f"Label({self.value!r}) is not a class of y. Choose from {listed(classes, 20)}."
            )
        position = classes.index(self.value)
        return [LabelIndicator(position, str(classes[position]))]


@record("class_columns")
class ClassColumns(FittedFeature):
    """A feature's columns for the class at `position`, named `text`, and 0 for other classes."""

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
        return is_standardised(self.feature)


def product(left: object, right: object) -> ForClass:
    feature, label = (left, right) if isinstance(right, Label) else (right, left)
    if not (isinstance(feature, BaseFeature) and isinstance(label, Label)):
        raise SpecError(
            f"* takes a feature and a Label, not {left!r} and {right!r}. For products of columns, "
            "use Moments(2, mixed=True) or Feature(fn)."
        )
    return ForClass(feature, label)


@record("response_power", eq=True)
class ResponsePower(FittedFeature):
    """A number's powers 0, 1 and 2 take the places that classes otherwise have."""

    power: int
    symbol: str = "u"  # what the outcome calls y in a Match, where it may be standardised
    crossed = False

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        return {self.power: Numeric.ones(table.n_rows)}

    def names(self, width: int) -> Sequence[str]:
        return (self.symbol + "^2" * (self.power == 2),)

    def stated_names(self, width: int) -> Sequence[str]:
        return ("y^2" if self.power == 2 else "y",)


class Response(BuiltInFeature):
    """A numeric y, or for a `Gaussian` outcome also its square.

    In an `Expect` it is in y's own units, and a `Gaussian`'s `Match` standardises it. Matching
    `Response(2)` learns y's spread; without it, every prediction has the prior's.

    Examples:
        >>> higher = regressor.given(ms.Expect(ms.Response(), value=130), X_target=X_target)
        >>> print(f"{higher.predict(X_target).mean():.1f}")
        130.0
    """

    _reads_label = True

    def __init__(self, power: int = 1) -> None:
        self.power = power

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        if samples.labels is None:
            raise SpecError("Response needs y. Use features of the rows alone here.")
        remedy = "Declare Spec(..., outcome=Gaussian()), or for a class use Label(value)."
        outcome = samples.labels.outcome.number_for("Response", remedy)
        if (power := check_count(self, "power", self.power)) >= len(outcome.names):
            allowed = " or ".join(map(str, range(1, len(outcome.names))))
            raise SpecError(f"Response: for {outcome.kind}, power must be {allowed}, not {power}.")
        return [ResponsePower(power, outcome.names[1])]
