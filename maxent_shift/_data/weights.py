"""Weights of rows. A frequency counts rows, and a survey weight has no scale of its own."""

from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import DataError, warn
from .reading import read_vector


def read_weights(given: Any, n_rows: int, what: str = "sample_weight", rows: str = "X") -> Floats:
    """Check the weights of some rows; None means one for each."""
    if given is None:
        return np.ones(n_rows)
    if isinstance(given, int | float | np.number):
        given = np.full(n_rows, given)
    values = read_vector(given, n_rows, what, rows)
    try:
        weights = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must hold numbers: {error}") from error
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise DataError(f"{what} has missing, infinite or negative values. Fix or drop them.")
    if not weights.any():
        raise DataError(f"Every {what} is zero. Give some rows a positive weight.")
    return weights


def read_survey_weights(given: Any, counts: Floats, what: str, rows: str = "X") -> Floats:
    """Scaled so that, each taken `counts` times, they add up to Kish's effective sample size."""
    weights = read_weights(given, len(counts), what, rows) * (counts > 0)
    if not weights.any():
        raise DataError(f"Every row has a {what} or a sample_weight of zero. Give some both.")
    weights /= weights.max()  # equal weights become exactly 1
    return weights * ((counts * weights).sum() / (counts * weights**2).sum())


def read_target_weights(given: Any, n_rows: int) -> Floats:
    """A user's `target_weight`. They add up to Kish's size, and some may be 0."""
    if given is None:
        return np.ones(n_rows)
    return read_survey_weights(unwrapped(given, 0), np.ones(n_rows), "target_weight", "X_target")


def unwrapped(value: Any, row_ndim: int) -> Any:
    """scikit-learn's cross-validation does not slice the form `(value,)`."""
    wrapped = isinstance(value, tuple) and len(value) == 1 and np.ndim(value[0]) != row_ndim
    return value[0] if wrapped else value


def warn_if_design_weights(counts: Floats) -> None:
    """Counts are whole, and a long table of them has some small ones."""
    mean = counts.mean()
    if mean >= 5 and (
        (counts % 1).any() or (len(counts) >= 100 and counts.min() >= 10 and mean >= 50)
    ):
        warn(
            f"sample_weight looks like survey weights, but is read as frequencies: {len(counts):,} "
            f"rows count as {counts.sum():,.0f} observations. Pass survey weights as "
            "design_weight. If these are frequencies, add design_weight=1 to say so."
        )
