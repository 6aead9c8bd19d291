"""Small problems under hidden selection, with their programs written directly in cvxpy."""

import cvxpy as cp
import numpy as np
from scipy.special import softmax

import maxent_shift as ms


class HiddenRows:
    """Target rows with a known rule p, and statements that some q within `gamma` of it meets."""

    def __init__(self, seed=0, n_classes=2, gamma=2.0, n_statements=2, n=60, sharpness=1.0):
        rng = np.random.default_rng(seed)
        self.X, self.weights = rng.normal(size=(n, 3)), rng.uniform(0.5, 2, n)
        self.slopes, self.gamma = sharpness * rng.normal(size=(3, n_classes)), gamma
        self.p, self.mass = self.rule(self.X), self.weights / self.weights.sum()
        tilt = gamma ** rng.choice([0.0, 0.5, 0.95], size=(2, n_classes))
        truth = self.p * tilt[(self.X[:, 2] > 0).astype(int)]
        truth /= truth.sum(axis=1, keepdims=True)
        self.statements, self.stated = [], []
        for index in range(n_statements):
            label, rows = index % n_classes, self.X[:, index % 3] > -0.3 * index
            share = self.mass * rows / (self.mass @ rows)
            value, room = share @ truth[:, label], 0.01 * (index % 2)
            within = {"within": ms.Box(value - room, value + room)} if room else {"value": value}
            where = {index % 3: (-0.3 * index, None)}
            self.statements.append(ms.Expect(ms.Label(label), where=where, **within))
            self.stated.append((share, label, value, room))

    def rule(self, rows):
        return softmax(rows @ self.slopes, axis=1)

    def compile(self, gamma=None):
        constraints = [*self.statements, ms.Hidden(gamma or self.gamma, name="unseen")]
        return ms.Spec(constraints, prior=self.rule).compile(
            X_target=self.X, target_weight=self.weights, classes=list(range(self.p.shape[1]))
        )

    def allowed(self, gamma=None):
        """A variable q, and all its constraints. `gamma` may be a variable too."""
        gamma, factor = self.gamma if gamma is None else gamma, cp.Variable(self.p.shape)
        q = cp.multiply(factor, self.p)
        limits = [cp.sum(q, axis=1) == 1, factor <= gamma, factor >= cp.inv_pos(gamma)]
        return q, limits + [cp.abs(s @ q[:, k] - v) <= room for s, k, v, room in self.stated]

    def least_gamma(self, also=lambda q: []):
        q, limits = self.allowed(gamma := cp.Variable())
        return solved(cp.Minimize(gamma), limits + also(q))


def solved(objective, constraints):
    return cp.Problem(objective, constraints).solve("CLARABEL", max_step_fraction=0.9)
