"""Read y as the user passed it, for any outcome."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._base.arrays import Ints
from .._base.errors import DataError, listed
from .._dask.reading import read_chunked
from .._data.chunks import is_dask
from .._data.column import is_missing
from .._data.reading import read_vector
from .._samples.reading import read_source
from .._samples.samples import Samples
from .base import BaseOutcome, Labels

_NO_Y = "Fitting requires y to be passed, but the target y is None. Pass one value for each row."


def values_of_y(y: Any, n_rows: int, kept: Ints | None = None) -> np.ndarray:
    if y is None:
        raise DataError(_NO_Y)
    values = read_vector(y, n_rows, "y")
    return values if kept is None else values[kept]


def with_y(samples: Samples, y: Any, declared: BaseOutcome) -> Samples:
    values = values_of_y(y, samples.given.n_rows, samples.kept)
    labels = declared.read(values, samples.weights)
    labels.outcome.check_sample(labels.codes)
    return replace(samples, labels=labels)


def read_labelled(
    X: Any, y: Any, sample_weight: Any, design_weight: Any, declared: BaseOutcome
) -> Samples:
    if not is_dask(X):
        return with_y(read_source(X, y, sample_weight, design_weight, None), y, declared)
    if y is None:
        raise DataError(_NO_Y)
    weights = {"frequencies": sample_weight, "survey_weights": design_weight}
    few, schema, found = read_chunked(X, "X", y=y, labels=declared, **weights)
    few.table.drawn().reduce(lambda chunk: found.check_sample(chunk.labels))
    labels = Labels(found, few.labels)
    return Samples(few.table, few.weights, labels, None, schema, few.table, None, (), few.design)


def coded(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    """The sorted classes among some labels, and each label's place there."""
    kind = values.dtype.kind
    if kind == "c":
        raise DataError("Complex data not supported in y. Pass class labels.")
    missing = sum(map(is_missing, values.tolist())) if kind == "O" else (values != values).sum()
    if missing:
        raise DataError(
            f"y has {missing} missing labels (NaN or None). "
            "Drop those rows, or pass them as X_target."
        )
    try:
        classes, codes = _code(values)
    except TypeError as error:
        raise DataError(
            "Unknown label type: y mixes types, such as text and numbers. Give it one type."
        ) from error
    reals = np.array([c for c in classes.tolist() if isinstance(c, float)])
    if np.isinf(reals).any():
        raise DataError("y has infinite values. Pass class labels.")
    if (reals != np.round(reals)).any():
        raise DataError(
            f"Unknown label type: y is continuous (such as {listed(classes, 3)}). "
            "Cut it into classes, or use RobustRegressor or outcome=Gaussian()."
        )
    return classes, codes


def _code(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    if values.dtype.kind == "O":
        cells = values.tolist()
        position = {label: code for code, label in enumerate(sorted(set(cells)))}
        codes = np.fromiter(map(position.__getitem__, cells), dtype=np.intp, count=len(cells))
        classes = np.array(list(position))
        return (classes.astype(object) if classes.dtype.kind == "U" else classes), codes
    # The first rows nearly always show every class, which saves sorting them all.
    classes = np.unique(values[:4096])
    two = len(classes) == 2
    codes = (values == classes[1]).astype(np.intp) if two else np.searchsorted(classes, values)
    if (classes.take(codes, mode="clip") != values).any():
        return np.unique(values, return_inverse=True)
    return classes, codes
