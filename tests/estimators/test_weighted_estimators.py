"""Reweighted, and what it shares with WeightedSVM as a scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import maxent_shift as ms

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 2))
T = rng.normal(size=(120, 2)) + np.array([0.6, 0])
y = (X[:, 0] ** 2 + X[:, 1] + rng.logistic(size=120) > 1).astype(int)
WEIGHTS = ms.Discriminator().fit(X, X_target=T).importance_weights_


def logistic():
    return LogisticRegression(solver="newton-cholesky", tol=1e-12)


both = pytest.mark.parametrize(
    "model", [ms.Reweighted(logistic()), ms.WeightedSVM()], ids=["Reweighted", "WeightedSVM"]
)


def margins(model, source=X, labels=y, target=T, new=None, counts=None):
    fitted = clone(model).fit(source, labels, counts, X_target=target)
    return fitted.decision_function(target if new is None else new)


@pytest.mark.parametrize(
    "model",
    [
        ms.Reweighted(LogisticRegression()),
        ms.Reweighted(logistic(), ms.IWPL()),
        ms.Reweighted(Ridge()),
        ms.WeightedSVM(),
        ms.WeightedSVM(ms.IWPL(), kernel="rbf"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_reweighted_is_the_estimator_under_those_weights():
    counts = np.arange(120) % 3
    ours = ms.Reweighted(logistic()).fit(X, y, counts, X_target=T)
    importance = ms.Discriminator().fit(X, None, counts, X_target=T).importance_weights_
    expected = logistic().fit(X, y, counts * importance)
    assert_allclose(ours.predict_proba(T), expected.predict_proba(T), atol=1e-9)
    assert ours.score(X, y) == expected.score(X, y)
    assert not hasattr(ms.Reweighted(LinearSVC()), "predict_proba")


def test_a_reweighted_line_is_the_targets_best_line():
    source = np.random.default_rng(0).normal(size=(20_000, 1))
    scheme = ms.KnownRatio(target_over_source=lambda rows: np.exp(0.5 * rows[:, 0] - 0.125))
    model = ms.Reweighted(LinearRegression(), scheme).fit(source, source[:, 0] ** 2)
    assert is_regressor(model)
    assert not is_classifier(model)
    # Under N(m, 1), the least-squares line through x^2 is 2 m x + 1 - m^2.
    assert_allclose(model.predict([[0], [1]]), [0.75, 1.75], atol=0.07)


def test_iwpl_round_a_regressor_needs_the_global_centre():
    with pytest.raises(ms.DataError, match="centre='global'"):
        ms.Reweighted(Ridge(), ms.IWPL()).fit(X, X[:, 0])
    scheme = ms.IWPL(centre="global")
    expected = Ridge().fit(X, X[:, 0] ** 2, clone(scheme).fit(X).importance_weights_)
    assert_allclose(
        ms.Reweighted(Ridge(), scheme).fit(X, X[:, 0] ** 2).predict(T), expected.predict(T)
    )


@pytest.mark.parametrize("routing", [False, True])
def test_an_inner_pipeline_gets_the_frame_and_its_last_step_the_weights(routing):
    source, target = (
        pd.DataFrame({"x": rows[:, 0], "c": np.where(rows[:, 1] > 0, "p", "n")}) for rows in (X, T)
    )
    columns = make_column_transformer((OneHotEncoder(), ["c"]), (StandardScaler(), ["x"]))
    pipeline = Pipeline([("columns", columns), ("model", logistic())])
    with sklearn.config_context(enable_metadata_routing=routing):
        ours = ms.Reweighted(pipeline).fit(source, y, X_target=target)
    expected = pipeline.fit(source, y, model__sample_weight=ours.weighting_.importance_weights_)
    assert_allclose(ours.predict_proba(target[["c", "x"]]), expected.predict_proba(target))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ms.Reweighted(KNeighborsClassifier()), "takes no sample_weight"),
        (ms.Reweighted(StandardScaler()), "classifier or regressor"),
        (ms.Reweighted(ms.IWPL()), "classifier or regressor"),
        (ms.Reweighted(LogisticRegression), "classifier or regressor"),
        (ms.Reweighted(logistic(), encode="yes"), "encode"),
        (ms.Reweighted(logistic(), WEIGHTS), "weighting must be"),
        (ms.WeightedSVM("IWPL"), "weighting must be"),
    ],
)
def test_a_bad_argument_is_named(model, message):
    with pytest.raises(ms.SpecError, match=message):
        model.fit(X, y, X_target=T)


@both
def test_without_a_target_it_warns_and_assumes_no_shift(model):
    with pytest.warns(ms.ShiftWarning, match="assumes no shift"):
        found = margins(model, target=None, new=T)
    assert_array_equal(found, margins(clone(model).set_params(weighting=ms.NoShift())))
    assert np.abs(found - margins(model)).max() > 0.1


@both
@pytest.mark.filterwarnings("error")
def test_the_form_of_the_input_changes_nothing(model):
    frame = pd.DataFrame(X, columns=["a", "b"], index=np.arange(120)[::-1])
    target = pl.DataFrame({"label": "?", "b": T[:, 1], "a": T[:, 0]})
    results = {
        "frames": margins(model, frame, pd.Series(y), target),
        "sparse": margins(model, sp.csr_matrix(X), y, sp.csc_array(T)),
        "float32": margins(model, X.astype("f4"), y, T.astype("f4")),
        "order": margins(model, X[::-1], y[::-1]),
        "tuple": margins(model, target=(T,), new=T),
        "constant": margins(model, np.insert(X, 0, 3, axis=1), y, np.insert(T, 0, 3, axis=1)),
    }
    for name, found in results.items():
        assert_allclose(found, margins(model), atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "model",
    [
        ms.Reweighted(logistic()),
        ms.Reweighted(make_pipeline(StandardScaler(), logistic())),
        ms.WeightedSVM(kernel="rbf"),
    ],
)
def test_a_sample_weight_counts_rows(model):
    counts = np.arange(120) % 3
    repeated = margins(model, np.repeat(X, counts, axis=0), np.repeat(y, counts))
    assert_allclose(margins(model, counts=counts), repeated, atol=1e-6)


@both
@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [-1, 1], [1, 2]])
def test_labels_come_back_as_given(model, names):
    found = clone(model).fit(X, np.array(names)[y], X_target=T).predict(T)
    assert found.tolist() == np.array(names)[(margins(model) > 0).astype(int)].tolist()


@both
def test_categories_are_one_hot_and_blanks_are_filled_and_marked(model):
    frame = pd.DataFrame({"x": X[:, 0], "c": np.where(X[:, 1] > 0, "p", "n")})
    frame.loc[::10, "x"] = np.nan
    model = clone(model).set_params(weighting=ms.NoShift())
    by_hand = pd.get_dummies(frame.fillna({"x": frame.x.mean()}), dtype=float)
    by_hand = by_hand.assign(blank=frame.x.isna() * 1.0).to_numpy()
    new = pd.DataFrame({"x": [0.5, None], "c": ["never seen", "p"]})
    expected = margins(model, by_hand, y, None, [[0.5, 0, 0, 0], [frame.x.mean(), 0, 1, 1]])
    assert_allclose(margins(model, frame, y, None, new), expected, atol=1e-7)


@both
def test_bad_rows_get_errors_that_name_them(model):
    frame = pd.DataFrame(X, columns=["a", "b"])
    for arguments, target, message in [
        ((frame, y), frame[["a"]], "lacks column 'b'"),
        ((frame, y[1:]), frame, "120 rows but y has 119"),
        ((frame, y * 0), frame, "one class"),
        ((frame, X[:, 0]), frame, "continuous"),
        ((frame.assign(b=np.inf), y), frame, "infinite values in column 'b'"),
        ((frame, y), frame.assign(b="?"), "Column 'b'"),
    ]:
        with pytest.raises(ms.DataError, match=message):
            clone(model).fit(*arguments, X_target=target)


@both
def test_a_second_fit_leaves_nothing_of_the_first_and_pickles(model):
    model = clone(model).set_params(weighting=ms.GaussianFit())
    model.fit(pd.DataFrame(X[:, :1], columns=["a"]), 1 - y, X_target=T[:, :1])
    assert model.feature_names_in_.tolist() == ["a"]
    copy = pickle.loads(pickle.dumps(model.fit(X, y, X_target=T)))
    assert not hasattr(copy, "feature_names_in_")
    assert not hasattr(copy.weighting, "importance_weights_")
    assert_array_equal(copy.decision_function(T), margins(model))


@both
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.filterwarnings("error")
def test_a_grid_search_hands_every_fold_the_whole_target(model, routing):
    sizes = []

    class Watching(ms.BaseWeighting):
        def estimate(self, X, y, sample_weight, X_target):
            sizes.append(len(X_target))

        def raw_log_source_over_target(self, X):
            return 0.18 - 0.6 * X[:, 0]

    model = clone(model).set_params(weighting=Watching())
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(model, {"weighting__temper": [0, 1]}, cv=2, error_score="raise")
        search.fit(X, y, X_target=(T,))
    assert sizes == [len(T)] * 5


@both
@pytest.mark.filterwarnings("error")
def test_a_pipeline_transforms_the_target_too(model):
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [("scale", StandardScaler()), ("model", clone(model))]
        pipeline = Pipeline(steps, transform_input=["X_target"]).fit(9 * X, y, X_target=9 * T)
        found = pipeline.decision_function(9 * T)
    scaler = StandardScaler().fit(X)
    assert_allclose(found, margins(model, scaler.transform(X), y, scaler.transform(T)), atol=1e-6)
