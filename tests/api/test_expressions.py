"""The cvxpy forms' unknowns, in natural units."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import Shifted, raw, with_ones
from numpy.testing import assert_allclose

import maxent_shift as ms


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_moments_are_those_of_the_probabilities_in_the_columns_own_units(container):
    data = Shifted(n=40, n_classes=3)
    rows, weights = data.X * [100, 0.01], np.arange(1.0, 41)
    matches = [ms.Match(ms.Intercept(), name="one"), ms.Match(ms.Linear(scale=False), name="two")]
    spec = ms.Spec(matches, weighting=ms.NoShift())
    unknowns = spec.compile(container(rows), data.y, sample_weight=weights).expressions
    proba = data.truth(data.X)
    cp.Problem(cp.Minimize(cp.sum_squares(unknowns.proba - proba))).solve(solver="CLARABEL")
    expected = (proba.T * weights / weights.sum()) @ with_ones(rows)
    assert_allclose(unknowns.moments["one"].value, expected[:, 0], rtol=1e-6)
    assert_allclose(unknowns.moments["two"].value, expected[:, 1:].ravel(), rtol=1e-6)


def test_a_solved_form_gives_them_the_solutions_values():
    data = Shifted(n=60)
    stated = ms.Expect(ms.Label(1), value=0.3, where={0: (0, None)}, name="rate")
    problem = data.compile(ms.Match(raw(), within=ms.Ridge(0.02), name="source"), stated)
    comparison, unknowns = problem.compare(), problem.expressions
    assert_allclose(unknowns.proba.value, comparison.primal.predict_proba(data.T), atol=2e-4)
    assert unknowns.moments["rate"].value == pytest.approx(0.3, abs=1e-6)
    for name, multipliers in comparison.dual.parameters.items():
        assert_allclose(unknowns.theta[name].value, multipliers)
