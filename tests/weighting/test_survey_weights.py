"""`design_weight` and `target_weight`: free of scale, and counted as Kish does."""

import warnings

import numpy as np
import pytest
import sklearn
from helpers import Shifted
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_validate

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
DATA = Shifted(n=120)
X, y, T = DATA.X, DATA.y, DATA.T
DESIGN, THEIRS = np.exp(0.4 * X[:, 1]), np.exp(0.5 * T[:, 0])
SURVEY = {"X_target": T, "design_weight": DESIGN, "target_weight": THEIRS}
SCHEMES = [
    ms.Discriminator(),
    ms.Discriminator(LogisticRegression()),
    ms.EntropyBalance(),
    ms.GaussianFit(),
    ms.KernelDensity(),
    ms.NaiveProduct(),
    ms.ULSIF(n_landmarks=20),
    ms.KLIEP(n_landmarks=20),
    ms.KMM(n_landmarks=20),
]


def kish(weights):
    return weights.sum() ** 2 / (weights**2).sum()


@pytest.mark.parametrize("scheme", SCHEMES, ids=repr)
def test_every_scheme_aims_at_the_weighted_target_whatever_the_scale(scheme):
    fitted = clone(scheme).fit(X, **SURVEY)
    scaled = clone(scheme).fit(X, X_target=T, design_weight=1e3 * DESIGN, target_weight=THEIRS / 7)
    assert_allclose(scaled.importance_weights_, fitted.importance_weights_, rtol=1e-5)
    final = DESIGN * fitted.importance_weights_
    unaware = DESIGN * clone(scheme).fit(X, X_target=T, design_weight=DESIGN).importance_weights_
    goal = np.average(T[:, 0], weights=THEIRS)
    ours, theirs = (abs(np.average(X[:, 0], weights=w) - goal) for w in (final, unaware))
    assert ours < 0.8 * theirs
    assert fitted.diagnostics_.sample_size == len(X)
    assert fitted.diagnostics_.effective_sample_size == pytest.approx(kish(final))


def test_balance_is_between_the_weighted_samples():
    fitted = ms.EntropyBalance().fit(X, **SURVEY)
    goal = np.average(T, axis=0, weights=THEIRS)
    final = DESIGN * fitted.importance_weights_
    assert_allclose(np.average(X, axis=0, weights=final), goal, atol=1e-7)
    balance = fitted.balance(X, **SURVEY)
    assert_allclose(balance.after, 0, atol=1e-7)
    assert (np.sign(balance.before) == np.sign(np.average(X, 0, DESIGN) - goal)).all()


@given(st.integers(0, 10**6))
def test_a_frequency_is_still_a_repeat_and_no_weight_a_dropped_row(seed):
    rng = np.random.default_rng(seed)
    counts, kept = rng.integers(0, 3, len(X)), rng.random(len(T)) < 0.8
    rows = np.repeat(np.arange(len(X)), counts)
    ours = ms.Discriminator().fit(
        X, None, counts, X_target=T, design_weight=DESIGN, target_weight=THEIRS * kept
    )
    plain = ms.Discriminator().fit(
        X[rows], X_target=T[kept], design_weight=DESIGN[rows], target_weight=THEIRS[kept]
    )
    assert_allclose(ours.importance_weights_[rows], plain.importance_weights_, rtol=1e-5)
    sizes = [each.diagnostics_.effective_sample_size for each in (ours, plain)]
    assert sizes[0] == pytest.approx(sizes[1], rel=1e-5)


def test_a_model_is_regularised_as_for_kishs_number_of_rows():
    model = ms.Reweighted(LogisticRegression(), ms.NoShift()).fit(X, y, design_weight=900 * DESIGN)
    plain = LogisticRegression().fit(X, y, DESIGN * kish(DESIGN) / DESIGN.sum())
    assert_allclose(model.predict_proba(T), plain.predict_proba(T), atol=1e-9)


@pytest.mark.parametrize("model", [ms.RobustClassifier(), ms.WeightedSVM(kernel="rbf")], ids=repr)
def test_estimators_use_both_weights_and_neither_scale(model):
    def scores(**weights):
        fitted = clone(model).fit(X, y, X_target=T, **weights)
        return getattr(fitted, "decision_function", None) or fitted.predict_proba

    both = scores(design_weight=DESIGN, target_weight=THEIRS)(T)
    assert_allclose(scores(design_weight=50 * DESIGN, target_weight=9 * THEIRS)(T), both, atol=1e-4)
    assert np.abs(scores(design_weight=DESIGN)(T) - both).max() > 1e-3
    assert np.abs(scores(target_weight=THEIRS)(T) - both).max() > 1e-3
    assert_allclose(scores(design_weight=3.3, target_weight=0.1)(T), scores()(T), atol=1e-12)


@pytest.mark.parametrize("routing", [False, True])
def test_cross_validation_scores_held_out_rows_by_their_own_design_weights(routing):
    scorer = ms.shift_scorer(X, **SURVEY)
    params = {"X_target": (T,), "design_weight": DESIGN, "target_weight": (THEIRS,)}
    with sklearn.config_context(enable_metadata_routing=routing):
        found = cross_validate(
            ms.Reweighted(LogisticRegression()),
            X,
            y,
            cv=[(np.arange(80), np.arange(80, 120))],
            scoring=scorer,
            params=params,
            return_estimator=True,
        )
    weights = DESIGN * ms.Discriminator().fit(X, **SURVEY).importance_weights_
    loss = log_loss(y[80:], found["estimator"][0].predict_proba(X[80:]), sample_weight=weights[80:])
    assert found["test_score"][0] == pytest.approx(-loss)
    with pytest.raises(ms.DataError, match="design_weight="):
        scorer(found["estimator"][0], T, y)


class Released(ms.Discriminator):
    def estimate(self, X, y, sample_weight, X_target):
        super().estimate(X, y, sample_weight, X_target)


class Aware(ms.Discriminator):
    def estimate(self, X, y, sample_weight, X_target, target_weight=None):
        super().estimate(X, y, sample_weight, X_target, target_weight=target_weight)


def test_a_hook_gets_the_targets_weights_or_a_warning_says_that_it_cannot():
    expected = ms.Discriminator().fit(X, **SURVEY).importance_weights_
    assert_allclose(Aware().fit(X, **SURVEY).importance_weights_, expected, rtol=1e-6)
    Released().fit(X, X_target=T, design_weight=DESIGN, target_weight=4)
    with pytest.warns(ms.ShiftWarning, match="Released.estimate has no way to get target_weight"):
        Released().fit(X, **SURVEY)


@pytest.mark.parametrize(
    ("weights", "suspect"),
    [(800 * DESIGN, True), (np.round(800 * DESIGN), True), (DESIGN, False), (1 + 300 * y, False)],
)
def test_frequencies_that_look_like_design_weights_draw_a_warning(weights, suspect):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        ms.NoShift().fit(X, None, weights)
    assert any("design_weight" in str(each.message) for each in heard) == suspect
    ms.NoShift().fit(X, None, weights, design_weight=1)


@pytest.mark.parametrize("on_dask", [False, True])
def test_large_fractions_are_read_as_survey_weights(on_dask):
    rows, labels, weights = X, y, 800 * DESIGN
    weights[:5] = 0
    matches = [ms.Match(ms.Intercept() + ms.Linear(), within=ms.SamplingError())]
    spec = ms.Spec(matches, weighting=ms.NoShift())
    expected = spec.compile(rows, labels, design_weight=weights).solve()
    data = [rows, labels, weights]
    if on_dask:
        data = [pytest.importorskip("dask.array").from_array(each, 70) for each in data]
    with pytest.warns(ms.ShiftWarning, match="read as survey weights"):
        found = spec.compile(*data[:2], sample_weight=data[2]).solve()
    assert found.weights.sample_size == pytest.approx(len(rows) - 5)
    kish = weights.sum() ** 2 / (weights @ weights)
    assert found.weights.effective_sample_size == pytest.approx(kish)
    assert_allclose(found.predict_proba(rows), expected.predict_proba(rows), atol=1e-6)


def test_an_update_counts_survey_weights_as_their_rows():
    model = ms.Spec([ms.Match(ms.Intercept())], weighting=ms.NoShift()).compile(X, y).solve()
    with pytest.warns(ms.ShiftWarning, match="read as survey weights"):
        found = model.update(X[:20], y[:20], sample_weight=np.full(20, 2000.5))
    assert_allclose(found.predict_proba(X), model.update(X[:20], y[:20]).predict_proba(X))


def test_counts_stay_counts_after_rounding_error_or_importance_weights():
    counts = np.arange(1, len(X) + 1)
    fitted = ms.NoShift().fit(X, None, counts / 49 * 49)
    assert fitted.diagnostics_.sample_size == pytest.approx(counts.sum())
    nested = ms.Reweighted(ms.Reweighted(DummyClassifier()), ms.EntropyBalance())
    with pytest.warns(ms.ShiftWarning, match="X_target"):  # which the inner one goes without
        inner = nested.fit(X, y, counts, X_target=T).estimator_.weighting_
    assert inner.diagnostics_.sample_size == pytest.approx(counts.sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target_weight": THEIRS}, "rows of X_target"),
        ({"X_target": T, "target_weight": THEIRS[1:]}, "X_target has 120 rows but target_weight"),
        ({"X_target": T, "target_weight": 0 * THEIRS}, "Every target_weight is zero"),
        ({"design_weight": -DESIGN}, "design_weight has missing, infinite or negative"),
        ({"design_weight": y, "sample_weight": 1 - y}, "design_weight or a sample_weight of zero"),
    ],
)
def test_bad_weights_are_named(arguments, message):
    with pytest.raises(ms.DataError, match=message):
        ms.NoShift().fit(X, **arguments)
