"""A mean among one class, and the mean of a product with one."""

import cvxpy as cp
import numpy as np
import pytest
from clinic import SICK, T, X, problem_with, risk, y
from helpers import WAYS, Shifted, logistic, raw, usual_spec
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import expit, logit

import maxent_shift as ms

FIRST, AGE = problem_with().solve(), ms.Linear("age", scale=False)
age, women = T.age.to_numpy(), (T.sex == "F").to_numpy()


def nearest(limits):
    """The risks nearest to the model's that meet these limits, by cvxpy alone."""
    p, q = cp.Variable(len(T)), risk(FIRST).to_numpy()
    distance = cp.sum(cp.rel_entr(p, q) + cp.rel_entr(1 - p, 1 - q))
    cp.Problem(cp.Minimize(distance), limits(p)).solve("CLARABEL")
    return p.value


def mean_age(solution):
    return np.average(age, weights=risk(solution))


@given(st.floats(50, 66), st.floats(0, 4), st.sampled_from(["value", "both", "lower", "upper"]))
def test_it_is_the_nearest_model_with_that_mean_in_the_class(low, width, kind):
    lower, upper = {
        "value": (low, low),
        "both": (low, low + width),
        "lower": (low, None),
        "upper": (None, low),
    }[kind]
    how = {"value": low} if kind == "value" else {"within": ms.Box(lower, upper)}
    told = FIRST.given(ms.Expect(AGE, among="sick", **how), X_target=T)
    # Only the nearer bound can bind, and it tilts the logits in proportion to the excess.
    excess = age - np.clip(mean_age(FIRST), lower, upper)

    def tilted(slope):
        return expit(logit(risk(FIRST)) + slope * excess)

    assert_allclose(risk(told), tilted(brentq(lambda s: tilted(s) @ excess, -9, 9)), atol=2e-4)


def test_each_group_has_its_own_bounds(tmp_path):
    box = ms.Box({"M": None, "F": 64}, {"M": 55, "F": 64})
    told = FIRST.given(ms.Expect(AGE, within=box, among="sick", by="sex"), X_target=T)
    expected = nearest(lambda p: [(women * (age - 64)) @ p == 0, (~women * (age - 55)) @ p <= 0])
    assert_allclose(risk(told), expected, atol=2e-4)
    told.save(tmp_path / "model")
    assert_array_equal(risk(ms.load(tmp_path / "model"), X), risk(told, X))


@pytest.mark.parametrize("way", WAYS)
def test_it_holds_in_the_joint_program(way):
    belief = ms.Expect(AGE, value=mean_age(FIRST) + 1, among="sick")
    assert mean_age(problem_with(belief).solve(**way)) == pytest.approx(belief.value, abs=1e-3)


def test_a_path_moves_the_mean():
    problem = usual_spec(ms.Expect(AGE, value=60, among="sick"), statements="override").compile(
        X, y, X_target=T
    )
    assert_allclose([*map(mean_age, problem.path("expect1", values=[57, 63]))], [57, 63], atol=1e-3)
    assert mean_age(problem.path("expect1", [ms.Ball(0.5)])[0]) == pytest.approx(60, abs=0.501)


def test_several_features_among_the_first_of_three_classes():
    data = Shifted(n_classes=3)
    belief = ms.Expect(ms.Linear(scale=False), value=[0.2, -0.1], among=0)
    told = ms.Spec([belief]).compile(X_target=data.T, classes=[0, 1, 2]).solve()
    shares = told.predict_proba(data.T)[:, 0]
    assert_allclose(shares @ data.T / shares.sum(), belief.value, atol=1e-5)


@pytest.mark.parametrize("feature", [AGE * SICK, SICK * AGE, ms.Feature(lambda r: r.age) * SICK])
def test_a_product_is_averaged_over_all_rows(feature):
    told = FIRST.given(ms.Expect(feature, value=20), X_target=T)
    assert_allclose(risk(told), nearest(lambda p: [age @ p == 20 * len(T)]), atol=2e-4)


def test_a_matched_product_is_a_logistic_regression_of_that_class():
    data = Shifted()
    match = ms.Match(raw() * ms.Label(0), within=ms.Ridge(0.1))
    found = ms.Spec([match], weighting=ms.NoShift()).compile(data.X, data.y).solve(tol=1e-10)
    expected = logistic(np.insert(data.X, 0, 1, axis=1), data.y == 0, None, 0.1).coef_[0]
    assert_allclose(found.theta, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        (lambda: ms.Expect(AGE, value=52), r"among=label.*\* Label"),
        (lambda: ms.Expect(SICK + ms.Moments(2, columns=["age"], scale=False), value=1), "among="),
        (lambda: ms.Expect(AGE, value=52, among="ill"), "not a class"),
        (lambda: ms.Expect(SICK, value=1, among="sick"), "label already"),
        (lambda: ms.Expect(AGE, value=52, within=ms.Ridge(1), among="sick"), "value or a Box"),
        (lambda: ms.Expect(AGE * AGE, value=1), "a feature and a Label"),
        (lambda: ms.Expect(AGE, value=520, among="sick"), "no row has the class 'sick'"),
        (lambda: [ms.Expect(AGE, value=v, among="sick") for v in (50, 60)], "no row has the class"),
    ],
)
def test_what_is_ambiguous_or_out_of_reach_is_refused(statements, words):
    with pytest.raises(ms.MaxentShiftError, match=words):
        FIRST.given(statements(), X_target=T)
