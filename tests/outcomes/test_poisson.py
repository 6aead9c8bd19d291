"""Counts, against scikit-learn's Poisson GLM, closed forms and a program written in cvxpy."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import WAYS
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import PoissonRegressor

import maxent_shift as ms

RAW = ms.Intercept() + ms.Linear(scale=False)


def visits(n=150, seed=0, level=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, rng.poisson(level * np.exp(0.5 + X @ [0.6, -0.3])), rng.normal(0.4, 1, size=(n, 2))


def spec(*constraints, weighting=None, **options):
    constraints = constraints or [ms.Match(RAW)]
    options = {"outcome": ms.Poisson(), "weighting": weighting or ms.NoShift()} | options
    return ms.Spec(list(constraints), **options)


def glm(X, y, weights=None):
    model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    return model.fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("level", [0.1, 1.0, 300.0])
def test_exact_matches_with_no_shift_are_the_glm(way, level):
    X, y, new = visits(level=level)
    solution = spec().compile(X, y).solve(**way)
    assert solution.certificate.certified
    assert_allclose(solution.predict(new), glm(X, y).predict(new), rtol=1e-3)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), power=st.floats(-1, 7))
def test_matches_over_the_target_are_the_importance_weighted_glm(seed, power):
    X, y, new = visits(seed=seed, level=10**power)
    weighting = ms.KnownRatio(source_over_target=lambda rows: np.exp(-0.4 * rows.sum(axis=1)))
    solution = spec(ms.Match(RAW, over=ms.Target()), weighting=weighting).compile(X, y).solve()
    expected = glm(X, y / y.mean(), np.exp(0.4 * X.sum(axis=1))).predict(new) * y.mean()
    assert_allclose(solution.predict(new), expected, rtol=1e-5)


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_the_robust_program_equals_one_written_by_hand(form):
    X, y, _ = visits(60)
    ratio, columns = np.exp(-0.4 * X[:, 0]), np.column_stack([np.ones(60), X])
    weighting = ms.KnownRatio(source_over_target=lambda rows: np.exp(-0.4 * rows[:, 0]))
    problem = spec(ms.Match(RAW, within=ms.Ball(0.2)), weighting=weighting).compile(X, y)
    mean = cp.Variable(60)
    entropy = -cp.kl_div(mean, y.mean()) @ (1 / ratio) / 60
    own = cp.Problem(cp.Maximize(entropy), [cp.norm(columns.T @ (mean - y) / 60) <= 0.2])
    own.solve("CLARABEL")
    solution = problem.solve(form=form, polish=False)
    assert getattr(problem, form).value / problem.scale == pytest.approx(own.value, abs=1e-6)
    assert_allclose(solution.predict(X), mean.value, rtol=2e-3)
    assert "log(mu_i / b_i)" in problem.math().text


def exposed(n=200):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"age": rng.normal(size=n), "years": rng.uniform(0.1, 9, n)})
    return rows, rng.poisson(rows.years * np.exp(0.4 * rows.age - 1))


def years(rows):
    return rows["years"]


@pytest.mark.parametrize("way", WAYS)
def test_an_exposure_is_a_prior(way, tmp_path):
    rows, y = exposed()
    match = ms.Match(ms.Intercept() + ms.Linear(["age"]))
    solution = spec(match, prior=years).compile(rows, y).solve(**way)
    rates = glm(rows[["age"]], y / rows.years, rows.years).predict(rows[["age"]])
    assert_allclose(solution.predict(rows), rates * rows.years, rtol=1e-3)
    solution.save(tmp_path / "counts.zip")
    loaded = ms.load(tmp_path / "counts.zip", objects={"years": years})
    assert_array_equal(loaded.predict(rows), solution.predict(rows))


def test_no_exposure_predicts_nothing_and_cannot_have_events():
    rows, y = exposed()
    rows.loc[:4, "years"], y[:5] = 0.0, 0
    counts = spec(ms.Match(ms.Intercept()), prior=years)
    predicted = counts.compile(rows, y).solve().predict(rows)
    assert_allclose(predicted, rows.years * y.sum() / rows.years.sum(), rtol=1e-6)
    y[0] = 2
    with pytest.raises(ms.DataError, match="probability 0 to the observed label of 1 labelled"):
        counts.compile(rows, y)


def test_a_stated_mean_scales_every_row_alike():
    X, y, new = visits()
    solution = spec().compile(X, y).solve()
    told, before = solution.given(ms.Expect(ms.Response(), value=5), X_target=new), glm(X, y)
    assert_allclose(told.predict(X), before.predict(X) * 5 / before.predict(new).mean(), rtol=1e-5)
    with pytest.raises(ms.InfeasibleError, match="by 1 "):
        solution.given(ms.Expect(ms.Response(), value=-1), X_target=new)


def test_statements_alone_need_a_base_mean():
    new, stated = visits()[2], ms.Expect(ms.Response(), value=3, where=lambda rows: rows[:, 0] > 0)
    solution = spec(stated, outcome=ms.Poisson(mean=1)).compile(X_target=new).solve()
    assert_allclose(solution.predict(new), np.where(new[:, 0] > 0, 3, 1), rtol=1e-6)
    with pytest.raises(ms.SpecError, match=r"Poisson\(mean="):
        spec(stated).compile(X_target=new)


def test_intervals_are_poisson_quantiles():
    X, y, new = visits()
    solution, mean = spec().compile(X, y).solve(), glm(X, y).predict(new)
    assert_allclose(solution.predict_std(new), np.sqrt(mean), rtol=1e-5)
    expected = stats.poisson.ppf([0.1, 0.9], mean[:, None])
    assert_array_equal(solution.predict_interval(new, 0.8), expected)


def test_an_update_learns_a_new_level():
    (X, y, _), (rows, labels, _) = visits(400), visits(400, seed=1, level=3)
    solution = spec().compile(X, y).solve()
    assert solution.update(rows, labels).predict(rows).mean() == pytest.approx(labels.mean(), 0.01)


@pytest.mark.parametrize("model", [ms.Linear(), ms.BoostedTrees(), PoissonRegressor(alpha=0)])
def test_every_kind_of_learner_learns_counts(model):
    X, y, new = visits(800)
    match = ms.Match(ms.Learned(model), within=ms.Ridge(0.01))
    predicted = spec(match, prior="source").compile(X, y).solve().predict(new)
    assert np.abs(np.log(predicted) - 0.5 - new @ [0.6, -0.3]).mean() < 0.2


def test_bad_counts_are_named():
    X, y, _ = visits()
    with pytest.raises(ms.DataError, match="negative values, such as -9"):
        spec().compile(X, np.where(y == 0, -9, y))
    with pytest.raises(ms.DataError, match="0 throughout"):
        spec().compile(X, 0 * y)
    with pytest.warns(ms.ShiftWarning, match="fractions"):
        spec().compile(X, y / 2)
    with pytest.raises(ms.SpecError, match="predict_proba is for classes, and y is a count"):
        spec().compile(X, y).solve().predict_proba(X)


def test_a_group_with_no_events_has_no_finite_rate():
    X, y, _ = visits()
    X[:, 1] = X[:, 1] > 1
    with pytest.raises(ms.NotCertifiedError, match="no finite optimum"):
        spec().compile(X, y * (1 - X[:, 1])).solve()


def test_overdispersed_counts_are_noticed_and_the_regressor_covers_them():
    X, y, _ = visits(3000)
    assert not any("variance" in note for note in spec().compile(X, y).solve().notes)
    y = np.random.default_rng(0).negative_binomial(1, 1 / (1 + np.exp(1.5 + 0.3 * X[:, 0])))
    with pytest.warns(ms.ShiftWarning, match=r"variance is [56](\.\d)? times"):  # 1 + the mean
        spec().compile(X, y).solve().predict_interval(X)
    lower, upper = ms.RobustRegressor(spec()).fit(X[::2], y[::2]).predict_interval(X[1::2]).T
    assert 0.87 < np.mean((lower <= y[1::2]) & (y[1::2] <= upper)) < 0.97


def test_huge_counts_have_quantiles_and_bounds():
    means = np.array([[2e5], [3e6], [1e9], [1e15]])
    told = ms.Spec([ms.Hidden(2)], prior=lambda X: X[:, 0], outcome=ms.Poisson(1e6))
    problem = told.compile(X_target=means)
    ends = problem.solve().predict_interval(means)
    assert_array_equal(ends[:2], stats.poisson.ppf([0.05, 0.95], means[:2]))
    assert_allclose((ends - means) / np.sqrt(means), [[-1.645, 1.645]] * 4, atol=0.005)
    reach = 1.5 * stats.norm.pdf(stats.norm.ppf(2 / 3)) * np.sqrt(1e9)  # as for a normal
    found = problem.bounds(ms.Response(), where={0: 1e9})
    assert found.upper - 1e9 == pytest.approx(reach, rel=1e-3)
