"""y is a number, and each row's prediction is a normal distribution.

The program works with the standardised u, whose base is N(0, 1). The logits multiply 1, u and u^2,
and the last two are the natural parameters a and b. With lam = 1 - 2b, a row is
N(a / lam, 1 / lam). The first logit moves no prediction: it lets statements use y's own units.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.stats

from .._base.arrays import Floats, centre_and_spread
from .._base.checks import check_number
from .._base.conic import cp
from .._base.errors import DataError, SpecError
from .._base.records import record
from .base import (
    USUAL_SHIFT,
    USUAL_SLOPE,
    BaseOutcome,
    Labels,
    Move,
    Number,
    Outcome,
    checked_numbers,
)
from .row import DualRows, PrimalRows, RowFormulas

_MOST_OFFSET = 1e4  # y's mean over its scale, beyond which its square loses the variance


class Gaussian(BaseOutcome):
    """A spec's outcome is a number. Each row's prediction is a normal distribution.

    Where no constraint says otherwise it is N(mean, scale^2). A `Match` is about the standardised
    u = (y - mean) / scale, and an `Expect` about y itself.

    Args:
        mean: None means that of the labelled rows.
        scale: None means twice their standard deviation.

    Examples:
        >>> spec = ms.Spec([ms.Match(features + ms.Response(2))], outcome=ms.Gaussian())
        >>> means = spec.compile(X, pressure, X_target=X_target).solve().predict(X_target)
    """

    def __init__(self, mean: float | None = None, scale: float | None = None) -> None:
        self.mean = mean
        self.scale = scale

    def outcome(self, y: np.ndarray, weights: Floats) -> Outcome:
        if not np.ptp(values := checked_numbers(y)) and self.scale is None:
            raise DataError(
                f"y is {values[0]:g} throughout{' (n_samples=1)' * (len(values) == 1)}, so it has "
                "no scale. Pass rows that differ, or state one as Gaussian(scale=...)."
            )
        mean, deviation = centre_and_spread(values, weights)
        return self.without_rows(Normal(mean, 2 * deviation))

    def digest(self, y: np.ndarray, weights: Floats) -> tuple[np.ndarray, Floats]:
        mean, deviation = centre_and_spread(checked_numbers(y), weights)
        return np.array([mean - deviation, mean + deviation]), np.full(2, weights.sum() / 2)

    def without_rows(self, prior: Outcome | None) -> Outcome:
        mean, scale = (prior.mean, prior.scale) if isinstance(prior, Normal) else (None, None)
        mean = mean if self.mean is None else self.mean
        scale = scale if self.scale is None else self.scale
        if mean is None or scale is None:
            raise SpecError(
                "Without labelled rows, state both figures: Gaussian(mean=..., scale=...)."
            )
        scale = check_number(self, "scale", scale, least=0, exclusive=True)
        return Normal(check_number(self, "mean", mean), scale)


@record("normal", eq=True)
class Normal(Number):
    """y is `mean + scale * u`."""

    mean: float
    scale: float

    kind, names, contrast = "a number", ("1", "u", "u^2"), np.eye(3)[1:]
    has_noise = True
    priors = (
        "a fitted model with predict(X, return_std=True), or a function that gives each row's "
        "mean and deviation"
    )
    advice = (
        ". If the features fit y exactly, its variance has no minimum above 0. A Gaussian's "
        "stated mean and scale should be of y's size"
    )

    def __str__(self) -> str:
        return f"a number y, with u = (y - {self.mean:.6g}) / {self.scale:.6g}".replace("- -", "+ ")

    def read(self, y: np.ndarray) -> Labels:
        values = checked_numbers(y)
        return Labels(self, (values - self.mean) / self.scale, values)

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

    def likeliest(self, eta: Floats | None, n_rows: int) -> Floats:
        return np.zeros(n_rows) if eta is None else _normals(eta)[0]

    def means(self, eta: Floats) -> Floats:
        mean, variance = _normals(eta)
        return np.array([np.ones_like(mean), mean, mean**2 + variance])

    def eta_of(self, means: Floats) -> Floats:
        return normal_eta(means[1], _variance(means))

    def predictions(self, eta: Floats) -> Floats:
        """Each row's mean and deviation."""
        mean, variance = _normals(eta)
        if len(rows := np.flatnonzero(np.isnan(variance))):
            raise SpecError(
                f"The model gives {len(rows):,} of these rows no finite variance (row {rows[0]} is "
                "the first): a multiplier of Response(2) widens them without bound. Give a Match "
                "on it within=Sign(-1) and Gaussian a larger scale, or state a smaller mean square."
            )
        return np.column_stack([self.decode(mean), self.scale * np.sqrt(variance)])

    def distribution(self, eta: Floats) -> Any:
        return scipy.stats.norm(*self.predictions(eta).T)

    def shifted(self, eta: Floats, gamma: float) -> Floats:
        (mean, variance), unit = _normals(eta), scipy.stats.norm
        reach = (gamma - 1 / gamma) * unit.pdf(unit.ppf(1 / (1 + gamma))) * np.sqrt(variance)
        return np.array([normal_eta(mean - reach, variance), normal_eta(mean + reach, variance)])

    def asking(self, prior: Any) -> Callable[[Any], Any] | None:
        if hasattr(prior, "predict"):
            return lambda rows: np.column_stack(prior.predict(rows, return_std=True))
        return super().asking(prior)

    def check_predictions(self, found: Floats, what: str) -> None:
        if found.shape[1] != 2 or found[:, 1].min() <= 0:
            raise DataError(
                f"{what} must give each row a mean and a positive standard deviation, as "
                "np.column_stack([mean, deviation]) does."
            )

    def eta_for(self, predictions: Floats) -> Floats:
        mean, deviation = predictions.T
        return normal_eta((mean - self.mean) / self.scale, (deviation / self.scale) ** 2)

    def eta_by(self, estimator: Any, predictions: Floats) -> Floats:
        """An estimator gives only means, so the variance is left at the base's."""
        return normal_eta((predictions[:, 0] - self.mean) / self.scale, 1.0)

    def described(self, means: Floats) -> str:
        ((mean, deviation),) = self.predictions(self.eta_of(means[:, None]))
        return f"mean and deviation ({mean:.4g}, {deviation:.4g})"

    def log_density(self, eta: Floats | None, lowest: float) -> Floats:
        return super().log_density(eta, lowest) - np.array([[0], [0], [0.5]])

    def usual_moves(self, eta: Floats, labels: Floats, weights: Floats) -> dict[str, Move]:
        mean, variance = _normals(eta)
        parts = [mean, variance, labels - mean]
        centre, noise, error = np.average(parts, axis=1, weights=weights).tolist()
        # A number has no natural unit of change, so a larger error than expected is believed.
        return {
            "intercept": Move("prior's mean", max(USUAL_SHIFT * noise, error**2)),
            "slope": Move("prior's mean", USUAL_SLOPE, centre),
            "spread": Move("prior's logits", USUAL_SLOPE),
        }

    def loss_and_slope(self, eta: Floats, labels: Floats) -> tuple[Floats, Floats]:
        """The loss is relative to the base's."""
        mean, variance = _normals(eta)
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

    def distance(self, means: Floats, others: Floats) -> Floats:
        """The larger change of mean and deviation, in the smaller of the two deviations."""
        ours, theirs = _variance(means) ** 0.5, _variance(others) ** 0.5
        change = np.maximum(np.abs(means[1] - others[1]), np.abs(ours - theirs))
        return np.nan_to_num(change / np.minimum(ours, theirs), nan=np.inf)

    def formulas(self, has_prior: bool) -> RowFormulas:
        return RowFormulas(
            "- sum_i t_i KL(p_i || q_i)",
            ("int p_i(y) dy = 1",),
            "int p_i(y) f@(x_i, y) dy",
            "sum_i t_i log int q(y | x_i) exp z(x_i, y) dy",
            (f"The outcome is {self}", *["q makes u standard normal"] * (not has_prior)),
        )

    def reachable(self, count: int) -> tuple[list[cp.Expression], list[cp.Constraint]]:
        mean, square = cp.Variable(count), cp.Variable(count)
        return [np.ones(count), mean, square], [cp.square(mean) <= square]

    def primal(self, weights: Floats, offset: Floats | None) -> PrimalRows:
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

    def dual(
        self, logits: Sequence[cp.Expression], weights: Floats, offset: Floats | None
    ) -> DualRows:
        (centre, variance), count = _prior(offset, len(weights)), len(weights)
        constant, a, b = (logit + np.zeros(count) for logit in logits)
        # The same logit, as a function of u in the prior's own deviations.
        constant = constant + cp.multiply(centre, a) + cp.multiply(centre**2, b)
        a = cp.multiply(variance**0.5, a + cp.multiply(2 * centre, b))
        precision = weights - cp.multiply(2 * variance, b)
        square, log = cp.Variable(count, name="square"), cp.Variable(count, name="log")
        cones = [_square_below(a, square, precision), cp.ExpCone(log, weights, precision)]
        return cp.sum(constant + (square - log) / 2), cones


def _normals(eta: Floats) -> tuple[Floats, Floats]:
    """Each row's mean and variance, which are NaN outside the domain."""
    precision = 1 - 2 * eta[1]
    variance = 1 / np.where(precision > 0, precision, np.nan)
    return eta[0] * variance, variance


def normal_eta(mean: Floats, variance: Floats | float) -> Floats:
    return np.array(np.broadcast_arrays(mean / variance, (1 - 1 / variance) / 2))


def _variance(means: Floats) -> Floats:
    return np.maximum(means[2] - means[1] ** 2, 1e-16 * np.abs(means[2]) + 1e-300)


def _prior(offset: Floats | None, count: int) -> tuple[Floats, Floats]:
    return _normals(np.zeros((2, count)) if offset is None else offset)


def _square_below(root: cp.Expression, first: cp.Expression, second: cp.Expression) -> cp.SOC:
    """root^2 <= first * second, row by row."""
    return cp.SOC(first + second, cp.vstack([2 * root, first - second]))
