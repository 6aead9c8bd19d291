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


@pytest.mark.parametrize("level", [0.3, 0.6, 0.9, 0.995])
def test_with_predictions_that_no_label_moves_it_is_the_weighted_quantile(level):
    data = Shifted(n=120, n_classes=3)
    spec = ms.Spec(
        [ms.Match(ms.Intercept(), within=ms.Ball(10.0))], weighting=data.weighting, prior=data.truth
    )
    counts, design = 1 + np.arange(120) % 2, np.exp(data.X[:, 1] / 3)
    model = ms.RobustClassifier(spec).fit(data.X, data.y, counts, design_weight=design)
    design *= (counts @ design) / (counts @ design**2)
    scores = 1 - data.truth(data.X)[np.arange(120), data.y]
    weights = counts * design / data.ratio(data.X)
    kish = weights.sum() ** 2 / (weights**2 / counts).sum()
    raised = level + np.sqrt(level * (1 - level) * (1 / kish - 1 / (counts @ design))) / 2
    rows = data.T[model.solution_.in_scope(data.T)]
    for row, found in zip(rows, model.predict_set(rows, level), strict=True):
        own = data.ratio(row) ** (-1 / 3) / (counts * design @ data.ratio(data.X) ** (-1 / 3))
        needed = raised * weights.sum() * (1 + own)
        threshold = min((s for s in scores if weights[scores <= s].sum() >= needed), default=1)
        proba = data.truth(row[None])[0]
        assert found.tolist() == ((1 - proba <= threshold) | (proba == proba.max())).tolist()


@pytest.mark.parametrize(
    ("spec", "target"),
    [(None, T), (usual_spec(weighting=ms.KMM()), T), (usual_spec(), ms.Margins({"age": 58}))],
)
def test_sets_cover_the_target_and_grow_with_the_level(spec, target):
    if spec is not None:
        spec.set_params(source__over=ms.Target())
    model = ms.RobustClassifier(spec).fit(X, y, X_target=target)
    sets, wider = model.predict_set(T), model.predict_set(T, 0.99)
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
    assert model.predict_set(T).shape == (1000, 3)
    with pytest.raises(ms.SpecError, match="level must be"):
        model.predict_set(T, 90)
    with pytest.raises(NotFittedError):
        ms.RobustClassifier().predict_set(T)


@pytest.mark.parametrize("method", ["given", "update", "spec"])
def test_after_a_revision_they_cover_a_shift_of_the_labels(method):
    rng = np.random.default_rng(0)
    labels, truth = rng.random(1500) < 0.04, rng.random(1500) < 0.4
    rows, target = (rng.normal(size=(1500, 3)) + 0.6 * each[:, None] for each in (labels, truth))
    model = ms.RobustClassifier(
        usual_spec(weighting=ms.NoShift()).set_params(source__within=ms.Ridge(1e-4))
    ).fit(rows, labels)
    before = model.predict_set(target)
    revised = (
        model.given(ms.Expect(ms.Label(True), value=0.4), X_target=target)
        if method == "given"
        else model.update(target[:300], truth[:300])
    )
    assert before[np.arange(1500), 1 * truth].mean() < 0.7
    if method == "spec":
        spec = clone(model.spec_).set_params(statements="override")
        spec.constraints.append(ms.Expect(ms.Label(True), value=0.4))
        revised = ms.RobustClassifier(spec).fit(rows, labels, X_target=target)
    sets = revised.predict_set(target)
    assert sets[np.arange(1500), 1 * truth].mean() > 0.88
    assert sets.all(axis=1).mean() < 0.8
    assert (model.predict_set(target) == before).all()
