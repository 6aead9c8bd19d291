"""The primal-dual step under a 1-norm ball."""

import cvxpy as cp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from maxent_shift._sets.ball import NumericBall
from maxent_shift._solve.curvature import DenseCurvature
from maxent_shift._solve.subproblem import Model, by_corners


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), rows=st.integers(3, 20), start=st.sampled_from([0.0, 1.0]))
def test_it_minimises_the_model_as_cvxpy_does_with_any_rank(seed, rows, start):
    rng = np.random.default_rng(seed)
    root, theta = rng.normal(size=(rows, 12)), start * rng.normal(size=12)
    gradient, held = rng.normal(size=rows) @ root, slice(2, 12)
    radius = np.abs(gradient).sum() * rng.uniform(0.001, 0.1)
    curvature = DenseCurvature(root.T @ root + 1e-12 * np.eye(12))
    sets = [(held, NumericBall(radius, 1))]
    point = by_corners(Model(sets, theta, gradient, curvature, 1e-4, np.inf))

    x = cp.Variable(12)
    value = gradient @ (x - theta) + cp.sum_squares(root @ (x - theta)) / 2
    value += radius * cp.norm(x[held], "inf")
    least = cp.Problem(cp.Minimize(value)).solve("CLARABEL")
    x.value = point
    assert value.value <= least + 1e-6 * (1 + curvature.square(point - theta))
