"""A label from a few classes: softmax. A margin is a later class's logit less the first's."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.special

from .._base import kernels
from .._base.arrays import Bools, Floats, Ints, Matrix
from .._base.errors import SpecError
from .._base.optional import cp
from .base import Outcome

# No probability underflows to 0, which would make a finite log loss infinite, and none is a
# subnormal number, which is slow to compute with.
_LOWEST = -230.0
_LOG_ZERO = -1e4  # a prior's log 0: finite, and far beyond what a multiplier makes up for
_SIGNS = np.array([1.0, -1.0])


class Classes(Outcome):
    def __init__(self, classes: np.ndarray) -> None:
        self.classes, self.names, count = classes, classes.tolist(), len(classes)
        self.crossed = (1,) if count == 2 else tuple(range(count))
        self.log_partition_at_zero = math.log(count)

    def __str__(self) -> str:
        return f"{len(self.names)} classes"

    @cached_property
    def contrast(self) -> Floats:  # type: ignore[override]
        return np.eye(len(self.names))[1:] - np.eye(len(self.names))[0]

    def decode(self, labels: Ints) -> np.ndarray:
        return self.classes[labels]

    def crossing(self, logit: int, is_stated: bool) -> str:
        return f" [y={self.names[logit]}]"

    def statistics(self, labels: Ints) -> Floats:
        return (labels == np.arange(len(self.names))[:, None]).astype(np.float64)

    def likeliest(self, margins: Floats | None, n_rows: int) -> Ints:
        return np.zeros(n_rows, np.intp) if margins is None else _below_top(margins).argmax(axis=0)

    def means(self, margins: Floats) -> Floats:
        if len(margins) == 1:  # half the exponentials will do, since the odds cannot overflow
            powers = np.ones((2, margins.shape[1]))
            np.exp(np.clip(margins[0], _LOWEST, -_LOWEST), out=powers[1])
        else:
            powers = _powers(_below_top(margins))
        return np.divide(powers, powers.sum(axis=0), out=powers)

    def log_proba(self, margins: Floats) -> Floats:
        return scipy.special.log_softmax(_below_top(margins), axis=0)

    def margins_of(self, means: Floats) -> Floats:
        logs = np.log(means, out=np.full_like(means, _LOG_ZERO), where=means > 0)
        return logs[1:] - logs[0]

    def tidied(self, means: Floats) -> Floats:
        return means.clip(0) / means.clip(0).sum(axis=0)

    def possible(self, margins: Floats) -> Bools:
        return _below_top(margins) > _LOG_ZERO / 2

    def loss_and_slope(self, margins: Floats, labels: Ints) -> tuple[Floats, Floats]:
        is_tame = max(margins.max(), -margins.min()) < -_LOWEST
        if is_tame and len(margins) == 1:
            sign = _SIGNS.take(labels)
            odds = np.exp(np.multiply(margins, sign, out=margins), out=margins)  # against the label
            total = odds[0] + 1
            odds *= np.divide(sign, total, out=sign)
            return np.log(total, out=total), odds
        own = labels * len(labels) + np.arange(len(labels))
        below: Any = 0.0  # how far the label's logit lies under the floor
        if is_tame:  # nothing can overflow, so the first class needs no exponential
            powers = np.empty((len(margins) + 1, len(labels)))
            powers[0] = 1
            np.exp(margins, out=powers[1:])
        else:
            logits = _below_top(margins)
            below, powers = np.minimum(logits.take(own) - _LOWEST, 0), _powers(logits)
        cells, ours = powers.ravel(), powers.take(own)
        cells[own] = 0
        others = powers.sum(axis=0)
        cells[own] = -others  # p - 1 would lose its digits where p is near 1
        total = ours + others
        return np.log(total / ours) - below, np.multiply(powers[1:], 1 / total, out=powers[1:])

    def fused_sums(
        self, cells: Matrix, rho: Any, coefficients: Floats, offset: Any, labels: Any, mass: Floats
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

    def entropy(self, means: Floats) -> Floats:
        return scipy.special.entr(means).sum(axis=0)

    def distance(self, means: Floats, others: Floats) -> Floats:
        return np.abs(means - others).max(axis=0)

    def live(self, means: Floats, least: float) -> Floats:
        return (means > least).astype(np.float64)

    def largest_move(self, change: Floats) -> float:
        return float(np.maximum(change.max(), 0) - np.minimum(change.min(), 0)) / 4

    def least_entropy(self, weights: Floats, offset: Floats | None) -> float:
        logs = np.zeros((1, len(weights))) if offset is None else self.log_proba(offset)
        return float(
            logs.min(axis=0, where=logs > -5000, initial=0.0) @ weights
        )  # less stands for 0

    def entropy_cones(self, weights: Floats, offset: Floats | None) -> tuple[Any, Any, list[Any]]:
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

    def partition_cones(
        self, logits: Sequence[Any], weights: Floats, offset: Floats | None
    ) -> tuple[Any, list[Any]]:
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


def classes_for(asker: str, outcome: Outcome, remedy: str = "") -> Classes:
    """The one refusal of whatever is for classes only."""
    if isinstance(outcome, Classes):
        return outcome
    raise SpecError(f"{asker} is for classes, and this outcome is a number. {remedy}".strip())


def _below_top(margins: Floats) -> Floats:
    """Every class's logit less the row's highest."""
    logits = np.empty((len(margins) + 1, margins.shape[1]))
    np.negative(margins.max(axis=0, initial=0.0), out=logits[0])
    np.add(margins, logits[0], out=logits[1:])
    return logits


def _powers(logits: Floats) -> Floats:
    return np.exp(np.maximum(logits, _LOWEST, out=logits), out=logits)
