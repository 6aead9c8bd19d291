"""The default estimate under shifts that no linear model sees, against known truths."""

import numpy as np
import pandas as pd
import pytest
from helpers import patients
from scipy import stats

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
PLAIN = {"X_target": None, "weighting": ms.NoShift()}
(X, y), (T, _) = patients(500, 0), patients(500, 1)


def wider(rng, rows, target):
    return rows, rows.a**2, target.assign(a=1.3 * target.a), {}, 1.69


def correlated(rng, rows, target):
    return rows, rows.a * rows.b, target.assign(b=0.6 * target.a + 0.8 * target.b), {}, 0.6


def blanker(rng, rows, target):
    rows, target = (
        t.assign(a=t.a.mask(rng.random(600) < p)) for t, p in ((rows, 0.1), (target, 0.4))
    )
    return rows, 3.0 * rows.a.isna(), target, {}, 1.2


def stepped(rng, rows, target):
    rows = rows[(abs(rows.a - 0.5) > 0.4) | (rng.random(600) < 0.25)]
    return rows, 2 * (abs(rows.a - 0.5) < 0.4), target, {}, 2 * np.ptp(stats.norm.cdf([0.1, 0.9]))


def each_band_its_own_way(rng, rows, target):
    side = np.sign(rows.b)
    rows = rows.assign(a=rows.a + side / 2)
    return rows, side * rows.a, target, {"by": ms.Bins("b", [None, 0, None])}, 0


def one_subgroup(rng, rows, target):
    rows = rows.assign(a=rows.a + np.where(rows.b > 0.7, 0.6, -0.2))
    return rows, (rows.b > 0.7) * 2 * rows.a, target, {"where": {"b": (0.7, None)}}, 0


@pytest.mark.parametrize(
    "shift", [wider, correlated, blanker, stepped, each_band_its_own_way, one_subgroup]
)
def test_errors_are_centred_and_of_the_stated_size(shift):
    rng, scores = np.random.default_rng(0), []
    for _ in range(12):
        tables = (pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc")) for _ in "XT")
        rows, mean, target, options, truth = shift(rng, *tables)
        found = ms.estimate_mean(
            rows, mean + rng.normal(size=len(rows)), X_target=target, **options
        )
        scores.append((found.value - truth) / found.standard_error)
    assert np.abs(np.mean(scores, axis=0)).max() < 3 / np.sqrt(12)
    assert 0.5 < np.std(scores) < 1.5


def test_where_the_rule_is_linear_the_error_is_the_efficient_one():
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(3000, 5)), rng.normal(size=(3000, 5)) + np.eye(5)[0] / 2
    found = ms.estimate_mean(rows, rows[:, 0] + rng.normal(size=3000), X_target=target)
    assert found.standard_error == pytest.approx(np.sqrt((1 + np.exp(0.25)) / 3000), rel=0.06)


def test_a_skewed_mean_is_missed_less_often_than_by_students_interval():
    draws = np.random.default_rng(0).lognormal(0, 1.3, (300, 100))
    truth, rows = np.exp(1.3**2 / 2), np.arange(100.0)[:, None]
    ours = [ms.estimate_mean(rows, each, **PLAIN) for each in draws]
    low, high = stats.ttest_1samp(draws, 0, axis=1).confidence_interval()
    covered = np.mean([each.lower < truth < each.upper for each in ours])
    assert covered > max(np.mean((low < truth) & (truth < high)) + 0.02, 0.92)


@pytest.mark.parametrize(
    ("absent", "words"),
    [
        ("region == 'west'", "region=west"),
        ("age > 62", "age above 62"),
        ("45 < age < 52", "age above 45 and below 52"),
        ("region == 'west' and sex == 'M'", "sex=M & region=west"),
    ],
    ids=["a level", "a range", "a hole", "a combination"],
)
def test_a_part_without_labelled_rows_is_flagged_and_named(absent, words):
    share, absent = T.eval(absent).mean(), X.eval(absent)
    with pytest.warns(ms.ShiftWarning, match=rf"{words} \({share:.0%}\)"):
        found = ms.estimate_mean(X[~absent], y[~absent], X_target=T, label="sick")
    assert found.poor_overlap and "No labelled row is like" in str(found)


def test_equal_values_are_no_certainty():
    spent = np.where(X.sex == "F", 0, 100.0)
    found = ms.estimate_mean(X, spent, by="sex", **PLAIN)
    # By the rule of three, about 3 rows in as many could be like the other group's.
    assert found.upper[0] == pytest.approx(100 * 3.7 / (X.sex == "F").sum(), rel=0.1)
    assert ms.estimate_mean(X, np.full(500, 7), **PLAIN).upper == np.inf


@pytest.mark.parametrize(
    "answers",
    [
        ["no"] * 500,
        pd.Series(["no", "unsure"] * 250, dtype=pd.CategoricalDtype(["no", "unsure", "yes"])),
    ],
)
def test_a_label_that_nobody_has_is_a_share_of_0(answers):
    found = ms.estimate_mean(X, answers, X_target=T, label="yes")
    assert found.value == found.lower == 0 and 0.005 < found.upper < 0.01


def test_bounded_weights_have_the_jackknifes_error_and_a_note_on_their_bias():
    rng = np.random.default_rng(0)
    rows, margins = rng.normal(size=(150, 1)), ms.Margins({0: 0.6})
    values, scheme = rows[:, 0] ** 2 + rng.normal(size=150), ms.EntropyBalance(bounds=(0.3, 2.2))
    found = ms.estimate_mean(rows, values, X_target=margins, weighting=scheme)
    each = [
        np.average(
            values[kept], weights=scheme.fit(rows[kept], X_target=margins).importance_weights_
        )
        for kept in ~np.eye(150, dtype=bool)
    ]
    assert found.standard_error == pytest.approx(np.sqrt(149 * np.var(each)), rel=0.1)
    assert "at its upper bound" in str(found)
