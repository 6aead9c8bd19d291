"""The region of a plane that holds most of a population."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import gaussian_kde

from .._base.arrays import Floats
from .._base.errors import DataError, SpecError
from .._data.schema import Schema

_OUTSIDE = 0.05
_DRAWN_ROWS = 20_000
_KERNELS = 500
_Height = Callable[[Floats], Floats]


def outline(population: Any, role: str, plane: Schema, whole: Schema) -> tuple[_Height, Floats]:
    """A function that is positive on the densest 95% of a population, and points of that region."""
    if hasattr(population, "logpdf"):
        density, points = _from_density(population, role)
    else:
        # An array has no names, so its width says whether it holds every column.
        has_all = np.shape(population)[1:] == (len(whole.names),)
        table = (whole if has_all else plane).read(population, role)
        density, points = _from_rows(table.select(plane.names).numbers(), role)
    level = np.quantile(heights := density(points), _OUTSIDE)
    return (lambda at: density(at) - level), points[heights >= level]


def _from_density(density: Any, role: str) -> tuple[_Height, Floats]:
    points = density.rvs(size=_DRAWN_ROWS, random_state=0) if hasattr(density, "rvs") else []
    if np.shape(points) != (_DRAWN_ROWS, 2):
        raise SpecError(
            f"To be outlined, the {role} density needs an rvs method that draws the map's two "
            "columns. Pass rows of that population instead."
        )
    return density.logpdf, np.asarray(points)


def _from_rows(points: Floats, role: str) -> tuple[_Height, Floats]:
    points = points[~np.isnan(points).any(axis=1)]
    points = np.random.default_rng(0).permutation(points)[: 4 * _KERNELS]
    try:
        # Wider than Scott's rule, which leaves islands around single rows of the tail.
        estimate = gaussian_kde(points[:_KERNELS].T, lambda kde: 1.5 * kde.scotts_factor())
    except (ValueError, np.linalg.LinAlgError) as error:
        raise DataError(
            f"The {role} rows are too few, or lie on one line, so they have no outline. "
            f"Leave {role}= out."
        ) from error
    return (lambda at: estimate(at.T)), points
