"""Standardised features that are nearly collinear, recast so that a solver sees all they span."""

from collections import defaultdict

import numpy as np
from scipy.linalg import qr, solve_triangular

from .._base.arrays import Bools, Floats

# How much of a feature the others leave unexplained, in standard deviations:
_WEAK = 1e-2
_NOTHING = 1e-13
_ROUNDING = 8 * np.finfo(float).eps


def separating_basis(values: Floats, observed: Bools | None, offsets: Floats) -> Floats | None:
    """`values @ basis` has each nearly collinear feature replaced by its scaled residual.

    None if there is no such feature. `offsets` are the means that were taken off, which set the
    rounding error. Only features with the same missing cells are combined.
    """
    width, groups = values.shape[1], defaultdict(list)
    for index in range(width):
        groups[b"" if observed is None else np.packbits(observed[:, index]).tobytes()].append(index)
    basis, gram = np.eye(width), values.T @ values / len(values)
    for group in map(np.array, groups.values()):
        part = values if len(group) == width else values[:, group]
        variances, axes = np.linalg.eigh(gram[np.ix_(group, group)])
        if ((part @ axes[:, variances < _WEAK**2]).std(axis=0) < _NOTHING).all():
            continue  # well conditioned or exactly collinear, and so spared the QR
        root = np.linalg.qr(part - part.mean(axis=0), mode="r") / np.sqrt(len(part))
        upper, order = qr(root, mode="r", pivoting=True)
        left = np.abs(np.diag(upper))
        kept = group[order[: (count := int((left > _NOTHING).sum()))]]
        residuals = solve_triangular(upper[:count, :count], np.eye(count))
        noise = _ROUNDING * np.hypot(1, offsets[kept]) @ np.abs(residuals)
        weak = (left[:count] < _WEAK) & (noise < 1)
        basis[np.ix_(kept, kept[weak])] = residuals[:, weak]
    return None if (basis == np.eye(width)).all() else basis
