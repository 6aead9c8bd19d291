"""The dual of entropy balancing: an exponential tilt of the source rows' weights."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from .._base.arrays import Floats
from .._base.errors import DataError, NotCertifiedError
from .bounds import OPEN, Bounds, check_reach, log_limits
from .newton import SmallProblem
from .pooled import MOST_DENSE_CELLS, Counts

VISIBLE = 1e-3  # as a share of a typical row's distance from the target's mean
_TOWARDS_EXACT = 10.0 ** np.arange(0, -11, -2)
_BALANCED = 1e-6  # in standard deviations
_MOST_FEATURES = 2_000


def check_size(n_rows: int, width: int) -> None:
    if width > _MOST_FEATURES or width * n_rows > MOST_DENSE_CELLS:
        raise DataError(
            f"EntropyBalance has a limit of {_MOST_FEATURES:,} features and {MOST_DENSE_CELLS:,} "
            f"cells; got {n_rows:,} rows x {width:,}. Use fewer, or Discriminator()."
        )


class Tilt(SmallProblem):
    """log E_source exp(point . (features - target means)), plus the penalty.

    Under `bounds`, exp goes on along its tangents beyond them, so its slope is the clipped weight.
    """

    def __init__(
        self, scheme: Any, values: Floats, counts: Counts, bounds: Bounds | None = None
    ) -> None:
        (shares, self.target_shares), ours = counts.shares(), counts.source > 0
        self.scheme, self.values, self.shares = scheme, values, shares[ours]
        self.bounds, self.limits = bounds, log_limits(bounds)
        self.goal = self.target_shares @ values
        self.gaps, self.point = values[ours] - self.goal, np.zeros(values.shape[1])

    def move_to(self, penalty: float | Floats) -> None:
        self.penalty = penalty
        self.solve(self.scheme, "raise penalty")

    def loosen(self, penalty: float) -> None:
        # From a weak penalty's own starting point, Newton's first steps can be far too long.
        for each in (*_TOWARDS_EXACT[penalty < _TOWARDS_EXACT], penalty):
            self.move_to(each)

    def balance(self) -> bool:
        """Move to exact balance, and say whether there is one. Raise if the bounds forbid it."""
        try:
            if self._reaches_balance():
                return True
        except NotCertifiedError:  # as it may be, just short of the least bounds that would do
            check_reach(self.gaps, self.shares, self.bounds)
            raise
        check_reach(self.gaps, self.shares, self.bounds)
        return False

    def _reaches_balance(self) -> bool:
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
