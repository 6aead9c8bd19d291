"""`where` and `by` select the rows that the same words select in pandas."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import maxent_shift as ms

rng = np.random.default_rng(0)
LEVELS = ["low", "mid", "high"]
days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(5, size=200), unit="D"))
F = pd.DataFrame(
    {
        "month": pd.Categorical(rng.integers(1, 13, 200)),
        "grade": pd.Categorical(rng.choice(LEVELS, 200), LEVELS),
        "word": rng.choice(["b", "a", "c"], 200),
        "dose": rng.choice([0.1, 0.7, 0.9], 200).astype(np.float32),
        "day": days,
        "local": days.dt.tz_localize("Asia/Tokyo"),
        "period": days.dt.to_period("D"),
        "flag": rng.random(200) < 0.5,
        "count": pd.array([None, *rng.integers(10, size=199)], dtype="Int64"),
    }
)
y = rng.integers(2, size=200)


def solve(source=F, target=F, **statement):
    spec = ms.Spec([ms.Expect(ms.Label(1), **statement)], weighting=ms.NoShift())
    return spec.compile(source, y, X_target=target).solve(tol=1e-10)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"month": (3, 9)}, F.month.astype(int).between(3, 8)),
        ({"grade": ("low", "high")}, F.grade != "high"),
        ({"grade": ("mid", None)}, F.grade != "low"),
        ({"word": F.word[F.word > "a"].unique()}, F.word > "a"),
        ({"dose": (0.7, None)}, F.dose > 0.5),
        ({"dose": (None, 0.7)}, F.dose < 0.5),
        ({"dose": 0.7}, F.dose.between(0.6, 0.8)),
        ({"day": ("2020-01-03", None)}, days >= "2020-01-03"),
        ({"local": (dt.date(2020, 1, 3), None)}, days >= "2020-01-03"),
        ({"period": (None, dt.date(2020, 1, 3))}, days < "2020-01-03"),
        ({"flag": True}, F.flag),
        ({"count": range(4)}, (F["count"] < 4).fillna(False)),
        (lambda rows: rows["count"] > 5, (F["count"] > 5).fillna(False)),
    ],
)
def test_where_selects_these_rows(where, expected):
    assert_allclose(
        solve(value=0.2, where=where).predict_proba(F)[:, 1], np.where(expected, 0.2, 0.5)
    )


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("month", [f"month={month}" for month in range(1, 13)]),
        ("grade", ["grade=low", "grade=mid", "grade=high"]),
        ("flag", ["flag=False", "flag=True"]),
        ("dose", ["dose=0.1", "dose=0.7", "dose=0.9"]),
        ("local", [f"local=2020-01-0{day}" for day in range(1, 6)]),
        (
            ms.Bins("day", [None, "2020-01-03", None]),
            ["day in [-inf, 2020-01-03)", "day in [2020-01-03, inf)"],
        ),
    ],
)
def test_groups_are_in_order_and_readable(by, names):
    report = solve(target=F.astype({"grade": str}), value=0.3, by=by).constraints["expect0"]
    assert [name.split(" | ")[1] for name in report.moment_names] == names


def test_a_polars_enum_keeps_its_order():
    frame = pl.DataFrame({"grade": F.grade.tolist()}, schema={"grade": pl.Enum(LEVELS)})
    solution = solve(frame, frame, value=[0.1, 0.2, 0.3], by="grade")
    assert_allclose(solution.predict_proba(frame)[:, 1], (F.grade.cat.codes + 1) / 10)


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_values_by_level_are_aligned(container):
    stated = {"c": 0.1, "a": 0.6, "b": 0.3}
    for statement in ({"value": container(stated)}, {"within": ms.Box(*[container(stated)] * 2)}):
        assert_allclose(solve(by="word", **statement).predict_proba(F)[:, 1], F.word.map(stated))


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ({"where": {"word": ("a", "c")}}, "no order.*list"),
        ({"where": {"word": "z"}}, "'z'.*'a', 'b', 'c'"),
        ({"where": {"day": (2021, None)}}, "holds dates"),
        ({"where": lambda rows: rows.dose > rows.dose.median()}, "other rows"),
        ({"by": "word", "value": {"x": 0.1, "y": 0.2, "z": 0.3}}, "keys 'x'"),
    ],
)
def test_what_could_be_misread_is_refused(statement, words):
    with pytest.raises(ms.MaxentShiftError, match=words):
        solve(**{"value": 0.3, **statement})


@pytest.mark.parametrize("by", ["word", "listed", ["grade", "month"]])
def test_groups_without_an_order_cannot_be_put_in_one(by):
    rows = F.assign(listed=F.word.astype("category"))
    with pytest.raises(ms.SpecError, match=r"order.*Bins.*ordered categorical"):
        solve(rows, rows, within=ms.Increasing(), by=by)


@pytest.mark.parametrize("by", ["month", "grade", "dose", "flag", "ranked"])
def test_numbers_and_declared_orders_can(by):
    rows = F.assign(ranked=pd.Categorical(F.word, ordered=True))
    assert_allclose(solve(rows, rows, within=ms.Decreasing(), by=by).predict_proba(rows), 0.5)
