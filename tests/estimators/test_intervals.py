"""The regressor's noise and intervals, against known distributions and quantiles by hand."""

import numpy as np
import pytest
from helpers import Shifted
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import lognorm, norm, poisson
from sklearn.base import clone

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
X, T = np.random.default_rng(0).normal([[[0]], [[0.3]]], size=(2, 2000, 3))


def cost(rows, factor=1):
    return lognorm(0.6, scale=factor * np.exp(7 + 0.5 * rows[:, 0]))


def chance_inside(truth, ends):
    return truth.cdf(ends[:, 1]) - truth.cdf(ends[:, 0])


@pytest.fixture(scope="module")
def of_costs():
    return ms.RobustRegressor().fit(X, cost(X).rvs(random_state=1), X_target=T)


@pytest.mark.parametrize(
    "deviation",
    [
        lambda rows: np.ones(len(rows)),
        lambda rows: np.exp(0.4 * rows[:, 0]),
        lambda rows: np.exp(0.4 * rows[:, 1]),
        lambda rows: 0.5 + 0.6 * np.abs(rows[:, 2]),
    ],
    ids=["even", "by the prediction", "by another column", "at both ends of one"],
)
def test_a_learned_model_finds_the_noise(deviation):
    y = 3 * X[:, 0] + np.random.default_rng(1).normal(0, deviation(X))
    prior = ms.Learned(ms.Linear(), uneven_noise=True)
    loose = ms.Match(ms.Intercept(), within=ms.Ball(100))
    spec = ms.Spec([loose], weighting=ms.NoShift(), prior=prior, outcome=ms.Gaussian())
    found = spec.compile(X, y).solve().predict_std(T)
    # Even noise would be off by 0.3 in the last three.
    assert np.abs(np.log(found / deviation(T))).mean() < 0.1


def test_costs_get_skewed_intervals_that_hold_at_every_size(of_costs):
    mean, ends = of_costs.predict(T), of_costs.predict_interval(T)
    for fifth in np.array_split(chance_inside(cost(T), ends)[np.argsort(mean)], 5):
        assert fifth.mean() == pytest.approx(0.9, abs=0.05)
    assert cost(T).sf(ends[:, 1]).mean() == pytest.approx(0.05, abs=0.02)
    assert cost(T).cdf(ends[:, 0]).mean() == pytest.approx(0.05, abs=0.02)
    # The median would be 16% lower.
    assert mean.mean() == pytest.approx(cost(T).mean().mean(), rel=0.08)


def test_intervals_nest_and_stay_above_0_at_any_level_and_on_any_row(of_costs):
    rows = np.vstack([T, 5 * T[:200]])
    ends = np.array([of_costs.predict_interval(rows, level) for level in (0.5, 0.9, 0.99, 0.99999)])
    assert (np.diff(ends[..., 0], axis=0) <= 0).all()
    assert (np.diff(ends[..., 1], axis=0) >= 0).all()
    assert np.isfinite(ends).all()
    assert ends.min() == 0


def test_they_hold_after_a_statement_and_after_new_labels(of_costs, tmp_path):
    dearer = cost(T, 1.15)
    told = of_costs.given(ms.Expect(ms.Response(), value=dearer.mean().mean()), X_target=T)
    assert chance_inside(dearer, told.predict_interval(T)).mean() == pytest.approx(0.9, abs=0.03)
    updated = of_costs.update(T[:500], cost(T[:500], 2).rvs(random_state=2))
    ends = updated.predict_interval(T)
    assert chance_inside(cost(T, 2), ends).mean() == pytest.approx(0.9, abs=0.03)
    updated.solution_.save(tmp_path / "model")
    assert_array_equal(ms.load(tmp_path / "model").predict_interval(T), ends)


@pytest.mark.parametrize("n_rows", [40, 80, 200])
def test_an_update_that_learns_the_noise_does_not_narrow_them_twice(n_rows):
    rng, truth = np.random.default_rng(1), norm(3 * T[:, 0])
    no_noise = ms.Spec([ms.Match(ms.Intercept() + ms.Linear())], weighting=ms.NoShift())
    model = ms.RobustRegressor(no_noise).fit(X, rng.normal(3 * X[:, 0]))
    assert model.predict(T, return_std=True)[1].min() > 6
    for each in (model, model.update(T[:n_rows], rng.normal(3 * T[:n_rows, 0]))):
        assert chance_inside(truth, each.predict_interval(T)).mean() == pytest.approx(0.9, abs=0.06)


def test_they_widen_for_a_stated_mean_that_is_far_higher(of_costs):
    dearer = cost(T, 1.5)
    told = of_costs.given(ms.Expect(ms.Response(), value=dearer.mean().mean()), X_target=T)
    assert 0.87 < chance_inside(dearer, told.predict_interval(T)).mean() < 0.96


@pytest.mark.parametrize("n_target", [2000, 700])
def test_they_hold_with_a_statement_in_the_spec(of_costs, n_target):
    truth, rows = cost(T[:n_target]), T[:n_target]
    spec = clone(of_costs.spec_)
    spec.constraints.append(ms.Expect(ms.Response(), value=truth.mean().mean()))
    model = ms.RobustRegressor(spec).fit(X, cost(X).rvs(random_state=1), X_target=rows)
    assert chance_inside(truth, model.predict_interval(rows)).mean() == pytest.approx(0.9, abs=0.03)


def test_a_negative_label_or_mean_lifts_the_floor(of_costs):
    refunds = of_costs.update(T[:200], cost(T[:200]).rvs(random_state=2) - 2000)
    told = of_costs.given(ms.Expect(ms.Response(), value=-500), X_target=T)
    for revised in (refunds, told):
        assert np.median(revised.predict_interval(T)[:, 0]) < 0


@pytest.mark.parametrize("level", [0.5, 0.8])
def test_with_predictions_that_no_label_moves_the_ends_are_weighted_quantiles(level):
    data = Shifted(n=390)  # one band
    errors = np.random.default_rng(0).gumbel(size=390) + data.X[:, 0] / 2
    spec = ms.Spec(
        [ms.Match(ms.Intercept(), within=ms.Ball(100))],
        weighting=data.weighting,
        prior=lambda rows: np.column_stack([rows[:, 1], np.full(len(rows), 2.0)]),
    )
    model = ms.RobustRegressor(spec).fit(data.X, data.X[:, 1] + errors)
    rows = data.X[data.ratio(data.X) >= 1]
    ends = model.predict_interval(rows, level) - rows[:, 1:2]
    assert_allclose(ends, ends[[0] * len(ends)], atol=1e-6)
    weights = 1 / data.ratio(data.X)
    effective = weights.sum() ** 2 / (weights @ weights)
    weights = effective * weights / weights.sum() + 100 / 390
    for missed in (errors < ends[0, 0], errors > ends[0, 1]):
        assert np.average(missed, weights=weights) == pytest.approx(0.5 - level / 2, abs=0.01)


def test_counts_that_vary_more_than_poissons_get_wider_intervals():
    rng = np.random.default_rng(1)
    y, y_target = (
        rng.poisson(np.exp(2.5 + 0.5 * rows[:, 0]) * rng.gamma(4, 1 / 4, 2000)) for rows in (X, T)
    )
    spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear())], outcome=ms.Poisson())
    model = ms.RobustRegressor(spec).fit(X, y, X_target=X[::-1])
    mean, (lower, upper) = model.predict(T), model.predict_interval(T).T
    assert np.mean(y_target > poisson.ppf(0.95, mean)) > 0.15
    for fifth in np.array_split(((lower <= y_target) & (y_target <= upper))[np.argsort(mean)], 5):
        assert fifth.mean() == pytest.approx(0.9, abs=0.06)
    scorer = ms.shift_scorer(X, weighting=ms.NoShift())
    assert scorer(model, T, y_target) == pytest.approx(poisson.logpmf(y_target, mean).mean())


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_one_wild_model_does_not_drag_the_fallback():
    y = np.tanh(X[:300, 0]) + np.random.default_rng(1).normal(0, 0.3, 300)
    far = T[:300] + np.array([300, 0, 0])
    models = [ms.Linear(), ms.BoostedTrees(depth=1), ms.BoostedTrees()]
    matches = [ms.Match(ms.Learned(model), within=ms.Ball(1e3)) for model in models]
    spec = ms.Spec(matches, weighting=ms.NoShift(), prior="learned", outcome=ms.Gaussian())
    # The line predicts about 180 there, and the other two about 1.
    assert_allclose(spec.compile(X[:300], y, X_target=far).solve().predict(far), 1.2, atol=0.3)


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_models_that_all_part_ways_fall_back_towards_the_labels_mean():
    rows, far = np.linspace([1], [2], 200), np.linspace([5], [6], 200)
    y = rows[:, 0] ** 3 + np.random.default_rng(1).normal(0, 0.1, 200)
    models = [ms.BoostedTrees(), ms.Linear(), ms.Feature(lambda rows: rows**3)]
    matches = [ms.Match(ms.Learned(model), within=ms.Ball(1e6)) for model in models]
    spec = ms.Spec(matches, weighting=ms.NoShift(), prior="learned", outcome=ms.Gaussian())
    # They predict about 8, 31 and 166.
    assert_allclose(spec.compile(rows, y, X_target=far).solve().predict(far), y.mean(), atol=0.5)


def test_no_model_of_the_default_counts_negatively():
    y = np.sign(X[:600, 0] * X[:600, 1]) * (2 + X[:600, 2]) + np.sin(3 * X[:600, 0])
    model = ms.RobustRegressor().fit(X[:600], y, X_target=T[:600])
    assert model.solution_.theta.min() >= 0
    assert np.isfinite(model.predict_interval(10 * T)).all()


def test_only_a_gaussian_has_noise_to_learn():
    spec = ms.Spec([ms.Match(ms.Learned(ms.Linear(), uneven_noise=True))], weighting=ms.NoShift())
    with pytest.raises(ms.SpecError, match="uneven_noise is for a Gaussian"):
        spec.compile(X, X[:, 0] > 0)
