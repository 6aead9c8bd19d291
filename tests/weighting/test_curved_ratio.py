"""The default ratio bends where spreads or correlations differ, and nowhere else."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
SPEC = ms.Spec([ms.Match(ms.Intercept(), within=ms.Ridge(0.01))])


def weights(X, T, counts=None):
    return ms.Discriminator().fit(X, None, counts, X_target=T).importance_weights_


def linear_weights(X, T):
    rows = StandardScaler().fit_transform(np.vstack([X, T]))
    model = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    model.fit(rows, np.arange(len(rows)) >= len(X))
    return np.exp(model.decision_function(rows[: len(X)]))


def wider(seed, n=500):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 3)), rng.normal([0, 0.3, 0], [1.5, 1, 0.7], size=(n, 3))


@pytest.mark.parametrize(
    ("mean", "covariance"),
    [
        ([0, 0, 0], np.diag([1.5, 1, 1])),
        ([0.5, 0, 0], np.diag([0.4, 1, 1])),
        ([0, 0, 0.3], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]),
    ],
    ids=["wider", "narrower", "correlated"],
)
def test_it_finds_the_ratio_of_two_gaussians(mean, covariance):
    source, target = multivariate_normal([0, 0, 0]), multivariate_normal(mean, covariance)
    X, T = source.rvs(5000, random_state=0), target.rvs(5000, random_state=1)
    truth = target.pdf(X) / source.pdf(X)
    assert np.abs(weights(X, T) - truth).mean() < 0.05
    assert np.abs(linear_weights(X, T) - truth).mean() > 0.15


def test_it_finds_regions_that_moved_in_opposite_ways():
    rng = np.random.default_rng(0)
    region = rng.choice(["north", "south"], (2, 3000))
    means = np.where(region[0] == "north", 0.5, -0.5)
    X = pd.DataFrame({"region": region[0], "x": rng.normal(means)})
    T = pd.DataFrame({"region": region[1], "x": rng.normal(size=3000)})
    told = (np.column_stack([n := f.region == "north", f.x, n * f.x]) for f in (X, T))
    assert np.abs(weights(X, T) - linear_weights(*told)).mean() < 0.03


def test_it_finds_two_categories_that_only_together_differ():
    cells = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv")})
    target = cells.loc[np.repeat(range(4), [1500, 500, 500, 1500])]
    assert_allclose(weights(cells, target, 1000), [1.5, 0.5, 0.5, 1.5], atol=0.02)


def test_it_finds_one_wider_column_among_hundreds():
    X, T = np.random.default_rng(0).normal(size=(2, 3000, 150))
    T[:, 77] *= 1.3
    assert np.average(X[:, 77] ** 2, weights=weights(X, T)) == pytest.approx(1.69, abs=0.15)


@pytest.mark.parametrize("sizes", [(400, 400), (30, 1500), (1500, 15)])
def test_it_stays_logistic_regression_where_only_means_moved(sizes):
    def is_linear(rng):
        X, T = rng.normal(size=(sizes[0], 6)), rng.normal(0.3, size=(sizes[1], 6))
        return np.allclose(weights(X, T), linear_weights(X, T), rtol=1e-4)

    assert sum(is_linear(np.random.default_rng(seed)) for seed in range(20)) >= 19


def test_a_stray_source_row_does_not_take_the_weight_of_a_much_wider_target():
    X, T = np.random.default_rng(0).normal(0, [[[1]], [[3]]], size=(2, 900, 1))
    X[0] = 6  # its true weight is 3 million
    assert weights(X, T).max() == pytest.approx(900**0.5)


def test_the_rows_of_a_group_count_as_one_piece_of_evidence():
    def is_linear(rng, grouped):
        X, T = rng.normal(size=(2, 60, 4)).repeat(10, axis=1) + rng.normal(0, 0.1, (2, 600, 4))
        groups = np.arange(600) // 10 if grouped else None
        found = SPEC.compile(X, np.arange(600) % 2, X_target=T, groups=groups).weighting
        return np.allclose(found.importance_weights_, linear_weights(X, T), rtol=1e-4)

    kept = [sum(is_linear(np.random.default_rng(s), g) for s in range(10)) for g in (False, True)]
    assert kept[0] < 5 < 9 <= kept[1]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.permutations(range(3)))
def test_order_units_repeats_and_container_change_nothing(seed, columns):
    (X, T), rng = wider(seed), np.random.default_rng(seed)
    counts, order = rng.integers(1, 4, len(X)), rng.permutation(len(X))
    expected = weights(X, T, counts)
    assert np.abs(expected.repeat(counts) - linear_weights(X.repeat(counts, 0), T)).mean() > 0.1
    assert_allclose(weights(X.repeat(counts, 0), T), expected.repeat(counts), rtol=1e-5)
    assert_allclose(weights(sp.csr_array(X), sp.csr_array(T), counts), expected, rtol=1e-5)
    moved = (1e9 - 1e6 * rows[:, columns] for rows in (X[order], T))
    assert_allclose(weights(*moved, counts[order]), expected[order], rtol=1e-5)


def test_a_large_sample_is_searched_on_a_draw_and_fitted_on_all_its_rows():
    X, T = np.random.default_rng(0).normal(0, [[[1, 1]], [[0.8, 1]]], size=(2, 60_000, 2))
    rows = StandardScaler().fit_transform(np.vstack([X, T]))
    found = ms.Discriminator().fit(X, X_target=T)
    assert found._ratio.model.pairs.tolist() == [[0], [0]]
    square = (rows[:, 0] - found._ratio.model.centres[0]).clip(-4, 4) ** 2
    terms = np.column_stack([rows, square])
    model = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    model.fit(terms, np.arange(len(terms)) >= len(X))
    expected = np.exp(model.decision_function(terms[: len(X)]))
    assert_allclose(found.importance_weights_, expected, rtol=1e-5)


@pytest.mark.parametrize("counts", [None, 50])
def test_a_draw_shows_no_products_where_only_means_moved(counts):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80_000, 5))
    # The target is the same rows, tilted, so all that a search could find is its own draw's noise.
    tilt = np.exp(X @ [0.5, 0.3, 0, 0, 0])
    order = rng.permutation(len(X))
    found = ms.Discriminator().fit(X, None, counts, X_target=X[order], target_weight=tilt[order])
    assert found._ratio.model.pairs is None


@pytest.mark.parametrize("features", [None, ms.Linear() + ms.Ranks()])
def test_thousands_of_levels_stay_sparse(features):
    rng = np.random.default_rng(0)
    levels = np.arange(12_000) % 4000
    X, T = (pd.DataFrame({"x": rng.normal(m, size=12_000), "zip": levels}) for m in (0, 0.3))
    X, T = (frame.astype({"zip": "category"}) for frame in (X, T))
    tracemalloc.start()
    found = ms.Discriminator(features=features).fit(X, X_target=T)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000 * 4000 * 8 / 10
    assert np.average(X.x, weights=found.importance_weights_) == pytest.approx(T.x.mean(), abs=0.03)


def test_it_is_saved_without_a_row(tmp_path):
    X, T = wider(0)
    solution = SPEC.compile(X, X[:, 0] > -1, X_target=T).solve()
    solution.save(path := tmp_path / "model.zip")
    assert_allclose(ms.load(path).predict_proba(T), solution.predict_proba(T), rtol=1e-12)
    model = ms.Discriminator().fit(X, X_target=T)._ratio.model
    assert sum(np.size(value) for value in vars(model).values()) < 20
