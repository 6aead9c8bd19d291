"""Diagnostics and balance describe the rows and weights that the user really has."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import maxent_shift as ms

strict = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")
rng = np.random.default_rng(0)
X, T = rng.normal(size=(200, 3)), rng.normal(0.5, size=(200, 3))
y = X[:, 0] + rng.logistic(size=200) > 0
SOURCE, TARGET = (
    pd.DataFrame({"dose": r[:, 0], "town": np.where(r[:, 1] > 0, "p", "n"), "age": r[:, 2]})
    for r in (X, T)
)
FOREST = ms.Discriminator(RandomForestClassifier(3, min_samples_leaf=30))
SCHEMES = [ms.Discriminator(), FOREST, ms.EntropyBalance(), ms.GaussianFit(), ms.KernelDensity()]
SCHEMES += [ms.NaiveProduct(), ms.KLIEP(), ms.ULSIF(), ms.KMM()]


def weights(scheme, source=SOURCE, target=TARGET):
    return clone(scheme).fit(source, X_target=target).importance_weights_


def with_gaps(frame, share, seed):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share).dropna(how="all")


def observed_means(frame, masses):
    numbers = frame.assign(town=frame.town.map({"n": 1.0, "p": 0.0}), square=frame.dose**2)
    return numbers.mul(masses, axis=0).sum() / numbers.notna().mul(masses, axis=0).sum()


@pytest.mark.parametrize("scheme", SCHEMES, ids=repr)
def test_a_frames_column_order_changes_no_weight(scheme):
    assert_allclose(weights(scheme, SOURCE.iloc[:, ::-1]), weights(scheme), rtol=1e-6)


@pytest.mark.parametrize("model", [ms.RobustClassifier(), ms.WeightedSVM(ms.ULSIF(), kernel="rbf")])
def test_a_frames_column_order_changes_no_prediction(model):
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    first, second = (
        getattr(clone(model).fit(rows, y, X_target=TARGET), method)(TARGET)
        for rows in (SOURCE, SOURCE.iloc[:, ::-1])
    )
    assert_allclose(first, second, atol=1e-6)


def test_numbered_columns_give_the_arrays_answer():
    source, target = (pd.DataFrame(rows, columns=["x2", "x9", "x10"]) for rows in (X, T))
    assert_allclose(weights(ms.ULSIF(), source, target), weights(ms.ULSIF(), X, T))


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
@pytest.mark.parametrize(
    "scheme",
    [
        *SCHEMES,
        ms.EntropyBalance(ms.Kernel(landmarks=4)),
        ms.EntropyBalance(ms.Linear(scale=False)),
        ms.Discriminator(features=ms.Linear(scale=False)),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("column", "side"), [("age", 0), ("age", 1), ("town", 1)])
def test_a_column_that_is_empty_in_one_sample_is_as_good_as_dropped(scheme, column, side):
    samples = [SOURCE, TARGET]
    expected = weights(scheme, *(rows.drop(columns=column) for rows in samples))
    samples[side] = samples[side].assign(**{column: None})
    assert_allclose(weights(scheme, *samples), expected, rtol=1e-6)


def can_balance(source, target):
    """Whether any weights meet the target's observed means, and its shares of frequent blanks."""
    ours, theirs = (
        f.assign(town=f.town.map({"n": 1.0, "p": 0.0}), dose2=f.dose**2, age2=f.age**2)
        for f in (source, target)
    )
    blanks = (source.isna() - target.isna().mean()).loc[:, source.isna().sum() >= 3]
    gaps = np.c_[((ours - theirs.mean()) / ours.std()).fillna(0), blanks, np.ones(len(ours))]
    return linprog(np.zeros(len(ours)), A_eq=gaps.T, b_eq=np.eye(gaps.shape[1])[-1]).success


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
@given(st.floats(0, 0.6), st.floats(0, 0.6), st.integers(0, 99))
@example(0, 0.015625, 0)
@example(0, 0.5, 0)
@example(0.005, 0, 0)
@example(0.005, 0.3, 0)
@example(0.5625, 0, 0)
def test_entropy_balance_matches_the_observed_cells_means(ours, theirs, seed):
    source, target = with_gaps(SOURCE, ours, seed), with_gaps(TARGET, theirs, seed + 1)
    scheme = ms.EntropyBalance(ms.Moments(2), penalty=0, clip=None)
    if not can_balance(source, target):
        with pytest.raises(ms.DataError, match=r"no weights give .*\(blank\)"):
            scheme.fit(source, X_target=target)
        return
    scheme.fit(source, X_target=target)
    found = observed_means(source, scheme.importance_weights_)
    assert_allclose(found, observed_means(target, 1), atol=1e-6)
    assert scheme.importance_weights_.mean() == pytest.approx(1)
    balance = scheme.balance(source, X_target=target)
    too_few = [f"{name}=(blank)" for name, count in source.isna().sum().items() if count < 3]
    assert_allclose(balance.after[~np.isin(balance.columns, too_few)], 0, atol=1e-6)


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_balance_counts_only_observed_cells():
    source, target = with_gaps(SOURCE, 0.1, 0), with_gaps(TARGET, 0.7, 1).assign(age=np.nan)
    target = target.dropna(how="all")
    found = ms.NoShift().fit(source).balance(source, X_target=target)
    gaps = observed_means(source, 1) - observed_means(target, 1)
    both = pd.concat([source, target])
    town = gaps.town / (both.town.dropna() == "n").std(ddof=0)
    blanks = (source.isna().mean() - target.isna().mean()) / both.isna().std(ddof=0)
    dose = gaps.dose / both.dose.std(ddof=0)
    assert_allclose(found.before, [dose, town, -town, np.nan, blanks.dose, blanks.town])


@strict
@pytest.mark.parametrize("wild", [1e8, -1e9])
def test_entropy_balance_is_exact_beside_a_wild_cell_unless_clipping_is_named(wild):
    source, target = 400 + 100 * X[:, :1], 400 + np.sign(-wild) * 100 * T[:, :1]
    source[0] = wild
    found = weights(ms.EntropyBalance(clip=(1e-30, 1e30)), source, target)
    assert np.average(source[:, 0], weights=found) == pytest.approx(target.mean(), abs=0.1)
    with pytest.warns(ms.ShiftWarning, match="clipping undoes the exact balance.*'x0'"):
        weights(ms.EntropyBalance(), source, target)


@strict
def test_tempering_is_named_and_harmless_clipping_is_not():
    with pytest.warns(ms.ShiftWarning, match="tempering undoes"):
        weights(ms.EntropyBalance(temper=0.5))
    rare = np.arange(200) < 5  # a category that the target lacks gets the least weight
    found = weights(ms.EntropyBalance(), SOURCE.assign(town=SOURCE.town.mask(rare, "q")))
    assert_allclose(found[rare], 1e-4)


@pytest.mark.parametrize("scheme", [ms.KMM(), ms.IWPL()], ids=repr)
def test_weights_of_source_rows_follow_their_rows_into_balance(scheme):
    source, counts = X.round(), np.arange(200) % 3
    fitted = clone(scheme).fit(source, y, counts, X_target=T)
    spread = np.vstack([source.repeat(counts, axis=0), T]).std(axis=0)
    means = np.average(source, axis=0, weights=counts * fitted.importance_weights_)
    for rows in (slice(None), slice(None, None, -1), counts > 0):
        found = fitted.balance(source[rows], counts[rows], X_target=T)
        assert_allclose(found.after, (means - T.mean(axis=0)) / spread)
    source += 0.5
    with pytest.raises(ms.SpecError, match="source rows only"):
        fitted.balance(source, counts, X_target=T)


def test_a_dropped_row_that_has_no_ratio_does_not_stop_the_fit():
    scheme = ms.KnownRatio(target_over_source=lambda rows: rows[:, 0])
    found = scheme.fit([[1.0], [np.nan], [2.0]], sample_weight=[1, 0, 1]).importance_weights_
    assert_allclose(found, [1, 0, 2])


def test_the_untempered_size_is_warned_of_printed_and_saved(tmp_path):
    scheme = ms.KnownRatio(target_over_source=tilt, temper=0.1, clip=None)
    size = f"{tilt(X).sum() ** 2 / (tilt(X) ** 2).sum():.1f} of 200"
    spec = ms.Spec([ms.Match(ms.Linear(), within=ms.Ridge(0.1))], weighting=scheme)
    with pytest.warns(ms.ShiftWarning, match=f"without tempering the effective .* is {size}"):
        solution = spec.compile(X, y).solve()
    solution.save(tmp_path / "model.zip")
    for each in (solution, ms.load(tmp_path / "model.zip", objects=solution.user_objects)):
        assert "untempered" in str(each.weights)
        assert size in str(each.weights)


def tilt(rows):
    return np.exp(3 * rows[:, 0])


def test_a_classifier_that_picks_its_columns_sees_their_own_types():
    seen = set()

    def note(rows):
        seen.add(tuple(map(str, rows.dtypes)))
        return rows

    source, target = (
        pd.DataFrame({"band": pd.cut(r[:, 0], [-9, 0, 9]), "n": r[:, 1].astype("int32")})
        for r in (X, T)
    )
    columns = make_column_transformer((OneHotEncoder(), ["band"]), remainder="passthrough")
    scheme = ms.Discriminator(
        make_pipeline(FunctionTransformer(note), columns, LogisticRegression())
    )
    scheme.fit(source, X_target=target).source_over_target(target)
    assert seen == {("category", "int32")}


def test_calls_in_threads_leave_the_warning_filters_alone():
    def work(_):
        for model in (ms.WeightedSVM(), ms.Reweighted(LogisticRegression())):
            model.fit(X[:40], y[:40], X_target=T[:40]).score(X, y)

    work(0)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
    assert warnings.filters == before


def test_a_lower_bound_allows_blanks_that_only_the_source_has():
    source = SOURCE.assign(dose=SOURCE.dose.mask(SOURCE.index < 5))
    found = weights(ms.EntropyBalance(bounds=(0.1, None)), source, TARGET)
    assert found.min() >= 0.1
    assert np.average(source.dose[5:], weights=found[5:]) == pytest.approx(TARGET.dose.mean())
