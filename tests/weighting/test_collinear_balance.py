"""Exact balance depends on what the features span, however barely they span it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import maxent_shift as ms

pytestmark = pytest.mark.filterwarnings("error")
rng = np.random.default_rng(0)
X, T = rng.normal(size=(300, 2)), rng.normal(0.3, size=(300, 2))
POWERS = np.arange(1, 5)


def weights(form, source=X, target=T, penalty=0):
    scheme = ms.EntropyBalance(penalty=penalty)
    return scheme.fit(form(source), X_target=form(target)).importance_weights_


def near_copy(rows, gap=1e-7):
    return rows @ [[1, 1], [0, gap]]


@pytest.mark.parametrize("holes", [0, 10])
@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9])
def test_near_copies(gap, holes):
    source = np.c_[X, X[:, 0] * X[:, 1]]
    target = np.c_[T, T[:, 0] * T[:, 1]]
    source[:holes, :2] = np.nan
    found = weights(lambda A: np.c_[near_copy(A[:, :2], gap), A[:, 2]], source, target)
    assert_allclose(found, weights(np.array, source, target), rtol=1e-4)


def test_powers_of_a_year():
    years = rng.integers(2000, 2021, (2, 400, 1)).astype(float)
    expected = weights(lambda A: ((A - 2010) / 10) ** POWERS, *years)
    assert_allclose(weights(lambda A: A**POWERS, *years, None), expected, rtol=1e-4)


def test_the_rounding_error_of_a_sum_is_not_balanced():
    found = weights(lambda A: np.c_[A[:, 0] + 1e8, A[:, 1], A[:, 0] + 1e8 + A[:, 1]])
    assert_allclose(found, weights(np.array), rtol=1e-5)


def test_a_small_difference_that_cannot_be_balanced_is_reported():
    with pytest.warns(ms.ShiftWarning, match="nearly collinear.*loosely"):
        weights(near_copy, target=T + np.array([0, 9]), penalty=None)
