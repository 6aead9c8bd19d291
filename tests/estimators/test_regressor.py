"""RobustRegressor's default."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import patients
from numpy.testing import assert_allclose, assert_array_equal
from promised import probability_tolerance
from scipy.stats import norm
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import maxent_shift as ms

(X, _), (T, _) = patients(300, 0), patients(300, 1, older=10)


def pressure(rows, seed):
    noise = np.random.default_rng(seed).normal(0, 5, len(rows))
    return (100 + rows.age / 2 + 8 * np.abs(rows.dose) + 6 * (rows.sex == "M") + noise).to_numpy()


y, y_target = pressure(X, 2), pressure(T, 3)


@pytest.fixture(scope="module")
def model():
    return ms.RobustRegressor().fit(X, y, X_target=T)


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
@parametrize_with_checks([ms.RobustRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cv", [None, KFold(3)], ids=["learned", "linear"])
def test_it_finds_the_noise_and_widens_where_evidence_ends(cv):
    model = ms.RobustRegressor(cv=cv).fit(X, y, X_target=T)
    lower, upper = model.predict_interval(T).T
    assert np.mean((lower < y_target) & (y_target < upper)) == pytest.approx(0.9, abs=0.05)
    near, far, beyond = (
        model.predict(T.assign(age=age), return_std=True)[1] for age in (45.0, 200.0, 1e5)
    )
    assert_allclose(near, 5, rtol=0.2)
    assert (far > 1.2 * near).all()
    assert_allclose(beyond, 2 * y.std(), rtol=0.01)


def test_the_default_is_a_spec_that_prints_as_code_and_saves(model, tmp_path):
    solution = eval(repr(model.spec_), vars(ms).copy()).compile(X, y, X_target=T).solve(form="dual")
    mean, deviation = model.predict(X, return_std=True)
    slack = probability_tolerance(solution, model.solution_) * deviation
    assert (np.abs(solution.predict(X) - mean) <= slack).all()
    model.solution_.save(tmp_path / "model")
    assert_array_equal(ms.load(tmp_path / "model").predict_interval(T), model.predict_interval(T))


def test_order_and_units_change_nothing(model):
    def changed(rows):
        return rows.assign(age=12 * rows.age)[rows.columns[::-1]]

    other = ms.RobustRegressor().fit(changed(X)[::-1], y[::-1] / 7.5 - 3, X_target=changed(T))
    assert_allclose(other.predict_interval(changed(T)), model.predict_interval(T) / 7.5 - 3, 1e-5)


def test_a_learned_prior_has_its_held_out_error_as_its_variance():
    rows, neighbours = X[["dose"]].to_numpy()[:40], KNeighborsRegressor(3)
    loose = ms.Match(ms.Intercept(), within=ms.Ball(100))
    spec = ms.Spec([loose], weighting=ms.NoShift(), prior=ms.Learned(neighbours, folds=40))
    deviation = ms.RobustRegressor(spec).fit(rows, y[:40]).predict(rows, return_std=True)[1]
    errors = cross_val_predict(neighbours, rows, y[:40], cv=40) - y[:40]
    assert_allclose(deviation, np.sqrt(np.mean(errors**2)))


def test_an_exact_rule_is_fitted():
    model = ms.RobustRegressor().fit(X, 3 * X.age, X_target=X[:100])
    assert_allclose(model.predict(X[:100]), 3 * X.age[:100], atol=0.5)


def test_given_returns_a_regressor_and_the_plot_counts_the_misses(model):
    told = model.given(ms.Expect(ms.Response(), value=150), X_target=T)
    assert told.predict(T).mean() == pytest.approx(150, abs=1e-3)
    lower, upper = told.predict_interval(T, 0.5).T
    ax = ms.plot.intervals(told, T, y_target, column="age", level=0.5)
    assert_array_equal(ax.lines[-1].get_xdata(), T.age[(y_target < lower) | (y_target > upper)])
    assert_array_equal(ax.lines[0].get_ydata(), told.predict(T))
    plt.close("all")


def test_the_classifier_refuses_its_spec(model):
    with pytest.raises(ms.SpecError, match="RobustRegressor"):
        ms.RobustClassifier(model.spec_).fit(X, y > 130, X_target=T)


def test_a_learned_model_gets_the_users_own_numbers():
    class Counting(KNeighborsRegressor):
        def fit(self, rows, counts):
            assert (counts % 1 == 0).all()
            return super().fit(rows, counts)

    spec = ms.Spec([ms.Match(ms.Learned(Counting()), within=ms.Ridge(1))], weighting=ms.NoShift())
    assert ms.RobustRegressor(spec).fit(X, y.round() % 7).solution_.certificate.certified


def test_the_scorer_weights_its_log_density(model):
    scorer = ms.shift_scorer(X, X_target=T)
    logs = norm.logpdf(y, *model.predict(X, return_std=True))
    expected = np.average(logs, weights=1 / scorer.weighting.source_over_target(X))
    assert scorer(model, X, y) == scorer(model.solution_, X, y) == pytest.approx(expected)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_large_counts_do_not_upset_the_trees():
    model = ms.RobustRegressor().fit(X[:90], y[:90], np.full(90, 1e6), X_target=T, design_weight=1)
    assert model.score(T, y_target) > 0
