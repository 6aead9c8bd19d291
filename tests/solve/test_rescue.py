"""The interior path, which takes over where Newton's own steps wander."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles.grid import SETS, Case
from promised import probability_tolerance
from scipy.special import expit

import maxent_shift as ms
from maxent_shift._solve import newton

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")


@pytest.fixture
def path_alone(monkeypatch):
    monkeypatch.setattr(newton, "_PATIENCE", 0)


@pytest.mark.parametrize("within", SETS)
def test_it_finds_the_reference_by_itself(within, path_alone):
    case = Case(within, 3, 1e6, n_rows=30)
    solution = case.problem().solve(solver="NEWTON")
    found = solution.predict_proba(case.data[0])
    assert_allclose(found, case.reference, atol=probability_tolerance(solution))
    assert len(solution.history) == solution.iterations
    # Every point on the way is admissible, so its dual value bounds the optimum.
    assert (
        solution.history.dual_value.min(initial=np.inf) >= solution.certificate.primal_value - 1e-6
    )


def test_its_steps_count_towards_max_iter(path_alone):
    with pytest.raises(ms.NotCertifiedError, match="max_iter=3") as refusal:
        Case("ball1", 2, 1e4, n_rows=30).problem().solve(max_iter=3)
    assert refusal.value.solution.iterations == 3


@pytest.mark.parametrize("beyond", [0, 1e-13, 1e-11])
def test_a_statement_that_is_a_rounding_error_beyond_the_possible(beyond):
    """An exact intercept fixes the prevalence, so the two constraints' multipliers can cancel."""
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(40, 1)).astype(float)
    y = (rng.random(40) < expit(2 * X[:, 0] - 1)).astype(int)
    constraints = [
        ms.Match(ms.Intercept() + ms.Linear()),
        ms.Expect(ms.Label(1), within=ms.Box(y.mean() + beyond, None), over=ms.Source()),
    ]
    solution = ms.Spec(constraints, weighting=ms.NoShift()).compile(X, y).solve(solver="NEWTON")
    shares = [y[X[:, 0] == level].mean() for level in (0, 1)]
    found = solution.predict_proba([[0.0], [1.0]])[:, 1]
    assert_allclose(found, shares, atol=probability_tolerance(solution))
