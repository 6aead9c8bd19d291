"""Features of y alone: `Label` for one class, and `Response` for a number or its square."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.checks import check_count
from .._base.errors import SpecError, listed
from .._base.records import record
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table
from .base import BuiltInFeature, FittedFeature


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


class Label(BuiltInFeature):
    """1 where the label is `value`. Its mean is that class's prevalence."""

    _by_chunks = True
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


@record("response_power")
@dataclass(frozen=True)
class ResponsePower(FittedFeature):
    power: int
    crossed = False

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        return {self.power: Numeric.ones(table.n_rows)}

    def names(self, width: int) -> Sequence[str]:
        return ("u^2" if self.power == 2 else "u",)

    def stated_names(self, width: int) -> Sequence[str]:
        return ("y^2" if self.power == 2 else "y",)


class Response(BuiltInFeature):
    """A `Gaussian` outcome to the power 1 or 2.

    In an `Expect` it is in y's own units, and in a `Match` standardised. A spec learns the spread
    of y from `Response(2)`; without it, every prediction has the prior's.
    """

    _by_chunks = True
    _reads_label = True

    def __init__(self, power: int = 1) -> None:
        self.power = power

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        if samples.labels is None or samples.labels.are_classes:
            raise SpecError(
                "Response is for a numeric y. Declare Spec(..., outcome=Gaussian()), or for a "
                "class use Label(value)."
            )
        if (power := check_count(self, "power", self.power)) > 2:
            raise SpecError(f"Response: power must be 1 or 2, not {power}.")
        return [ResponsePower(power)]
