import numpy as np
import pytest
from helpers import Shifted, logistic, patients, raw, with_ones
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.model_selection import GroupKFold, KFold

import maxent_shift as ms
from maxent_shift._outcomes.classes import read_labels
from maxent_shift._samples import folds
from maxent_shift._samples.reading import read_samples


def fit(data, *constraints, cv=3, **options):
    spec = ms.Spec(list(constraints), weighting=data.weighting)
    return ms.RobustClassifier(spec, cv=cv).fit(data.X, data.y, X_target=data.T, **options)


def target_loss(model, data):
    return -(data.truth(data.T) * model.predict_log_proba(data.T)).sum(axis=1).mean()


def dealt(X, y, weights=None):
    samples = read_samples(X, y, weights, None, read_labels)
    return folds.make_folds(3, samples, 0)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_held_out_losses_are_those_of_scikit_learn_fitted_fold_by_fold(n_classes):
    data = Shifted(n=200, n_classes=n_classes, width=6)
    selection = fit(data, ms.Match(raw(), within=ms.Ridge(0.02)), cv=KFold(4)).selection_
    ratio = data.ratio(data.X)
    columns, expected = with_ones(data.X) * ratio[:, None], []
    for factor in selection.factors:
        losses = np.empty(data.n)
        for train, test in KFold(4).split(columns):
            model = logistic(columns[train], data.y[train], 1 / ratio[train], 0.02 * factor)
            losses[test] = -model.predict_log_proba(columns[test])[range(50), data.y[test]]
        expected.append(np.average(losses, weights=1 / ratio))
    np.testing.assert_allclose(selection.log_losses, expected, atol=2e-3)
    size, logs = (1 / ratio).sum() ** 2 / (ratio**-2).sum(), np.log(selection.factors)
    mean = softmax(-size * np.array(expected) - (logs / 2.5) ** 2 / 2) @ logs
    assert np.log(selection.factor) == pytest.approx(mean, abs=0.2)
    assert "held-out log loss (bits)" in str(selection)


@pytest.mark.parametrize(
    "within",
    [ms.Ridge(1e-5), ms.Ridge(100), ms.Ball(0.003), ms.Ball(20), ms.Ball(9, 1), ms.Box(-5, 5)],
    ids=repr,
)
def test_a_width_that_is_far_off_is_mended(within):
    data = Shifted(n=240, width=40)
    match = ms.Match(raw(), within=within)
    selected, written = fit(data, match), fit(data, match, cv=None)
    assert written.selection_ is None
    assert repr(written.spec_.constraints[0].within) == repr(within)
    assert target_loss(selected, data) < target_loss(written, data) - 0.01


def test_one_factor_scales_every_match_and_no_statement():
    model = fit(
        Shifted(),
        ms.Match(ms.Feature(lambda X: X[:, 0] * X[:, 1])),
        ms.Match(ms.Intercept() + ms.Linear([0]), within=ms.Ridge(3)),
        ms.Match(ms.Linear([1]), within=ms.Ball(2, np.inf)),
        ms.Match(ms.Ranks(), within=ms.Box([-1, -2], None)),
        ms.Expect(ms.Label(1), value=0.65, within=ms.Ball(0.01)),
    )
    exact, ridge, ball, box, expert = (c.within for c in model.spec_.constraints)
    factor = model.selection_.factor
    assert factor != 1
    assert (exact, ball.norm, box.upper, expert.radius) == (None, np.inf, None, 0.01)
    assert ridge.strength == pytest.approx(3 * factor)
    assert [ball.radius, *box.lower] == pytest.approx(np.sqrt(factor) * np.array([2, -1, -2]))
    assert model.predict_proba(Shifted().T)[:, 1].mean() == pytest.approx(0.66, abs=1e-5)
    assert model.spec.constraints[1].within.strength == 3


def test_a_discrete_table_is_not_mistaken_for_noise():
    rng = np.random.default_rng(0)
    for levels, share in [(2, 1.0), (3, 0.9), (150, 0.9)]:
        codes = rng.integers(levels, size=4000)
        X = np.char.add("level ", codes.astype(str)).astype(object)[:, None]
        y = (codes % 2 == 0) == (rng.random(4000) < share)
        with pytest.warns(ms.ShiftWarning, match="no X_target"):
            proba = ms.RobustClassifier().fit(X, y).predict_proba(X)
        assert proba[range(4000), 1 - codes % 2].mean() == pytest.approx(share, abs=0.05)


def test_the_weights_scale_neither_rewards_memorising_nor_erases_the_sample():
    X, y = patients(200, 0)
    seeded = [ms.RobustClassifier(random_state=seed) for seed in range(3)]
    plain, heavy, light = (
        np.array([each.fit(X, y, np.full(200, w), X_target=X).predict_proba(X) for each in seeded])
        for w in (1, 1000, 1 / 200)
    )
    assert np.abs(heavy - plain).mean() < 0.03
    assert np.abs(light - plain).mean() < 0.03


@given(seed=st.integers(0, 10_000), levels=st.integers(2, 30))
def test_folds_ignore_order_and_label_names_and_treat_weights_as_repeats(seed, levels):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(levels, size=(60, 2)), np.arange(60) % 3
    counts = rng.integers(1, 4, size=60)
    copies = rng.permutation(np.repeat(np.arange(60), counts))
    weighted, repeated = dealt(X, y, counts), dealt(X[copies] * 7.5, -y[copies])
    np.testing.assert_allclose(np.array(weighted.held_out)[:, copies], repeated.held_out)
    np.testing.assert_allclose(np.sum(weighted.held_out, axis=0), 1)
    np.testing.assert_allclose(np.add(weighted.held_out, weighted.trained), 1)


def test_folds_are_stratified():
    y = np.arange(300) < 6
    held_out = np.array(dealt(np.random.default_rng(0).normal(size=(300, 2)), y).held_out)
    assert (held_out @ y).tolist() == [2, 2, 2]
    assert held_out.sum(axis=1).tolist() == [100, 100, 100]


def test_a_subsample_selects_about_what_all_rows_do(monkeypatch):
    data, match = Shifted(n=4000, width=60), ms.Match(raw(), within=ms.Ridge(0.01))
    whole = fit(data, match).selection_.factor
    monkeypatch.setattr(folds, "MOST_DISTINCT", 500)
    assert np.sum(dealt(data.X, data.y).held_out) == 500
    assert 1 / 3 < fit(data, match).selection_.factor / whole < 3


def test_given_splits_number_the_rows_as_passed():
    data, match = Shifted(), ms.Match(raw(), within=ms.Ridge(0.01))
    splits = list(GroupKFold(3).split(data.X, groups=np.arange(150) // 10))
    weighted = fit(data, match, cv=splits, sample_weight=np.arange(150) >= 20)
    data.X, data.y = data.X[20:], data.y[20:]
    dropped = fit(data, match, cv=[[rows[rows >= 20] - 20 for rows in pair] for pair in splits])
    np.testing.assert_allclose(weighted.selection_.log_losses, dropped.selection_.log_losses)


@pytest.mark.parametrize("cv", [1, 2.5, True, "five", [], [([0, 1], [999])], GroupKFold(3)])
def test_a_bad_cv_is_named(cv):
    with pytest.raises(ms.SpecError, match="cv"):
        fit(Shifted(), ms.Match(raw(), within=ms.Ridge(0.01)), cv=cv)


@pytest.mark.parametrize("within", [None, ms.Ridge(0), ms.SamplingError()], ids=repr)
def test_cv_with_nothing_to_choose_is_an_error(within):
    with pytest.raises(ms.SpecError, match="none to choose"):
        fit(Shifted(), ms.Match(raw(), within=within))
