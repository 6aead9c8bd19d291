"""Cross-fitted features and priors."""

import numpy as np
import pytest
from helpers import Shifted, patients
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import maxent_shift as ms
from maxent_shift._estimators import default

X, y = patients(150, 0)
T, _ = patients(80, 1, older=10)


def as_it_is(model, rows, labels):
    """The ridge holds the multiplier at 1, so the solution predicts what the model does."""
    match = ms.Match(ms.Learned(model), within=ms.Ridge(1e9, towards=1), over=ms.Target())
    return ms.Spec([match], weighting=ms.NoShift()).compile(rows, labels).solve()


class Witness(ClassifierMixin, BaseEstimator):
    """Notes the rows that it is fitted on, and those that it is first asked about."""

    fits = ()

    def fit(self, X, y):
        self.classes_, self.trained_, self.asked_ = np.unique(y), set(X[:, 0]), None
        Witness.fits += (self,)
        return self

    def predict_proba(self, X):
        self.asked_ = self.asked_ or set(X[:, 0])
        return np.column_stack([1 / (1 + np.exp(X[:, 0])), 1 / (1 + np.exp(-X[:, 0]))])


def test_each_row_and_its_copies_are_predicted_by_the_one_fit_that_did_not_see_them(monkeypatch):
    monkeypatch.setattr(Witness, "fits", ())
    rows = np.tile(np.arange(300.0), 2)[:, None]
    as_it_is(Witness(), rows, rows[:, 0] % 2)
    assert len(Witness.fits) == 5
    assert all(not fit.trained_ & fit.asked_ for fit in Witness.fits)
    assert all(len(fit.trained_ | fit.asked_) == 300 for fit in Witness.fits)
    assert len(set.union(*(fit.asked_ for fit in Witness.fits))) == 300


@pytest.mark.parametrize("model", [KNeighborsClassifier(1), ms.BoostedTrees(), ms.Kernel()])
def test_a_model_that_can_learn_noise_by_heart_earns_no_trust(model):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(400, 3)), rng.integers(2, size=400)
    spec = ms.Spec([ms.Match(ms.Learned(model), within=ms.Ridge(0.01))], weighting=ms.NoShift())
    assert np.abs(spec.compile(rows, labels).solve().predict_proba(rows) - 0.5).mean() < 0.07


@pytest.mark.parametrize("model", [ms.Linear(), LogisticRegression()])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_learned_linear_model_is_near_logistic_regression_on_all_rows(model, n_classes):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(1500, 3))
    labels = (rows[:, :n_classes] + rng.gumbel(size=(1500, n_classes))).argmax(axis=1)
    expected = LogisticRegression().fit(rows, labels).predict_proba(rows)
    assert_allclose(as_it_is(model, rows, labels).predict_proba(rows), expected, atol=0.02)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_trees_learn_an_interaction_as_well_as_scikit_learns(n_classes):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(3000, 4))
    logits = 2 * np.sign(rows[:, :n_classes]) * (rows[:, 3:] > 0.3)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    peer = HistGradientBoostingClassifier(max_depth=4, early_stopping=True, random_state=0)
    fitted = as_it_is(ms.BoostedTrees(), rows[:1000], labels[:1000])
    ours, theirs = (
        log_loss(labels[1000:], each.predict_proba(rows[1000:]))
        for each in (fitted, peer.fit(rows[:1000], labels[:1000]))
    )
    assert ours < theirs + 0.01 < np.log(n_classes) - 0.05


def test_a_learned_prior_is_what_a_loose_match_predicts():
    match = ms.Match(ms.Intercept(), within=ms.Ball(1))
    spec = ms.Spec([match], prior=ms.Learned(ms.Linear()), weighting=ms.NoShift())
    expected = as_it_is(ms.Linear(), X, y).predict_proba(T)
    assert_allclose(spec.compile(X, y).solve().predict_proba(T), expected, atol=1e-6)


def test_the_learned_shares_are_the_models_mean_over_the_weighted_target():
    weights = np.arange(1.0, len(T) + 1)
    spec = ms.Spec([ms.Match(ms.Learned(ms.Linear()), within=ms.Ball(1e3))], prior="learned")
    solution = spec.compile(X, y, X_target=T, target_weight=weights).solve()
    expected = np.average(as_it_is(ms.Linear(), X, y).predict_proba(T), axis=0, weights=weights)
    assert_allclose(solution.predict_proba(T[:1])[0], expected, atol=0.005)


def test_the_default_saves_as_arrays_and_a_scikit_learn_model_is_asked_for(tmp_path):
    solution = ms.RobustClassifier().fit(X, y, X_target=T).solution_
    solution.save(path := tmp_path / "model.zip")
    assert_allclose(ms.load(path).predict_proba(T), solution.predict_proba(T), rtol=1e-12)
    as_it_is(LogisticRegression(), X, y).save(path)
    with pytest.raises(ms.MaxentShiftError, match="learned"):
        ms.load(path)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LinearRegression(), "classifier with predict_proba"),
        (ms.BoostedTrees(depth=9), "at most 7"),
        (ms.Label("sick"), "rows alone"),
    ],
)
def test_a_model_that_cannot_serve_is_named(model, words):
    with pytest.raises(ms.SpecError, match=words):
        as_it_is(model, X, y)


def test_learned_shares_need_a_learned_feature():
    with pytest.raises(ms.SpecError, match="has none"):
        ms.Spec([ms.Match(ms.Linear())], prior="learned").compile(X, y, X_target=T)


def test_a_model_that_was_edited_is_fitted_again():
    data, model = Shifted(), LogisticRegression()
    problem = data.compile(ms.Match(ms.Learned(model), within=ms.Ball(0.05)))
    model.set_params(C=1e-9)  # it now predicts the class shares, whatever the row
    assert abs(problem.bounds(ms.Learned(model)).estimate) < 0.05


def test_a_large_target_is_averaged_over_a_spread_that_no_order_changes():
    data = Shifted()
    target = np.random.default_rng(1).normal(0.5, size=(60_000, 2))
    match = ms.Match(ms.Learned(ms.Linear()), within=ms.Ball(100))
    spec = ms.Spec([match], weighting=ms.NoShift(), prior="learned")
    shares = [
        spec.compile(data.X, data.y, X_target=rows).solve().predict_proba(target[:1])[0]
        for rows in (target, target[::-1])
    ]
    spec.prior = match.features
    own = spec.compile(data.X, data.y, X_target=target).solve().predict_proba(target)
    assert_allclose(*shares, atol=1e-9)
    assert_allclose(shares[0], own.mean(axis=0), atol=2e-3)


@pytest.mark.parametrize("outcome", [None, ms.Gaussian()], ids=["classes", "a number"])
def test_trees_on_many_rows_are_the_same_for_any_number_of_threads(outcome):
    rng = np.random.default_rng(3)
    rows = rng.normal(size=(9000, 3))
    labels = (rows[:, 0] * rows[:, 1] + rng.normal(size=len(rows)) > 0).astype(int)
    match = ms.Match(ms.Learned(ms.BoostedTrees(max_rounds=8)), within=ms.Ridge(0.01))
    spec, thetas = ms.Spec([match], weighting=ms.NoShift(), outcome=outcome), []
    for count in (1, 3):
        with threadpool_limits(count):
            thetas.append(spec.compile(rows, labels).solve().theta)
    assert_array_equal(*thetas)


@pytest.mark.parametrize(("distinct", "rate"), [(50, 0.1), (51, 0.2)])
def test_the_default_trees_take_longer_steps_on_many_distinct_rows(distinct, rate, monkeypatch):
    monkeypatch.setattr(default, "_MANY_ROWS", 50)
    rows, labels = patients(distinct, 0)
    model = ms.RobustClassifier().fit(rows, labels, np.full(distinct, 2), X_target=T)
    assert model.spec_.constraints[1].features.model.learning_rate == rate


@pytest.mark.parametrize("seed", range(4))
def test_trees_find_the_one_column_that_matters_among_thousands(seed):
    rows = np.random.default_rng(seed).normal(size=(400, 2000))
    labels = np.abs(rows[:, 0]) > 0.67
    trees = ms.Learned(ms.BoostedTrees(depth=2, learning_rate=0.5, max_rounds=12), folds=2)
    spec = ms.Spec([ms.Match(trees, within=ms.Ridge(0.01))], weighting=ms.NoShift())
    solution = spec.compile(rows[:300], labels[:300]).solve()
    assert np.mean(solution.predict(rows[300:]) == labels[300:]) > 0.75


def test_the_order_of_a_thousand_columns_changes_no_tree():
    rng = np.random.default_rng(0)
    rows, order = rng.normal(size=(200, 1500)), rng.permutation(1500)
    trees, labels = ms.BoostedTrees(depth=2, max_rounds=5), rows[:, 0] > 0
    first, second = (as_it_is(trees, r, labels).predict_proba(r) for r in (rows, rows[:, order]))
    assert_allclose(first, second, atol=1e-6)


def test_trees_leave_a_column_of_only_rare_levels_alone():
    codes = np.arange(5500) % 1100
    rows = np.char.add("level ", codes.astype(str)).astype(object)[:, None]
    proba = as_it_is(ms.BoostedTrees(), rows, codes % 4 == 0).predict_proba(rows)
    assert_allclose(proba[:, 1], 0.25, atol=0.005)
