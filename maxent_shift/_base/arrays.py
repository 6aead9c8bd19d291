"""Names for the array types that pass between layers, and two weighted summaries."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
RowIndex: TypeAlias = slice | Ints
Matrix: TypeAlias = Any  # a two-dimensional NumPy array or a SciPy CSR array
Name: TypeAlias = str | int  # a frame's column name, or an array's column position


def totals(codes: Ints, weights: Floats | None) -> Floats:
    """The weight of each code."""
    return np.bincount(codes, weights).astype(np.float64, copy=False)


def centre_and_spread(values: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted mean and standard deviation."""
    if not (reach := float(np.ptp(values))):
        return float(values[0]), 0.0
    mean = float(np.average(values, weights=weights))
    # Dividing by the range keeps any square from overflowing.
    return mean, reach * float(np.average(((values - mean) / reach) ** 2, weights=weights)) ** 0.5
