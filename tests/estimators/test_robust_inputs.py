"""Awkward and bad input, through RobustClassifier."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers import patients, usual_spec
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
X, y = patients(120, 0)
T, TRUTH = patients(100, 1, older=8)
A, B = (pd.get_dummies(rows).round().to_numpy(float) for rows in (X, T))


def fit(X=X, y=y, T=T, weights=None, spec=None):
    return ms.RobustClassifier(spec).fit(X, y, weights, X_target=T)


def proba(X=X, y=y, T=T, weights=None):
    return fit(X, y, T, weights).predict_proba(T)


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def assert_useful(model, rows=T):
    assert model.solution_.certificate.certified
    assert model.score(rows, TRUTH) > 0.62


@pytest.fixture(scope="module")
def clean():
    return proba()


FRAMES = {
    "polars": lambda rows: pl.DataFrame(rows.to_dict("list")),
    "objects": lambda rows: rows.to_numpy(),
    "index": lambda rows: rows.set_axis(["same"] * len(rows)),
    "categorical": lambda rows: rows.astype({"sex": "category", "age": "Int64"}),
    "scaled": lambda rows: rows.assign(dose=rows.dose * 1e6),
    "shifted": lambda rows: rows.assign(age=rows.age + 1e9),
    "dates": lambda rows: rows.assign(age=pd.Timestamp("2020") + pd.to_timedelta(rows.age, "D")),
    "constants": lambda rows: rows.assign(one=1, word="same"),
}
MATRICES = {
    "float32": lambda rows: rows.astype(np.float32),
    "integers": lambda rows: rows.astype(int),
    "lists": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "csr": sp.csr_array,
    "coo": sp.coo_matrix,
}


@pytest.mark.parametrize("form", FRAMES)
def test_a_frames_form_changes_nothing(form, clean):
    assert_same(proba(FRAMES[form](X), y, FRAMES[form](T)), clean)


@pytest.mark.parametrize("form", MATRICES)
def test_a_matrixs_form_changes_nothing(form):
    assert_same(proba(MATRICES[form](A), y, MATRICES[form](B)), proba(A, y, B))


def test_booleans_are_zeros_and_ones():
    assert_same(proba(A > 0, y, B > 0), proba(1.0 * (A > 0), y, 1.0 * (B > 0)))


@pytest.mark.parametrize(("sick", "well"), [(True, False), (-1, 1), (2, 1), ("z", "a")])
def test_labels_come_back_as_given(sick, well, clean):
    model = fit(y=np.where(y == "sick", sick, well))
    assert_same(model.predict_proba(T)[:, int(sick > well)], clean[:, 0])
    assert model.predict(T).tolist() == np.where(clean[:, 0] > 0.5, sick, well).tolist()


def test_the_order_of_rows_and_columns_and_extra_columns_change_nothing(clean):
    untidy = T.assign(label=TRUTH).iloc[::-1, ::-1]
    model = fit(X[::-1], y[::-1], untidy)
    assert_same(model.predict_proba(untidy)[::-1], clean)
    for count in (1, 3):
        assert_same(model.predict_proba(T[:count]), clean[:count])


def test_weights_are_repeats():
    counts = np.arange(len(X)) % 4
    rows = np.repeat(np.arange(len(X)), counts)
    assert_same(proba(weights=counts), proba(X.iloc[rows], y[rows]))


def test_a_second_fit_keeps_nothing_of_the_first(clean):
    model = fit(A[:60], np.arange(60) % 3, B)
    assert_same(model.fit(X, y, X_target=T).predict_proba(T), clean)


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


@pytest.mark.parametrize("gap", [None, pd.NA, np.nan])
def test_missing_cells_are_filled_and_counted(gap):
    holed = X.astype(object)
    holed.loc[:6, ["age", "sex"]] = gap
    model = fit(holed)
    assert_useful(model)
    assert any("age" in note and "7" in note for note in model.solution_.notes)
    mean = pd.concat([X.age[7:], T.age]).mean()
    assert_same(model.predict_proba(T.assign(age=gap)), model.predict_proba(T.assign(age=mean)))


def test_rare_and_new_categories_work():
    source, target = X.copy(), T.copy()
    source.loc[0, "region"], target.loc[:3, "region"] = "once", "south"
    model = fit(source, y, target)
    assert_useful(model, target)
    with pytest.warns(ms.ShiftWarning, match="'moon'") as caught:
        assert_useful(model, T.assign(region="moon"))
    assert len(caught) == 1


def test_an_identifier_is_dropped(clean):
    source, target = (
        rows.assign(id=[f"{tag}-{i}" for i in range(len(rows))]).iloc[:, [4, 0, 1, 2, 3]]
        for rows, tag in ((X, "a"), (T, "b"))
    )
    with pytest.warns(ms.ShiftWarning, match="'id' looks like an identifier") as caught:
        assert_same(proba(source, y, target), clean)
    assert len(caught) == 1


def inverted(rows):
    return np.exp((rows.age - 54) / 18)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"T": T.replace({"region": {"east": "East "}})}, "'east' and 'East '"),
        ({"T": T.assign(age=T.age + 100)}, "overlap by only 0.0%"),
        ({"spec": usual_spec(weighting=ms.Discriminator(clip=(0.99, 1)))}, "% of .* clipped"),
        ({"spec": usual_spec(weighting=ms.Discriminator(temper=6))}, "effective sample size"),
        ({"spec": usual_spec(weighting=ms.KnownRatio(source_over_target=inverted))}, "inverted"),
        ({"y": X.age > 50, "spec": ms.Spec([ms.Match(ms.Intercept() + ms.Linear())])}, "separable"),
    ],
)
def test_doubts_are_warned_of(given, words):
    with pytest.warns(ms.ShiftWarning, match=words):
        fit(**given)


def test_separable_labels_need_no_warning_under_the_default():
    assert fit(y=X.age > 50).score(T, T.age > 50) > 0.95


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"X": X[:0], "y": y[:0]}, "no rows|0 sample"),
        ({"T": T[:0]}, "X_target"),
        ({"y": np.full(len(y), "sick")}, "class"),
        ({"y": y[:-1]}, "119"),
        ({"y": [None, *y[1:]]}, "missing"),
        ({"y": X.dose}, "continuous"),
        ({"X": X.assign(dose=np.inf)}, "dose"),
        ({"T": T.drop(columns="age")}, "age"),
        ({"T": T.assign(age=["?", *map(str, T.age[1:])])}, "age"),
        ({"T": T.assign(dose="1,5")}, "dose"),
        ({"weights": -np.ones(len(y))}, "sample_weight"),
    ],
)
def test_bad_rows_are_named(given, words):
    with pytest.raises(ms.DataError, match=words):
        fit(**given)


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
