import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import Shifted, logistic, patients, with_ones
from hypothesis import given
from hypothesis import strategies as st
from promised import TIGHT, theta_tolerance
from scipy.stats import rankdata
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

import maxent_shift as ms
from maxent_shift._features.base import fit_feature
from maxent_shift._samples.reading import read_samples

FEATURES = [ms.Ranks(), ms.Kernel(landmarks=6)]


def fitted(feature, X, X_target=None, weights=None):
    """A function from rows to the feature's values."""
    samples = read_samples(X, None, weights, X_target, read_y=None)
    record = fit_feature(feature, samples)[0]
    return lambda rows: record.values(samples.schema.read(rows, "X"))


def scaled_ranks(rows):
    return np.sqrt(12) * ((rankdata(rows, axis=0) - 0.5) / len(rows) - 0.5)


def gappy(seed, n=40):
    """Rows with zeros, ties and missing cells."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(-3, 9, size=(n, 4)) * (rng.random((n, 4)) < 0.5) / 2
    rows[rng.random((n, 4)) < 0.1] = np.nan
    return rows


def test_ranks_of_few_rows_are_scipys_over_both_samples():
    rows = np.random.default_rng(0).integers(12, size=(30, 3)) ** 3
    values = fitted(ms.Ranks(), rows[:20], rows[20:])(rows).dense()
    np.testing.assert_allclose(values, scaled_ranks(rows), atol=1e-12)


def test_ranks_of_many_rows_are_within_one_quantile_of_scipys():
    rows = np.random.default_rng(0).lognormal(sigma=3, size=(25_000, 2))
    values = fitted(ms.Ranks(), rows)(rows).dense()
    assert np.abs(values - scaled_ranks(rows)).max() < np.sqrt(12) / 32


def test_ranks_are_flat_beyond_the_extremes_and_a_gap_counts_as_the_mean():
    values = fitted(ms.Ranks(), [[1.0], [2.0], [np.nan], [9.0]])
    expected = scaled_ranks([1, 2, 4, 9])[[0, 3, 2]]
    np.testing.assert_allclose(values([[-1e9], [1e9], [np.nan]]).dense()[:, 0], expected)


def test_kernel_reproduces_the_gaussian_kernel_at_means_of_five_neighbours():
    data = Shifted(n=12, width=5)
    values = fitted(ms.Kernel(bandwidth=0.7), data.X, data.T)
    scale = StandardScaler().fit(np.vstack([data.X, data.T])).transform
    nearest = rbf_kernel(scale(data.T)).argsort(axis=1)[:, -5:]
    landmarks = data.T[nearest].mean(axis=1)
    expected = rbf_kernel(scale(data.X), scale(landmarks), gamma=1 / (2 * 0.7**2 * 5))
    products = values(data.X).dense() @ values(landmarks).dense().T
    np.testing.assert_allclose(products, expected, atol=1e-3)
    assert np.abs(values(data.X + 1e3).dense()).max() < 1e-20


@pytest.mark.parametrize("feature", FEATURES, ids=repr)
@given(seed=st.integers(0, 10_000))
def test_order_units_and_repeated_rows_change_nothing(feature, seed):
    X, T, rng = gappy(seed), gappy(seed + 1), np.random.default_rng(seed)
    counts = rng.integers(4, size=len(X))
    expected = fitted(feature, X, T, counts)(T).dense()

    def moved(rows):
        return rows * [1e6, 1, 0.3, 1] + [0, 1e9, 0, 0]

    repeated = rng.permutation(np.repeat(X, counts, axis=0))
    values = fitted(feature, moved(repeated), moved(rng.permutation(T)))(moved(T))
    np.testing.assert_allclose(values.dense(), expected, atol=1e-5)


@pytest.mark.parametrize("feature", FEATURES, ids=repr)
@given(seed=st.integers(0, 10_000))
def test_sparse_rows_give_the_dense_values(feature, seed):
    X, T = gappy(seed), gappy(seed + 1)
    weights = np.random.default_rng(seed).random(len(X))
    expected = fitted(feature, X, T, weights)(T).dense()
    values = fitted(feature, sp.csr_array(X), sp.csr_array(T), weights)
    for rows in (sp.csr_array(T), T):
        np.testing.assert_allclose(values(rows).dense(), expected, atol=1e-9)


def test_ranks_store_no_more_cells_than_sparse_rows_do():
    X = sp.csr_array(sp.random(200, 500, 0.02, random_state=0))
    before = X.copy()
    assert fitted(ms.Ranks(), X)(X).stored.nnz == X.nnz
    assert (before != X).nnz == 0


def test_a_match_on_ranks_is_logistic_regression_on_them():
    data = Shifted(n=30)
    match = ms.Match(ms.Intercept() + ms.Ranks(), within=ms.Ridge(0.05))
    solution = ms.Spec([match], weighting=ms.NoShift()).compile(data.X, data.y).solve(tol=TIGHT)
    expected = logistic(with_ones(scaled_ranks(data.X)), data.y, None, 0.05)
    np.testing.assert_allclose(
        solution.theta, expected.coef_[0], atol=theta_tolerance(0.05, solution)
    )


def test_ranks_pass_over_categories_unless_they_are_named():
    X, _ = patients(20, 0)
    assert fitted(ms.Ranks(), X)(X).width == 2
    with pytest.raises(ms.SpecError, match="'sex' hold categories"):
        fitted(ms.Ranks(["age", "sex"]), X)


@pytest.mark.parametrize("feature", FEATURES, ids=repr)
def test_a_stated_mean_is_refused(feature):
    X, y = patients(20, 0)
    with pytest.raises(ms.SpecError, match="standardised"):
        ms.Spec([ms.Expect(feature, value=0.1)]).compile(X, y, X_target=X)


@pytest.mark.parametrize("option", [{"landmarks": 0}, {"bandwidth": 0}, {"random_state": -1}])
def test_kernel_names_a_bad_option(option):
    with pytest.raises(ms.SpecError, match=next(iter(option))):
        fitted(ms.Kernel(**option), np.eye(3))


def test_too_many_landmarks_are_refused_before_they_are_built():
    with pytest.raises(ms.SpecError, match="Lower landmarks"):
        fitted(ms.Kernel(landmarks=30_000), pd.DataFrame({"x": np.arange(30_000)}))
