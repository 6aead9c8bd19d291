"""Declare y a number, and read it as one."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._base.checks import check_number
from .._base.declaration import Declaration
from .._base.errors import DataError, SpecError
from .._data.reading import read_vector, real_numbers
from .._data.samples import Samples
from .base import Outcome
from .labels import Labels
from .normal import Normal


class Gaussian(Declaration):
    """A spec's outcome is a number. Each row's prediction is a normal distribution.

    Where no constraint says otherwise it is N(mean, scale^2). A `Match` is about the standardised
    u = (y - mean) / scale, and an `Expect` about y itself.

    Args:
        mean: None means that of the labelled rows.
        scale: None means twice their standard deviation.
    """

    def __init__(self, mean: float | None = None, scale: float | None = None) -> None:
        self.mean = mean
        self.scale = scale


def normal_of(declared: Gaussian, usual: Outcome | None) -> Normal:
    """`usual` has the figures that the declaration leaves open."""
    mean, scale = (getattr(usual, name, None) for name in ("mean", "scale"))
    mean = mean if declared.mean is None else declared.mean
    scale = scale if declared.scale is None else declared.scale
    if mean is None or scale is None:
        raise SpecError("Without labelled rows, state both figures: Gaussian(mean=..., scale=...).")
    scale = check_number(declared, "scale", scale, least=0, exclusive=True)
    return Normal(check_number(declared, "mean", mean), scale)


def with_numbers(samples: Samples, y: Any, declared: Gaussian) -> Samples:
    """The samples with y as their labels."""
    if y is None:
        raise DataError("Fitting requires y to be passed, but the target y is None. Pass numbers.")
    values = read_vector(y, samples.given.n_rows, "y")[samples.kept_rows]
    values = real_numbers(values, "For classes, use RobustClassifier or a spec with no outcome.")
    if declared.scale is None and not np.ptp(values):
        raise DataError(
            f"y is {values[0]:g} throughout (n_samples={len(values)}), so it has no scale. Pass "
            "rows that differ, or state one as Gaussian(scale=...)."
        )
    mean = float(np.average(values, weights=samples.weights))
    reach = float(np.ptp(values)) or 1.0  # so that no square overflows
    deviation = reach * np.average(((values - mean) / reach) ** 2, weights=samples.weights) ** 0.5
    outcome = normal_of(declared, Normal(mean, 2 * float(deviation)))
    return replace(samples, labels=Labels(outcome, (values - outcome.mean) / outcome.scale, values))
