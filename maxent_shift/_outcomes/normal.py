"""A number u, normal in each row, with N(0, 1) as the base.

The logits multiply 1, u and u^2, and the last two are the margins a and b. A row is N(a / lam,
1 / lam), where lam = 1 - 2b. The first logit moves no prediction: it lets a statement be made in
y's own units.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.errors import SpecError
from .._base.optional import cp
from .._base.records import record
from .base import Outcome

_MOST_OFFSET = 1e4
_FURTHEST = 1e8  # in nats: statements that move a prior by 14,000 deviations count as impossible


@record("normal")
@dataclass(frozen=True)
class Normal(Outcome):
    """y is `mean + scale * u`."""

    mean: float
    scale: float

    names, crossed, contrast = ("1", "u", "u^2"), (1,), np.eye(3)[1:]
    log_partition_at_zero = 0.0

    def __str__(self) -> str:
        return f"a number y, with u = (y - {self.mean:.6g}) / {self.scale:.6g}".replace("- -", "+ ")

    def decode(self, labels: Floats) -> Floats:
        return self.mean + self.scale * labels

    def crossing(self, logit: int, is_stated: bool) -> str:
        return " * y" if is_stated else " * u"

    def in_own_units(self, logit: int) -> dict[int, float]:
        if logit == 2 and abs(self.mean) > _MOST_OFFSET * self.scale:
            raise SpecError(
                f"y lies near {self.mean:.6g} and varies so little that rounding would hide its "
                "variance in the mean of its square. Subtract a typical value from y."
            )
        powers = np.polynomial.polynomial.polypow([self.mean, self.scale], logit)
        return dict(enumerate(powers.tolist()))

    def statistics(self, labels: Floats) -> Floats:
        return np.array([np.ones_like(labels), labels, labels**2])

    def likeliest(self, margins: Floats | None, n_rows: int) -> Floats:
        return np.zeros(n_rows) if margins is None else _normals(margins)[0]

    def possible(self, margins: Floats) -> Bools:
        return np.ones((3, margins.shape[1]), dtype=bool)

    def means(self, margins: Floats) -> Floats:
        mean, variance = _normals(margins)
        return np.array([np.ones_like(mean), mean, mean**2 + variance])

    def margins_of(self, means: Floats) -> Floats:
        return _margins(means[1], _variance(means))

    def predict(self, margins: Floats) -> tuple[Floats, Floats]:
        """Each row's mean and deviation, in y's units."""
        mean, variance = _normals(margins)
        if len(rows := np.flatnonzero(np.isnan(variance))):
            raise SpecError(
                f"The model gives {len(rows):,} of these rows no finite variance (row {rows[0]} is "
                "the first): a multiplier of Response(2) widens them without bound. Give a Match "
                "on it within=Sign(-1) and Gaussian a larger scale, or state a smaller mean square."
            )
        return self.decode(mean), self.scale * np.sqrt(variance)

    def margins_for(self, mean: Floats, deviation: Floats) -> Floats:
        """Those that predict this, in y's units."""
        return _margins((mean - self.mean) / self.scale, (deviation / self.scale) ** 2)

    def loss_and_slope(self, margins: Floats, labels: Floats) -> tuple[Floats, Floats]:
        """The loss is relative to the base's."""
        mean, variance = _normals(margins)
        error = mean - labels
        loss = (error**2 / variance + np.log(variance) - labels**2) / 2
        slope = np.array([error, error * (mean + labels) + variance])
        return np.where(np.isnan(loss), np.inf, loss), slope

    def curvature(self, means: Floats) -> Iterator[tuple[int, int, Floats]]:
        _, of_u, of_square = self.variances(means)
        yield from ((0, 0, of_u), (0, 1, 2 * means[1] * of_u), (1, 1, of_square))

    def curvature_times(self, means: Floats, change: Floats) -> Floats:
        variance = _variance(means)
        moved = variance * (change[0] + 2 * means[1] * change[1])
        return np.array([moved, 2 * means[1] * moved + 2 * variance**2 * change[1]])

    def root_times(self, means: Floats, change: Floats) -> Floats:
        variance, (a, b) = _variance(means), np.moveaxis(change, -2, 0)
        return np.stack([variance**0.5 * (a + 2 * means[1] * b), 2**0.5 * variance * b], axis=-2)

    def variances(self, means: Floats) -> Floats:
        variance = _variance(means)
        return np.array([0 * variance, variance, (4 * means[1] ** 2 + 2 * variance) * variance])

    def entropy(self, means: Floats) -> Floats:
        return np.log(2 * np.pi * np.e * _variance(means)) / 2

    def distance(self, means: Floats, others: Floats) -> Floats:
        """The larger change of mean and deviation, in the smaller of the two deviations."""
        ours, theirs = _variance(means) ** 0.5, _variance(others) ** 0.5
        change = np.maximum(np.abs(means[1] - others[1]), np.abs(ours - theirs))
        return np.nan_to_num(change / np.minimum(ours, theirs), nan=np.inf)

    def least_entropy(self, weights: Floats, offset: Floats | None) -> float:
        return -_FURTHEST * float(weights.sum())

    def entropy_cones(self, weights: Floats, offset: Floats | None) -> tuple[Any, Any, list[Any]]:
        # The unknowns are measured in the prior's own deviations, where they are all near 1.
        (centre, variance), count = _prior(offset, len(weights)), len(weights)
        one, mean, square, spread, entropy = (
            cp.Variable(count, name=name) for name in ("one", "mean", "square", "spread", "entropy")
        )
        first = centre + cp.multiply(variance**0.5, mean)
        second = cp.multiply(2 * centre, first) - centre**2 + cp.multiply(variance, square)
        cones = [
            one == 1,
            _square_below(mean, square - spread, np.ones(count)),
            cp.ExpCone(entropy, weights, cp.multiply(weights, spread)),
        ]
        return [one, first, second], (cp.sum(entropy) + weights @ (1 - square)) / 2, cones

    def partition_cones(
        self, logits: Sequence[Any], weights: Floats, offset: Floats | None
    ) -> tuple[Any, list[Any]]:
        (centre, variance), count = _prior(offset, len(weights)), len(weights)
        constant, a, b = (logit + np.zeros(count) for logit in logits)
        # The same logit, as a function of u in the prior's own deviations.
        constant = constant + cp.multiply(centre, a) + cp.multiply(centre**2, b)
        a = cp.multiply(variance**0.5, a + cp.multiply(2 * centre, b))
        precision = weights - cp.multiply(2 * variance, b)
        square, log = cp.Variable(count, name="square"), cp.Variable(count, name="log")
        cones = [_square_below(a, square, precision), cp.ExpCone(log, weights, precision)]
        return cp.sum(constant + (square - log) / 2), cones


def _normals(margins: Floats) -> tuple[Floats, Floats]:
    """Each row's mean and variance, which are NaN outside the domain."""
    precision = 1 - 2 * margins[1]
    variance = 1 / np.where(precision > 0, precision, np.nan)
    return margins[0] * variance, variance


def _margins(mean: Floats, variance: Floats) -> Floats:
    return np.array([mean / variance, (1 - 1 / variance) / 2])


def _variance(means: Floats) -> Floats:
    return np.maximum(means[2] - means[1] ** 2, 1e-16 * np.abs(means[2]) + 1e-300)


def _prior(offset: Floats | None, count: int) -> tuple[Floats, Floats]:
    return _normals(np.zeros((2, count)) if offset is None else offset)


def _square_below(root: Any, first: Any, second: Any) -> Any:
    """root^2 <= first * second, row by row."""
    return cp.SOC(first + second, cp.vstack([2 * root, first - second]))
