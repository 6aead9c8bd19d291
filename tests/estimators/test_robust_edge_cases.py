"""RobustClassifier stays useful on odd tables, and passes on what its spec has to say."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import patients, usual_spec
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
X, y = patients(120, 0)
T, TRUTH = patients(100, 1, older=8)


def fit(X=X, y=y, T=T, weights=None, spec=None):
    return ms.RobustClassifier(spec).fit(X, y, weights, X_target=T)


def proba(X=X, y=y, T=T, weights=None):
    return fit(X, y, T, weights).predict_proba(T)


def assert_useful(model, rows=T):
    assert model.solution_.certificate.certified
    assert model.score(rows, TRUTH) > 0.62


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.assign(again=rows.age, mixed=rows.age - 2 * rows.dose),
        lambda rows: pd.DataFrame({"old": rows.age > 55, "high": rows.dose > 0}),
        lambda rows: rows[["sex"]].assign(band=np.where(rows.age > 55, "old", "young")),
    ],
    ids=["collinear", "binary", "categories"],
)
def test_unusual_columns_work(change):
    # Enough rows that chance interactions in the sample do not decide the comparison.
    (source, labels), (target, truth) = patients(1000, 0), patients(1000, 1, older=8)
    source, target = change(source), change(target)
    plain = LogisticRegression(max_iter=1000).fit(pd.get_dummies(source), labels)
    expected = log_loss(truth, plain.predict_proba(pd.get_dummies(target)))
    assert log_loss(truth, proba(source, labels, target)) < expected + 0.01


def test_more_columns_than_rows_work():
    rng = np.random.default_rng(0)
    source, target = (
        rng.normal(size=(len(v), 300)) + 0.3 * (v == "sick")[:, None] for v in (y, TRUTH)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*overlap")  # so many columns tell any two samples apart
        assert_useful(fit(source, y, target), target)


def test_constant_columns_alone_give_the_class_shares():
    labels = np.arange(400) < 100
    assert proba(np.ones((400, 2)), labels, np.ones((5, 2)))[0, 1] == pytest.approx(0.25, abs=0.01)


def test_a_class_with_one_row_and_a_sample_of_two_rows_work():
    assert_useful(fit(y=np.where(np.arange(len(y)) == 0, "rare", y)))
    assert fit([[0], [1]], ["a", "b"], [[0], [1]]).predict([[0], [1]]).tolist() == ["a", "b"]


def inverted(rows):
    return np.exp((rows.age - 54) / 18)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"spec": usual_spec(weighting=ms.Discriminator(clip=(0.99, 1)))}, "% of .* clipped"),
        ({"spec": usual_spec(weighting=ms.Discriminator(temper=6))}, "effective sample size"),
        ({"spec": usual_spec(weighting=ms.KnownRatio(source_over_target=inverted))}, "inverted"),
    ],
)
def test_doubts_are_warned_of(given, words):
    with pytest.warns(ms.ShiftWarning, match=words):
        fit(**given)


def test_separable_labels_are_refused_under_an_exact_match():
    with pytest.raises(ms.NotCertifiedError, match="separable"):
        fit(y=X.age > 50, spec=ms.Spec([ms.Match(ms.Intercept() + ms.Linear())]))


def test_separable_labels_need_no_warning_under_the_default():
    assert fit(y=X.age > 50).score(T, T.age > 50) > 0.95


def extra(features=None, **options):
    return usual_spec(ms.Match(features or ms.Intercept(), **{"name": "extra", **options}))


def sick(**options):
    return ms.Expect(ms.Label("sick"), **options)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (extra(ms.Feature(lambda rows: rows.weight)), "extra"),
        (extra(ms.Feature(lambda rows: rows.age * np.nan)), "extra"),
        (extra(ms.Feature(lambda rows: np.ones(3))), "extra"),
        (usual_spec(weighting=ms.KnownRatio(source_over_target=lambda r: -r.age)), "negative"),
        (extra(within=ms.Ball(-1)), "radius"),
        (extra(within=ms.Convex(lambda residual: [residual**2 >= 1])), "convex"),
        (extra(name="source"), "repeated"),
        (usual_spec(sick(within=ms.Box(0.6, 0.4))), "lower"),
        (usual_spec(ms.Expect(ms.Label("ill"), value=0.5)), "'ill'"),
        (usual_spec(sick(value=0.5, where={"age": (200, None)})), "where"),
        (extra(ms.Moments(60, mixed=True)), "Moments"),
    ],
)
@pytest.mark.parametrize("cv", [None, 3])
def test_bad_specs_are_named(spec, words, cv):
    with pytest.raises(ms.MaxentShiftError, match=words):
        ms.RobustClassifier(spec, cv=cv).fit(X, y, X_target=T)


def test_contradictions_are_named():
    with pytest.raises(ms.InfeasibleError) as caught:
        fit(spec=usual_spec(sick(value=0.2, name="low"), sick(value=0.6, name="high")))
    assert set(caught.value.conflict) == {"low", "high"}
