"""The program behind entropy balancing, solved in its dual.

The most even weights that give the source some stated means are an exponential tilt: their log is
linear in the features. `Tilt` finds the coefficients. The rest of this file serves its hard cases:
bounds on the weights that are too tight, and features that are nearly collinear.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.optimize import brentq, linprog
from scipy.special import logsumexp, softmax

from .._base.arrays import Floats
from .._base.deadline import check_time, time_left
from .._base.errors import DataError, NotCertifiedError
from .descent import SmallProblem
from .pooled import Counts

Ends = tuple[float, float]
OPEN: Ends = (0.0, math.inf)
NO_LIMITS: Ends = (-math.inf, math.inf)
_LEAST = 1e-9
# How much of a feature the others leave unexplained, in standard deviations:
_WEAK = 1e-2
_NOTHING = 1e-13
_ROUNDING = 8 * np.finfo(float).eps
VISIBLE = (
    1e-3  # an imbalance that matters, as a share of a typical row's distance from the target's mean
)
_TOWARDS_EXACT = 10.0 ** np.arange(0, -11, -2)
_BALANCED = 1e-6  # in standard deviations


class Tilt(SmallProblem):
    """Minimises log E_source exp(point . gaps) plus a ridge. Gaps are from the target's means.

    Under `bounds`, exp goes on along its tangents beyond them, so its slope is the clipped weight.
    """

    def __init__(
        self, scheme: Any, values: Floats, counts: Counts, bounds: Ends | None = None
    ) -> None:
        (shares, self.target_shares), ours = counts.shares(), counts.source > 0
        self.scheme, self.values, self.shares = scheme, values, shares[ours]
        self.bounds, self.limits = bounds, _log_limits(bounds)
        self.goal = self.target_shares @ values
        self.gaps, self.point = values[ours] - self.goal, np.zeros(values.shape[1])

    def move_to(self, penalty: float | Floats) -> None:
        self.penalty = penalty
        self.solve(self.scheme, "raise penalty")

    def loosen(self, penalty: float) -> None:
        """Solve under this penalty, by way of stronger ones."""
        # From a weak penalty's own starting point, Newton's first steps can be far too long.
        for each in (*_TOWARDS_EXACT[penalty < _TOWARDS_EXACT], penalty):
            self.move_to(each)

    def balance(self) -> bool:
        """Move to exact balance, and say whether there is one. Raise if the bounds forbid it."""
        try:
            if self._reaches_balance():
                return True
        except NotCertifiedError:  # as it may be, just short of the least bounds that would do
            _check_reach(self.gaps, self.shares, self.bounds)
            raise
        _check_reach(self.gaps, self.shares, self.bounds)
        return False

    def _reaches_balance(self) -> bool:
        """Weaken the penalty step by step, until the means match or plainly never will."""
        for penalty in _TOWARDS_EXACT:
            self.move_to(penalty)
            if self._furthest() < -_BALANCED * np.linalg.norm(self.point):
                return False  # a plane parts the target's mean from all that weights can reach
        if penalty * np.abs(self.point).max() > _BALANCED:
            return False
        if self.imbalance(self.log_weights()).max() > VISIBLE:
            # One wild cell can inflate a deviation until even the least penalty is strong.
            self.move_to(penalty * self.units**2)
        return bool(self.imbalance(self.log_weights()).max() <= VISIBLE)

    def _furthest(self) -> float:
        """The greatest mean of `gaps @ point` under any weights within the bounds."""
        scores, (lower, upper) = self.gaps @ self.point, self.bounds or OPEN
        order = np.argsort(-scores)
        spent = np.minimum(np.cumsum(self.shares[order]) * (upper - lower), 1 - lower)
        return float(lower * self.shares @ scores + np.diff(spent, prepend=0) @ scores[order])

    def _tilted(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The offset that makes the weights average 1, and their logs before and after clipping."""
        scores = self.gaps @ point

        def excess(offset: float) -> float:
            return float(self.shares @ np.exp(np.clip(scores - offset, *self.limits)) - 1)

        if self.bounds:
            offset = brentq(excess, scores.min() - 1, scores.max() + 1, xtol=1e-15, disp=False)
        else:
            offset = logsumexp(scores + np.log(self.shares))
        return offset, scores - offset, np.clip(scores - offset, *self.limits)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        offset, free, held = self._tilted(point)
        masses = self.shares * np.exp(held)
        value = offset + masses @ (1 + free - held) - 1 + self.penalty * point @ point / 2
        return float(value), masses @ self.gaps + self.penalty * point

    def hessian(self) -> Floats:
        _, free, held = self._tilted(self.point)
        masses = self.shares * np.exp(held) * (free == held)  # a weight at its bound stays there
        rows = masses > 1e-100
        centre = masses @ self.gaps / max(masses.sum(), 1e-100)
        scaled = (self.gaps[rows] - centre) * np.sqrt(masses[rows, None])
        return scaled.T @ scaled + self.penalty * np.eye(len(self.point))

    def log_normaliser(self) -> float:
        return float(self._tilted(self.point)[0] + self.goal @ self.point)

    def log_weights(self) -> Floats:
        return self._tilted(self.point)[2]

    @cached_property
    def units(self) -> Floats:
        """A typical weighted row's distance from each mean, which no wild cell can inflate."""
        theirs = self.target_shares @ np.abs(self.values - self.goal)
        ours = self.shares * np.exp(self.log_weights()) @ np.abs(self.gaps)
        return np.where(theirs > 1e-12, np.maximum(theirs, ours), 1.0)

    def imbalance(self, log_weights: Floats) -> Floats:
        return np.abs(softmax(log_weights + np.log(self.shares)) @ self.gaps) / self.units


def _log_limits(bounds: Ends | None) -> Ends:
    """Finite under any bounds, so that a row which loses all its weight still has a ratio."""
    if bounds is None:
        return NO_LIMITS
    lower, upper = np.log(np.clip(bounds, _LEAST, 1 / _LEAST)).tolist()
    return lower + 4e-15, upper - 4e-15  # or exp could round a weight to just outside


def _check_reach(gaps: Floats, shares: Floats, bounds: Ends | None) -> None:
    """Raise if these bounds leave no weights that close the gaps, but wider ones would."""
    if bounds is None:
        return
    (lower, upper), other_end = bounds, partial(_other_end, gaps, shares / shares.mean())
    if (least := other_end(lower)) <= upper and least < math.inf:
        return
    fault = "The least upper bound that would do is {}"
    if least == math.inf:
        if not lower or (least := other_end(0)) == math.inf:
            return
        fault = "The lower bound is at fault: no upper bound would do with it"
        # An open upper end gives the linear program nothing to start from, so a wide one stands in.
        greatest = other_end(min(upper, 100 * least)) if least < upper else 0
        lower = _rounded(greatest * (1 - 1e-6), math.floor) if 1e-3 < greatest <= 1 else 0
    upper = max(_rounded(least * (1 + 1e-6), math.ceil), upper)
    raise DataError(
        f"EntropyBalance: no weights within the bounds reach the target. {fault.format(upper)}. "
        f"Use bounds={(lower or None, upper if upper < math.inf else None)} or wider, or balance "
        "loosely with a penalty above 0."
    )


def _other_end(gaps: Floats, sizes: Floats, end: float) -> float:
    """The tightest bound that can go with `end`, or infinity. The `sizes` average 1.

    The weights are `end + h / t`, with each h in [0, 1]. A linear program makes |t| greatest.
    """
    count, sign = len(sizes), np.sign(1 - end)
    rows = np.block([[gaps.T * sizes, end * (sizes @ gaps)[:, None]], [sizes, (end - 1) * count]])
    ranges = [(0, 1)] * count + [(None, None)]
    costs, zeros = np.append(0 * sizes, -sign * count), np.zeros(len(rows))
    how = {"method": "highs-ipm", "options": {"time_limit": time_left(), "presolve": False}}
    found = linprog(costs, A_eq=rows, b_eq=zeros, bounds=ranges, **how)
    check_time()
    return float(end + 1 / found.x[-1]) if found.success and abs(found.x[-1]) > _LEAST else math.inf


def _rounded(value: float, towards: Callable[[float], int]) -> float:
    scale = 10.0 ** (3 - math.floor(math.log10(value)))
    return float(f"{towards(value * scale) / scale:.4g}")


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
