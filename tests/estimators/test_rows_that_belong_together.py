"""Folds keep a person's rows together, whether `groups`, `cv`, a column or nothing names them."""

import numpy as np
import pandas as pd
import pytest
from helpers import Shifted
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.tree import DecisionTreeClassifier

import maxent_shift as ms
from maxent_shift._outcomes.classes import read_labels
from maxent_shift._samples.folds import make_folds, with_splits
from maxent_shift._samples.reading import read_samples, with_groups

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")


def visits(seed, people=100):
    """Each person's outcome is their own, so nothing beats a constant on new people."""
    rng = np.random.default_rng(seed)
    who = np.arange(people).repeat(6)
    rows = pd.DataFrame(rng.normal(size=(people, 6))[who].round(), columns=list("abcdef"))
    return rows.assign(day=rng.normal(size=len(who))), rng.normal(size=people)[who], who


(X, own, who), (T, truth, _) = visits(0), visits(1, 300)
y = own > 0


def folds_of(rows, labels, target=None, groups=None, cv=None, weights=None):
    samples = with_groups(read_samples(rows, labels, weights, target, read_labels), groups)
    return np.array(make_folds(5, with_splits(samples, cv)[0], 0).held_out)


def keeps_whole(held_out, groups):
    return (pd.DataFrame(held_out.T).groupby(groups).nunique() == 1).all(axis=None)


@pytest.mark.parametrize("told", [{}, {"groups": who}], ids=["by distance", "groups"])
def test_visits_teach_the_classifier_no_noise_and_its_sets_cover(told):
    model = ms.RobustClassifier().fit(X, y, X_target=T, **told)
    assert log_loss(truth > 0, model.predict_proba(T)) < np.log(2) + 0.04
    assert model.predict_set(T)[range(len(T)), 1 * (truth > 0)].mean() > 0.86


def test_the_regressors_intervals_cover_new_people():
    lower, upper = ms.RobustRegressor().fit(X, own, X_target=T).predict_interval(T).T
    assert ((lower < truth) & (truth < upper)).mean() > 0.85


def test_groups_splits_and_an_identifier_each_bind_the_folds():
    assert not keeps_whole(folds_of(X, y), who)
    assert keeps_whole(folds_of(X, y, groups=[f"p{i}" for i in who]), who)
    assert keeps_whole(folds_of(X, y, groups=who, cv=GroupKFold(4)), who)
    assert folds_of(X, y, cv=[(np.arange(570), np.arange(570, 600))]).sum(axis=1).max() < 130
    assert keeps_whole(folds_of(X, y, cv=KFold(4)), np.arange(600) // 150)
    named = X.assign(patient=1000 + who), T.assign(patient=np.arange(len(T)) // 6)
    assert keeps_whole(folds_of(named[0], y, named[1]), who)


def test_sites_are_found_beside_a_column_of_many_levels():
    """The source is encoded as a sparse matrix, and the draw of the target as a dense one."""
    rng, site = np.random.default_rng(0), np.arange(20).repeat(300)

    def surveyed():
        places = rng.normal(rng.normal(size=(20, 2))[site], 1e-3)
        rows = pd.DataFrame(np.hstack([places, rng.normal(size=(6000, 4))])).add_prefix("x")
        return rows.assign(job=[f"job {code}" for code in rng.integers(1000, size=6000)])

    assert keeps_whole(folds_of(surveyed(), site % 2, surveyed()), site)


@given(st.integers(0, 1000))
def test_independent_rows_are_dealt_as_without_a_target(seed):
    data = Shifted(n=400, width=5, shift=0, seed=seed)
    assert (folds_of(data.X, data.y, data.T) == folds_of(data.X, data.y)).all()


@given(st.integers(0, 1000), st.booleans())
def test_blocks_ignore_order_and_names_and_take_a_weight_as_copies(seed, told):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 3, 240)
    copies = rng.permutation(np.arange(240).repeat(counts))
    groups = (who[:240], -who[copies]) if told else (None, None)
    expected = folds_of(X[:240], y[:240], T[:300], groups[0], weights=counts)
    found = folds_of(X.iloc[copies, ::-1], y[copies], T[:300][::-1], groups[1])
    assert (found == expected[:, copies]).all()


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_reweighted_gives_the_groups_to_a_search(cv):
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [None]}, cv=cv)
    model = ms.Reweighted(search, ms.NoShift())
    assert model.fit(X, y, groups=who).estimator_.best_score_ < 0.7


def test_given_splits_keep_the_default_model():
    model = ms.RobustClassifier(cv=GroupKFold(3)).fit(X, y, X_target=T, groups=who)
    assert "BoostedTrees" in repr(model.spec_)


@pytest.mark.parametrize(
    ("cv", "groups", "words"),
    [
        (KFold(7), who, "one group on both sides"),
        (GroupKFold(), None, "groups="),
        (None, who[1:], "600 rows but groups has 599"),
        (None, 0 * who, "one group"),
        (None, np.where(who, who, np.nan), "missing"),
    ],
)
def test_bad_groups_are_named(cv, groups, words):
    with pytest.raises(ms.MaxentShiftError, match=words):
        ms.RobustClassifier(cv=cv).fit(X, y, X_target=T, groups=groups)
