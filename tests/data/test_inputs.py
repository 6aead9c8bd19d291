"""Awkward input gives the clean input's answer, and bad input a message that names the cause.

Each test that takes `entry` runs through every public way to fit on two samples.
"""

import datetime as dt
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers import Shifted, logistic, patients, raw, usual_spec
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from promised import TIGHT, theta_tolerance, tolerance_on

import maxent_shift as ms
from maxent_shift._samples.reading import read_samples

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
(X, y), (T, y_target) = patients(120, 0), patients(100, 1, older=6)
A, B = (np.column_stack([f.age, f.sex == "M", np.maximum(np.round(f.dose * 3), 0)]) for f in (X, T))


def solve(source, labels, target, weights=None):
    spec = usual_spec(ms.Match(ms.Moments(2), within=ms.SamplingError(0.1), over=ms.Target()))
    return spec.compile(source, labels, X_target=target, sample_weight=weights).solve(tol=1e-8)


def fitting(make):
    return lambda source, labels, target, weights=None: make().fit(
        source, labels, sample_weight=weights, X_target=target
    )


# For each entry: how to fit it, the method that answers, and how closely two answers must agree.
# The estimators' solvers stop at their default tolerances.
ENTRIES = {
    "Spec": (solve, "predict_proba", 1e-8),
    "RobustClassifier": (fitting(ms.RobustClassifier), "predict_proba", 1e-6),
    "WeightedSVM": (fitting(lambda: ms.WeightedSVM(scale=True)), "decision_function", 1e-5),
    "Discriminator": (fitting(ms.Discriminator), "source_over_target", 1e-6),
}
CLASSIFIERS = [entry for entry in ENTRIES if entry != "Discriminator"]
MAXENT = ["Spec", "RobustClassifier"]


def through(entries):
    return pytest.mark.parametrize("entry", entries)


def fit(entry, *samples):
    return ENTRIES[entry][0](*samples)


def answer(entry, model, rows):
    return getattr(model, ENTRIES[entry][1])(rows)


def predict(entry, source, labels, target, weights=None):
    return answer(entry, fit(entry, source, labels, target, weights), target)


def solution_of(model):
    return getattr(model, "solution_", model)


def assert_same(entry, found, expected):
    assert_allclose(found, expected, atol=ENTRIES[entry][2])


@cache
def on_matrices(entry):
    return predict(entry, A, y, B)


@cache
def on_frames(entry):
    return predict(entry, X, y, T)


def as_polars(frame):
    return pl.DataFrame(
        {name: [None if pd.isna(v) else v for v in frame[name].tolist()] for name in frame}
    )


def dated(frame):
    return frame.assign(age=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.age, unit="D"))


MATRICES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "csr": sp.csr_matrix,
    "csc": sp.csc_array,
    "coo": sp.coo_array,
    "fortran": np.asfortranarray,
    "lists": lambda M: M.tolist(),
    "float32": lambda M: M.astype(np.float32),
    "int16": lambda M: M.astype(np.int16),
    "objects": lambda M: M.astype(object),
    "units": lambda M: M * [1e6, 1, 1e-6],
    "offset": lambda M: M + np.array([1e9, 0, 0]),
    "sparse offset": lambda M: sp.csr_array(M + np.array([1e9, 0, 0])),
    "constant": lambda M: np.column_stack([M, np.full(len(M), 0.1)]),
    "sparse constants": lambda M: sp.csr_array(
        np.column_stack([np.full(len(M), 0.1), M, np.zeros(len(M))])
    ),
    "nullable": lambda M: pd.DataFrame(M).astype({0: "Int64", 1: bool, 2: "Float32"}),
}
FRAMES = {
    "polars": as_polars,
    "enum": lambda f: as_polars(f).cast(
        {"sex": pl.Categorical, "region": pl.Enum(["west", "north", "east"])}
    ),
    "dtypes": lambda f: f.astype({"sex": "category", "region": "string", "age": "Int64"}),
    "objects": lambda f: f.astype(object),
    "array": lambda f: f.to_numpy(),
    "lists": lambda f: f.to_numpy().tolist(),
    "index": lambda f: f.set_axis(["row"] * len(f)),
    "units": lambda f: f.assign(dose=f.dose * 1e6, age=f.age + 1e9),
    "constants": lambda f: f.assign(one=1, site="same"),
    "timestamps": dated,
    "time zone": lambda f: dated(f).assign(age=lambda g: g.age.dt.tz_localize("UTC")),
    "dates": lambda f: dated(f).assign(age=lambda g: g.age.dt.date),
    "polars dates": lambda f: as_polars(f).with_columns(
        age=pl.lit(dt.date(2020, 1, 1)) + pl.duration(days="age")
    ),
}


@through(ENTRIES)
@pytest.mark.parametrize("change", MATRICES.values(), ids=list(MATRICES))
def test_numbers_in_any_container_or_unit(entry, change):
    assert_same(entry, predict(entry, change(A), y, change(B)), on_matrices(entry))


@through(ENTRIES)
@pytest.mark.parametrize("change", FRAMES.values(), ids=list(FRAMES))
def test_frames_with_text_and_dates(entry, change):
    assert_same(entry, predict(entry, change(X), y, change(T)), on_frames(entry))


@through(ENTRIES)
@pytest.mark.parametrize("change", [sp.csr_array, pd.DataFrame])
def test_the_samples_may_come_in_different_containers(entry, change):
    assert_same(entry, predict(entry, change(A), y, B), on_matrices(entry))


@through(ENTRIES)
def test_booleans_are_zeros_and_ones(entry):
    source, target = (M > [55, 0, 0] for M in (A, B))
    expected = predict(entry, 1.0 * source, y, 1.0 * target)
    assert_same(entry, predict(entry, source, y, target), expected)


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_sparse_input_in_the_cvxpy_forms(form):
    problem = usual_spec().compile(sp.csr_array(A), y, X_target=sp.csr_array(B))
    found = problem.solve(form=form, polish=False, tol=1e-8)
    expected = usual_spec().compile(A, y, X_target=B).solve(tol=TIGHT)
    assert_allclose(found.theta, expected.theta, atol=theta_tolerance(0.01, found, expected))


def test_text_is_one_hot_and_numbers_are_standardised_on_both_samples():
    pooled = pd.concat([X, T])
    scaled = pooled.assign(
        **{c: (pooled[c] - pooled[c].mean()) / pooled[c].std(ddof=0) for c in ("age", "dose")}
    )
    columns = pd.get_dummies(scaled).assign(ones=1).to_numpy(float)
    expected = logistic(columns[:120], y, None, 0.01).predict_proba(columns[120:])
    solution = usual_spec(weighting=ms.NoShift()).compile(X, y, X_target=T).solve(tol=TIGHT)
    assert_allclose(solution.predict_proba(T), expected, atol=tolerance_on(columns, 0.01, solution))


def test_many_categories_are_stored_sparsely_with_the_same_answer(monkeypatch):
    source, target = (f.assign(town=[f"t{i % 45}" for i in range(len(f))]) for f in (X, T))
    expected = predict("Spec", source, y, target)
    monkeypatch.setattr("maxent_shift._samples.encoder._DENSE_CELLS", 0)
    assert_same("Spec", predict("Spec", source, y, target), expected)


PAIRS = [("a", "b"), ("z", "a"), (False, True), (True, False), (-1, 1), (2, 1), (0.0, 1.0)]


@pytest.mark.parametrize(
    ("entry", "container"),
    [(entry, np.array) for entry in CLASSIFIERS]
    + [("Spec", kind) for kind in (list, pd.Series, pl.Series, pd.Categorical, pd.DataFrame)],
)
@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_labels_come_back_as_given(entry, container, pair):
    model = fit(entry, A, container([pair[label == "well"] for label in y.tolist()]), B)
    clean, swapped = on_matrices(entry), pair[0] > pair[1]
    if entry in MAXENT:
        is_well, expected = clean[:, 1] > 0.5, clean[:, ::-1] if swapped else clean
    else:
        is_well, expected = clean > 0, -clean if swapped else clean
    assert_same(entry, answer(entry, model, B), expected)
    predicted = model.predict(B).tolist()
    assert predicted == [pair[well] for well in is_well.tolist()]
    assert type(predicted[0]) is type(pair[0])


@through(ENTRIES)
def test_the_order_of_rows_and_columns_and_extra_columns_change_nothing(entry):
    untidy = T.assign(label=y_target, junk=np.inf).iloc[::-1, ::-1]
    assert_same(entry, predict(entry, X[::-1], y[::-1], untidy)[::-1], on_frames(entry))


def test_a_users_function_sees_only_the_sources_columns():
    seen, target = [], as_polars(T[T.columns[::-1]].assign(label=y_target, junk=np.inf))
    spec = usual_spec(ms.Match(ms.Feature(lambda rows: seen.append(rows) or rows["dose"])))
    spec.compile(as_polars(X), y, X_target=target).solve().predict(target)
    assert {(type(rows), *rows.columns) for rows in seen} == {(pl.DataFrame, *X)}


@through(ENTRIES)
@settings(max_examples=6)
@given(seed=st.integers(0, 1000))
def test_weights_are_repeated_rows_in_any_order(entry, seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, 4, len(X))
    repeated = rng.permutation(np.repeat(np.arange(len(X)), weights))
    expected = predict(entry, X.iloc[repeated], y[repeated], T[::-1])[::-1]
    assert_same(entry, predict(entry, X, y, T, weights), expected)


@through(ENTRIES)
def test_a_rows_answer_depends_neither_on_the_others_nor_on_the_run(entry):
    model = fit(entry, X, y, T)
    assert (answer(entry, model, T) == on_frames(entry)).all()
    for count in (1, 3):
        found = answer(entry, model, T[:count])
        assert_allclose(found, on_frames(entry)[:count], rtol=0, atol=1e-13)


@through([entry for entry in ENTRIES if entry != "Spec"])
def test_a_second_fit_keeps_nothing_of_the_first(entry):
    model = fit(entry, A[:60], np.arange(60) % 3, B).fit(X, y, X_target=T)
    assert (answer(entry, model, T) == on_frames(entry)).all()


@through(ENTRIES)
@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        as_polars,
        lambda f: f.convert_dtypes(),
        lambda f: f.astype(object),
        lambda f: f.astype(object).where(f.notna(), None),
        lambda f: f.astype(object).where(f.notna(), pd.NA),
    ],
    ids=["pandas", "polars", "nullable", "nan", "None", "NA"],
)
def test_every_kind_of_missing_cell_is_a_blank_and_is_counted(entry, change):
    source = X.assign(dose=X.dose.mask(X.index < 7), region=X.region.mask(X.index >= 117))
    model, plain = fit(entry, change(source), y, change(T)), fit(entry, source, y, T)
    for holed in (source, T[:1].assign(dose=None, region=np.nan)):
        assert_same(entry, answer(entry, model, change(holed)), answer(entry, plain, holed))
    if entry in MAXENT:
        notes = solution_of(model).notes
        assert "10 missing cells in the source rows (dose: 7, region: 3)" in " ".join(notes)
        assert (model.predict(T) == y_target).mean() > 0.62


@through(ENTRIES)
@pytest.mark.parametrize("change", [np.asarray, sp.csr_array])
def test_missing_cells_in_a_matrix(entry, change):
    holed = np.where(np.arange(A.size).reshape(A.shape) % 17 == 0, np.nan, A)
    expected = predict(entry, pd.DataFrame(holed), y, B)
    assert_same(entry, predict(entry, change(holed), y, change(B)), expected)


WIDE = Shifted(n=20, width=60)
UNUSUAL = {
    "categories": (X[["sex", "region"]], y, T),
    "collinear": (np.c_[A, A, A.sum(axis=1)], y, np.c_[B, B, B.sum(axis=1)]),
    "wide": (WIDE.X, WIDE.y, WIDE.X[::2]),
    "empty column": (X.assign(empty=np.nan), y, T.assign(empty=None)),
    "one wild cell": (X, y, T.assign(dose=T.dose.mask(T.index == 0, 1e9))),
}


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
@pytest.mark.parametrize("samples", UNUSUAL.values(), ids=list(UNUSUAL))
def test_unusual_tables_still_solve(samples):
    source, labels, target = samples
    spec = usual_spec(ms.Match(ms.Moments(2), within=ms.SamplingError(0.1), over=ms.Target()))
    assert spec.compile(source, labels, X_target=target).solve().certificate.certified


@through(MAXENT)
def test_rare_and_new_categories_are_reported(entry):
    source = X.assign(region=X.region.mask(X.index == 0, "south"))
    target = T.assign(region=T.region.mask(T.index < 4, "isle"))
    model = fit(entry, source, y, target)
    notes = solution_of(model).notes
    assert "only in the target, with no labels: 'region=isle'" in " ".join(notes)
    said = "once in the source: 'region=south'" if entry == "Spec" else "of 'region' are left out"
    assert said in " ".join(notes)
    assert (model.predict(target) == y_target).mean() > 0.62
    with pytest.warns(ms.ShiftWarning, match="'region'.*'moon'") as caught:
        assert (model.predict(T.assign(region="moon")) == y_target).mean() > 0.62
    assert len(caught) == 1


@through(ENTRIES)
@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        (X.assign(sex=X.sex.mask(X.index < 9, "f ")), T, "'F' and 'f '"),
        (X, T.assign(age=T.age + 100), "overlap by only 0.0%"),
        (
            X.assign(age=X.age.astype(str).mask(X.index == 0, "?")),
            T.astype({"age": str}),
            r"numbers stored as text.*\?",
        ),
        (X.assign(k=["1", "2", "?"] * 40), T.assign(k=["1", "?"] * 50), r"'k' looks like num.*\?"),
    ],
    ids=["spelling", "overlap", "numbers as text", "missing mark"],
)
def test_doubtful_samples_get_a_warning(entry, source, target, words):
    with pytest.warns(ms.ShiftWarning) as caught:
        fit(entry, source, y, target)
    assert any(pd.Series([str(w.message) for w in caught]).str.contains(words))
    assert all(w.filename == __file__ for w in caught)


@through(ENTRIES)
def test_an_identifier_is_dropped_with_a_warning(entry):
    source, target = (
        f.assign(id=[f"{tag}-{i}" for i in f.index])[["id", *X]] for f, tag in ((X, "s"), (T, "t"))
    )
    with pytest.warns(ms.ShiftWarning, match="'id' looks like an identifier") as caught:
        assert_same(entry, predict(entry, source, y, target), on_frames(entry))
    assert len(caught) == 1


@pytest.mark.parametrize("rows", [np.arange(12), np.repeat(np.arange(120), 2)])
def test_an_identifier_is_found_in_few_weighted_or_repeated_rows(rows):
    source, weights = X.iloc[rows], np.full(len(rows), 3)
    with pytest.warns(ms.ShiftWarning, match="'id' looks like an identifier"):
        found = predict(
            "Spec",
            source.assign(id=[f"s{i}" for i in rows]),
            y[rows],
            T.assign(id=[f"t{i}" for i in T.index]),
            weights,
        )
    assert_allclose(found, predict("Spec", source, y[rows], T, weights), atol=1e-10)


@through(ENTRIES)
def test_names_that_cannot_be_matched_get_a_warning(entry):
    model = fit(entry, A, y, B)
    with pytest.warns(ms.ShiftWarning, match="matched by position"):
        found = answer(entry, model, pd.DataFrame(B, columns=["c", "b", "a"]))
    assert_same(entry, found, on_matrices(entry))


@through(ENTRIES)
@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ((X[:0], y[:0], T), "X has no rows"),
        ((X, y, T[:0]), "X_target has no rows"),
        ((A[:, 0], y, B), "Reshape"),
        ((X.assign(dose=np.inf), y, T), "infinite.*'dose'"),
        ((A, y, B + np.array([0, np.inf, 0])), "X_target has infinite.*1"),
        ((X, y, T.drop(columns="dose")), "lacks column 'dose'"),
        ((A, y, B[:, :2]), "2 columns.*3"),
        (
            (X, y, T.astype({"dose": object}).replace(T.dose[0], "?")),
            r"'dose' is text in X_target.*\?",
        ),
        ((X, y, T.assign(age=["?", *map(str, T.age[1:])])), r"'age' is text in X_target.*\?"),
        ((X.assign(dose="1,5"), y, T), "'dose' is text in X .*1,5"),
        ((X, y, T.assign(dose="1,5")), "'dose' is text in X_target.*1,5"),
        (
            (X.assign(k=["1", "2", "3"] * 40), y, T.assign(k=["1", "?"] * 50)),
            r"'k' is text in X_target.*\?",
        ),
        ((pd.concat([X, X.age], axis=1), y, T), "repeats a column"),
        ((as_polars(X).lazy(), y, T), "collect"),
        ((X, y, T, -np.ones(120)), "sample_weight"),
        ((X, y, T, np.ones(3)), "sample_weight has 3"),
    ],
)
def test_bad_rows_name_their_cause(entry, samples, words):
    with pytest.raises(ms.DataError, match=words):
        fit(entry, *samples)


@through(CLASSIFIERS)
@pytest.mark.parametrize(
    ("labels", "weights", "words"),
    [
        (["sick"] * 120, None, "one class"),
        (y, y == "sick", "one class"),
        (y[1:], None, "120 rows but y has 119"),
        ([None, *y[1:]], None, "missing labels"),
        ([np.nan, *y[1:]], None, "missing labels"),
        (pd.Series([pd.NA] + [1, 0] * 59 + [1], dtype="Int64"), None, "missing labels"),
        ([1, *y[1:]], None, "mixes types"),
        (X.dose, None, "continuous"),
    ],
)
def test_bad_labels_name_their_cause(entry, labels, weights, words):
    with pytest.raises(ms.DataError, match=words):
        fit(entry, X, labels, T, weights)


@through(ENTRIES)
def test_the_input_is_left_unchanged(entry):
    holed, weights = np.where(A == 0, np.nan, A), np.full(120, 2.0)
    holed[::2] = A[::2]
    for array in (holed, weights):
        array.flags.writeable = False
    matrix = sp.csr_array(holed)
    for source in (holed, matrix):
        with pytest.warns(ms.ShiftWarning, match="missing in one sample"):
            fit(entry, source, y, B, weights)
    assert_allclose(matrix.toarray(), holed)


@pytest.mark.parametrize("change", [np.asarray, sp.csr_array])
def test_an_unscaled_column_lost_in_its_offset_is_refused(change):
    with pytest.raises(ms.DataError, match=r"'x0'.*scale=True"):
        ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(
            change(A + np.array([1e9, 0, 0])), y
        )


@pytest.mark.parametrize("dtype", [object, "category"])
def test_fifty_thousand_levels_stay_sparse_and_one_row_reads_as_among_all(dtype):
    codes = np.arange(100_000) % 50_000
    rows = pd.DataFrame({"shop": np.char.add("shop ", codes.astype(str))}).astype(dtype)
    samples = read_samples(rows, None, None, None, read_y=None)
    encoder = samples.encoder()
    values = encoder.encode(samples.source)
    assert (values.is_sparse, values.width, values.stored.nnz) == (True, 50_000, len(rows))
    alone = encoder.dense(samples.schema.read(rows[70_123:70_124], "X"))
    assert [encoder.names[place] for place in np.flatnonzero(alone)] == ["shop=shop 20123"]
