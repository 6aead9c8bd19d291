"""Standardised features that are nearly collinear, recast so that a solver sees all they span."""

import numpy as np
from scipy.linalg import qr, solve_triangular

from .._base.arrays import Floats

# How much of a feature the others leave unexplained, in standard deviations:
_WEAK = 1e-2
_NOTHING = 1e-13
_ROUNDING = 8 * np.finfo(float).eps


def separating_basis(values: Floats, offsets: Floats) -> Floats | None:
    """`values @ basis` has each nearly collinear feature replaced by its scaled residual.

    None if there is no such feature. `offsets` are the means that were taken off, which set the
    rounding error.
    """
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    if ((values @ axes[:, variances < _WEAK**2]).std(axis=0) < _NOTHING).all():
        return None  # well conditioned or exactly collinear, and so spared the QR
    root = np.linalg.qr(values - values.mean(axis=0), mode="r") / np.sqrt(len(values))
    upper, order = qr(root, mode="r", pivoting=True)
    left = np.abs(np.diag(upper))
    kept = order[: (count := int((left > _NOTHING).sum()))]
    residuals = solve_triangular(upper[:count, :count], np.eye(count))
    noise = _ROUNDING * np.hypot(1, offsets[kept]) @ np.abs(residuals)
    weak, basis = (left[:count] < _WEAK) & (noise < 1), np.eye(values.shape[1])
    basis[np.ix_(kept, kept[weak])] = residuals[:, weak]
    return basis if weak.any() else None
