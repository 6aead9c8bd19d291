"""The dual of entropy balancing: an exponential tilt of the source rows' weights."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from .._base.arrays import Floats
from .._base.errors import DataError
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
    """log E_source exp(point . (features - target means)), plus the penalty."""

    def __init__(self, scheme: Any, values: Floats, counts: Counts) -> None:
        (shares, self.target_shares), ours = counts.shares(), counts.source > 0
        self.scheme, self.values, self.log_shares = scheme, values, np.log(shares[ours])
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
        """Move to exact balance, and say whether there is one."""
        for penalty in _TOWARDS_EXACT:
            self.move_to(penalty)
            if (self.gaps @ self.point).max() < -_BALANCED * np.linalg.norm(self.point):
                return False  # a plane has every source row on one side of the target's mean
        if penalty * np.abs(self.point).max() > _BALANCED:
            return False
        if self.imbalance(self.log_weights()).max() > VISIBLE:
            # One wild cell can inflate a deviation until even the least penalty is strong.
            self.move_to(penalty * self.units**2)
        return bool(self.imbalance(self.log_weights()).max() <= VISIBLE)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        logits = self.gaps @ point + self.log_shares
        masses = softmax(logits)
        value = logits.max() - np.log(masses.max()) + self.penalty * point @ point / 2
        return value, masses @ self.gaps + self.penalty * point

    def hessian(self) -> Floats:
        masses = softmax(self.gaps @ self.point + self.log_shares)
        rows = masses > 1e-100
        scaled = (self.gaps[rows] - masses @ self.gaps) * np.sqrt(masses[rows, None])
        return scaled.T @ scaled + self.penalty * np.eye(len(self.point))

    def log_normaliser(self) -> float:
        return float(logsumexp(self.gaps @ self.point + self.log_shares) + self.goal @ self.point)

    def log_weights(self) -> Floats:
        return self.gaps @ self.point + self.goal @ self.point - self.log_normaliser()

    @cached_property
    def units(self) -> Floats:
        """A typical weighted row's distance from each mean, which no wild cell can inflate."""
        theirs = self.target_shares @ np.abs(self.values - self.goal)
        ours = softmax(self.gaps @ self.point + self.log_shares) @ np.abs(self.gaps)
        return np.where(theirs > 1e-12, np.maximum(theirs, ours), 1.0)

    def imbalance(self, log_weights: Floats) -> Floats:
        return np.abs(softmax(log_weights + self.log_shares) @ self.gaps) / self.units
