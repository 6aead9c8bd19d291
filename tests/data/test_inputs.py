"""Awkward input gives the clean input's answer, and bad input a message that names the cause."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers import Shifted, logistic, patients, raw, usual_spec
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import maxent_shift as ms

(X, y), (T, y_target) = patients(120, 0), patients(100, 1, older=6)
A, B = (np.column_stack([f.age, f.sex == "M", np.maximum(np.round(f.dose * 3), 0)]) for f in (X, T))


def solve(source, labels, target, weights=None):
    spec = usual_spec(ms.Match(ms.Moments(2), within=ms.SamplingError(0.1), over=ms.Target()))
    return spec.compile(source, labels, X_target=target, sample_weight=weights).solve()


def predict(source, labels, target, weights=None):
    return solve(source, labels, target, weights).predict_proba(target)


def as_polars(frame):
    return pl.DataFrame(
        {name: [None if pd.isna(v) else v for v in frame[name].tolist()] for name in frame}
    )


@pytest.mark.parametrize(
    "change",
    [
        pd.DataFrame,
        pl.DataFrame,
        sp.csr_matrix,
        sp.csc_array,
        sp.coo_array,
        np.asfortranarray,
        lambda M: M.tolist(),
        lambda M: M.astype(np.float32),
        lambda M: M.astype(np.int16),
        lambda M: M.astype(object),
        lambda M: M * [1e6, 1, 1e-6],
        lambda M: M + np.array([1e9, 0, 0]),
        lambda M: sp.csr_array(M + np.array([1e9, 0, 0])),
        lambda M: np.column_stack([M, np.full(len(M), 0.1)]),
        lambda M: sp.csr_array(np.column_stack([np.full(len(M), 0.1), M, np.zeros(len(M))])),
        lambda M: pd.DataFrame(M).astype({0: "Int64", 1: bool, 2: "Float32"}),
    ],
)
def test_numbers_in_any_container_or_unit(change):
    assert_allclose(predict(change(A), y, change(B)), predict(A, y, B), atol=1e-7)


def test_a_sparse_source_with_a_dense_target():
    assert_allclose(predict(sp.csr_array(A), y, B), predict(A, y, B), atol=1e-9)
    assert_allclose(predict(pd.DataFrame(A), y, B), predict(A, y, B), atol=1e-9)


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_sparse_input_in_the_cvxpy_forms(form):
    problem = usual_spec().compile(sp.csr_array(A), y, X_target=sp.csr_array(B))
    expected = usual_spec().compile(A, y, X_target=B).solve().theta
    assert_allclose(problem.solve(form=form, polish=False, tol=1e-8).theta, expected, atol=1e-6)


def dated(frame):
    return frame.assign(age=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.age, unit="D"))


@pytest.mark.parametrize(
    "change",
    [
        as_polars,
        lambda f: as_polars(f).cast(
            {"sex": pl.Categorical, "region": pl.Enum(["west", "north", "east"])}
        ),
        lambda f: f.astype({"sex": "category", "region": "string"}),
        lambda f: f.astype(object),
        lambda f: f.to_numpy(),
        lambda f: f.to_numpy().tolist(),
        lambda f: f.set_axis(["row"] * len(f)),
        lambda f: f.assign(site="one"),
        dated,
        lambda f: dated(f).assign(age=lambda g: g.age.dt.tz_localize("UTC")),
        lambda f: dated(f).assign(age=lambda g: g.age.dt.date),
        lambda f: as_polars(f).with_columns(
            age=pl.lit(dt.date(2020, 1, 1)) + pl.duration(days="age")
        ),
    ],
)
def test_frames_with_text_and_dates(change):
    assert_allclose(predict(change(X), y, change(T)), predict(X, y, T), atol=1e-8)


def test_text_is_one_hot_and_numbers_are_standardised_on_both_samples():
    pooled = pd.concat([X, T])
    scaled = pooled.assign(
        **{c: (pooled[c] - pooled[c].mean()) / pooled[c].std(ddof=0) for c in ("age", "dose")}
    )
    columns = pd.get_dummies(scaled).assign(ones=1).to_numpy(float)
    expected = logistic(columns[:120], y, None, 0.01).predict_proba(columns[120:])
    solution = usual_spec(weighting=ms.NoShift()).compile(X, y, X_target=T).solve()
    assert_allclose(solution.predict_proba(T), expected, atol=1e-8)


def test_many_categories_are_stored_sparsely_with_the_same_answer(monkeypatch):
    def with_towns(frame):
        return frame.assign(town=[f"t{i % 45}" for i in range(len(frame))])

    expected = predict(with_towns(X), y, with_towns(T))
    monkeypatch.setattr("maxent_shift._data.encoder._DENSE_CELLS", 0)
    assert_allclose(predict(with_towns(X), y, with_towns(T)), expected, atol=1e-8)


@pytest.mark.parametrize("pair", [("a", "b"), (False, True), (-1, 1), (1, 2), (0.0, 1.0)])
@pytest.mark.parametrize(
    "container", [list, np.array, pd.Series, pl.Series, pd.Categorical, pd.DataFrame]
)
def test_labels_come_back_as_given(pair, container):
    labels = [pair[label == "well"] for label in y.tolist()]
    solution = usual_spec().compile(A, container(labels), X_target=B).solve()
    expected = usual_spec().compile(A, y, X_target=B).solve().predict(B)
    assert solution.predict(B).tolist() == [pair[label == "well"] for label in expected.tolist()]
    assert type(solution.classes.tolist()[0]) is type(pair[0])


def test_columns_in_another_order_or_extra_ones_are_never_read():
    target = T[T.columns[::-1]].assign(label=y_target, junk=np.inf)
    assert_allclose(predict(X, y, target), predict(X, y, T), atol=1e-12)
    seen = []
    spec = usual_spec(ms.Match(ms.Feature(lambda rows: seen.append(rows) or rows["dose"])))
    spec.compile(as_polars(X), y, X_target=as_polars(target)).solve().predict(as_polars(target))
    assert all(isinstance(rows, pl.DataFrame) and rows.columns == list(X) for rows in seen)


@given(st.integers(0, 1000))
def test_weights_are_repeated_rows_in_any_order(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, 3, len(X))
    repeated = rng.permutation(np.repeat(np.arange(len(X)), weights))
    expected = predict(X.iloc[repeated], y[repeated], T[::-1])[::-1]
    assert_allclose(predict(X, y, T, weights), expected, atol=1e-7)


def test_a_rows_answer_does_not_depend_on_the_others():
    solution = solve(X, y, T)
    together = solution.predict_proba(T)
    for count in (1, 3):
        assert_allclose(solution.predict_proba(T[:count]), together[:count], atol=1e-14)
    assert (predict(X, y, T) == together).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        as_polars,
        lambda f: f.convert_dtypes(),
        lambda f: f.astype(object).where(f.notna(), None),
    ],
)
def test_missing_cells_are_filled_and_counted(change):
    source = X.assign(dose=X.dose.mask(X.index < 7), region=X.region.mask(X.index >= 117))
    pooled = pd.concat([source, T])
    fills = {"dose": pooled.dose.mean(), "region": pooled.region.mode()[0]}
    solution = solve(change(source), y, change(T))
    assert "10 missing cells in the source rows (dose: 7, region: 3)" in solution.notes[0]
    assert_allclose(
        solution.predict_proba(change(source)), solution.predict_proba(source.fillna(fills))
    )
    blank = T[:1].assign(dose=None, region=np.nan)
    assert_allclose(
        solution.predict_proba(change(blank)), solution.predict_proba(T[:1].assign(**fills))
    )


@pytest.mark.parametrize("change", [np.asarray, sp.csr_array])
def test_missing_cells_in_a_matrix(change):
    holed = np.where(np.arange(A.size).reshape(A.shape) % 17 == 0, np.nan, A)
    assert_allclose(
        predict(change(holed), y, change(B)), predict(pd.DataFrame(holed), y, B), atol=1e-8
    )


def test_unusual_tables_still_solve():
    wide = Shifted(n=20, width=60)
    for source, labels, target in [
        (X[["sex", "region"]], y, T),
        (A > 0.5, y, B > 0.5),
        (
            np.hstack([A, A, A.sum(axis=1, keepdims=True)]),
            y,
            np.hstack([B, B, B.sum(axis=1, keepdims=True)]),
        ),
        (wide.X, wide.y, wide.X[::2]),
        (X.assign(empty=np.nan), y, T.assign(empty="text")),
    ]:
        assert solve(source, labels, target).certificate.certified


def test_rare_and_new_categories_are_reported():
    source = X.assign(region=X.region.mask(X.index == 0, "south"))
    solution = solve(source, y, T.assign(region=T.region.mask(T.index < 4, "isle")))
    assert "only in the target, with no labels: 'region=isle'" in solution.notes[0]
    assert "once in the source: 'region=south'" in solution.notes[1]
    with pytest.warns(ms.ShiftWarning, match="'region'.*'moon'"):
        assert np.isfinite(solution.predict_proba(T.assign(region="moon"))).all()


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        (X, T.assign(sex=T.sex.replace("F", "f ")), "'F' and 'f '"),
        (X, T.assign(age=T.age + 60), r"overlap by only \d"),
        (
            X.assign(age=X.age.astype(str).mask(X.index == 0, "?")),
            T.astype({"age": str}),
            r"numbers stored as text.*\?",
        ),
    ],
)
def test_doubtful_samples_get_a_warning(source, target, words):
    with pytest.warns(ms.ShiftWarning) as caught:
        solve(source, y, target)
    assert any(pd.Series([str(w.message) for w in caught]).str.contains(words))
    assert all(w.filename == __file__ for w in caught)


def test_an_identifier_is_dropped_with_a_warning():
    with pytest.warns(ms.ShiftWarning, match="'id' looks like an identifier"):
        found = predict(
            X.assign(id=[f"s{i}" for i in X.index]), y, T.assign(id=[f"t{i}" for i in T.index])
        )
    assert_allclose(found, predict(X, y, T), atol=1e-10)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X[:0], y[:0], T), "X has no rows"),
        ((X, y, T[:0]), "X_target has no rows"),
        ((A[:, 0], y, B), "Reshape"),
        ((X, ["sick"] * 120, T), "one class"),
        ((X, y, T, y == "sick"), "one class"),
        ((X, y[1:], T), "120 rows but y has 119"),
        ((X, [None, *y[1:]], T), "missing labels"),
        ((X, [np.nan, *y[1:]], T), "missing labels"),
        ((X, pd.Series([pd.NA] + [1, 0] * 59 + [1], dtype="Int64"), T), "missing labels"),
        ((X, [1, *y[1:]], T), "mixes types"),
        ((X, X.dose, T), "continuous"),
        ((X.assign(dose=np.inf), y, T), "infinite.*'dose'"),
        ((A, y, B * [1, 1, 1] + [0, np.inf, 0]), "X_target has infinite.*1"),
        ((X, y, T.drop(columns="dose")), "lacks column 'dose'"),
        ((A, y, B[:, :2]), "2 columns.*3"),
        (
            (X, y, T.astype({"dose": object}).replace(T.dose[0], "?")),
            r"'dose' is text in X_target.*\?",
        ),
        ((X.assign(dose="1,5"), y, T), "'dose' is text in X .*1,5"),
        ((pd.concat([X, X.age], axis=1), y, T), "repeats a column"),
        ((as_polars(X).lazy(), y, T), "collect"),
        ((X, y, T, -np.ones(120)), "sample_weight"),
        ((X, y, T, np.ones(3)), "sample_weight has 3"),
    ],
)
def test_bad_input_names_its_cause(arguments, words):
    with pytest.raises(ms.DataError, match=words):
        solve(*arguments)


def test_the_input_is_left_unchanged():
    holed, weights = np.where(A == 0, np.nan, A), np.full(120, 2.0)
    for array in (holed, weights):
        array.flags.writeable = False
    matrix = sp.csr_array(holed)
    solve(holed, y, B, weights), solve(matrix, y, B, weights)
    assert_allclose(matrix.toarray(), holed)


@pytest.mark.parametrize("rows", [np.arange(12), np.repeat(np.arange(120), 2)])
def test_an_identifier_is_found_in_few_weighted_or_repeated_rows(rows):
    source, weights = X.iloc[rows], np.full(len(rows), 3)
    with pytest.warns(ms.ShiftWarning, match="'id' looks like an identifier"):
        found = predict(
            source.assign(id=[f"s{i}" for i in rows]),
            y[rows],
            T.assign(id=[f"t{i}" for i in T.index]),
            weights,
        )
    assert_allclose(found, predict(source, y[rows], T, weights), atol=1e-10)


def test_a_missing_mark_in_numbers_read_as_text():
    source, target = X.assign(k=["1", "2", "3"] * 40), T.assign(k=["1", "?"] * 50)
    with pytest.raises(ms.DataError, match=r"'k' is text in X_target.*\?"):
        solve(source, y, target)
    with pytest.warns(ms.ShiftWarning, match=r"'k' looks like numbers.*\?"):
        solve(X.assign(k=["1", "2", "?"] * 40), y, target)


def test_names_that_cannot_be_matched_get_a_warning():
    with pytest.warns(ms.ShiftWarning, match="matched by position"):
        solve(A, y, B).predict(pd.DataFrame(B, columns=["c", "b", "a"]))


def test_one_wild_target_cell_does_not_stop_standardised_features():
    assert solve(X, y, T.assign(dose=T.dose.mask(T.index == 0, 1e9))).certificate.certified


@pytest.mark.parametrize("change", [np.asarray, sp.csr_array])
def test_an_unscaled_column_lost_in_its_offset_is_refused(change):
    with pytest.raises(ms.DataError, match=r"'x0'.*scale=True"):
        ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(
            change(A + np.array([1e9, 0, 0])), y
        )
