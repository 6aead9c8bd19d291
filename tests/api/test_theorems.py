"""The three theorems of the RBA paper, against scikit-learn and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import CONIC, WAYS, Shifted, logistic, raw, with_ones
from numpy.testing import assert_allclose
from promised import probability_tolerance, theta_tolerance, tolerance_on
from scipy.special import entr, expit

import maxent_shift as ms


def need(solver):
    if solver not in cp.installed_solvers():
        pytest.skip(f"{solver} is not installed")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("solver", CONIC)
def test_theorem_2_matches_scikit_learn_unpolished(solver, form, n_classes):
    need(solver)
    data = Shifted(n_classes=n_classes)
    problem = data.compile(ms.Match(raw(), within=ms.Ridge(0.02)))
    solution = problem.solve(form=form, solver=solver, polish=False, tol=1e-8)
    r = data.ratio(data.X)
    model = logistic(r[:, None] * with_ones(data.X), data.y, 1 / r, 0.02)
    assert (solution.solver, solution.form, solution.polished) == (solver, form, False)
    assert_allclose(solution.theta, model.coef_.ravel(), atol=theta_tolerance(0.02, solution))
    columns = data.ratio(data.T)[:, None] * with_ones(data.T)
    assert_allclose(
        solution.predict_proba(data.T),
        model.predict_proba(columns),
        atol=tolerance_on(columns, 0.02, solution),
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_theorem_1_the_cvxpy_problems_have_the_models_entropy(n_classes):
    data = Shifted(n_classes=n_classes)
    problem = data.compile(ms.Match(raw(), within=ms.Ball(0.03)))
    proba = problem.solve(tol=1e-10).predict_proba(data.X)
    entropy = np.mean(entr(proba).sum(axis=1) / data.ratio(data.X))
    for form in (problem.primal, problem.dual):
        assert isinstance(form, cp.Problem)
        assert form.solve(solver="CLARABEL") / problem.scale == pytest.approx(entropy, abs=1e-6)


def test_the_primals_own_probabilities_have_theorem_2s_form():
    data = Shifted()
    problem = data.compile(ms.Match(raw()))
    theta = problem.solve(tol=1e-10).theta
    expected = expit(data.ratio(data.X) * (with_ones(data.X) @ theta))
    problem.solve(form="primal", polish=False)
    # The certificate judges theta, not cvxpy's own variables, so they get its limit and no less.
    assert_allclose(problem.primal.var_dict["p1"].value, expected, atol=1e-4)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_theorem_3_over_the_target_is_importance_weighting(way, n_classes):
    data = Shifted(n_classes=n_classes)
    solution = data.compile(ms.Match(raw(), over=ms.Target())).solve(**way)
    model = logistic(with_ones(data.X), data.y, 1 / data.ratio(data.X), 0)
    assert_allclose(
        solution.predict_proba(data.X),
        model.predict_proba(with_ones(data.X)),
        atol=probability_tolerance(solution),
    )
    # On new rows too, the ratio has no part in the logits.
    model.coef_ = solution.theta.reshape(model.coef_.shape)
    assert_allclose(solution.predict_proba(data.T), model.predict_proba(with_ones(data.T)))


@pytest.mark.parametrize("way", WAYS)
def test_no_shift_is_logistic_regression(way):
    data = Shifted()
    solution = (
        ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(data.X, data.y).solve(**way)
    )
    expected = logistic(with_ones(data.X), data.y, None, 0).predict_proba(with_ones(data.X))[:, 1]
    found = expit(with_ones(data.X) @ solution.theta)
    assert_allclose(found, expected, atol=probability_tolerance(solution))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("norm", "dual_norm"), [(1, np.inf), (2, 2), (np.inf, 1)])
def test_a_ball_gives_its_dual_norms_penalty(way, norm, dual_norm):
    data = Shifted(width=4)
    r, theta = data.ratio(data.X), cp.Variable(5)
    logits = (r[:, None] * with_ones(data.X)) @ theta
    loss = (1 / r) @ (cp.logistic(logits) - cp.multiply(data.y, logits)) / data.n
    value = cp.Problem(cp.Minimize(loss + 0.04 * cp.norm(theta, dual_norm))).solve("CLARABEL")
    solution = data.compile(ms.Match(raw(), within=ms.Ball(0.04, norm))).solve(**way, tol=1e-7)
    assert_allclose(solution.theta, theta.value, atol=1e-3)  # the reference's own precision
    assert solution.certificate.dual_value == pytest.approx(value, abs=2e-7)
    # The gap is at least the slack in the ball times theta's dual norm, which is above 0.1.
    assert np.linalg.norm(solution.constraints["match0"].residual, norm) == pytest.approx(
        0.04, abs=1e-6
    )


@pytest.mark.parametrize("way", WAYS)
def test_each_constraint_has_its_own_population(way):
    data = Shifted(n_classes=3)
    solution = data.compile(
        ms.Match(ms.Linear([0], scale=False), within=ms.Ridge(0.01), name="stays"),
        ms.Match(ms.Linear([1], scale=False), within=ms.Ridge(0.01), over=ms.Target()),
    ).solve(**way, tol=1e-8)
    r = data.ratio(data.X)
    model = logistic(data.X * np.column_stack([r, np.ones(data.n)]), data.y, 1 / r, 0.01)
    atol = theta_tolerance(0.01, solution)
    assert_allclose(solution.parameters["stays"], model.coef_[:, 0], atol=atol)
    assert_allclose(solution.parameters["match1"], model.coef_[:, 1], atol=atol)
