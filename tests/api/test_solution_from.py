"""From a user's own theta, or an edited cvxpy problem, back to a solution."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import Shifted, logistic, raw, with_ones
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import maxent_shift as ms

DATA = Shifted(n=60)
RATE = ms.Expect(ms.Label(1), value=0.4, where={0: (0, None)}, name="rate")


def compiled(within=None, *stated, **options):
    match = ms.Match(raw(), within=within or ms.Ridge(0.02), name="source")
    spec = ms.Spec([match, *stated], weighting=DATA.weighting, **options)
    return spec.compile(DATA.X, DATA.y, X_target=DATA.T)


def columns(rows):
    return with_ones(rows) * DATA.ratio(rows)[:, None]


def reference(strength):
    return logistic(columns(DATA.X), DATA.y, 1 / DATA.ratio(DATA.X), strength)


def solved(form, extra=0, constraints=()):
    edited = cp.Problem(
        type(form.objective)(form.objective.expr + extra), [*form.constraints, *constraints]
    )
    edited.solve(solver="CLARABEL", max_step_fraction=0.8)
    return edited


def test_scikit_learns_theta_is_certified_and_another_is_not():
    problem, theta = compiled(), reference(0.02).coef_[0]
    for answer in (theta, {"source": theta.tolist()}):
        solution = problem.solution_from(answer)
        assert solution.certificate.certified
        assert not solution.edited
    with pytest.raises(ms.NotCertifiedError):
        problem.solution_from(theta + 0.01)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.floats(0.01, 2) | st.floats(-2, -0.01), min_size=3, max_size=3))
def test_any_theta_predicts_as_given_even_outside_the_duals_domain(theta):
    with pytest.warns(ms.ShiftWarning, match="not certified"):
        solution = compiled(ms.Box(None, 0.01)).solution_from(theta, strict=False)
    assert_allclose(solution.predict_proba(DATA.T)[:, 1], expit(columns(DATA.T) @ theta))
    assert np.isinf(solution.certificate.gap) == (max(theta) > 0)
    assert solution.constraints["source"].gap == pytest.approx(solution.certificate.gap)


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_a_second_ridge_added_by_hand_gives_the_logistic_regression_of_both(form, tmp_path):
    problem = compiled()
    if form == "primal":  # payments add, so strengths combine as 1 / (1/a + 1/b)
        centre = with_ones(DATA.X).T @ DATA.y / DATA.n
        residual, strength = problem.expressions.moments["source"] - centre, 0.01
        extra = -cp.sum_squares(residual) / 0.04
    else:
        extra, strength = 0.01 * cp.sum_squares(problem.expressions.theta["source"]), 0.04
    edited = solved(getattr(problem, form), problem.scale * extra)
    problem.compare()  # overwrites the variables that the edited problem shares
    (found := problem.solution_from(edited)).save(tmp_path / "edited.zip")
    solution = ms.load(tmp_path / "edited.zip", objects=found.user_objects)
    expected = reference(strength).predict_proba(columns(DATA.T))
    assert_allclose(solution.predict_proba(DATA.T), expected, atol=1e-3)
    assert (solution.edited, solution.certificate.certified, solution.form) == (True, False, form)


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("options", [{}, {"statements": "override"}, {"prior": {0: 0.8, 1: 0.2}}])
def test_a_form_that_the_user_solved_is_certified_unless_the_edit_matters(form, options):
    problem = compiled(ms.Ridge(0.2), RATE, **options)
    own, expected = getattr(problem, form), problem.solve(tol=1e-9)
    own.solve(solver="CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, max_step_fraction=0.8)
    solution = problem.solution_from(own)
    assert not solution.edited
    assert_allclose(solution.theta, expected.theta, atol=1e-3)
    for answer in (expected.theta, expected.parameters):
        assert problem.solution_from(answer).certificate.certified


@pytest.mark.parametrize("afresh", [False, True])
def test_with_more_moments_than_rows_an_edit_to_moments_reaches_new_rows(afresh):
    data = Shifted(n=12, width=30, n_classes=3)
    spec = ms.Spec([ms.Match(raw(), within=ms.Ridge(0.5), name="all")], weighting=ms.NoShift())
    problem, uneven = spec.compile(data.X, data.y), np.tile(np.linspace(1, 3, 31), 3)
    proba, primal = problem.expressions.proba, problem.primal
    residual = problem.expressions.moments["all"] - problem.solve().constraints["all"].centre
    if afresh:  # in nats, and without the primal's constraints
        gain = cp.sum(cp.entr(proba)) / 12 - uneven @ cp.square(residual)
        edited = cp.Problem(cp.Maximize(gain), [cp.sum(proba, axis=1) == 1])
        edited.solve(solver="CLARABEL")
    else:
        edited = solved(primal, -problem.scale * (uneven - 1) @ cp.square(residual))
    stretch = np.sqrt(uneven[:31])  # a stretched column is a weaker ridge
    expected = logistic(with_ones(data.X) * stretch, data.y, None, 0.5)
    assert_allclose(
        problem.solution_from(edited).predict_proba(data.T),
        expected.predict_proba(with_ones(data.T) * stretch),
        atol=1e-3,
    )
    with pytest.warns(ms.ShiftWarning, match="more moments than rows"):
        problem.solution_from(solved(primal, 0, [proba[0, 0] == 0.4]))


def test_a_vacuous_edit_is_marked_but_certified():
    problem = compiled()
    solution = problem.solution_from(solved(problem.primal, 0, [problem.expressions.proba <= 2]))
    assert solution.edited
    assert solution.certificate.certified


def test_an_edit_written_in_probabilities_comes_back_if_the_features_span_it():
    stated = ms.Expect(ms.Label(1), within=ms.Box(0.01, None), name="rate")
    problem = compiled(ms.Ridge(0.2), stated, statements="override")
    edited = solved(problem.primal, 0, [cp.mean(problem.expressions.proba[:, 1]) == 0.2])
    solution, plain = problem.solution_from(edited), compiled(ms.Ridge(0.2)).solve()
    assert solution.predict_proba(DATA.T)[:, 1].mean() == pytest.approx(0.2, abs=1e-6)
    before, after = (np.diff(each.predict_log_proba(DATA.X)) for each in (plain, solution))
    assert np.ptp(after - before) < 1e-6
    assert solution.certificate.gap == np.inf  # the Box can only push upwards


def test_an_edit_to_one_row_has_no_theta():
    problem = compiled()
    moved = problem.solve().predict_proba(DATA.X)[7, 1] - 0.02
    edited = solved(problem.primal, 0, [problem.expressions.proba[7, 1] == moved])
    with pytest.raises(ms.SpecError, match=r"row 7\..*expressions\.proba\.value"):
        problem.solution_from(edited)
    assert problem.expressions.proba.value[7, 1] == pytest.approx(moved)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_an_edited_problem_that_stopped_early_is_refused():
    problem = compiled()
    edited = cp.Problem(problem.dual.objective * 2, problem.dual.constraints)
    edited.solve(solver="CLARABEL", max_iter=2)
    with pytest.raises(ms.NotCertifiedError, match="stopped at a limit"):
        problem.solution_from(edited)


def test_under_override_theta_is_the_last_stages_or_agrees_with_the_earlier_ones():
    problem = compiled(ms.Ridge(0.2), RATE, statements="override")
    expected = problem.solve()
    assert_array_equal(problem.solution_from(expected.parameters["rate"]).theta, expected.theta)
    with pytest.raises(ms.SpecError, match="Give only those of 'rate'"):
        problem.solution_from(expected.theta + 0.1)


def test_what_is_no_answer_is_named():
    problem = compiled()
    for answer, message in (
        ([1, 2], "length 3"),
        ([1, 2, np.nan], "finite"),
        ({"sauce": [1, 2, 3]}, "Give it 'source'"),
        (problem.solve(), "not Solution"),
        (problem.primal, r"Call its solve\(\)"),
        (solved(compiled().dual), "none of the unknowns"),
        (solved(problem.primal, 0, [problem.expressions.proba >= 0.6]), "infeasible"),
    ):
        with pytest.raises(ms.SpecError, match=message):
            problem.solution_from(answer)
