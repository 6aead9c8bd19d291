"""Read a labelled sample on Dask. Each chunk gives a digest of y, and those decide the outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import DataError
from .._dask.reading import read_chunked
from .._samples.samples import Samples
from .base import Outcome
from .gaussian import Gaussian, centre_and_spread, checked_numbers, normal_for
from .labels import Labels, coded, read_labels


def read_chunked_source(
    X: Any, y: Any, sample_weight: Any, design_weight: Any, outcome: Gaussian | None, known: Any
) -> Samples:
    """`known` are the classes, if the user lists them."""
    if y is None:
        raise DataError("Fitting requires y to be passed, but the target y is None. Pass labels.")
    reader = _ClassReader(known) if outcome is None else _NumberReader(outcome)
    weights = {"frequencies": sample_weight, "survey_weights": design_weight}
    few, schema, found = read_chunked(X, "X", y=y, labels=reader, **weights)
    labels = Labels(found, few.labels)
    return Samples(few.table, few.weights, labels, None, schema, few.table, None, (), few.design)


@dataclass(frozen=True, eq=False)
class _ClassReader:
    known: np.ndarray | None

    def digest(self, y: np.ndarray, weights: Floats) -> tuple[np.ndarray, Floats]:
        classes = coded(y)[0]
        return classes, np.ones(len(classes))

    def outcome(self, y: np.ndarray, weights: Floats) -> Outcome:
        return read_labels(y, None, known=self.known).outcome

    def codes(self, outcome: Any, y: np.ndarray) -> np.ndarray:
        return read_labels(y, len(y), known=outcome.classes).codes


@dataclass(frozen=True, eq=False)
class _NumberReader:
    declared: Gaussian

    def digest(self, y: np.ndarray, weights: Floats) -> tuple[np.ndarray, Floats]:
        """Two values with the same mean and deviation."""
        values = checked_numbers(y)
        mean, deviation = centre_and_spread(values, weights) if np.ptp(values) else (values[0], 0)
        return np.array([mean - deviation, mean + deviation]), np.full(2, weights.sum() / 2)

    def outcome(self, y: np.ndarray, weights: Floats) -> Outcome:
        return normal_for(self.declared, y, weights)

    def codes(self, outcome: Any, y: np.ndarray) -> np.ndarray:
        return (checked_numbers(y) - outcome.mean) / outcome.scale
