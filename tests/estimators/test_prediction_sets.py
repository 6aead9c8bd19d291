"""`predict_set`, against conformal sets worked out by hand and against known labels."""

import pickle

import numpy as np
import pytest
from helpers import Shifted, patients, usual_spec
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
X, y = patients(300, 0)
T, y_target = patients(1000, 1, older=8)


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("level", [0.3, 0.6, 0.9])
def test_with_predictions_that_no_label_moves_it_is_the_weighted_quantile(level, by_class):
    data = Shifted(n=900, n_classes=3)
    spec = ms.Spec(
        [ms.Match(ms.Intercept(), within=ms.Ball(10.0))], weighting=data.weighting, prior=data.truth
    )
    counts, design = 1 + np.arange(900) % 2, np.exp(data.X[:, 1] / 3)
    model = ms.RobustClassifier(spec).fit(data.X, data.y, counts, design_weight=design)
    weights, own = counts * design / data.ratio(data.X), data.truth(data.X)[range(900), data.y]
    proba, sets = data.truth(data.T), model.predict_set(data.T, level, by_class=by_class)
    for label in range(3):
        rows = np.flatnonzero((data.y == label) | (not by_class))
        rows = rows[np.argsort(-own[rows])]
        shares = weights[rows].cumsum() / weights[rows].sum()
        # The limit lies a little beyond the quantile, since rows are few and kept in bins.
        inner, outer = own[rows[shares.searchsorted([level, level + 0.06])]]
        assert sets[proba[:, label] >= inner, label].all()
        unlikely = (proba[:, label] < outer) & (proba.argmax(axis=1) != label)
        assert not sets[unlikely & model.in_scope(data.T), label].any()


@pytest.mark.parametrize(
    ("spec", "target"),
    [(None, T), (usual_spec(weighting=ms.KMM()), T), (usual_spec(), ms.Margins({"age": 58}))],
)
def test_sets_cover_the_target_and_grow_with_the_level(spec, target):
    if spec is not None:
        spec.set_params(source__over=ms.Target())
    model = ms.RobustClassifier(spec).fit(X, y, X_target=target)
    sets, wider = model.predict_set(T), model.predict_set(T, 0.97)
    assert 0.87 < (sets & (model.classes_ == y_target[:, None])).any(axis=1).mean() < 0.96
    assert (wider >= sets).all() and wider.sum() > sets.sum()


def test_nothing_but_the_row_decides_its_set_and_out_of_scope_it_holds_every_label():
    rows, order = X.copy(), np.random.default_rng(0).permutation(len(X))
    model = ms.RobustClassifier(usual_spec()).fit(rows, y, X_target=T)
    rows["age"] = 0
    model.spec_.set_params(source__within=ms.Ridge(1e3))
    sets = pickle.loads(pickle.dumps(model)).predict_set(T)
    shuffled = ms.RobustClassifier(usual_spec()).fit(X.iloc[order], y[order], X_target=T)
    assert (shuffled.predict_set(T[:300]) == sets[:300]).all()
    assert model.predict_set(T[:1].assign(dose=-90)).all()


def test_a_class_of_one_row_and_bad_calls():
    labels = np.where(np.arange(len(y)) == 0, "odd", y)
    model = ms.RobustClassifier(usual_spec()).fit(X, labels, X_target=T)
    with pytest.warns(ms.ShiftWarning, match="can judge class 'odd'"):
        assert model.predict_set(T)[:, 0].all()
    with pytest.raises(ms.SpecError, match="RobustClassifier"):
        usual_spec().compile(X, y, X_target=T).solve().predict_set(T)
    with pytest.raises(ms.SpecError, match="level must be"):
        model.predict_set(T, 90)
    with pytest.raises(NotFittedError):
        ms.RobustClassifier().predict_set(T)


@pytest.mark.parametrize("method", ["given", "update", "spec"])
def test_after_a_revision_they_cover_a_shift_of_the_labels(method):
    rng = np.random.default_rng(0)
    labels, truth = rng.random(5000) < 0.04, rng.random(5000) < 0.4
    rows, target = (rng.normal(size=(5000, 3)) + 0.6 * each[:, None] for each in (labels, truth))
    model = ms.RobustClassifier(
        usual_spec(weighting=ms.NoShift()).set_params(source__within=ms.Ridge(1e-4))
    ).fit(rows, labels)
    before = model.predict_set(target, by_class=False)
    revised = (
        model.given(ms.Expect(ms.Label(True), value=0.4), X_target=target)
        if method == "given"
        else model.update(target[:300], truth[:300])
    )
    assert before[np.arange(5000), 1 * truth].mean() < 0.7
    if method == "spec":
        spec = clone(model.spec_).set_params(statements="override")
        spec.constraints.append(ms.Expect(ms.Label(True), value=0.4))
        revised = ms.RobustClassifier(spec).fit(rows, labels, X_target=target)
    for by_class in (False, True):
        sets = revised.predict_set(target, by_class=by_class)
        assert sets[np.arange(5000), 1 * truth].mean() > 0.88
        assert sets.all(axis=1).mean() < 0.8
    assert min(sets[truth, 1].mean(), sets[~truth, 0].mean()) > 0.87
    assert (model.predict_set(target, by_class=False) == before).all()


def test_a_rare_class_is_covered_also_by_a_loaded_model(tmp_path):
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(2, 3000, 2))
    labels, truth = (1.5 * each[:, 0] + rng.logistic(size=3000) > 4 for each in (rows, target))
    model = ms.RobustClassifier(usual_spec()).fit(rows, labels, X_target=target)
    model.solution_.save(tmp_path / "model.zip")
    sets = ms.load(tmp_path / "model.zip").predict_set(target)
    assert (sets == model.predict_set(target)).all()
    assert 0.85 < sets[truth, 1].mean() < 0.98
    assert model.predict_set(target, by_class=False)[truth, 1].mean() < 0.2


def test_a_few_heavy_rows_among_many_count_in_full():
    rng = np.random.default_rng(0)
    rows, counts = rng.normal(0, 4, (12_000, 1)), np.ones(12_000)
    labels = rows[:, 0] > 0
    rows[-8:, 0], labels[-8:], counts[-8:] = np.linspace(-1, 1, 8), np.arange(8) % 2, 2000
    model = ms.RobustClassifier(usual_spec(weighting=ms.NoShift())).fit(rows, labels, counts)
    assert np.average(model.predict_set(rows)[range(12_000), 1 * labels], weights=counts) >= 0.9


@pytest.mark.parametrize(
    "constraints",
    [
        [ms.Match(ms.Intercept() + ms.Linear(), within=ms.Convex(lambda e: [e <= 0.01, e >= 0]))],
        [ms.Expect(ms.Label("sick"), value=0.6)],
    ],
    ids=["a user's set", "no match"],
)
def test_any_spec_gives_sets(constraints):
    model = ms.RobustClassifier(ms.Spec(constraints)).fit(X, y, X_target=T)
    assert model.predict_set(T)[range(1000), 1 * (y_target == "well")].mean() > 0.87
