"""The program of docs/mathematics.md in long decimals, and the evidence that settles one.

Arrays hold `Decimal`s, which are the same on every platform. Nothing here trusts a solver: `error`
and `infeasibility` take any guess, and say what it proves.
"""

from dataclasses import dataclass, replace
from decimal import Context, Decimal

import numpy as np

DIGITS = Context(prec=114)
ZERO, INFINITY = Decimal(0), Decimal("inf")
NEGLIGIBLE = Decimal("1e-30")  # as a share of a moment's reach; a double resolves 1e-16


def exact(values):
    """The same numbers as decimals, with no rounding."""
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(values, float))


def log_softmax(logits):
    lowered = logits - logits.max(axis=1, keepdims=True)
    return lowered - np.frompyfunc(Decimal.ln, 1, 1)(exp(lowered).sum(axis=1, keepdims=True))


def exp(logs):
    return np.exp(np.maximum(logs, Decimal(-300)))  # below that is lost in the last digit


@dataclass(frozen=True)
class Term:
    """Moments whose residual must lie in a set. An intersection is several terms.

    `design[i, y, k]` is rho(x_i) f_k(x_i, y). `shape` is "box" between `lower` and `upper`, which
    may be equal or infinite; "sphere" or "diamond" of radius `size`; or "ridge" of strength `size`.
    """

    design: np.ndarray
    centre: np.ndarray
    shape: str
    size: Decimal = ZERO
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    stated: bool = False

    def on(self, rows):
        return replace(self, design=self.design[rows])

    def moments(self, mass, proba):
        return np.tensordot(mass[:, None] * proba, self.design, 2)

    def reach(self, mass):
        """The most that each moment could be."""
        return mass @ np.abs(self.design).max(axis=1)

    def pulled_in(self, residual):
        """A point of the set near `residual`, and itself if it is inside."""
        if self.shape == "box":
            return np.minimum(np.maximum(residual, self.lower), self.upper)
        if self.shape == "ridge":
            return residual
        length = (residual @ residual).sqrt() if self.shape == "sphere" else np.abs(residual).sum()
        return residual * self.size / max(length, self.size)

    def admissible(self, theta):
        """Theta, less any push against an open side, which would make the dual infinite."""
        if self.shape != "box":
            return theta
        return np.where(np.abs(self._side(theta)) == INFINITY, ZERO, theta)

    def _side(self, theta):
        return np.where(theta > 0, self.lower, self.upper)

    def least(self, theta):
        """The least of `theta . residual` over a hard set, for an admissible theta."""
        if self.shape == "box":
            return theta @ np.where(theta == 0, ZERO, self._side(theta))
        dual_norm = (theta @ theta).sqrt() if self.shape == "sphere" else np.abs(theta).max()
        return -self.size * dual_norm


@dataclass(frozen=True)
class Program:
    terms: list[Term]
    mass: np.ndarray

    def logits(self, thetas):
        return sum(term.design @ theta for term, theta in zip(self.terms, thetas, strict=True))

    def error(self, proba, thetas):
        """A bound on how far any entry of `proba` lies from the optimum, or infinity.

        `proba` must be feasible once the centres move by a negligible amount. The duality gap then
        bounds `sum_i t_i KL(p_i || optimum_i)`, and Pinsker's inequality bounds each row.
        """
        proba = proba / proba.sum(axis=1, keepdims=True)
        logs = np.frompyfunc(Decimal.ln, 1, 1)(proba) - log_softmax(self.logits(thetas))
        gap = self.mass @ (proba * logs).sum(axis=1)
        for term, theta in zip(self.terms, thetas, strict=True):
            residual = term.moments(self.mass, proba) - term.centre
            inside = term.pulled_in(residual)
            if (np.abs(residual - inside) > NEGLIGIBLE * term.reach(self.mass)).any():
                return np.inf
            if term.shape == "ridge":
                gap += ((residual + term.size * theta) ** 2).sum() / (2 * term.size)
            else:
                gap += theta @ inside - term.least(theta)
        return float((abs(gap) / (2 * self.mass.min())).sqrt())

    def infeasibility(self, thetas):
        """How far some stated mean must move before any labels can meet the terms, at least.

        Feasible labels give `theta . moments` no less than the sets allow, and no labels give more
        than each row's largest logit. A result above 0 is a contradiction between the two.
        """
        thetas = [
            theta * (term.shape != "ridge") for term, theta in zip(self.terms, thetas, strict=True)
        ]
        shortfall, lever = -self.mass @ self.logits(thetas).max(axis=1), ZERO
        for term, theta in zip(self.terms, thetas, strict=True):
            if term.shape != "ridge":
                shortfall += theta @ term.centre + term.least(theta)
                lever += np.abs(theta).sum() * term.stated
        return float(shortfall / lever) if lever else 0.0
