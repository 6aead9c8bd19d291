"""Features mean what their formulas say, in the documented order."""

import numpy as np
import pytest
from helpers import WAYS, Shifted, logistic, patients, with_ones
from numpy.testing import assert_allclose
from promised import TIGHT, theta_tolerance, tolerance_on
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import maxent_shift as ms


def standardised(data, rows):
    pooled = np.vstack([data.X, data.T])
    return (rows - pooled.mean(axis=0)) / pooled.std(axis=0)


def splines(data, rows):
    return (
        SplineTransformer(n_knots=3).fit(np.vstack([data.X, data.T])[:, 1:]).transform(rows[:, 1:])
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("feature", "columns"),
    [
        (ms.Intercept() + ms.Linear(), lambda d, X: with_ones(standardised(d, X))),
        (ms.Moments(3), lambda d, X: np.hstack([standardised(d, X) ** k for k in (1, 2, 3)])),
        (
            ms.Moments(3, mixed=True, scale=False),
            lambda d, X: PolynomialFeatures(3, include_bias=False).fit_transform(X),
        ),
        (ms.Feature(np.tanh) + ms.Intercept(), lambda d, X: with_ones(np.tanh(X))[:, [1, 2, 0]]),
        (ms.Transformed(SplineTransformer(n_knots=3), [1]), splines),
    ],
)
def test_crossed_features_are_laid_out_like_coef(feature, columns, n_classes):
    data = Shifted(n_classes=n_classes)
    solution = data.compile(ms.Match(feature, within=ms.Ridge(0.05), over=ms.Target())).solve(
        tol=TIGHT
    )
    model = logistic(columns(data, data.X), data.y, 1 / data.ratio(data.X), 0.05)
    assert_allclose(solution.theta, model.coef_.ravel(), atol=theta_tolerance(0.05, solution))
    new = columns(data, data.T)
    assert_allclose(
        solution.predict_proba(data.T),
        model.predict_proba(new),
        atol=tolerance_on(new, 0.05, solution),
    )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_joint_features_and_labels_are_matched_uncrossed(way, n_classes):
    def wave(X, label):
        return np.cos(X + label)

    data = Shifted(n_classes=n_classes)
    solution = data.compile(ms.Match(ms.JointFeature(wave) + ms.Label(0))).solve(**way, tol=1e-7)
    proba = solution.predict_proba(data.X)
    model = sum(proba[:, k] @ wave(data.X, k) for k in range(n_classes)) / data.n
    assert_allclose(model, wave(data.X, data.y[:, None]).mean(axis=0), atol=1e-6)
    assert proba[:, 0].mean() == pytest.approx((data.y == 0).mean(), abs=1e-6)
    assert solution.constraints["match0"].moment_names == ("wave[0]", "wave[1]", "P(y=0)")


def test_categories_enter_moments_once_and_every_moment_is_named():
    X, y = patients(100, 0)
    match = ms.Match(ms.Moments(2, mixed=True, columns=["age", "sex"]), within=ms.Ridge(0.1))
    names = (
        ms.Spec([match], weighting=ms.NoShift())
        .compile(X, y)
        .solve()
        .constraints["match0"]
        .moment_names
    )
    expected = ["age", "sex=F", "sex=M", "age^2", "age*sex=F", "age*sex=M"]
    assert names == tuple(f"{name} [y=well]" for name in expected)


def test_kernel_landmarks_do_not_depend_on_row_order():
    data, order = Shifted(), np.random.default_rng(0).permutation(150)
    match = ms.Match(ms.Transformed(Nystroem(n_components=10)), within=ms.Ridge(0.01))
    spec = ms.Spec([match], weighting=data.weighting)
    first = spec.compile(data.X, data.y, X_target=data.T).solve()
    second = spec.compile(data.X[order], data.y[order], X_target=data.T[::-1]).solve()
    assert_allclose(first.predict_proba(data.T), second.predict_proba(data.T), atol=1e-9)


def test_a_feature_function_cannot_write_into_the_rows():
    with pytest.raises(ms.SpecError, match="read-only"):
        Shifted().compile(ms.Match(ms.Feature(lambda M: np.clip(M, 0, None, out=M))))
