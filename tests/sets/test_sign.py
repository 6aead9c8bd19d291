"""`Sign` bounds a Match's multipliers, which can make risk rise with a column."""

import numpy as np
import pytest
from helpers import WAYS, Shifted, raw, with_ones
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import maxent_shift as ms

DATA = Shifted(n=80)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("sign", "bounds"), [(1, (0, None)), (-1, (None, 0))])
def test_it_is_logistic_regression_with_bounded_coefficients(sign, bounds, way):
    ratio = DATA.ratio(DATA.X)
    columns = with_ones(DATA.X) * ratio[:, None]

    def loss(theta):
        return np.mean(np.logaddexp(0, columns @ theta * (1 - 2 * DATA.y)) / ratio)

    best = minimize(loss, np.zeros(3), bounds=[bounds] * 3, tol=1e-13).x
    assert 0 < np.count_nonzero(best) < 3
    found = DATA.compile(ms.Match(raw(), within=ms.Sign(sign))).solve(**way)
    assert (sign * found.theta >= 0).all()
    assert_allclose(found.predict_proba(DATA.X)[:, 1], expit(columns @ best), atol=3e-4)


def ramps(X):
    return np.clip(X[:, :1] - [-1.5, -0.5, 0.5], 0, 1)


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from([1, -1]), st.booleans())
def test_ramps_order_every_new_row(seed, sign, stated):
    data, rng = Shifted(n=200, seed=seed), np.random.default_rng(seed + 1)
    data.y = 1 - 1.5 * np.abs(data.X[:, 0]) + data.X[:, 1] + rng.logistic(size=200) > 0
    solution = data.compile(
        ms.Match(ms.Feature(ramps), within=ms.Sign(sign), over=ms.Target()),
        ms.Match(ms.Intercept() + ms.Linear([1]), within=ms.Ridge(0.02), over=ms.Target()),
        *[ms.Expect(ms.Label(True), value=0.5)] * stated,
    ).solve()
    rows = rng.normal(0, 2, size=(300, 2))
    raised = rows + rng.exponential(size=(300, 1)) * [1, 0]
    change = (solution.predict_proba(raised) - solution.predict_proba(rows))[:, 1]
    assert (sign * change).min() >= -1e-12


def test_it_passes_the_check():
    assert ms.check_declaration(ms.Sign(1)).gap < 2e-6
    with pytest.raises(ms.SpecError, match=r"takes \+1 or -1"):
        ms.check_declaration(ms.Sign(2))


class Charged(ms.Sign):
    def penalty(self, residual):
        return ms.Ridge(0.1).penalty(residual)


@pytest.mark.parametrize(
    ("n_classes", "constraint", "words"),
    [
        (3, ms.Match(raw(), within=ms.Sign(1)), "two classes, and y has 3.*Merge"),
        (3, ms.Match(raw(), within=Charged(1)), "two classes"),
        (2, ms.Expect(ms.Label(1), within=ms.Sign(1)), "for a Match.*Box"),
        *((2, ms.Match(raw(), within=ms.Sign(s)), "or -1") for s in (0, True, "+", [1, -1])),
    ],
)
def test_bad_input_is_named(n_classes, constraint, words):
    with pytest.raises(ms.SpecError, match=words):
        Shifted(n=30, n_classes=n_classes).compile(constraint)
