"""Cells as people leave them give the tidy table's answer."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from helpers import logistic, patients, usual_spec
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
(X, y), (T, _) = patients(200, 0), patients(150, 1, older=6)


def solved(source=X, target=T, labels=y, **weights):
    return usual_spec().compile(source, labels, X_target=target, **weights).solve()


CLEAN = solved()
EXPECTED = CLEAN.predict_proba(T)


@pytest.mark.parametrize("blank", [None, "", "  "])
def test_blanks_have_indicators_as_in_scikit_learn_on_columns_made_by_hand(blank):
    is_blank = np.c_[X.index % 7 == 0, X.index % 5 == 1]
    rows = X.assign(dose=X.dose.mask(is_blank[:, 0]), sex=X.sex.mask(is_blank[:, 1], blank))
    numbers = np.nan_to_num(StandardScaler().fit_transform(rows[["age", "dose"]]))
    levels = pd.get_dummies(X[["sex", "region"]].assign(sex=X.sex.mask(is_blank[:, 1])))
    columns = np.c_[np.ones(200), numbers, levels, is_blank]
    found = usual_spec(weighting=ms.NoShift()).compile(rows, y).solve().predict_proba(rows)
    assert_allclose(found, logistic(columns, y, None, 0.01).predict_proba(columns), atol=1e-5)


@pytest.mark.parametrize(
    "feature", [ms.Ranks(), ms.Moments(2), ms.Transformed(StandardScaler())], ids=repr
)
def test_other_features_see_a_blank_too(feature):
    rows = X[["age", "dose"]].assign(dose=X.dose.mask(y == "sick"))
    spec = ms.Spec(
        [ms.Match(ms.Intercept() + feature, within=ms.Ridge(1e-3))], weighting=ms.NoShift()
    )
    assert (spec.compile(rows, y).solve().predict(rows) == y).all()


@pytest.mark.parametrize("scheme", [ms.Discriminator(), ms.EntropyBalance()], ids=repr)
@pytest.mark.parametrize("column", ["dose", "sex"])
def test_a_shift_in_who_is_blank_is_a_shift(scheme, column):
    source, target = (X.assign(**{column: X[column].mask(X.index % n == 0)}) for n in (10, 2))
    weights = scheme.fit(source, X_target=target).importance_weights_
    assert np.average(source[column].isna(), weights=weights) == pytest.approx(0.5, abs=0.05)


def test_a_stated_mean_says_nothing_of_blanks():
    rows = T.assign(age=T.age.mask(T.index % 9 == 0))
    told = CLEAN.given(
        ms.Expect(ms.Linear("age", scale=False), value=58, among="sick"), X_target=rows
    )
    rows = rows.dropna()
    assert np.average(rows.age, weights=told.predict_proba(rows)[:, 0]) == pytest.approx(58)


@given(st.sampled_from([str.lower, str.upper, " {}\xa0".format]), st.integers(0, 150))
def test_case_and_spaces_change_nothing(respell, count):
    typed = T.assign(sex=T.sex.mask(T.index < count, T.sex.map(respell)))
    assert_allclose(solved(target=typed).predict_proba(T), EXPECTED)
    assert_allclose(CLEAN.predict_proba(typed), EXPECTED)


def test_where_and_margins_may_be_spelt_otherwise():
    told = CLEAN.given(ms.Expect(ms.Label("sick"), value=0.7, where={"sex": "m "}), X_target=T)
    assert told.predict_proba(T[T.sex == "M"])[:, 0].mean() == pytest.approx(0.7)
    raked = ms.EntropyBalance().fit(X, X_target=ms.Margins({"sex": {"f": 0.2, "m": 0.8}}))
    assert np.average(X.sex == "M", weights=raked.importance_weights_) == pytest.approx(0.8)


def test_renamed_levels_leave_the_default_as_it_was():
    renamed = {"east": "z", "west": "a", "F": "woman", "M": "man"}
    found, expected = (
        ms.RobustClassifier().fit(source, y, X_target=target).predict_proba(target)
        for source, target in ((X.replace(renamed), T.replace(renamed)), (X, T))
    )
    assert_allclose(found, expected, atol=1e-6)


def test_empty_rows_weigh_nothing_whatever_their_labels_and_weights():
    source, target = X.assign(y=y, w=1.0).reindex(range(-5, 220)), T.reindex(range(170))
    labels, weights = source.pop("y"), source.pop("w")
    found = solved(source, target, labels, design_weight=weights, target_weight=target.age * 0 + 1)
    assert_allclose(found.predict_proba(target)[:150], EXPECTED)
    statement = ms.Expect(ms.Label("sick"), value=0.3)
    told = found.given(statement, X_target=target).predict_proba(T)
    assert told[:, 0].mean() == pytest.approx(0.3)
    with pytest.raises(ms.DataError, match="Every row of X_target is wholly blank"):
        solved(target=target[150:])


@pytest.mark.parametrize("codes", [[-999], [9999], [-99, 999], [997, 998, 999], [123456]])
def test_a_code_is_a_blank(codes):
    def with_ages(rows, ages):
        return rows.assign(age=rows.age.mask(rows.index < 12, np.resize(ages, len(rows))))

    with pytest.warns(ms.ShiftWarning, match=f"{codes[0]} in 'age'"):
        found = solved(with_ages(X, codes), with_ages(T, codes))
    expected = solved(with_ages(X, np.nan), blank := with_ages(T, np.nan)).predict_proba(blank)
    assert_allclose(found.predict_proba(with_ages(T, codes)), expected)


@pytest.mark.parametrize("store", [np.float32, sp.csr_array])
def test_a_code_is_found_in_any_matrix(store):
    rows = X[["age", "dose"]].to_numpy()
    coded, blank = (
        np.where(X.index.to_numpy()[:, None] % 9 == [0, -1], v, rows) for v in (-999.9, np.nan)
    )
    expected = solved(blank, blank).predict_proba(blank)
    assert_allclose(solved(store(coded), store(coded)).predict_proba(coded), expected, atol=1e-5)


def test_rows_that_are_blank_by_chance_are_people_and_others_get_no_weight():
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((600, 2)) < 0.6, np.nan, rng.normal(size=(600, 2)))
    assert ms.NoShift().fit(rows).importance_weights_.all()
    weights = ms.Discriminator().fit(X.reindex(range(210)), X_target=T).importance_weights_
    assert weights[:200].all() and not weights[200:].any()


def test_a_code_that_only_new_rows_use_is_a_blank_and_a_nearby_99_is_a_number():
    blank = CLEAN.predict_proba(T.assign(age=np.nan))
    assert_allclose(CLEAN.predict_proba(T.assign(age=-999)), blank)
    old = T.assign(age=T.age.mask(T.index < 9, 99))
    assert not any("missing cells" in note for note in solved(target=old).notes)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (2023, 2024),
        (np.arange(2000, 2020), [2022, 2023]),
        ("Leeds", ["York", "Hull"]),
        (np.arange(200), np.arange(200, 350)),
        (pd.date_range("2020", periods=200), pd.date_range("2021", periods=150)),
    ],
    ids=["wave", "years", "site", "row number", "date"],
)
def test_a_column_that_names_the_sample_is_dropped(ours, theirs):
    source, target = X.assign(k=np.resize(ours, 200)), T.assign(k=np.resize(theirs, 150))
    with pytest.warns(ms.ShiftWarning, match="'k' .* is dropped"):
        assert_allclose(solved(source, target).predict_proba(target), EXPECTED)


def test_a_measurement_without_overlap_is_kept():
    assert solved(X[X.age < 50], T[T.age > 50], y[X.age < 50]).weights.overlap < 0.3


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([10, 20, 30], [15, 25]),
        (np.random.default_rng(0).integers(100, 250, 2000), range(250, 400)),
        ([9, 19, 29], [9, 99]),
        ([9.99, 19.99, 99.99], [9.99, 99.99]),
        ([1, 2, 5, 10, 20, 500], [1, 500]),
        ([-100, *range(0, 5000, 2)], [10, 20]),
    ],
    ids=["doses between", "whole prices", "99", "99.99", "a large dose", "a refund"],
)
def test_ordinary_numbers_are_neither_names_nor_codes(ours, theirs):
    source, target = (np.resize(each, (2000, 1)) * 1.0 for each in (ours, theirs))
    feature = ms.Linear(scale=False)
    feature.fit(source, None, target)
    assert_allclose(feature.values(source), source)


def test_new_rows_may_be_records():
    records = T[:3].assign(extra=1).to_dict("records")
    assert_allclose(CLEAN.predict_proba(records), EXPECTED[:3])
    for row in (records[0], T.iloc[0]):
        assert_allclose(CLEAN.predict_proba(row), EXPECTED[:1])
    del records[0]["age"]
    assert_allclose(CLEAN.predict_proba(records)[:1], CLEAN.predict_proba(T[:1].assign(age=None)))
    with pytest.raises(ms.DataError, match="lacks column 'age'"):
        CLEAN.predict_proba(records[0])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_users_function_gets_records_as_the_sources_frame(frame):
    def is_male(rows):
        assert isinstance(rows, frame)
        return np.asarray(rows["sex"] == "M") * 1.0

    spec = ms.Spec([ms.Match(ms.Feature(is_male))], weighting=ms.NoShift())
    solution = spec.compile(frame(X.to_dict("list")), y).solve()
    expected = solution.predict_proba(frame(T.to_dict("list")))
    assert_allclose(solution.predict_proba(T.to_dict("records")), expected)


def test_arrow_views_and_numpy_strings_are_text():
    def viewed(rows):
        return pa.table({**rows.to_dict("list"), "sex": pa.array(list(rows.sex), pa.string_view())})

    assert_allclose(solved(viewed(X), viewed(T)).predict_proba(viewed(T)), EXPECTED)
    if kind := getattr(np.dtypes, "StringDType", None):
        source, target = (rows[["sex", "region"]].to_numpy() for rows in (X, T))
        found = solved(source.astype(kind()), target.astype(kind()), y.astype(kind()))
        assert_allclose(found.predict_proba(target), solved(source, target).predict_proba(target))


@pytest.mark.parametrize(("n_rows", "n_classes"), [(300, 200), (100_000, 1001)])
def test_too_many_classes_are_refused(n_rows, n_classes):
    with pytest.raises(ms.DataError, match=r"classes\. The limit.*RobustRegressor"):
        ms.RobustClassifier().fit(np.ones((n_rows, 1)), np.arange(n_rows) % n_classes)


def test_too_many_levels_are_refused():
    rows = pd.DataFrame({"k": (np.arange(200_002) // 2).astype(str)})
    with pytest.raises(ms.DataError, match="'k' has over 100,000"):
        usual_spec(weighting=ms.NoShift()).compile(rows, np.arange(200_002) % 2)


NUMBERS = np.random.default_rng(0).normal(50, 3, (200, 2))


@pytest.mark.parametrize(("code", "count"), [(-999, 1), (9999, 6), (-9, 3)])
@pytest.mark.parametrize(
    "fit",
    [
        lambda rows, y: ms.estimate_mean(rows, y, X_target=rows),
        lambda rows, y: ms.RobustRegressor().fit(rows, y, X_target=rows),
        lambda rows, y: ms.Spec([ms.Match(ms.Linear())], outcome=ms.Gaussian()).compile(rows, y),
    ],
)
def test_a_code_in_y_is_refused(fit, code, count):
    y = np.where(np.arange(200) < count, code, NUMBERS[:, 1])
    with pytest.raises(ms.DataError, match=f"y is {code} in {count} of 200 rows"):
        fit(NUMBERS[:, :1], y)


@pytest.mark.parametrize(("far", "count"), [(99, 1), (5000, 1), (10_000, 8)])
def test_a_long_tail_or_a_cap_in_y_is_no_code(far, count):
    y = np.where(np.arange(200) < count, far, NUMBERS[:, 1])
    found = ms.estimate_mean(NUMBERS[:, :1], y, X_target=None, weighting=ms.NoShift())
    assert found.value == pytest.approx(y.mean())


def test_a_few_prices_in_y_are_no_code_but_the_end_of_a_scale_is():
    def mean(*values):
        y = np.resize(values, 200)
        return ms.estimate_mean(NUMBERS, y, X_target=None, weighting=ms.NoShift()).value

    assert mean(0, 5, 5, 99) == pytest.approx(109 / 4)
    with pytest.raises(ms.DataError, match="y is 99 in 28 of 200"):
        mean(1, 2, 3, 4, 5, 98, 99)


@pytest.mark.parametrize(
    ("real", "codes"),
    [
        (np.resize(np.arange(11), 170), [77, 88, 99]),
        (np.resize(np.arange(1, 6), 170), [98, 99]),
        (np.append(NUMBERS[:169, 0], 600), [999]),
        (np.append(np.exp(NUMBERS[:169, 0] / 3 - 8), -50), [-999]),
    ],
)
def test_a_second_code_or_a_stray_cell_hides_none(real, codes):
    cells = np.append(real, np.resize(codes, 30))
    with pytest.raises(ms.DataError, match="looks like a code"):
        ms.estimate_mean(NUMBERS, cells, X_target=None, weighting=ms.NoShift())
    with pytest.warns(ms.ShiftWarning, match=", ".join(f"{code} in 0" for code in codes) + r"\."):
        ms.NoShift().fit(cells[:, None])
