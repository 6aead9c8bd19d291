"""Strata, contrasts and quantiles, against R's survey package and closed forms."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
FOLDER = Path(__file__).parents[1] / "fixtures" / "survey"
ROWS, R = pd.read_csv(FOLDER / "sample.csv"), json.loads((FOLDER / "figures.json").read_text())
X, PLAIN = ROWS[["sex", "age"]], {"X_target": None, "weighting": ms.NoShift()}


def design(name):
    raked = {"X_target": ms.Margins({"sex": {"F": 0.5, "M": 0.5}, "age": 45})}
    clusters = ROWS.school if "clustered" in name else None
    drawn = {"design_weight": ROWS.weight, "strata": ROWS.stratum, "clusters": clusters}
    return drawn | (raked if "raked" in name else PLAIN)


@pytest.mark.parametrize("name", [name for name in R if name != "version"])
def test_they_are_the_figures_of_the_survey_package(name):
    expected, options = R[name], design(name)
    groups = ms.estimate_mean(X, ROWS.score, by="sex", **options)
    for key, found in {
        "mean": ms.estimate_mean(X, ROWS.score, **options),
        "share": ms.estimate_mean(X, ROWS.passed, label=1, **options),
        "difference": groups.contrast([1, -1]),
    }.items():
        assert found.value == pytest.approx(expected[key][0], rel=1e-5)
        assert found.standard_error == pytest.approx(expected[key][1], rel=1e-5)
    assert_allclose(groups.value, expected["by_sex"], rtol=1e-5)
    assert_allclose(groups.covariance, expected["covariance"], rtol=1e-4)
    median, (value, *ends) = ms.estimate_quantile(X, ROWS.score, 0.5, **options), expected["median"]
    assert median.value == value
    # We count Kish's clusters as degrees of freedom, and so reach a few rows further.
    beyond = np.sort(ROWS.score).searchsorted([[median.lower, median.upper], ends])
    assert_allclose(*beyond, atol=3)


def test_a_difference_of_shares_has_newcombes_interval():
    rows = pd.DataFrame({"arm": ["new"] * 700 + ["old"] * 800})
    y = np.r_[np.arange(700) < 7, np.arange(800) < 30]
    found = ms.estimate_mean(rows, y, by="arm", **PLAIN).contrast({"new": 1, "arm=old": -1})
    (a, b), new, old = (
        (0.01, 0.0375),
        *(stats.binomtest(k, n).proportion_ci(method="wilson") for k, n in ((7, 700), (30, 800))),
    )
    ends = a - b - np.hypot(a - new.low, old.high - b), a - b + np.hypot(new.high - a, b - old.low)
    assert_allclose([found.lower, found.upper], ends, rtol=0.01)
    assert "+(arm=new) -(arm=old)" in str(found)


@pytest.mark.parametrize("levels", [("Wave 1 (2010)", "R & D"), (1.0, 2.0), (False, True)])
def test_a_contrast_takes_any_levels(levels):
    rows = pd.DataFrame({"k": levels * 120})
    found = ms.estimate_mean(rows, ROWS.score, by="k", **PLAIN).contrast({levels[0]: -1})
    assert found.value == pytest.approx(-ROWS.score[::2].mean())
    assert found.names[0].startswith(f"-(k={str(levels[0]).removesuffix('.0')}")


def test_several_columns_give_every_combination():
    rows = X.assign(stratum=ROWS.stratum)
    found = ms.estimate_mean(rows, ROWS.score, by=["sex", "stratum"], **PLAIN)
    means = ROWS.groupby(["sex", "stratum"]).score.mean()
    assert_allclose(found.value, means)
    assert found.contrast({("M", "b"): 2}).value == pytest.approx(2 * means["M", "b"])


def test_target_clusters_give_students_interval_of_their_means():
    rng, schools = np.random.default_rng(0), np.arange(300) // 20
    rows, target = (
        rng.normal(size=(600, 1)),
        (rng.normal(size=15)[schools] + rng.normal(size=300)) / 2,
    )
    padded = {"X_target": np.append(target, 0)[:, None], "target_weight": np.arange(301) < 300}
    found = ms.estimate_mean(
        rows, rows[:, 0], target_clusters=[*schools, None], model=LinearRegression(), **padded
    )
    expected = stats.ttest_1samp(target.reshape(15, 20).mean(axis=1), 0).confidence_interval()
    assert_allclose([found.lower, found.upper], expected)


@given(st.integers(0, 10**6), st.floats(0.1, 0.9))
def test_a_quantile_is_numpys_and_its_interval_is_near_the_order_statistics(seed, q):
    y = np.random.default_rng(seed).lognormal(size=len(X))
    found = ms.estimate_quantile(X, y, q, **PLAIN)
    assert found.value == found.unweighted == np.quantile(y, q - 1e-12, method="inverted_cdf")
    exact = stats.quantile_test(y, p=q).confidence_interval()
    assert_allclose(*np.sort(y).searchsorted([[found.lower, found.upper], exact]), atol=2)


def test_a_quantile_follows_a_shift_and_one_too_far_out_has_an_open_end():
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(2000, 1)), rng.normal(0.5, size=(2000, 1))
    found = ms.estimate_quantile(rows, rows[:, 0] + rng.normal(size=2000), 0.75, X_target=target)
    assert found.lower < stats.norm.ppf(0.75, 0.5, np.sqrt(2)) < found.upper < found.lower + 0.3
    assert ms.estimate_quantile(X, ROWS.score, 0.999, **PLAIN).upper == np.inf


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ms.estimate_mean(X, X.age, strata=X.index > 0, **PLAIN), "'False' has only one"),
        (lambda: ms.estimate_mean(X, X.age, strata=[1, 2], **PLAIN), "strata has 2"),
        (lambda: ms.estimate_mean(X, X.age, target_clusters=X.sex, **PLAIN), "rows of X_target"),
        (lambda: ms.estimate_mean(X, X.age, X_target=X, target_clusters=[1]), "X_target has 240"),
        (lambda: ms.estimate_mean(X, X.age, **PLAIN).contrast([1, -1]), "estimate with by="),
        (lambda: ms.estimate_mean(X, X.age, by="sex", **PLAIN).contrast({"W": 1}), "no group is"),
        (lambda: ms.estimate_quantile(X, X.age, 50, **PLAIN), "q must be"),
        (lambda: ms.estimate_quantile(X, X.sex, 0.5, **PLAIN), "y must hold numbers"),
    ],
)
def test_bad_calls_are_named(call, words):
    with pytest.raises(ms.MaxentShiftError, match=words):
        call()
