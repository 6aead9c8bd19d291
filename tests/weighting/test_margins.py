"""Raking to published margins."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import patients, usual_spec
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
X, y = patients(300, 0)
SHARES = {"sex": {"F": 0.62, "M": 0.38}, "region": {"east": 0.2, "north": 0.5, "west": 0.3}}
MARGINS = ms.Margins({**SHARES, "age": 54.0})


def raked(rows, margins, **options):
    return (
        ms.EntropyBalance().fit(rows, X_target=ms.Margins(margins), **options).importance_weights_
    )


def proportional_fitting(rows, margins, weights):
    """Deming and Stephan's raking: scale to one margin after another."""
    weights = pd.Series(weights / weights.sum())
    for _ in range(60):
        for column, sizes in margins.items():
            goal = pd.Series(sizes) / sum(sizes.values())
            weights *= rows[column].map(goal / weights.groupby(rows[column]).sum())
    return weights.to_numpy()


@given(st.integers(0, 10**6))
def test_it_agrees_with_iterative_proportional_fitting(seed):
    rng = np.random.default_rng(seed)
    rows = X.assign(grade=rng.integers(1, 5, len(X)))
    margins = {
        column: dict(zip(values, rng.dirichlet(np.full(len(values), 5)), strict=True))
        for column in ("region", "grade")
        for values in [rows[column].unique()]
    }
    design = rng.uniform(100, 900, len(X))
    final = design * raked(rows, margins, design_weight=design)
    assert_allclose(final / design.sum(), proportional_fitting(rows, margins, design), rtol=1e-6)


def test_means_bands_and_the_observed_cells_are_met():
    rows = X.assign(dose=X.dose.mask(X.index % 7 == 0), sex=X.sex.mask(X.index % 5 == 0))
    bands = {(None, 40): 10, (40, 60): 50, (60, None): 40}
    weights = pd.Series(raked(rows, {"sex": pd.Series(SHARES["sex"]), "age": bands, "dose": 0.3}))
    assert weights[rows.sex == "F"].sum() / weights[rows.sex.notna()].sum() == pytest.approx(0.62)
    assert np.average(rows.age >= 60, weights=weights) == pytest.approx(0.4)
    assert np.average(rows.age < 40, weights=weights) == pytest.approx(0.1)
    assert (weights * rows.dose).sum() / weights[rows.dose.notna()].sum() == pytest.approx(0.3)


def test_blanks_are_a_cell_that_keeps_its_share_of_the_design_weight():
    rows = X.assign(sex=X.sex.mask(X.index < 90), region=X.region.mask(X.index % 4 == 0))
    design, filled = np.exp(0.3 * X.dose.to_numpy()), {}
    for column, shares in SHARES.items():
        blank = np.average(rows[column].isna(), weights=design)
        filled[column] = {"?": blank} | {value: (1 - blank) * s for value, s in shares.items()}
    expected = proportional_fitting(rows.fillna("?"), filled, design)
    final = design * raked(rows, SHARES, design_weight=design)
    assert_allclose(final / design.sum(), expected, rtol=1e-6)


def test_blanks_in_a_mean_keep_their_share_and_a_conflict_with_them_is_explained():
    weights = raked(X.assign(age=X.age.mask(X.index < 90)), {"age": 58})
    assert_allclose(weights[:90], 1, rtol=1e-7)
    rows = X.assign(age=X.age.mask(X.sex == "M"))
    with pytest.raises(ms.DataError, match="Blank rows keep their share"):
        raked(rows, {"age": 54, "sex": {"F": 0.9, "M": 0.1}})


def test_a_repeated_level_is_added_up():
    weights = raked(X, {"sex": pd.Series([100, 600, 300], ["F", "M", "F"])})
    assert np.average(X.sex == "F", weights=weights) == pytest.approx(0.4)


def test_only_totals_that_disagree_draw_a_warning():
    def stated(*totals):
        return ms.Margins({i: {"a": t / 4, "b": 3 * t / 4} for i, t in enumerate(totals)})

    stated(1, 99.9, 52_000, 52_300)
    with pytest.warns(ms.ShiftWarning, match="total of 0 is 8,000, but that of 1 is 52,000"):
        stated(8000, 52_000)
    with pytest.warns(ms.ShiftWarning, match="total of 1 is 88,"):
        stated(100, 88)


def test_containers_units_and_a_subclass_change_nothing():
    class Own(ms.EntropyBalance):
        def estimate(self, X, y, sample_weight, X_target):
            super().estimate(X, y, sample_weight, X_target)

    expected = raked(X, {**SHARES, "age": 54.0})
    assert_allclose(raked(pl.from_pandas(X), {"age": 54, **SHARES}), expected, rtol=1e-7)
    far = X.assign(age=1e9 + 1e3 * X.age)
    assert_allclose(raked(far, {**SHARES, "age": 1e9 + 54e3}), expected, rtol=1e-7)
    assert_allclose(Own().fit(X, X_target=MARGINS).importance_weights_, expected)


def test_balance_is_measured_against_the_margins():
    balance = ms.EntropyBalance().fit(X, X_target=MARGINS).balance(X, X_target=MARGINS)
    assert balance.columns[-2:] == ("region=west", "age")
    assert balance.before[-1] == pytest.approx((X.age.mean() - 54) / X.age.std(ddof=0))
    assert_allclose(balance.after, 0, atol=1e-7)


def test_models_use_the_raked_weights_and_save(tmp_path):
    numbers, weights = X[["age", "dose"]], raked(X, {"age": 54.0})
    model = ms.Reweighted(LogisticRegression()).fit(numbers, y, X_target=ms.Margins({"age": 54.0}))
    plain = LogisticRegression().fit(numbers, y, weights)
    assert_allclose(model.predict_proba(numbers), plain.predict_proba(numbers), atol=1e-6)

    spec = ms.Spec([ms.Match(ms.Intercept(), over=ms.Target())], weighting=ms.EntropyBalance())
    share = np.average(y == "sick", weights=raked(X, {**SHARES, "age": 54.0}))
    assert_allclose(
        spec.compile(X, y, X_target=MARGINS).solve().predict_proba(X)[:, 0], share, 1e-6
    )

    margins = ms.Margins({**SHARES, "age": {(None, 50): 0.4, (50, None): 0.6}})
    solution = usual_spec(weighting=ms.EntropyBalance()).compile(X, y, X_target=margins).solve()
    solution.save(tmp_path / "raked.zip")
    assert_allclose(ms.load(tmp_path / "raked.zip").predict_proba(X), solution.predict_proba(X))


def test_only_the_margins_that_conflict_are_named_and_a_penalty_gives_way():
    rows = X.assign(pregnant=(X.sex == "F") & (X.age < 45))
    margins = {**SHARES, "pregnant": {True: 0.7, False: 0.3}, "dose": 0.1}
    with pytest.raises(ms.DataError, match="margins of 'sex', 'pregnant' together"):
        raked(rows, margins)
    loose = ms.EntropyBalance(penalty=0.1).fit(rows, X_target=ms.Margins(margins))
    assert 0.5 < np.average(rows.pregnant, weights=loose.importance_weights_) < 0.7


@pytest.mark.parametrize(
    ("margins", "message"),
    [
        ({"age": 140}, "reach the mean 140 of 'age': the source rows run from"),
        ({"sex": {"F": 0.5, "M": 0.4, "X": 0.1}}, "reach the share of 'sex=X'"),
        (
            {"region": {"east": 40, "north": 60}},
            "'west' in column 'region', which the margins lack",
        ),
        ({"sex": {"F": 0.5, "M": 0.4}}, "'sex' add up to 0.9"),
        ({"sex": {"F": 1.5, "M": -0.5}}, "share of 'M' in 'sex'"),
        ({"sex": 0.5}, "'sex' holds categories"),
        ({"age": "old"}, "'age' holds numbers"),
        ({"age": float("nan")}, "mean nan of 'age'"),
        ({"age": {(0, 50): 0.5, (40, None): 0.5}}, "'age' overlap"),
        ({"Age": 50}, "Is 'age' meant"),
        ({}, "mapping of columns"),
    ],
)
def test_margins_that_cannot_be_used_are_named(margins, message):
    with pytest.raises(ms.MaxentShiftError, match=message):
        raked(X, margins)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ms.ULSIF().fit(X, X_target=MARGINS),
        lambda: ms.RobustClassifier().fit(X, y, X_target=MARGINS),
        lambda: ms.NoShift().fit(X).source_over_target(MARGINS),
    ],
)
def test_whatever_needs_target_rows_says_so(call):
    with pytest.raises(ms.DataError, match="Margins hold none"):
        call()
