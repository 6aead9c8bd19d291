import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import maxent_shift as ms

X, y = load_wine(return_X_y=True)


def by_formula(rows, groups, metric="euclidean", normalize=True):
    weights = np.empty(len(rows))
    for group in np.unique(groups):
        own = rows[groups == group]
        distances = cdist(own, own.mean(axis=0)[None], metric)[:, 0]
        bare = distances / np.log(1 + rankdata(distances))
        weights[groups == group] = bare / bare.mean() if normalize else bare
    return weights


def weights(rows, labels, sample_weight=None, **options):
    return ms.IWPL(clip=None, **options).fit(rows, labels, sample_weight).importance_weights_


def manhattan(rows, centre):
    return np.abs(rows - centre).sum(axis=1)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("centre", ["class", "global"])
@pytest.mark.parametrize(
    ("ours", "theirs"), [("euclidean", "euclidean"), ("cosine", "cosine"), (manhattan, "cityblock")]
)
@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_the_papers_formula(ours, theirs, centre, normalize):
    expected = by_formula(X, y * (centre == "class"), theirs, normalize)
    found = weights(X, y, dissimilarity=ours, centre=centre, normalize=normalize)
    assert_allclose(found, expected, rtol=1e-8)


def test_scaling_sparse_rows_and_target_rows():
    assert_allclose(weights(X * 1e6 + 1e9, y, scale=True), by_formula(scale(X), y), rtol=1e-6)
    assert_allclose(weights(sp.csr_array(X), y), by_formula(X, y))
    fitted = ms.IWPL(scale=True).fit(X, y, X_target=X[:20] * 3)
    assert_allclose(fitted.importance_weights_, by_formula(scale(X), y))


def test_ties_share_a_rank_and_the_centre_gets_almost_nothing():
    rows = np.array([[0.1], [0.2], [0.3], [0.4], [0.5]])  # the ties are inexact in binary
    near, far = 0.1 / np.log(3.5), 0.2 / np.log(5.5)
    found = weights(rows, None, centre="global", normalize=False)
    assert_allclose(found, [far, near, 0, near, far], atol=1e-12)
    assert ms.IWPL(centre="global").fit(rows).importance_weights_[2] == pytest.approx(1e-4)


def test_a_class_of_equal_rows_gets_weight_one():
    assert_allclose(weights([[0.1], [0.1], [0.1], [7.0]], list("aaab")), 1)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10_000))
@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
def test_order_and_repeats_change_nothing_among_many_ties(seed):
    rng = np.random.default_rng(seed)
    rows, labels = rng.integers(0, 3, (12, 2)) / 10, np.arange(12) % 2
    counts = rng.integers(1, 4, 12)
    spread = rng.permutation(np.repeat(np.arange(12), counts))
    expected = weights(rows, labels, counts)[spread]
    assert_allclose(weights(rows[spread], labels[spread]), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "rows", "labels", "message"),
    [
        ({}, X, None, "class labels"),
        ({"centre": "middle"}, X, y, "centre must be"),
        ({"dissimilarity": "taxicab"}, X, y, "dissimilarity must be"),
        ({"dissimilarity": lambda rows, centre: -rows[:, 0]}, X, y, "negative"),
        ({"dissimilarity": lambda rows, centre: rows}, X, y, "one number a row"),
        ({"dissimilarity": "cosine", "centre": "global"}, scale(X), y, "origin"),
    ],
)
def test_errors_name_their_cause(options, rows, labels, message):
    with pytest.raises(ms.MaxentShiftError, match=message):
        weights(rows, labels, **options)
