import pickle

import numpy as np
import pytest
import sklearn
from helpers import Shifted
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

import maxent_shift as ms

DATA = Shifted(n=200, n_classes=3, shift=1)
MODEL = LogisticRegression().fit(DATA.X, DATA.y)
WEIGHTS = 1 / DATA.ratio(DATA.X)


def test_scores_are_scikit_learns_under_the_true_weights():
    scorer = pickle.loads(pickle.dumps(ms.shift_scorer(DATA.X, weighting=DATA.weighting)))
    expected = -log_loss(DATA.y, MODEL.predict_proba(DATA.X), sample_weight=WEIGHTS)
    assert scorer(MODEL, DATA.X, DATA.y) == pytest.approx(expected)
    scorer = ms.shift_scorer(DATA.X, weighting=DATA.weighting, scoring="accuracy")
    expected = accuracy_score(DATA.y, MODEL.predict(DATA.X), sample_weight=WEIGHTS)
    assert scorer(MODEL, DATA.X, DATA.y) == pytest.approx(expected)


def test_it_estimates_the_target_loss_without_target_labels():
    data = Shifted(n=20_000, width=1, shift=1.2, seed=3)
    y = data.X[:, 0] > 1
    model = LogisticRegression(C=1e-4).fit(data.X, y)
    on_target = log_loss(data.T[:, 0] > 1, model.predict_proba(data.T))
    assert on_target > log_loss(y, model.predict_proba(data.X)) + 0.2
    score = ms.shift_scorer(data.X, X_target=data.T)(model, data.X, y)
    assert -score == pytest.approx(on_target, abs=0.03)


def test_a_fold_may_lack_a_class():
    rows = DATA.y != 1
    proba = MODEL.predict_proba(DATA.X[rows])
    expected = -log_loss(DATA.y[rows], proba, sample_weight=WEIGHTS[rows], labels=[0, 1, 2])
    scorer = ms.shift_scorer(DATA.X, weighting=DATA.weighting)
    assert scorer(MODEL, DATA.X[rows], DATA.y[rows]) == pytest.approx(expected)


def test_a_routed_sample_weight_multiplies_the_importance_weights():
    counts, train, test = np.arange(200) % 3 + 1, np.arange(100), np.arange(100, 200)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            LogisticRegression().set_fit_request(sample_weight=False),
            {"C": [1]},
            scoring=ms.shift_scorer(DATA.X, weighting=DATA.weighting),
            cv=[(train, test)],
        ).fit(DATA.X, DATA.y, sample_weight=counts)
    proba = LogisticRegression().fit(DATA.X[train], DATA.y[train]).predict_proba(DATA.X[test])
    expected = -log_loss(DATA.y[test], proba, sample_weight=(WEIGHTS * counts)[test])
    assert search.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"X_target": None}, "X_target"),
        ({"weighting": ms.KMM()}, "source rows only"),
        ({"weighting": "kliep"}, "weighting must be"),
        ({"scoring": "logloss"}, "get_scorer_names"),
        ({"scoring": ["accuracy"]}, "one scorer"),
    ],
)
def test_mistakes_are_refused_before_a_search_can_swallow_them(options, words):
    with pytest.raises(ms.MaxentShiftError, match=words):
        ms.shift_scorer(DATA.X, **{"X_target": DATA.T, **options})


def test_log_loss_needs_probabilities():
    scorer = ms.shift_scorer(DATA.X, X_target=DATA.T)
    with pytest.raises(ms.SpecError, match="no probabilities"):
        scorer(LinearSVC().fit(DATA.X, DATA.y), DATA.X, DATA.y)
