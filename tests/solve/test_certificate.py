"""The certificate is recomputed, and limits and failures are never quiet."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from grid_cases import Case
from helpers import WAYS, Shifted, raw, with_ones
from numpy.testing import assert_allclose
from scipy.special import entr, logsumexp

import maxent_shift as ms
from maxent_shift._solve import conic
from maxent_shift._solve.certificate import certify


def program_of(problem):
    return problem._compilation.source_program


def test_its_values_are_the_two_objectives_even_away_from_the_optimum():
    data = Shifted()
    theta, phi, r = np.array([0.3, -0.2, 0.5]), with_ones(data.X), data.ratio(data.X)
    found = certify(program_of(data.compile(ms.Match(raw(), within=ms.Ridge(0.1)))), theta, 1e-6)
    logits = np.outer(r * (phi @ theta), [0, 1])
    proba = np.exp(logits - logsumexp(logits, axis=1, keepdims=True))
    centre = phi.T @ data.y / data.n
    residual = phi.T @ proba[:, 1] / data.n - centre
    primal = np.mean(entr(proba).sum(axis=1) / r) - residual @ residual / 0.2
    dual = np.mean(logsumexp(logits, axis=1) / r) - theta @ centre + 0.05 * theta @ theta
    assert_allclose(
        [found.primal_value, found.dual_value, found.gap], [primal, dual, dual - primal]
    )
    assert not found.certified


def test_a_zero_gap_alone_does_not_certify():
    found = certify(program_of(Shifted().compile(ms.Match(raw()))), np.zeros(3), 1e-6)
    assert found.gap == 0
    assert found.violation > 0.01
    assert not found.certified


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_a_wrong_probability_on_rows_of_tiny_mass_is_caught_by_the_newton_step():
    X, y = np.repeat([[0.0], [1.0]], 10, axis=0), np.tile([0, 1, 1, 1, 1], 4)
    weighting = ms.KnownRatio(source_over_target=lambda X: 1e8 ** X[:, 0], clip=None)
    levels = ms.Feature(lambda X: np.hstack([1 - X, X]))
    match = ms.Match(levels, within=ms.Ridge(1e-12), over=ms.Target())
    problem = ms.Spec([match], weighting=weighting).compile(X, y)
    program = program_of(problem)
    theta = problem.solve().theta
    assert theta[1] == pytest.approx(np.log(4), abs=1e-2)
    found = certify(program, theta + np.array([0, 0.05]), 1e-6)
    assert found.gap < 1e-6
    assert found.violation < 1e-6
    assert found.newton_step > 1e-3
    assert not found.certified


def test_the_violation_does_not_depend_on_units():
    data, found = Shifted(), []
    for unit in (1.0, 1e6):
        problem = data.compile(ms.Match(ms.Feature(lambda X, unit=unit: X * unit)))
        found.append(certify(program_of(problem), np.array([0.1, 0.2]) / unit, 1e-6).violation)
    assert found[0] == pytest.approx(found[1])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_gradient_and_hessian_match_finite_differences(n_classes):
    data = Shifted(n_classes=n_classes)
    joint = ms.JointFeature(lambda X, label: np.sin(X * (label + 1)))
    program = program_of(
        data.compile(ms.Match(ms.Moments(2) + joint), ms.Match(raw(), over=ms.Target()))
    )
    theta = np.random.default_rng(0).normal(0, 0.2, program.design.size)
    at = program.evaluate(theta, hessian=True)
    for index, step in enumerate(1e-5 * np.eye(len(theta))):
        up, down = program.evaluate(theta + step), program.evaluate(theta - step)
        assert (up.value - down.value) / 2e-5 == pytest.approx(at.residual[index], abs=1e-7)
        assert_allclose((up.residual - down.residual) / 2e-5, at.hessian[index], atol=1e-6)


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
    monkeypatch.setitem(conic._ATTEMPTS, "SCS", [{"eps_abs": 1e-2, "eps_rel": 1e-2}])
    case = Case("ridge", 2, 100)
    problem = case.problem()
    with pytest.raises(ms.NotCertifiedError, match="'optimal'"):
        problem.solve(solver="SCS", polish=False)
    solution = problem.solve(solver="SCS")
    assert solution.polished
    assert "polished" in str(solution)
    assert_allclose(solution.predict_proba(case.data[0]), case.reference, atol=1e-6)
    with pytest.warns(ms.ShiftWarning, match="not certified"):
        assert not problem.compare(solver="SCS").dual.polished


def test_a_solver_that_crashes_does_not_return_the_previous_answer(monkeypatch):
    problem = Shifted().compile(ms.Match(raw()))
    problem.solve(form="dual")

    def crash(*arguments, **options):
        raise cp.SolverError("failed")

    monkeypatch.setattr(problem.dual, "solve", crash)
    with pytest.raises(ms.NotCertifiedError, match="failed"):
        problem.solve(form="dual")


def test_compare_solves_both_forms():
    data = Shifted()
    comparison = data.compile(ms.Match(raw(), within=ms.Ball(0.02))).compare()
    assert (comparison.primal.form, comparison.dual.form) == ("primal", "dual")
    assert comparison.gap < 1e-8
    rows = np.vstack([data.X, data.T])
    apart = np.abs(comparison.primal.predict_proba(rows) - comparison.dual.predict_proba(rows))
    assert comparison.max_probability_difference == pytest.approx(apart.max(), abs=1e-12)
    assert apart.max() < 1e-6


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("whole", [True, False])
def test_separable_labels_are_named(way, whole):
    data = Shifted()
    rare = (np.arange(data.n) == 3)[:, None]
    X, y = (data.X, data.X[:, 0] > 0) if whole else (np.hstack([data.X, rare]), data.y)
    problem = ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(X, y)
    with pytest.warns(ms.ShiftWarning, match="separable.*Ball"):
        assert problem.solve(**way, strict=False).separable


def test_a_rare_class_is_not_called_separable():
    X, y = np.arange(6000)[:, None] % 2, np.arange(6000) < 2
    solution = ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(X, y).solve()
    assert not solution.separable
    assert_allclose(solution.predict_proba([[0], [1]])[:, 1], 1 / 3000, rtol=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_every_solver_splits_duplicate_columns_evenly(way):
    data = Shifted()
    single = data.compile(ms.Match(raw())).solve().theta
    solution = data.compile(ms.Match(raw() + ms.Linear([1], scale=False))).solve(**way)
    assert_allclose(solution.theta, [*single[:2], single[2] / 2, single[2] / 2], atol=1e-5)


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


def test_errors_survive_pickling_between_processes():
    error = pickle.loads(pickle.dumps(ms.InfeasibleError("no", ["a", "b"], {"a": 0.1})))
    assert (str(error), error.conflict, error.moves) == ("no", ("a", "b"), {"a": 0.1})


def test_a_solved_problem_can_be_pickled():
    problem = Shifted().compile(ms.Match(raw(), within=ms.Ball(0.02)))
    expected = problem.compare().dual.theta
    assert_allclose(pickle.loads(pickle.dumps(problem)).solve().theta, expected, atol=1e-6)


def test_a_users_own_solve_inherits_no_limit():
    problem = Shifted().compile(ms.Match(raw()))
    with pytest.raises(ms.NotCertifiedError):
        problem.solve(form="dual", max_iter=1)
    value = problem.dual.solve(solver="CLARABEL") / problem.scale
    assert value == pytest.approx(problem.solve().certificate.dual_value, abs=1e-6)
