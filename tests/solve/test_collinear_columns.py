"""Directions that the columns barely span are fitted, or named. None is dropped unseen."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import WAYS
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms
from maxent_shift._solve import curvature

pytestmark = pytest.mark.filterwarnings("error::maxent_shift.ShiftWarning")


def years(degree, n=400, n_classes=2):
    """Powers of a year, well-conditioned columns of the same span, and labels that need all."""
    rng = np.random.default_rng(degree)
    year = rng.integers(2000, 2021, (n, 1)).astype(float)
    apart = np.polynomial.chebyshev.chebvander((year[:, 0] - 2010) / 10, degree)[:, 1:]
    scores = np.outer(apart[:, -1], np.arange(n_classes)) + rng.gumbel(size=(n, n_classes))
    return year ** np.arange(1, degree + 1), apart, scores.argmax(axis=1)


def unpenalised(columns, y):
    model = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-10)
    return model.fit(columns, y).predict_proba(columns)


def compiled(X, y, *more, scale=True, within=None):
    match = ms.Match(ms.Intercept() + ms.Linear(scale=scale), within=within)
    return ms.Spec([match, *more], weighting=ms.NoShift()).compile(X, y)


@pytest.mark.parametrize(
    ("degree", "scale", "n", "n_classes"),
    [(3, False, 400, 2), (3, True, 400, 3), (4, True, 400, 2), (4, True, 20_000, 2)],
)
def test_powers_of_a_year_are_fitted(degree, scale, n, n_classes):
    powers, apart, y = years(degree, n, n_classes)
    solution = compiled(powers, y, scale=scale).solve()
    assert_allclose(solution.predict_proba(powers), unpenalised(apart, y), atol=2e-4)
    assert not solution.separable


@pytest.mark.parametrize("way", WAYS)
@given(st.integers(4, 10), st.booleans())
def test_a_near_copy_is_fitted_or_named(way, digits, sparse):
    rng = np.random.default_rng(digits)
    apart = rng.normal(size=(40, 2))
    y, X = apart[:, 1] + rng.logistic(size=40) > 0, apart @ [[1, 1], [0, 10.0**-digits]]
    X = sp.csr_array(X) if sparse else X
    try:
        solution = compiled(X, y).solve(**way)
    except ms.NotCertifiedError as error:
        assert "form" in way and "nearly collinear" in str(error)
    else:
        assert_allclose(solution.predict_proba(X), unpenalised(apart, y), atol=2e-4)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("degree", [6, 8])
def test_powers_that_rounding_has_wiped_out_are_refused(degree, scale):
    powers, _, y = years(degree)
    with pytest.raises(ms.NotCertifiedError, match=r"'x1 \[y=1\]'.* nearly collinear") as caught:
        compiled(powers, y, scale=scale).solve()
    assert "separable" not in str(caught.value)


def test_a_loose_set_needs_no_such_direction():
    powers, _, y = years(8)
    solution = compiled(powers, y, within=ms.Ball(0.001)).solve()
    assert np.linalg.norm(solution.constraints["match0"].residual) <= 0.001 + 1e-6


def test_a_difference_in_the_last_digits_is_named_and_left_out():
    apart = np.random.default_rng(0).normal(size=(200, 2))
    X, y = apart @ [[1, 1], [0, 2e-13]], apart[:, 0] + np.sin(np.arange(200)) > 0
    with pytest.warns(ms.ShiftWarning, match="'x0 .*'x1 .* collinear to their last digits"):
        solution = compiled(X, y).solve()
    assert_allclose(solution.predict_proba(X), unpenalised(apart[:, :1], y), atol=2e-4)


def test_a_copy_under_a_loose_set_does_not_hide_the_direction():
    powers, apart, y = years(3)
    solution = compiled(powers, y, ms.Match(ms.Linear(), within=ms.Ball(0.01, 1))).solve()
    assert_allclose(solution.predict_proba(powers), unpenalised(apart, y), atol=2e-4)


@pytest.mark.parametrize("others", [0, 3000])
def test_without_a_hessian_they_are_refused(monkeypatch, others):
    monkeypatch.setattr(curvature, "MOST_DENSE", 0)
    powers, _, y = years(3)
    X = sp.hstack([sp.csr_array((len(y), others)), powers], format="csr")
    with pytest.raises(ms.NotCertifiedError, match="nearly collinear"):
        compiled(X, y, scale=False).solve(max_iter=5)


def test_a_set_of_ones_own_does_not_hide_the_direction():
    powers, apart, y = years(4)
    other = ms.Match(ms.Label(1), within=ms.Convex(lambda e: [cp.abs(e) <= 0.1]))
    found = compiled(powers, y, other).solve().predict_proba(powers)
    assert_allclose(found, unpenalised(apart, y), atol=2e-4)


@pytest.mark.parametrize("frame", [False, True])
@pytest.mark.parametrize(("origin", "spread"), [(1.6e9, 5e4), (2.46e6, 1.0), (273.15, 0.5)])
def test_the_rounding_error_of_a_sum_is_not_fitted(origin, spread, frame):
    rng = np.random.default_rng(0)
    apart = rng.normal(size=(300, 2))
    y, (start, length) = apart @ [1, -1] + rng.logistic(size=300) > 0, spread * apart.T
    X = np.column_stack([origin + start, length, origin + start + length])
    X = pd.DataFrame(X) if frame else X
    solution = compiled(X, y).solve()
    assert_allclose(solution.predict_proba(X), unpenalised(apart, y), atol=1e-6)
    assert np.abs(solution.theta).max() < 10


def test_powers_in_single_precision_are_refused():
    powers, _, y = years(4)
    with pytest.raises(ms.NotCertifiedError, match="nearly collinear"):
        compiled(powers.astype(np.float32), y).solve()


def test_a_tight_set_of_ones_own_on_a_near_copy_is_refused():
    apart = np.random.default_rng(0).normal(size=(60, 2))
    within = ms.Convex(lambda e: [e >= 0, e <= 0])
    with pytest.raises(ms.NotCertifiedError, match="nearly collinear"):
        compiled(apart @ [[1, 1], [0, 1e-9]], np.arange(60) % 2, within=within).solve()
