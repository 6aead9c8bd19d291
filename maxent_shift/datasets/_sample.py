"""What every generator of data returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.errors import SpecError
from .._weighting.known import KnownDensities


@dataclass(frozen=True, eq=False, repr=False)
class ShiftedSample:
    """Labelled source rows, and target rows whose labels are for scoring only.

    Attributes:
        X: The source rows.
        y: Their labels.
        X_target: The target rows.
        y_target: Their labels.
        weighting: The two populations' densities, ready for `Spec(..., weighting=)`. They are
            `weighting.source` and `weighting.target`, and each has `logpdf`.
    """

    X: Any
    y: np.ndarray
    X_target: Any
    y_target: np.ndarray
    weighting: KnownDensities

    def __repr__(self) -> str:
        return (
            f"<ShiftedSample: {len(self.y):,} source rows, {len(self.y_target):,} target rows, "
            f"{self.X.shape[1]} columns>"
        )


def seeded(asker: str, random_state: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise SpecError(
            f"{asker}: random_state must be a whole number of at least 0, a NumPy Generator or "
            f"None, not {random_state!r}."
        ) from error
