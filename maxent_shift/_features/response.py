"""A numeric outcome itself, or its square."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.checks import check_count
from .._base.errors import SpecError
from .._base.records import record
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table
from .base import FittedFeature
from .built_in import LabelledFeature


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


class Response(LabelledFeature):
    """A `Gaussian` outcome to the power 1 or 2.

    In an `Expect` it is in y's own units, and in a `Match` standardised. A spec learns the spread
    of y from `Response(2)`; without it, every prediction has the prior's.
    """

    _by_chunks = True

    def __init__(self, power: int = 1) -> None:
        self.power = power

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        if samples.labels is None or samples.labels.are_classes:
            raise SpecError(
                "Response is for a numeric y. Declare Spec(..., outcome=Gaussian()), or for a "
                "class use Label(value)."
            )
        if (power := check_count(self, "power", self.power)) > 2:
            raise SpecError(f"Response: power must be 1 or 2, not {power}.")
        return [ResponsePower(power)]
