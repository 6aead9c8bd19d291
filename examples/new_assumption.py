"""A new kind of assumption: risk levels off, so each band adds no more than the one before."""

import cvxpy as cp
import numpy as np

import maxent_shift as ms


class LevelsOff(ms.BaseSet):
    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        return [cp.diff(residual) >= 0, cp.diff(residual, 2) <= 0]


ms.check_declaration(LevelsOff())  # convex, and its primal equals its dual

rng = np.random.default_rng(0)
X, X_target = rng.exponential(1.0, (400, 1)), rng.exponential(3.0, (400, 1))
y = rng.random(400) < 0.9 * (1 - np.exp(-X[:, 0]))
labels = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.01))
belief = ms.Expect(
    ms.Label(True), within=LevelsOff(), by=ms.Bins(0, [0, 2, 4, 6, None]), name="dose"
)
solution = ms.Spec([labels, belief]).compile(X, y, X_target=X_target).solve()
print(solution.constraints["dose"])
