"""Features, sets and populations mean what their formulas say."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, Shifted, logistic, patients, raw, usual_spec, with_ones
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import maxent_shift as ms
from maxent_shift._sets.base import Layout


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
    solution = data.compile(ms.Match(feature, within=ms.Ridge(0.05), over=ms.Target())).solve()
    model = logistic(columns(data, data.X), data.y, 1 / data.ratio(data.X), 0.05)
    assert_allclose(solution.theta, model.coef_.ravel(), atol=1e-6)
    assert_allclose(
        solution.predict_proba(data.T), model.predict_proba(columns(data, data.T)), atol=1e-6
    )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_joint_features_and_labels_are_matched_uncrossed(way, n_classes):
    def wave(X, label):
        return np.cos(X + label)

    data = Shifted(n_classes=n_classes)
    solution = data.compile(ms.Match(ms.JointFeature(wave) + ms.Label(0))).solve(**way)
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


THIRD = multivariate_normal([0.1, 0.4], 1.2)


@pytest.mark.parametrize(
    ("population", "rho"),
    [
        (ms.Between(0.3), lambda d, X: d.ratio(X) ** 0.7),
        (ms.Overlap(), lambda d, X: d.ratio(X) * np.minimum(1 / d.ratio(X), 1)),
        (ms.Overlap(1.5), lambda d, X: d.ratio(X) * np.minimum(1 / d.ratio(X), 1.5)),
        (ms.Generalization(THIRD), lambda d, X: THIRD.pdf(X) / d.target.pdf(X)),
        (ms.Generalization(Shifted().source), lambda d, X: d.ratio(X)),
        (ms.Generalization(Shifted().target), lambda d, X: np.ones(len(X))),
    ],
)
def test_a_population_scales_the_columns_by_rho(population, rho):
    data = Shifted()
    solution = data.compile(ms.Match(raw(), within=ms.Ridge(0.02), over=population)).solve()
    model = logistic(
        rho(data, data.X)[:, None] * with_ones(data.X), data.y, 1 / data.ratio(data.X), 0.02
    )
    expected = model.predict_proba(rho(data, data.T)[:, None] * with_ones(data.T))
    assert_allclose(solution.predict_proba(data.T), expected, atol=1e-7)


def test_a_sample_of_the_source_or_target_gives_that_population():
    (X, y), (T, _) = patients(200, 0), patients(200, 1, older=6)

    def predictions(over):
        match = ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ridge(0.01), over=over)
        spec = ms.Spec([match], weighting=ms.Discriminator(temper=0.5, clip=(0.95, 1.2)))
        return spec.compile(X, y, X_target=T).solve().predict_proba(T)

    with pytest.warns(ms.ShiftWarning, match="clipped"):
        assert_allclose(
            predictions(ms.Generalization(sample=X)), predictions(ms.Source()), atol=1e-8
        )
        assert_allclose(
            predictions(ms.Generalization(sample=T)), predictions(ms.Target()), atol=1e-8
        )


@pytest.mark.parametrize("with_target", [True, False])
def test_a_density_is_sampled_when_the_weighting_knows_none(with_target):
    data, third = Shifted(n=4000), multivariate_normal([0.5, -0.3])
    match = ms.Match(raw(), within=ms.Ridge(0.01), over=ms.Generalization(third))
    spec = ms.Spec([match], weighting=ms.KnownRatio(source_over_target=data.ratio))
    found = spec.compile(data.X, data.y, X_target=data.T if with_target else None).solve()
    exact = data.compile(match).solve()
    assert np.abs(found.predict_proba(data.T) - exact.predict_proba(data.T)).mean() < 0.01


def test_a_density_may_be_about_some_columns_of_a_frame():
    (X, y), (T, _) = patients(300, 0), patients(3000, 1, older=6)
    like_target = ms.Generalization(norm(56, 12), columns="age")
    found, expected = (
        usual_spec()
        .set_params(source__over=over)
        .compile(X, y, X_target=T)
        .solve()
        .predict_proba(T)
        for over in (like_target, ms.Target())
    )
    assert np.abs(found - expected).max() < 0.02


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
    region = declared._resolve(Layout(6, ("a", "b", "c"), np.ones(6), None))
    point, x = np.random.default_rng(seed).normal(size=6), cp.Variable(6)
    cp.Problem(cp.Minimize(cp.sum_squares(x - point)), region.constraints(x)).solve("CLARABEL")
    assert_allclose(region._project(point), x.value, atol=1e-3)
    slopes = [
        (region._project(point + h) - region._project(point - h)) / 2e-7 for h in 1e-7 * np.eye(6)
    ]
    assert_allclose(region._jacobian(point).dense(), slopes, atol=1e-6)
    direction = region._admissible(point)
    most = cp.Problem(cp.Maximize(direction @ x), [*region.constraints(x), cp.abs(x) <= 9]).solve(
        "CLARABEL"
    )
    assert region._support(direction, point) == pytest.approx(most, abs=1e-6)


def test_tempering_comes_before_clipping():
    X = np.linspace(-30, 30, 7)[:, None]
    weighting = ms.KnownRatio(
        target_over_source=lambda X: np.exp(X[:, 0]), temper=0.1, clip=(0.2, 4)
    )
    with pytest.warns(ms.ShiftWarning, match="57% of the source rows' ratios are clipped"):
        weighting.fit(X)
    expected = np.clip(np.exp(-X[:, 0] / 10), 0.2, 4)
    assert_allclose(weighting.source_over_target(X), expected)
    assert_allclose(weighting.importance_weights_, 1 / expected)
    assert weighting.diagnostics_.clipped_share == pytest.approx(4 / 7)


def test_densities_that_underflow_still_give_their_ratio():
    weighting = ms.KnownDensities(source=norm(0), target=norm(0.1)).fit([[0.0], [1.0]])
    assert weighting.source_over_target([[60.0]]) == pytest.approx(np.exp(0.005 - 6))


def test_the_discriminator_is_balanced_logistic_regression():
    data = Shifted(n=400)
    pooled = np.vstack([data.X, data.T[:100]])
    scaled = (pooled - pooled.mean(axis=0)) / pooled.std(axis=0)
    model = LogisticRegression(class_weight="balanced", tol=1e-12).fit(scaled, np.arange(500) < 400)
    weighting = ms.Discriminator().fit(data.X, X_target=data.T[:100])
    assert_allclose(
        np.log(weighting.source_over_target(pooled)), model.decision_function(scaled), atol=1e-6
    )
    assert weighting.importance_weights_.mean() == pytest.approx(1, abs=0.05)


def test_a_grid_search_reaches_a_radius_and_compiling_changes_nothing():
    data = Shifted()
    spec = ms.Spec(
        [
            ms.Match(raw(), within=ms.Ball(0.1), name="source"),
            ms.Expect(ms.Label(1), value=0.5, where={0: (1, None)}),
        ],
        weighting=ms.Discriminator(),
    )
    before = repr(spec), dict(vars(spec.weighting))
    problem = spec.compile(data.X, data.y, X_target=data.T)
    assert (repr(spec), vars(spec.weighting)) == before
    changed = clone(spec).set_params(
        source__within__radius=0.3, expect1__value=0.4, weighting__temper=0.5
    )
    assert (changed.constraints[0].within.radius, changed.constraints[1].value) == (0.3, 0.4)
    assert spec.get_params()["source__within__radius"] == 0.1
    theta = problem.solve().theta
    spec.set_params(source__within__radius=5.0)
    assert_allclose(problem.solve().theta, theta)
    assert_allclose(problem.weighting.source_over_target(data.T), problem.solve().evidence(data.T))


def fails(X):
    raise KeyError("height")


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        (ms.Match(raw(), within=ms.Ball(-1)), "radius"),
        (ms.Match(raw(), within=ms.Ball(1, 3)), "norm"),
        (ms.Match(raw(), within=ms.Ridge(np.nan)), "strength"),
        (ms.Match(raw(), within=ms.Box(0.1, -0.1)), "lower is above upper"),
        (ms.Match(raw(), within=ms.Box(0.1, 0.2)), "must contain 0"),
        (ms.Match(raw(), within=ms.Box([-1, -1], 1)), "2 entries.*3 moments"),
        (ms.Match(raw(), within=ms.Convex(lambda e: [e >= 0.1])), "must contain 0"),
        (ms.Match(raw(), within=ms.Convex(lambda e: [cp.norm(e) >= 1])), "not convex"),
        (ms.Match(raw(), within=ms.Convex(lambda e: [e >= 1, e <= 0])), "empty"),
        (ms.Match(raw(), within=ms.Convex(lambda e: True)), "cvxpy constraints"),
        (ms.Match(raw(), within=ms.Increasing()), "by="),
        (ms.Match(raw(), within=ms.SamplingError(1)), "level"),
        (ms.Match(raw(), within=0.1), "within must be a set"),
        (ms.Match(raw(), over=ms.Target), "Call it"),
        (ms.Match(raw(), over=ms.Between(2)), "fraction"),
        (ms.Match(raw(), over=ms.Overlap(0)), "cap"),
        (ms.Match(raw(), over=ms.Generalization()), "density or sample"),
        (ms.Match(np.tanh), "Feature"),
        (ms.Match(ms.Linear(["height"])), "'height'"),
        (ms.Match(ms.Label("sick")), "'sick'.*0, 1"),
        (ms.Match(ms.Moments(0)), "order"),
        (ms.Match(ms.Feature(fails)), "'fails' raised KeyError"),
        (ms.Match(ms.Feature(lambda X: X * np.nan)), "NaN"),
        (ms.Match(ms.Feature(lambda X: X[:5])), "shape"),
        (ms.Match(ms.Feature(lambda X: X - X.mean(axis=0))), "other rows"),
        (ms.Match(ms.JointFeature(lambda X, label: X[:, : label + 1])), "columns"),
        (ms.Expect(ms.Label(1)), "value="),
        (ms.Expect(ms.Label(1), within=ms.Ridge(1)), "value="),
        (ms.Expect(ms.Label(1), value=0.3, within=ms.Box(0, 1)), "no value"),
        (ms.Expect(ms.Label(1), value=[0.1, 0.2]), "2 entries"),
        (ms.Expect(ms.Linear(), value=0), "scale=False"),
        (ms.Expect(ms.Label(1), within=ms.SamplingError()), "Match only"),
        (ms.Expect(ms.Label(1), value=0.5, where={0: (50, None)}), "empty"),
        (ms.Expect(ms.Label(1), value=0.5, where={0: "old"}), "numbers"),
        (ms.Expect(ms.Label(1), value=0.5, where=lambda X: X[:, 0]), "True or False"),
        (ms.Expect(ms.Label(1), value=0.5, by=ms.Bins(0, [None, 50, None])), "empty"),
        (ms.Expect(ms.Label(1), value=0.5, by=ms.Bins(0, [1, 0])), "increasing"),
    ],
)
def test_a_bad_declaration_is_blamed_by_name(constraint, words):
    with pytest.raises(ms.MaxentShiftError, match=f"Constraint 'mine'.*{words}") as caught:
        Shifted().compile(clone(constraint).set_params(name="mine"))
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (ms.Spec([]), "needs a constraint"),
        (ms.Spec([ms.Linear()]), "Match"),
        (ms.Spec([ms.Match(raw(), name="match1"), ms.Match(raw())]), "'match1' is repeated"),
        (usual_spec(weighting="none"), "weighting"),
        (usual_spec(weighting=ms.NoShift(temper=-1)), "temper"),
        (usual_spec(weighting=ms.NoShift(clip=(2, 1))), "lower above upper"),
        (usual_spec(weighting=ms.KnownRatio()), "either"),
        (usual_spec(weighting=ms.KnownRatio(source_over_target=lambda X: X[:, 0])), "negative"),
        (usual_spec(weighting=ms.KnownRatio(source_over_target=lambda X: X**2)), "one number"),
        (usual_spec(weighting=ms.KnownRatio(source_over_target=fails)), "raised KeyError"),
        (
            usual_spec(
                weighting=ms.KnownRatio(source_over_target=lambda X: X[:, 0] > 0, clip=None)
            ),
            "clip",
        ),
        (usual_spec(weighting=ms.KnownDensities(source=1, target=2)), "logpdf"),
        (usual_spec(), "X_target"),
        (usual_spec(ms.Expect(ms.Label(1), value=0.5), weighting=ms.NoShift()), "X_target"),
    ],
)
def test_a_bad_spec_names_its_cause(spec, words):
    data = Shifted()
    with pytest.raises(ms.MaxentShiftError, match=words):
        spec.compile(data.X, data.y)


def test_a_grid_search_reaches_the_default_weighting():
    assert usual_spec().set_params(weighting__temper=0.5).weighting.temper == 0.5
