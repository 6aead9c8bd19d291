"""Declare y a number, and read it as one."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.declaration import Declaration
from .._base.errors import DataError, SpecError
from .._data.reading import read_vector, real_numbers
from .._samples.samples import Samples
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
    values = checked_numbers(read_vector(y, samples.given.n_rows, "y")[samples.kept_rows])
    outcome = normal_for(declared, values, samples.weights)
    return replace(samples, labels=Labels(outcome, (values - outcome.mean) / outcome.scale, values))


def checked_numbers(y: np.ndarray) -> Floats:
    return real_numbers(y, "For classes, use RobustClassifier or a spec with no outcome.")


def normal_for(declared: Gaussian, values: Floats, weights: Floats) -> Normal:
    """The outcome, with these values' figures where the declaration leaves them open."""
    if declared.scale is None and not np.ptp(values):
        raise DataError(
            f"y is {values[0]:g} throughout{' (n_samples=1)' * (len(values) == 1)}, so it has no "
            "scale. Pass rows that differ, or state one as Gaussian(scale=...)."
        )
    mean, deviation = centre_and_spread(values, weights)
    return normal_of(declared, Normal(mean, 2 * deviation))


def centre_and_spread(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    reach = float(np.ptp(values)) or 1.0  # so that no square overflows
    return mean, reach * float(np.average(((values - mean) / reach) ** 2, weights=weights)) ** 0.5
