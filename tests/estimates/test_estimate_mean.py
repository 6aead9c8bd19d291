"""Population estimates, against closed forms, a jackknife and known truths."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers import patients
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
X, y = patients(400, 0)
T, _ = patients(500, 1, older=5)
COST = X.age.to_numpy() / 10 + np.random.default_rng(2).normal(size=len(X))
PLAIN = {"X_target": None, "weighting": ms.NoShift()}


def figures(found):
    return np.array([found.value, found.lower, found.upper, found.standard_error])


def test_without_a_shift_it_is_students_interval_of_rows_or_of_clusters():
    found = ms.estimate_mean(X, COST, level=0.9, **PLAIN)
    assert_allclose([found.lower, found.upper], stats.ttest_1samp(COST, 0).confidence_interval(0.9))
    found = ms.estimate_mean(X, COST, clusters=[f"h{i // 40}" for i in range(400)], **PLAIN)
    means = COST.reshape(10, 40).mean(axis=1)
    assert_allclose([found.lower, found.upper], stats.ttest_1samp(means, 0).confidence_interval())


@pytest.mark.parametrize("count", [0, 2, 40])
def test_a_share_gets_wilsons_interval_also_with_no_positive(count):
    found = ms.estimate_mean(X, np.arange(400) < count, **PLAIN)
    expected = stats.binomtest(count, 400).proportion_ci(method="wilson")
    assert_allclose([found.lower, found.upper], expected, rtol=0.01, atol=1e-12)


def test_under_margins_it_is_the_raked_mean_with_the_jackknifes_error():
    rows, cost, design = X[:80], COST[:80], np.exp(0.3 * X.dose[:80].to_numpy())
    margins = ms.Margins({"sex": {"F": 0.6, "M": 0.4}, "age": 53})

    def raked(kept):
        scheme = ms.EntropyBalance().fit(rows[kept], X_target=margins, design_weight=design[kept])
        weights = design[kept] * scheme.importance_weights_
        return np.average(cost[kept], weights=weights * (rows.dose[kept] > -1))

    found = ms.estimate_mean(
        rows, cost, X_target=margins, design_weight=design, where={"dose": (-1, None)}
    )
    assert found.value == pytest.approx(raked(np.full(80, True)))
    jackknife = np.sqrt(79 * np.var([raked(np.arange(80) != row) for row in range(80)]))
    assert found.standard_error == pytest.approx(jackknife, rel=0.04)
    with pytest.warns(ms.ShiftWarning, match="do not meet the margins"):
        ms.estimate_mean(rows, cost, X_target=margins, weighting=ms.NoShift())


def test_a_right_model_gives_the_targets_mean_and_its_sampling_error_under_wrong_weights():
    weights = np.exp(T.dose / 2)
    found = ms.estimate_mean(
        X,
        3 * X.age,
        X_target=T,
        target_weight=weights,
        by="sex",
        weighting=ms.NoShift(),
        model=LinearRegression(),
    )
    assert found.names == ("sex=F", "sex=M")
    for index, (_, rows) in enumerate(T.groupby("sex")):
        mass = weights[rows.index] / weights[rows.index].sum()
        mean = mass @ (3 * rows.age)
        assert found.value[index] == pytest.approx(mean)
        error = np.linalg.norm(mass * (3 * rows.age - mean)) / np.sqrt(1 - mass @ mass)
        assert found.standard_error[index] == pytest.approx(error)
    assert_allclose(found.unweighted, 3 * X.groupby("sex").age.mean())


def test_right_weights_make_up_for_a_model_that_knows_nothing():
    known = ms.KnownRatio(target_over_source=lambda rows: np.exp(5 * rows.age / 144))
    found = ms.estimate_mean(
        X, y, X_target=T, label="sick", weighting=known, model=DummyClassifier()
    )
    expected = np.average(y == "sick", weights=np.exp(5 * X.age / 144))
    assert found.value == pytest.approx(expected, abs=1e-3)


def test_a_model_that_memorises_rows_or_clusters_cannot_shrink_the_interval():
    noise, copies = np.random.default_rng(5).normal(size=100), np.arange(400) // 4
    rows = X.iloc[copies]
    found = ms.estimate_mean(
        rows, noise[copies], X_target=rows, clusters=copies, model=KNeighborsRegressor(1)
    )
    assert found.standard_error > stats.sem(noise)


def test_intervals_hold_a_known_truth_at_about_their_level():
    rng, scores = np.random.default_rng(0), []
    for _ in range(40):
        source, target = rng.normal(size=(200, 1)), rng.normal(0.5, size=(100, 1))
        labels = source[:, 0] + rng.normal(size=200) > 0
        found = ms.estimate_mean(source, labels, X_target=target)
        scores.append((found.value - stats.norm.cdf(0.5 / np.sqrt(2))) / found.standard_error)
    assert abs(np.mean(scores)) < 0.5 and 0.7 < np.std(scores) < 1.3


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_order_units_container_scale_and_weightless_rows_change_nothing(seed):
    rng = np.random.default_rng(seed)
    design, theirs = rng.uniform(1, 3, len(X)) * (rng.random(len(X)) < 0.9), rng.uniform(1, 3, 500)
    homes, order = rng.integers(150, size=len(X)), rng.permutation(np.flatnonzero(design))
    first = ms.estimate_mean(
        X, y, X_target=T, label="sick", design_weight=design, target_weight=theirs, clusters=homes
    )
    rows, target = (pl.from_pandas(t.assign(age=12 * t.age).iloc[:, ::-1]) for t in (X, T))
    second = ms.estimate_mean(
        rows[order],
        y[order] == "sick",
        X_target=target,
        design_weight=1e3 * design[order],
        target_weight=theirs / 9,
        clusters=-homes[order],
    )
    assert_allclose(figures(second), figures(first), atol=1e-5)


def test_sparse_rows_and_a_pipeline_serve_too():
    ours, theirs = X[["age", "dose"]].to_numpy(), T[["age", "dose"]].to_numpy()
    dense = ms.estimate_mean(ours, COST, X_target=theirs)
    sparse = ms.estimate_mean(sp.csr_array(ours), COST, X_target=sp.csr_array(theirs))
    assert_allclose(figures(sparse), figures(dense), rtol=1e-5)
    model = make_pipeline(make_column_transformer(("passthrough", ["age"])), LinearRegression())
    found = ms.estimate_mean(X, COST, X_target=T, model=model)
    assert found.lower < 5.5 < found.upper


def test_poor_overlap_and_a_group_without_labels_are_said_plainly():
    far = T.assign(region=T.region.mask(T.index < 150, "abroad"))
    with pytest.warns(ms.ShiftWarning, match="Overlap is too poor"):
        found = ms.estimate_mean(X, y, X_target=far, label="sick")
    assert found.poor_overlap and "Overlap is too poor" in str(found)
    with pytest.warns(ms.ShiftWarning, match="interval of 'region=abroad':"):
        found = ms.estimate_mean(X, y, X_target=far, label="sick", by="region")
    first = found.to_frame().iloc[0]
    assert np.isnan(first.value) and (first.lower, first.upper) == (0, 1)
    assert found.poor_overlap.tolist() == [True, False, False, False]


def test_it_prints_beside_the_unweighted_figure_and_keeps_text_as_text():
    labels = pd.Series(y).replace("sick", "<b>$1")
    found = ms.estimate_mean(X, labels, X_target=T, label="<b>$1")
    assert f"{np.mean(y == 'sick'):.4g}" in str(found) and "95% confidence" in str(found)
    assert "<b>" not in found._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": None}, "name it as label="),
        ({"label": "ill"}, "Choose from 'sick', 'well'"),
        ({"level": 95}, "level must be"),
        ({"clusters": [1] * 400}, "two or more"),
        ({"clusters": [None, *range(399)]}, "for every row"),
        ({"clusters": "region"}, "clusters should be a 1d array"),
        ({"model": LinearSVC()}, "predict_proba"),
        ({"X_target": None}, "NoShift"),
        ({"X_target": {"age": 52}}, "shares in Margins"),
        ({"label": None, "y": COST, "design_weight": np.arange(400) == 0}, "only one row"),
        ({"X_target": ms.Margins({"age": 52}), "model": LogisticRegression()}, "target rows"),
        ({"where": {"age": (200, None)}}, "none of the target rows"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ms.MaxentShiftError, match=message):
        ms.estimate_mean(X, **{"y": y, "X_target": T, "label": "sick", **arguments})


def test_a_large_mean_prints_its_interval_and_tempering_warns():
    rows = np.arange(400.0)[:, None] % 2
    found = ms.estimate_mean(rows, 2000 + rows[:, 0], X_target=None, weighting=ms.NoShift())
    assert "2,000.500  2,000.451  2,000.549" in str(found)  # 1.966 * 0.5 / sqrt(399) either way
    with pytest.warns(ms.ShiftWarning, match="too narrow"):
        ms.estimate_mean(rows, rows[:, 0], X_target=rows, weighting=ms.Discriminator(temper=0.5))


def test_a_few_target_rows_get_students_interval():
    rows, target = np.linspace(0, 10, 200)[:, None], np.array([[2.0], [4.0], [9.0]])
    with pytest.warns(ms.ShiftWarning, match="too poor"):
        found = ms.estimate_mean(rows, rows[:, 0], X_target=target, model=LinearRegression())
    expected = stats.ttest_1samp(target[:, 0], 0).confidence_interval()
    np.testing.assert_allclose([found.lower, found.upper], expected)
