"""A user's objects see the dtypes that the user passed, and any container reads alike."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import maxent_shift as ms

N = 60
rng = np.random.default_rng(0)
LEVEL, x = np.resize([1, 2, 2, 3], N), rng.normal(size=N)
y = LEVEL + rng.logistic(size=N) > 2
DAYS = pd.Series(pd.Timestamp("2021-03-01") + pd.to_timedelta(LEVEL * 40, "D"))
WORDS = np.array(["", "low", "mid", "high"])[LEVEL].tolist()
PANDAS = {
    "intervals": pd.cut(LEVEL, 3),
    "codes": pd.Categorical(LEVEL, [3, 2, 1, 0]),
    "string": pd.array(WORDS, "string"),
    "objects": pd.Series(WORDS, dtype=object),
    "Int8": pd.array(LEVEL, "Int8"),
    "boolean": pd.array(LEVEL > 1, "boolean"),
    "float32": np.float32(LEVEL / 3),
    "dates": DAYS,
    "zoned": DAYS.dt.tz_localize("Asia/Tokyo"),
    "date objects": DAYS.dt.date,
    "periods": DAYS.dt.to_period("M"),
    "durations": DAYS - DAYS[0],
    "arrow integers": pd.array(LEVEL, "int32[pyarrow]"),
}
POLARS = {
    "Enum": pl.Series(WORDS, dtype=pl.Enum(["low", "mid", "high"])),
    "Categorical": pl.Series(WORDS, dtype=pl.Categorical),
    "String": pl.Series(WORDS),
    "UInt8": pl.Series(LEVEL, dtype=pl.UInt8),
    "Boolean": pl.Series(LEVEL > 1),
    "Date": pl.Series(DAYS.dt.date.tolist()),
    "Datetime": pl.Series(DAYS.to_numpy("M8[ms]")).dt.replace_time_zone("Asia/Tokyo"),
}
ARROW = {
    "dictionary": pa.array(WORDS).dictionary_encode(),
    "dictionary of integers": pa.array(LEVEL).dictionary_encode(),
    "int16": pa.array(LEVEL, pa.int16()),
    "bool": pa.array(LEVEL > 1),
    "date32": pa.array(DAYS.dt.date),
    "decimal": pa.array([Decimal(int(level)) / 4 for level in LEVEL]),
}
FRAMES = {
    name: frame({"g": column, "x": x, "z": x[::-1].copy()})
    for frame, columns in ((pd.DataFrame, PANDAS), (pl.DataFrame, POLARS), (pa.table, ARROW))
    for name, column in columns.items()
}


def cells(rows):
    return rows["g"].to_pylist() if isinstance(rows, pa.Table) else rows["g"].to_list()


def types(rows):
    dtype = rows["g"].type if isinstance(rows, pa.Table) else rows["g"].dtype
    return type(rows), dtype, {type(cell) for cell in cells(rows)}


def with_gap(rows):
    if isinstance(rows, pd.DataFrame):
        return rows.assign(g=rows.g.mask(rows.index == 0))
    if isinstance(rows, pl.DataFrame):
        return rows.with_columns(g=pl.when(pl.int_range(N) > 0).then("g"))
    return rows.set_column(0, "g", rows["g"].take(pa.array([None, *range(1, N)])))


def solve(features, X, T=None, labels=y, weighting=None, **options):
    match = ms.Match(features, within=ms.Ridge(0.01), **options)
    return (
        ms.Spec([match], weighting=weighting or ms.NoShift()).compile(X, labels, X_target=T).solve()
    )


@pytest.mark.parametrize("name", FRAMES)
def test_a_transformer_sees_them_pooled_filled_and_on_a_grid(name):
    rows, seen = FRAMES[name], []

    def spy(given):
        seen.append(given)
        return np.asarray(given["x"])

    class Spy(FunctionTransformer):
        def fit(self, X, y=None):
            seen.append(X)
            return self

    solution = solve(ms.Transformed(Spy(spy)), with_gap(rows), rows)
    if name not in ("date objects", "periods"):  # whose lone gap does not show its kind
        solution.predict(with_gap(rows)[:1])
    solution.predict(with_gap(rows))
    assert cells(seen[-1])[1:] == cells(rows)[1:]
    assert all(types(given) == types(rows) for given in seen)
    ms.plot.probability_map(solution, rows, columns=["x", "z"], ax=Figure().subplots())
    assert types(seen[-1][:3]) == types(rows)
    assert cells(seen[-1][:1]) == cells(rows)[1:2]  # the median, and the commonest


@pytest.mark.parametrize(
    "target",
    [FRAMES["codes"].assign(g=pd.Categorical(LEVEL)), FRAMES["codes"].assign(g=LEVEL)],
    ids=["other levels", "plain numbers"],
)
def test_pooled_rows_keep_the_sources_categories(target):
    features = ms.Transformed(OneHotEncoder(), "g")
    solution = solve(features, FRAMES["codes"], target)
    assert solution.user_objects["transformer"].categories_[0].tolist() == [1, 2, 3]
    expected = solve(features, FRAMES["string"]).predict_proba(FRAMES["string"])
    assert_allclose(solution.predict_proba(target), expected, atol=1e-8)


def test_pooling_does_not_round_a_targets_fractions():
    source = pd.DataFrame({"g": LEVEL})
    solution = solve(ms.Transformed(OneHotEncoder()), source, source / 2)
    assert solution.user_objects["transformer"].categories_[0].tolist() == [0.5, 1, 1.5, 2, 3]


@pytest.mark.parametrize("name", ["intervals", "codes", "string"])
@pytest.mark.parametrize("gap", [[None], [np.nan], pd.Categorical([None])])
def test_a_lone_gap_becomes_the_commonest_category(name, gap):
    rows = FRAMES[name][["g"]]
    solution = solve(ms.Transformed(OneHotEncoder()), rows)
    assert_allclose(
        solution.predict_proba(pd.DataFrame({"g": gap})), solution.predict_proba(rows[1:2])
    )


def test_a_classifier_sees_them_in_drawn_rows():
    rows, seen = pd.DataFrame({"n": LEVEL, "flag": x > 0}), set()

    def spy(given):
        seen.add(tuple(given.dtypes))
        return given

    columns = make_column_transformer((FunctionTransformer(spy), ["n", "flag"]))
    weighting = ms.Discriminator(make_pipeline(columns, LogisticRegression()))
    over = ms.Generalization(stats.multivariate_normal([2, 0.5], 0.3))
    solve(ms.Linear(), rows, rows[5:], weighting=weighting, over=over)
    assert seen == {tuple(rows.dtypes)}


def test_a_plain_number_stands_for_its_category(tmp_path):
    rows = FRAMES["codes"][["g"]]
    solution = solve(ms.Linear() + ms.Feature(lambda X: X.g.cat.codes), rows)
    solution.save(tmp_path / "model.zip")
    for model in (solution, ms.load(tmp_path / "model.zip", objects=solution.user_objects)):
        for plain in (3, 3.0):
            found = model.predict_proba(pd.DataFrame({"g": [plain]}))
            assert_allclose(found, solution.predict_proba(rows[3:4]))
    flags = solve(ms.Linear(), pd.DataFrame({"g": pd.Categorical(LEVEL > 1)}))
    found = flags.predict_proba(pd.DataFrame({"g": [True]}))
    assert_allclose(found, flags.predict_proba(pd.DataFrame({"g": pd.Categorical([True])})))
    with pytest.raises(ms.DataError, match="'g' is numbers in X but text"):
        solve(ms.Linear(), FRAMES["string"]).predict(FRAMES["Int8"])


@pytest.mark.parametrize(
    "labels",
    [
        pa.array(y),
        pa.chunked_array([np.where(y, "b", "a")]),
        pa.array(np.where(y, "b", "a")).dictionary_encode(),
        pa.table({"y": y}),
    ],
)
def test_arrow_rows_and_labels(labels):
    frame = FRAMES["string"]
    expected = solve(ms.Linear(), frame).predict_proba(frame)
    solution = solve(ms.Linear(), pa.table(frame), pa.record_batch(frame), labels)
    assert_allclose(solution.predict_proba(pa.record_batch(frame[["z", "x", "g"]])), expected)


def test_arrow_arrays_as_rows_and_a_null_label():
    rows = np.column_stack([x, LEVEL])
    assert_allclose(
        solve(ms.Linear(), pa.array(rows.tolist())).theta, solve(ms.Linear(), rows).theta
    )
    with pytest.raises(ms.DataError, match="1 missing labels"):
        solve(ms.Linear(), rows, labels=with_gap(FRAMES["dictionary"])["g"])


@pytest.mark.parametrize("cell", [float, lambda n: dt.date(2020, 1, 1) + dt.timedelta(int(n))])
def test_an_object_column_that_starts_with_gaps(cell):
    numbers, labels = np.r_[np.full(2 * N, np.nan), LEVEL], np.tile(y, 3)
    objects = pd.DataFrame({"g": [None] * 2 * N + [cell(n) for n in LEVEL]}, dtype=object)
    expected = solve(ms.Linear(), numbers[:, None], labels=labels).theta
    assert_allclose(solve(ms.Linear(), objects, labels=labels).theta, expected)


def test_a_missing_column_names_a_near_match():
    rows = pd.DataFrame({"weight": x, "height": LEVEL})
    with pytest.raises(ms.DataError, match="Is 'Weight ' meant for 'weight'"):
        solve(ms.Linear(), rows, rows.rename(columns={"weight": "Weight "}))
    with pytest.raises(ms.DataError, match="Is 'height' meant for 'heigth'"):
        solve(ms.Linear("heigth"), rows)


@pytest.mark.parametrize(
    "dtype", [object, "category", pd.CategoricalDtype([*map(str, range(40)), "5more"])]
)
def test_a_plain_number_stands_for_a_level_that_is_text(dtype):
    rows = pd.DataFrame({"doors": np.array(["", "2", "4", "5more"])[LEVEL]}).astype(dtype)
    solution = solve(ms.Linear(), rows)
    new = pd.DataFrame({"doors": [2, 4]})
    assert_allclose(solution.predict_proba(new), solution.predict_proba(rows[:2]))
    solution = solve(ms.Transformed(OneHotEncoder()), rows)
    assert_allclose(solution.predict_proba(new), solution.predict_proba(rows[:2]))
