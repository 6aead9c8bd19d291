"""For a number, the learners give a mean with the base's variance. This gives it their own."""

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.records import record
from .._data.table import Table
from .._outcomes.base import Outcome
from .training import LearnedModel, Training

_LEAST_VARIANCE = 1e-7  # of the base's. With less, an exact fit would drown in rounding error


@record("with_noise")
@dataclass(frozen=True, eq=False)
class WithNoise(LearnedModel):
    model: LearnedModel
    variance: float

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        return self.sharpened(self.model.margins(table, outcome))

    def sharpened(self, margins: Floats) -> Floats:
        return (margins + np.array([[0], [(self.variance - 1) / 2]])) / self.variance


def with_noise(
    model: LearnedModel, out_of_fold: Floats, training: Training
) -> tuple[WithNoise, Floats]:
    """The variance is the mean squared error out of fold."""
    error = np.average((out_of_fold[0] - training.labels) ** 2, weights=training.weights)
    noisy = WithNoise(model, max(float(error), _LEAST_VARIANCE))
    return noisy, noisy.sharpened(out_of_fold)
