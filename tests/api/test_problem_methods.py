"""Paths, influence, comparisons and the other things to ask of a compiled problem."""

import pickle

import numpy as np
import pytest
from helpers import Shifted, raw, with_ones
from numpy.testing import assert_allclose
from promised import probability_tolerance
from scipy.special import entr

import maxent_shift as ms


@pytest.mark.parametrize("stated", [[], [ms.Expect(ms.Label(1), value=0.3, where={0: (0, 0.4)})]])
def test_a_path_equals_separate_solves_without_reading_the_rows_again(stated):
    data, calls = Shifted(), []
    feature = ms.Feature(lambda X: calls.append(1) or with_ones(X))
    problem = data.compile(ms.Match(feature, within=ms.Ball(1, 1)), *stated)
    calls.clear()
    path = problem.path("match0", [0.3, 0.05, ms.Ridge(0.1), ms.Box(-0.02, 0.01)])
    # One call checks the function. A second stage reads the target once.
    assert len(calls) == 1 + len(stated)
    sets = [ms.Ball(0.3, 1), ms.Ball(0.05, 1), ms.Ridge(0.1), ms.Box(-0.02, 0.01)]
    for solution, within in zip(path, sets, strict=True):
        expected = data.compile(ms.Match(raw(), within=within), *stated).solve(form="primal")
        rows = data.T if stated else data.X
        assert_allclose(
            solution.predict_proba(rows),
            expected.predict_proba(rows),
            atol=probability_tolerance(solution, expected),
        )
    assert "Ball(0.05, 1)" in str(path)
    with pytest.raises(ms.SpecError, match=r"'nope'.*'match0'"):
        problem.path("nope", [0.1])


def test_influence_is_what_dropping_each_constraint_changes():
    data = Shifted()
    constraints = {
        "match0": ms.Match(raw(), within=ms.Ridge(0.02)),
        "expect1": ms.Expect(ms.Label(1), value=0.25),
        "expect2": ms.Expect(ms.Label(0), within=ms.Box(0.01, 0.99), where={0: (0, None)}),
    }
    problem = data.compile(*constraints.values())
    influence, kept = problem.influence(), problem.solve().predict_proba(data.T)
    assert [effect.binding for effect in influence.values()] == [True, True, False]
    for name, effect in influence.items():
        others = (c for other, c in constraints.items() if other != name)
        dropped = data.compile(*others).solve().predict_proba(data.T)
        assert effect.max_probability_change == pytest.approx(
            np.abs(dropped - kept).max(), abs=1e-7
        )
        assert effect.entropy_change == pytest.approx(
            (entr(dropped) - entr(kept)).sum() / data.n, abs=1e-7
        )


def test_dropping_the_only_constraint_leaves_the_uniform_distribution():
    data = Shifted()
    problem = data.compile(ms.Match(raw()))
    entropy = entr(problem.solve().predict_proba(data.T)).sum() / data.n
    assert problem.influence()["match0"].entropy_change == pytest.approx(np.log(2) - entropy)


def test_compare_solves_both_forms():
    data = Shifted()
    comparison = data.compile(ms.Match(raw(), within=ms.Ball(0.02))).compare()
    assert (comparison.primal.form, comparison.dual.form) == ("primal", "dual")
    assert comparison.gap < 2e-6  # each value is within tol of the optimum
    rows = np.vstack([data.X, data.T])
    apart = np.abs(comparison.primal.predict_proba(rows) - comparison.dual.predict_proba(rows))
    assert comparison.max_probability_difference == pytest.approx(apart.max(), abs=1e-12)
    assert apart[: data.n].max() < probability_tolerance(comparison.primal, comparison.dual)


def test_a_solved_problem_can_be_pickled():
    problem = Shifted().compile(ms.Match(raw(), within=ms.Ball(0.02)))
    problem.compare()
    assert_allclose(pickle.loads(pickle.dumps(problem)).solve().theta, problem.solve().theta)


def test_a_users_own_solve_inherits_no_limit():
    problem = Shifted().compile(ms.Match(raw()))
    with pytest.raises(ms.NotCertifiedError):
        problem.solve(form="dual", max_iter=1)
    value = problem.dual.solve(solver="CLARABEL") / problem.scale
    assert value == pytest.approx(problem.solve(tol=1e-9).certificate.dual_value, abs=1e-6)
