"""A dict, Series or frame goes by its labels, in whatever order they come."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from clinic import BANDS, SICK, T, X, y
from helpers import usual_spec
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import maxent_shift as ms

GRADES = ["high", "low", "mid"]
SHARES = pd.DataFrame([[0.1, 0.2, 0.7], [0.5, 0.4, 0.1]], ["M", "F"], GRADES)
ROWS = T.assign(a=T.dose > 0, b=T.age > 55, day=pd.to_datetime(T.age // 60, unit="D"))


def proba(features, classes=("sick", "well"), **statement):
    spec = ms.Spec([ms.Expect(features, **statement)])
    solution = spec.compile(X_target=ROWS, classes=list(classes)).solve(tol=1e-10)
    return pd.DataFrame(solution.predict_proba(ROWS), columns=solution.classes)


@given(
    st.permutations(GRADES), st.sampled_from([dict, pd.Series, lambda s: pl.DataFrame([dict(s)])])
)
def test_class_shares(order, container):
    stated = container(SHARES.loc["M", order])
    for how in ({"value": stated}, {"within": ms.Box(stated, None)}):
        assert_allclose(proba(ms.Intercept(), GRADES, **how).mean(), SHARES.loc["M"], atol=1e-6)


@pytest.mark.parametrize(
    "stated",
    [
        SHARES.iloc[:, ::-1],
        SHARES.T,
        SHARES.stack(),
        SHARES.to_dict(),
        {sex: list(row) for sex, row in SHARES.iterrows()},
        pl.DataFrame(SHARES.reset_index(names="sex").to_dict("list")),
    ],
)
def test_class_shares_by_group(stated):
    found = proba(ms.Intercept(), GRADES, value=stated, by="sex")
    assert_allclose(found, SHARES.loc[T.sex], atol=1e-6)


@pytest.mark.parametrize("features", [ms.Intercept(), SICK, ms.Label("well") + SICK])
def test_the_shares_of_two_classes(features):
    assert_allclose(proba(features, value=pd.Series({"sick": 0.2, "well": 0.8})).sick, 0.2)


def test_features_go_by_name():
    stated = pd.Series({"dose": 0.3, "F": 0.4, "M": 0.6, "age": 60})
    found = proba(ms.Linear(["age", "sex", "dose"], scale=False), value=stated, among="sick").sick
    means = [np.average(column, weights=found) for column in (T.dose, T.sex == "F", T.age)]
    assert_allclose(means, [0.3, 0.4, 60], atol=1e-5)


@pytest.mark.parametrize(
    "by", [["sex", "region"], ["a", "b"], ["day", "sex"], ["sex"], ["sex", BANDS]], ids=str
)
def test_by_a_list_is_each_combination_as_in_pandas(by):
    bands = pd.cut(T.age, [0, 45, 55, 65, 200], right=False)
    keys = [bands if each is BANDS else ROWS[each] for each in by][::-1]
    groups = pd.Series(np.linspace(0.1, 0.9, len(T))).groupby(keys, observed=True)
    found = proba(SICK, value=groups.mean().iloc[::-1], by=by)
    assert_allclose(found.sick, groups.transform("mean"), atol=1e-6)


def test_bounds_take_a_list_and_leave_out_combinations_without_rows():
    rows = T[(T.sex == "M") | (T.region == "east")]
    spec = ms.Spec([ms.Expect(SICK, within=ms.Box(0.2, 0.3), by=["sex", "region"])])
    bounds = spec.compile(X_target=rows, classes=["sick", "well"]).bounds(
        SICK, by=["region", "sex"]
    )
    assert bounds.names[:2] == tuple(f"P(y=sick) | region=east & sex={sex}" for sex in "FM")
    assert_allclose([bounds.lower, bounds.upper], [[0.2] * 4, [0.3] * 4], atol=1e-5)


@pytest.mark.parametrize(
    ("features", "statement", "words"),
    [
        (SICK, {"value": pd.Series([0.1, 0.2]), "by": "sex"}, "keys 0, 1"),
        (SICK, {"value": pd.Series([0.1, 0.2, 0.3], ["F", "F", "M"]), "by": "sex"}, "repeats"),
        (SICK, {"value": {"sick": 0.1}, "by": "sex"}, "do not name each"),
        (SICK, {"value": {"well": 0.1}}, "do not name each"),
        (ms.Intercept(), {"value": {"sick": 0.1, "well": 0.1}}, "sum of 1"),
        (ms.Intercept(), {"within": ms.Box({"sick": 0.3, "well": 0.1})}, "Label"),
    ],
)
def test_labels_that_do_not_fit_are_refused(features, statement, words):
    with pytest.raises(ms.SpecError, match=words):
        proba(features, **statement)


@pytest.mark.parametrize("kind", [ms.Ridge, lambda ends: ms.Box(None, ends)])
def test_selection_keeps_the_labels_of_a_set(kind):
    def fitted(sizes):
        spec = ms.Spec([ms.Match(ms.Linear(["age", "dose"]), within=kind(sizes))])
        return ms.RobustClassifier(spec, cv=3, random_state=0).fit(X, y, X_target=T).solution_.theta

    assert_allclose(fitted(pd.Series({"dose": 0.1, "age": 0.001})), fitted([0.001, 0.1]))


def test_a_frame_of_probabilities_goes_by_its_columns():
    def table(rows):
        return pd.DataFrame({"well": np.full(len(rows), 0.9), "sick": 0.1})

    found, expected = (
        usual_spec(prior=prior).compile(X, y, X_target=T)
        for prior in (table, {"sick": 0.1, "well": 0.9})
    )
    assert_allclose(found.solve().theta, expected.solve().theta)
    assert found.worst_case_loss(table(T)) == pytest.approx(0, abs=1e-6)
    with pytest.raises(ms.DataError, match="Name the columns"):
        usual_spec(prior=lambda rows: table(rows).add_prefix("p_")).compile(X, y, X_target=T)


@pytest.mark.parametrize("shape", [pd.Series.copy, pd.Series.to_frame, lambda s: s.to_frame().T])
def test_stated_shares_as_a_prior_or_a_value(shape):
    shares = shape(pd.Series({"well": 0.9, "sick": 0.1}))
    spec = ms.Spec([ms.Expect(SICK, within=ms.Box())], prior=shares)
    assert_allclose(spec.compile(X_target=T).solve().predict_proba(T)[:, 0], 0.1)
    assert_allclose(proba(SICK, value=shares).sick, 0.1)
