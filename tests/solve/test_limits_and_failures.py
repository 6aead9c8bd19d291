"""Limits, failures and degenerate programs are never quiet."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, Shifted, raw
from numpy.testing import assert_allclose
from oracles.grid import Case
from promised import probability_tolerance

import maxent_shift as ms
from maxent_shift._base.conic import SOLVERS


@pytest.mark.parametrize("solver", ["NEWTON", "GRADIENT", "CLARABEL", "SCS"])
@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"time_limit": 0}])
def test_a_limit_is_an_error_that_carries_the_result(solver, limit):
    problem = Shifted().compile(ms.Match(raw(), within=ms.Ball(0.01)))
    with pytest.raises(ms.NotCertifiedError, match=next(iter(limit))) as caught:
        problem.solve(solver=solver, **limit)
    assert not caught.value.solution.certificate.certified
    with pytest.warns(ms.ShiftWarning, match="not certified"):
        solution = problem.solve(solver=solver, strict=False, **limit)
    assert "NOT CERTIFIED" in str(solution)
    assert problem.solve(solver=solver).certificate.certified  # no option is left over


def test_a_sloppy_conic_answer_is_polished_and_says_so(monkeypatch):
    sloppy = replace(SOLVERS["SCS"], settings=[{"eps_abs": 1e-2, "eps_rel": 1e-2}])
    monkeypatch.setitem(SOLVERS, "SCS", sloppy)
    case = Case("ridge", 2, 100)
    problem = case.problem()
    with pytest.raises(ms.NotCertifiedError, match="'optimal'"):
        problem.solve(solver="SCS", polish=False)
    solution = problem.solve(solver="SCS")
    assert solution.polished
    assert "polished" in str(solution)
    assert_allclose(
        solution.predict_proba(case.data[0]), case.reference, atol=probability_tolerance(solution)
    )
    with pytest.warns(ms.ShiftWarning, match="not certified"):
        assert not problem.compare(solver="SCS").dual.polished


def test_a_solver_that_crashes_does_not_return_the_previous_answer(monkeypatch):
    problem = Shifted().compile(ms.Match(raw()))
    problem.solve(form="dual")

    def crash(*arguments, **options):
        raise cp.SolverError("failed")

    monkeypatch.setattr(problem.dual, "unpack_results", crash)
    with pytest.raises(ms.NotCertifiedError, match="failed"):
        problem.solve(form="dual")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("whole", [True, False])
def test_separable_labels_are_named(way, whole):
    data = Shifted()
    rare = (np.arange(data.n) == 3)[:, None]
    X, y = (data.X, data.X[:, 0] > 0) if whole else (np.hstack([data.X, rare]), data.y)
    problem = ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(X, y)
    with pytest.warns(ms.ShiftWarning, match="separable.*Ball"):
        assert problem.solve(**way, strict=False).separable
    with pytest.raises(ms.NotCertifiedError, match=r"separable.*Ball.*strict=False") as caught:
        problem.solve(**way)
    assert caught.value.solution.separable


def test_a_rare_class_is_not_called_separable():
    X, y = np.arange(6000)[:, None] % 2, np.arange(6000) < 2
    solution = ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(X, y).solve(tol=1e-9)
    assert not solution.separable
    assert_allclose(solution.predict_proba([[0], [1]])[:, 1], 1 / 3000, rtol=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_every_solver_splits_duplicate_columns_evenly(way):
    data = Shifted()
    single = data.compile(ms.Match(raw())).solve(tol=1e-9)
    solution = data.compile(ms.Match(raw() + ms.Linear([1], scale=False))).solve(**way)
    assert solution.theta[2] == pytest.approx(solution.theta[3], abs=1e-8)
    assert_allclose(
        solution.predict_proba(data.X),
        single.predict_proba(data.X),
        atol=probability_tolerance(solution, single),
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"solver": "MAGIC"}, "MAGIC.*unknown or not installed"),
        ({"solver": "SCIPY"}, "exponential cones"),
        ({"form": "both"}, "form"),
        ({"form": "primal", "solver": "NEWTON"}, "dual"),
        ({"tol": 0}, "tol"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"time_limit": -1}, "time_limit"),
        ({"learning_rate": 0.1}, "GRADIENT"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ms.SpecError, match=words):
        Shifted().compile(ms.Match(raw())).solve(**options)


def test_odd_but_valid_options_reach_clarabel(capfd):
    problem = Shifted().compile(ms.Match(raw()))
    assert problem.solve(form="dual", max_iter=10**12, verbose=np.True_).certificate.certified
    assert "Clarabel" in capfd.readouterr().out


def test_a_primal_on_which_clarabel_first_stalls_is_solved():
    rng = np.random.default_rng(5)
    X, T = (np.c_[rng.normal(mean, 1, 20_000), rng.normal(size=20_000)] for mean in (0, 0.7))
    spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ball(0.01))])
    problem = spec.compile(X, X[:, 0] + rng.logistic(size=20_000) > 0, X_target=T)
    found, expected = (problem.solve(form=form).predict_proba(T) for form in ("primal", None))
    assert_allclose(found, expected, atol=2e-4)


def test_the_point_at_which_clarabel_stalls_is_polished(monkeypatch):
    stalling = replace(SOLVERS["CLARABEL"], settings=[{"min_terminate_step_length": 0.999}])
    monkeypatch.setitem(SOLVERS, "CLARABEL", stalling)
    problem = Shifted().compile(ms.Match(raw()))
    with pytest.raises(ms.NotCertifiedError, match="stalled"):
        problem.solve(form="primal", polish=False)
    solution = problem.solve(form="primal")
    assert solution.polished
    assert_allclose(solution.theta, problem.solve().theta, atol=1e-6)
