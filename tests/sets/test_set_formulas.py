"""The built-in sets agree with their formulas, and with the same sets written in cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, Shifted, raw
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from promised import probability_tolerance
from scipy.stats import norm

import maxent_shift as ms
from maxent_shift._sets.base import numeric_set
from maxent_shift._sets.layout import Layout


@pytest.mark.parametrize("feature", ["crossed", "joint"])
def test_sampling_error_has_the_stated_width(feature):
    data = Shifted(n_classes=3)
    joint = ms.JointFeature(lambda X, label: X * label)
    match = ms.Match(
        ms.Linear(scale=False) if feature == "crossed" else joint,
        within=ms.SamplingError(0.9),
        over=ms.Target(),
    )
    report = data.compile(match).solve().constraints["match0"]
    ranges = np.tile(data.X, 3) if feature == "crossed" else 2 * data.X
    spread = np.linalg.norm(ranges / data.ratio(data.X)[:, None], axis=0) / (2 * data.n)
    assert_allclose(report.upper - report.centre, norm.ppf(1 - 0.05 / len(spread)) * spread)


NATIVE = [
    ms.Ball(0.7, 1),
    ms.Ball(0.7),
    ms.Ball(0.7, np.inf),
    ms.Box([-1, None, 0, -2, 0.5, None], [1, 0.2, 0, None, 0.6, None]),
    ms.Increasing(),
    ms.Decreasing(),
]


@given(st.sampled_from(NATIVE), st.integers(0, 10_000))
def test_each_native_operator_agrees_with_cvxpy(declared, seed):
    numeric = numeric_set(declared, Layout(6, ("a", "b", "c"), np.ones(6), None))
    point, x = np.random.default_rng(seed).normal(size=6), cp.Variable(6)
    unit = np.exp(np.random.default_rng(seed + 1).normal(size=6) / 2)
    distance = cp.sum_squares((x - point) / unit)
    cp.Problem(cp.Minimize(distance), numeric.constraints(x)).solve("CLARABEL")
    assert_allclose(numeric.project(point, unit), x.value, atol=1e-3)
    slopes = [
        (numeric.project(point + h, unit) - numeric.project(point - h, unit)) / 2e-7 / unit
        for h in 1e-7 * np.diag(unit)
    ]
    assert_allclose(numeric.jacobian(point, unit).times(np.eye(6)), slopes, atol=1e-6)
    direction = numeric.admissible(point)
    most = cp.Problem(cp.Maximize(direction @ x), [*numeric.constraints(x), cp.abs(x) <= 9]).solve(
        "CLARABEL"
    )
    assert numeric.dual_term(direction, point) == pytest.approx(most, abs=1e-6)


@given(st.sampled_from(NATIVE), st.integers(0, 10_000))
def test_a_softened_set_has_its_slopes_curvature_and_tends_to_the_set(declared, seed):
    numeric = numeric_set(declared, Layout(6, ("a", "b", "c"), np.ones(6), None))
    point, far = np.random.default_rng(seed).normal(size=6), np.full(6, 5.0)
    root = numeric.softened(point, 0.3, far)[1]()
    slopes = [
        (numeric.softened(point + h, 0.3, far)[0] - numeric.softened(point - h, 0.3, far)[0]) / 2e-6
        for h in 1e-6 * np.eye(6)
    ]
    assert_allclose(root.T @ root, slopes, atol=1e-6)
    direction = numeric.admissible(point)
    residual = numeric.softened(direction, 1e-9, far)[0]
    assert_allclose(numeric.project(residual, far), residual, atol=1e-12)
    assert direction @ residual == pytest.approx(numeric.dual_term(direction, point), abs=1e-7)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("built_in", "written"),
    [
        (ms.Exact(), lambda e: [e == 0]),
        (ms.Ball(0.05), lambda e: [cp.norm(e) <= 0.05]),
        (ms.Ball(0.05, 1), lambda e: [cp.norm1(e) <= 0.05]),
        (ms.Box(-0.01, 0.02), lambda e: [e >= -0.01, e <= 0.02]),
        (ms.Box(None, 0.01), lambda e: e <= 0.01),
    ],
)
def test_convex_reproduces_the_built_in_sets(way, built_in, written):
    data = Shifted(n_classes=3)
    expected = data.compile(ms.Match(raw(), within=built_in)).solve(tol=1e-9)
    found = data.compile(ms.Match(raw(), within=ms.Convex(written))).solve(**way)
    assert_allclose(
        found.predict_proba(data.X),
        expected.predict_proba(data.X),
        atol=probability_tolerance(found, expected),
    )
