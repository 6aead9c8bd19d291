"""y is a count, and each row's prediction is a Poisson distribution.

With a base mean m, a row's natural parameter z gives it the mean `m exp(z)`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

from .._base.arrays import Bools, Floats
from .._base.checks import check_number
from .._base.conic import cp
from .._base.errors import DataError, SpecError, warn
from .._base.records import record
from .base import LOG_ZERO, BaseOutcome, Labels, Number, Outcome, checked_numbers
from .row import DualRows, PrimalRows, RowFormulas

_HIGHEST = 200.0  # a log rate beyond this counts as infinite, well before its square overflows
_LEAST_LEARNED = 1e-3  # of the base mean. A regressor can answer 0, or less
_NEARLY_NORMAL = 1e5  # a mean from which on a corrected normal quantile is as good as the exact one


class Poisson(BaseOutcome):
    """A spec's outcome is a count. Each row's prediction is a Poisson distribution.

    With `Exact` matches and no shift, the solution is the Poisson GLM. An exposure is a prior, as
    in `prior=lambda rows: rows["years"]`. Features of x are multiplied by y.

    Args:
        mean: What is predicted where no constraint or prior says otherwise. None means the
            labelled rows' mean.

    Examples:
        >>> visits = np.random.default_rng(0).poisson(X["age"] / 20)
        >>> spec = ms.Spec([ms.Match(features)], outcome=ms.Poisson())
        >>> means = spec.compile(X, visits, X_target=X_target).solve().predict(X_target)
    """

    def __init__(self, mean: float | None = None) -> None:
        self.mean = mean

    def outcome(self, y: np.ndarray, weights: Floats) -> Outcome:
        usual = float(np.average(_checked_counts(y), weights=weights))
        if self.mean is None and not usual:
            raise DataError(
                "y is 0 throughout, so it has no rate. Pass rows with some events, or state one "
                "as Poisson(mean=...)."
            )
        return self.without_rows(Count(usual))

    def digest(self, y: np.ndarray, weights: Floats) -> tuple[np.ndarray, Floats]:
        mean = np.average(_checked_counts(y), weights=weights)
        return np.array([mean]), np.array([weights.sum()])

    def without_rows(self, prior: Outcome | None) -> Outcome:
        if self.mean is not None:
            return Count(check_number(self, "mean", self.mean, least=0, exclusive=True))
        if not isinstance(prior, Count):
            raise SpecError("Without labelled rows, state the usual count: Poisson(mean=...).")
        return prior


def _checked_counts(y: np.ndarray) -> Floats:
    if (values := checked_numbers(y)).min() < 0:
        raise DataError(
            f"y has negative values, such as {values.min():g}, and a count has none. Drop the rows "
            "where that is a code for a blank, or use outcome=Gaussian()."
        )
    return values


class _PoissonFamily(type(scipy.stats.poisson)):  # type: ignore[misc]
    """SciPy's own search for a quantile can take minutes, or give NaN, where a mean is huge."""

    def _ppf(self, q: Floats, mu: Floats) -> Floats:
        z, is_large = scipy.stats.norm.ppf(q), mu > _NEARLY_NORMAL
        cornish_fisher = np.ceil(mu + z * np.sqrt(mu) + (z**2 - 1) / 6 - 0.5)
        return np.where(is_large, cornish_fisher, super()._ppf(q, np.where(is_large, 1.0, mu)))


@record("counts", eq=True)
class Count(Number):
    mean: float

    kind, names, contrast = "a count", ("1", "y"), np.eye(2)[1:]
    can_be_overdispersed = True
    priors = "a fitted model with predict, or a function that gives each row's mean or exposure"

    def __str__(self) -> str:
        return f"a count y, with the base mean {self.mean:.6g}"

    @property
    def size(self) -> float:  # type: ignore[override]
        return max(self.mean, 1.0)

    def read(self, y: np.ndarray) -> Labels:
        if (fractions := (values := _checked_counts(y))[values % 1 > 0]).size:
            warn(
                f"y holds fractions, such as {fractions[0]:g}. Poisson fits their means, but its "
                "deviations and intervals are those of counts. For a rate, pass the count as y "
                "and the exposure as the prior."
            )
        return Labels(self, values)

    def statistics(self, labels: Floats) -> Floats:
        return np.array([np.ones_like(labels), labels])

    def likeliest(self, eta: Floats | None, n_rows: int) -> Floats:
        return np.full(n_rows, self.mean) if eta is None else self.means(eta)[1]

    def means(self, eta: Floats) -> Floats:
        return self.statistics(self.mean * np.exp(np.minimum(eta[0], _HIGHEST)))

    def eta_of(self, means: Floats) -> Floats:
        rates = means[1:] / self.mean
        return np.log(rates, out=np.full_like(rates, LOG_ZERO), where=rates > 0)

    def loss_and_slope(self, eta: Floats, labels: Floats) -> tuple[Floats, Floats]:
        """The loss is relative to the base's."""
        mean = self.means(eta)[1]
        loss = np.where(eta[0] < _HIGHEST, mean - self.mean - labels * eta[0], np.inf)
        return loss, (mean - labels)[None]

    def variances(self, means: Floats) -> Floats:
        return means * np.array([[0.0], [1.0]])

    def distance(self, means: Floats, others: Floats) -> Floats:
        """The change of the mean, as a share of the larger mean or of the base's."""
        return np.abs(means[1] - others[1]) / np.maximum(means[1], others[1]).clip(self.mean)

    def largest_move(self, change: Floats) -> float:
        return float(np.abs(change).max())

    def possible(self, eta: Floats) -> Bools:
        return np.vstack([0 * eta, eta]) > LOG_ZERO / 2

    def live(self, means: Floats, least: float) -> Floats:
        return self.statistics(1.0 * (means[1] > least * min(self.mean, 1.0)))

    def predictions(self, eta: Floats) -> Floats:
        return self.means(eta)[1:].T

    def distribution(self, eta: Floats) -> Any:
        return _PoissonFamily(name="poisson")(self.predict(eta))

    def shifted(self, eta: Floats, gamma: float) -> Floats:
        own, factors = self.distribution(eta), np.array([[1 / gamma], [gamma]])
        mean, cut = own.mean(), own.ppf(factors / (1 + factors))
        excess = mean * own.sf(cut - 1) - cut * own.sf(cut)  # the mean of max(y - cut, 0)
        ends = cut + factors * excess - (excess + cut - mean) / factors
        return np.array([self.eta_for(end[:, None]) for end in ends])

    def check_predictions(self, found: Floats, what: str) -> None:
        if found.shape[1] != 1 or found.min() < 0:
            raise DataError(f"{what} must give each row one mean or exposure, of 0 or more.")

    def eta_for(self, predictions: Floats) -> Floats:
        return self.eta_of(self.statistics(predictions[:, 0]))

    def eta_by(self, estimator: Any, predictions: Floats) -> Floats:
        return self.eta_for(predictions.clip(_LEAST_LEARNED * self.mean))

    def described(self, means: Floats) -> str:
        return f"mean ({means[1]:.4g})"

    def formulas(self, has_prior: bool) -> RowFormulas:
        gain = "- sum_i t_i (mu_i log(mu_i / b_i) - mu_i + b_i)"
        base = "q's mean" if has_prior else f"{self.mean:.6g}"
        symbols = (f"The outcome is a count. mu is a row's mean, and b is {base}",)
        return RowFormulas(
            gain, (), "mu_i f@(x_i, 1)", "sum_i t_i b_i (exp z(x_i, 1) - 1)", symbols
        )

    def reachable(self, count: int) -> tuple[list[cp.Expression], list[cp.Constraint]]:
        return [np.ones(count), self.mean * cp.Variable(count, nonneg=True)], []

    def primal(self, weights: Floats, offset: Floats | None) -> PrimalRows:
        # The unknown is each row's mean over its prior's, which is near 1.
        base = self.likeliest(offset, count := len(weights))
        one, factor, entropy = (cp.Variable(count, name=n) for n in ("one", "factor", "entropy"))
        scale = weights * (np.where(base > 0, base, self.mean) / self.size)
        cones = [one == 1, cp.ExpCone(entropy, cp.multiply(scale, factor), scale)]
        total = self.size * (cp.sum(entropy) + scale @ (factor - 1))
        return [one, cp.multiply(base, factor)], total, cones

    def dual(
        self, logits: Sequence[cp.Expression], weights: Floats, offset: Floats | None
    ) -> DualRows:
        base = self.likeliest(offset, count := len(weights))
        constant, z = (logit + np.zeros(count) for logit in logits)
        mean, share = cp.Variable(count, name="mean"), base / self.size
        # Here and in the primal, the weights stay inside the cones, where a solver can see them.
        cone = cp.ExpCone(cp.multiply(share, z), weights * share, mean)
        return cp.sum(constant) + self.size * cp.sum(mean) - weights @ base, [cone]
