"""Names for the array types that pass between layers."""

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
