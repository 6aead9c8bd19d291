"""The paper's gradient method."""

import numpy as np
import pytest
from helpers import Shifted, raw, with_ones
from numpy.testing import assert_allclose
from promised import probability_tolerance
from scipy.special import expit

import maxent_shift as ms


@pytest.mark.parametrize(
    "within", [ms.Exact(), ms.Ridge(0.01), ms.Ball(0.03), ms.Ball(0.02, np.inf)]
)
def test_algorithm_1_reaches_the_optimum(within):
    data = Shifted(n_classes=3)
    problem = data.compile(ms.Match(raw(), within=within))
    solution = problem.solve(solver="GRADIENT")
    expected = problem.solve(form="primal", polish=False)
    assert solution.solver == "GRADIENT"
    assert_allclose(
        solution.predict_proba(data.X),
        expected.predict_proba(data.X),
        atol=probability_tolerance(solution, expected),
    )


def test_algorithm_1_with_a_schedule_takes_the_papers_steps():
    data = Shifted()
    phi, r, theta = with_ones(data.X), data.ratio(data.X), np.zeros(3)
    for t in range(1, 6):
        theta += 0.1 / np.sqrt(t) * phi.T @ (data.y - expit(r * (phi @ theta))) / data.n
    with pytest.warns(ms.ShiftWarning, match="max_iter=5"):
        solution = data.compile(ms.Match(raw())).solve(
            solver="GRADIENT", learning_rate=lambda t: 0.1 / np.sqrt(t), max_iter=5, strict=False
        )
    assert_allclose(solution.theta, theta, atol=1e-12)
