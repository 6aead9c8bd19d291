"""An interior-point method for the linear kernel, whose work is linear in the number of rows."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from ..._base.arrays import Floats
from ..._base.deadline import check_time

_PILOT_ROWS, _WIDEST_STRIDE = 300, 10  # of each class
_NEAR = 1.5  # rows with a smaller margin may become support vectors
_MOST_STEPS = 100
_GAP = 1e-10


def by_interior_point(rows: Floats, signs: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """The multipliers and w. A pilot fit shows which rows are too far from the margin to matter."""
    signed = signs[:, None] * np.column_stack([rows, np.ones(len(rows))])
    kept = np.zeros(len(rows), dtype=bool)
    for side in (signs < 0, signs > 0):
        kept[np.flatnonzero(side)[:: min(1 + side.sum() // _PILOT_ROWS, _WIDEST_STRIDE)]] = True
    with np.errstate(all="ignore"):  # an overflow is an attempt that fails its certificate
        while True:
            found, plane = _follow_path(signed[kept], costs[kept])
            margins = signed @ plane
            if not (margins[~kept] < 1).any():
                break
            kept |= margins < _NEAR
    multipliers = np.zeros(len(rows))
    multipliers[kept] = found
    return multipliers, plane[:-1]


def _follow_path(signed: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """Mehrotra's predictor and corrector. The plane is w and then b.

    `duals` has each multiplier and what it leaves of its cost. At the optimum their products with
    `slacks`, the margin's excess over 1 and the hinge loss, are zero.
    """
    penalty, plane = np.append(np.ones(signed.shape[1] - 1), 0), np.zeros(signed.shape[1])
    duals, slacks = np.array([costs, costs]) / 2, np.ones((2, len(costs)))
    for _ in range(_MOST_STEPS):
        check_time()
        products = duals * slacks
        if not (gap := products.sum()) > _GAP * duals[0].sum():
            break
        ratios = slacks / duals
        weights = 1 / (ratios[0] + ratios[1])
        factor, failed = dpotrf((signed.T * weights) @ signed + np.diag(penalty))
        if failed:
            break
        shortfalls, aims = 1 - signed @ plane, np.zeros_like(duals)
        for is_predictor in (True, False):
            pulls = weights * (shortfalls + aims[0] - aims[1])
            move = dpotrs(factor, (duals[0] + pulls) @ signed - penalty * plane)[0]
            dual_moves = (pulls - weights * (signed @ move)) * [[1], [-1]]
            slack_moves = aims - slacks - ratios * dual_moves
            step = 0.99 / max(0.99, -(dual_moves / duals).min(), -(slack_moves / slacks).min())
            reached = duals + step * dual_moves, slacks + step * slack_moves
            if is_predictor:
                centre = (np.vdot(*reached) / gap) ** 3 * gap / duals.size
                aims = (centre - dual_moves * slack_moves) / duals
        plane, (duals, slacks) = plane + step * move, reached
    return duals[0], plane
