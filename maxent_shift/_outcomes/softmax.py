"""The row function of classes: the softmax. `eta` is each later class's logit less the first's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._base import kernels
from .._base.arrays import Floats, Ints, Matrix
from .._base.conic import cp
from .row import DualRows, PrimalRows, RowFormulas, RowFunction

# No probability underflows to 0, which would make a finite log loss infinite, and none is a
# subnormal number, which is slow to compute with.
_LOWEST = -230.0
_SIGNS = np.array([1.0, -1.0])


class Softmax(RowFunction):
    names: Sequence[Any]  # of the classes

    def formulas(self, has_prior: bool) -> RowFormulas:
        gain = "- sum_i t_i KL(p_i || q_i)" if has_prior else "sum_i t_i H(p_i)"
        cost = f"sum_i t_i log sum_y {'q(y | x_i) ' * has_prior}exp z(x_i, y)"
        return RowFormulas(gain, ("sum_y p_iy = 1",), "sum_y p_iy f@(x_i, y)", cost)

    def means(self, eta: Floats) -> Floats:
        if len(eta) == 1:  # half the exponentials will do, since the odds cannot overflow
            powers = np.ones((2, eta.shape[1]))
            np.exp(np.clip(eta[0], _LOWEST, -_LOWEST), out=powers[1])
        else:
            powers = _powers(below_top(eta))
        return np.divide(powers, powers.sum(axis=0), out=powers)

    def log_proba(self, eta: Floats) -> Floats:
        logits = below_top(eta)
        return logits - np.log(np.exp(logits).sum(axis=0))

    def loss_and_slope(self, eta: Floats, labels: Ints) -> tuple[Floats, Floats]:
        is_tame = max(eta.max(), -eta.min()) < -_LOWEST
        if is_tame and len(eta) == 1:
            sign = _SIGNS.take(labels)
            odds = np.exp(np.multiply(eta, sign, out=eta), out=eta)  # against the label
            total = odds[0] + 1
            odds *= np.divide(sign, total, out=sign)
            return np.log(total, out=total), odds
        own = labels * len(labels) + np.arange(len(labels))
        below: Any = 0.0  # how far the label's logit lies under the floor
        if is_tame:  # nothing can overflow, so the first class needs no exponential
            powers = np.empty((len(eta) + 1, len(labels)))
            powers[0] = 1
            np.exp(eta, out=powers[1:])
        else:
            logits = below_top(eta)
            below, powers = np.minimum(logits.take(own) - _LOWEST, 0), _powers(logits)
        cells, ours = powers.ravel(), powers.take(own)
        cells[own] = 0
        others = powers.sum(axis=0)
        cells[own] = -others  # p - 1 would lose its digits where p is near 1
        total = ours + others
        return np.log(total / ours) - below, np.multiply(powers[1:], 1 / total, out=powers[1:])

    def fused_sums(
        self,
        cells: Matrix,
        rho: Floats | None,
        coefficients: Floats,
        offset: Floats | None,
        labels: np.ndarray,
        mass: Floats,
    ) -> tuple[float, Floats] | None:
        return kernels.class_sums(cells, coefficients, rho, offset, labels, mass, -_LOWEST)

    def curvature(self, means: Floats) -> Iterator[tuple[int, int, Floats]]:
        for a, variance in enumerate(self.variances(means)[1:]):
            yield a, a, variance
            for b in range(a + 1, len(means) - 1):
                yield a, b, -means[a + 1] * means[b + 1]

    def curvature_times(self, means: Floats, change: Floats) -> Floats:
        if len(means) == 2:
            return means[0] * means[1] * change
        return means[1:] * (change - (means[1:] * change).sum(axis=0))

    def root_times(self, means: Floats, change: Floats) -> Floats:
        """Each class against the mean of those before it."""
        totals = np.maximum(means.cumsum(axis=0), 1e-300)
        earlier = np.zeros_like(change)
        earlier[..., 1:, :] = (means[1:] * change).cumsum(axis=-2)[..., :-1, :] / totals[1:-1]
        return np.sqrt(means[1:] * totals[:-1] / totals[1:]) * (change - earlier)

    def variances(self, means: Floats) -> Floats:
        return means * ((1 - np.eye(len(means))) @ means)  # 1 - p would lose its digits

    def extreme(self, scores: Floats) -> Floats:
        return 1.0 * (scores.argmax(axis=0) == np.arange(len(scores))[:, None])

    def reachable(self, count: int) -> tuple[list[cp.Expression], list[cp.Constraint]]:
        proba = [cp.Variable(count, nonneg=True) for _ in self.names]
        return proba, [sum(proba[1:], proba[0]) == 1]

    def primal(self, weights: Floats, offset: Floats | None) -> PrimalRows:
        proba = [cp.Variable(len(weights), name=f"p{k}") for k in range(len(self.names))]
        entropy = [cp.Variable(len(weights), name=f"entropy{k}") for k in range(len(self.names))]
        prior = np.ones(len(self.names)) if offset is None else self.means(offset)
        # The cones say entropy <= -weights * p * log(p / q). With the weights inside them, rows of
        # tiny mass stay visible to a solver; and p needs no bound, which ECOS stumbles on.
        cones = [
            cp.ExpCone(h, cp.multiply(weights, p), weights * q)
            for h, p, q in zip(entropy, proba, prior, strict=True)
        ]
        return proba, sum(map(cp.sum, entropy)), [sum(proba[1:], proba[0]) == 1, *cones]

    def dual(
        self, logits: Sequence[cp.Expression], weights: Floats, offset: Floats | None
    ) -> DualRows:
        partition = cp.Variable(len(weights), name="partition")
        shares = [cp.Variable(len(weights), name=f"share{k}") for k in range(len(self.names))]
        if offset is not None:
            logits = [z + weights * q for z, q in zip(logits, self.log_proba(offset), strict=True)]
        # The perspective form of partition >= weights * logsumexp(z). Solvers fail far more often
        # on cvxpy's log_sum_exp when the weights span many orders of magnitude.
        cones = [
            cp.ExpCone(z - partition, weights, share)
            for z, share in zip(logits, shares, strict=True)
        ]
        return cp.sum(partition), [sum(shares[1:], shares[0]) <= weights, *cones]


def below_top(eta: Floats) -> Floats:
    """Every class's logit less the row's highest."""
    logits = np.empty((len(eta) + 1, eta.shape[1]))
    np.negative(eta.max(axis=0, initial=0.0), out=logits[0])
    np.add(eta, logits[0], out=logits[1:])
    return logits


def _powers(logits: Floats) -> Floats:
    return np.exp(np.maximum(logits, _LOWEST, out=logits), out=logits)
