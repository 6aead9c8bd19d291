import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import maxent_shift as ms
from maxent_shift import plot
from maxent_shift.datasets import shifted_gaussians

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
SAMPLE = shifted_gaussians(n_source=60, n_target=400)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def compiled(*constraints, X=SAMPLE.X, y=SAMPLE.y, X_target=SAMPLE.X_target):
    return ms.Spec(constraints, weighting=SAMPLE.weighting).compile(X, y, X_target=X_target)


@pytest.fixture(scope="module")
def problem():
    return compiled(ms.Match(ms.Intercept() + ms.Linear(), within=ms.Ball(0.05), name="source"))


@pytest.fixture(scope="module")
def logistic():
    return LogisticRegression().fit(SAMPLE.X, SAMPLE.y)


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found.get_xydata()


def pixels(ax):
    """The map's values, and the centres of their cells."""
    (image,) = ax.images
    values, ends = np.asarray(image.get_array()), np.reshape(image.get_extent(), (2, 2))
    assert image.origin == "lower"
    fractions = (np.arange(len(values)) + 0.5) / len(values)
    return values, *np.meshgrid(*(low + (high - low) * fractions for low, high in ends))


def outline(ax):
    (contours,) = ax.collections
    return np.vstack([each.vertices for each in contours.get_paths()])


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_map_shows_the_models_probability_and_the_rows(ax, logistic):
    limits = ((-2, 3), (0, 1))
    assert plot.probability_map(logistic, SAMPLE.X, SAMPLE.y, label=0, limits=limits, ax=ax) is ax
    values, across, up = pixels(ax)
    (first, second), intercept = logistic.coef_[0], logistic.intercept_
    assert_allclose(values, expit(-(first * across + second * up + intercept)), atol=1e-9)
    assert (ax.get_xlim(), ax.get_ylim()) == limits
    assert_array_equal(np.sort(line(ax, "y = 1"), 0), np.sort(SAMPLE.X[SAMPLE.y == 1], 0))


@pytest.mark.parametrize("role", ["source", "target", "generalization"])
def test_a_gaussians_outline_is_its_95_percent_oval(ax, logistic, role):
    density = stats.multivariate_normal([6, -1], [[2, 1], [1, 3]])
    plot.probability_map(logistic, SAMPLE.X, ax=ax, **{role: density})
    offsets = outline(ax) - density.mean
    distances = np.sum(offsets @ np.linalg.inv(density.cov) * offsets, axis=1)
    assert_allclose(distances, stats.chi2.ppf(0.95, 2), rtol=0.03)
    assert ax.get_xlim()[1] > 6 + np.sqrt(2 * stats.chi2.ppf(0.95, 2))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [role]


def test_the_outline_of_rows_holds_95_percent_of_them(ax, logistic):
    plot.probability_map(logistic, SAMPLE.X, target=SAMPLE.X_target, ax=ax)
    (curve,) = ax.collections[0].get_paths()
    assert curve.contains_points(SAMPLE.X_target).mean() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_other_columns_are_held_at_typical_values(ax, frame):
    class Model:
        classes_ = ("no", "yes")

        def predict_proba(self, X):
            assert isinstance(X, frame)
            assert list(X.columns) == ["a", "kind", "b", "c"]
            assert set(X["kind"]) == {"v"}
            yes = expit(np.asarray(X["a"] - 2 * X["b"] + X["c"]))
            return np.column_stack([1 - yes, yes])

    X = frame({"a": [0, 1, 2], "kind": ["u", "v", "v"], "b": [1, 0, 3], "c": [9, 0, 1]})
    plot.probability_map(Model(), X, columns=["b", "a"], ax=ax)
    values, b, a = pixels(ax)
    assert_allclose(values, expit(a - 2 * b + 1), atol=1e-9)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "a")


def share_below(step, value):
    shares, edges, _ = step.get_data()
    return shares[edges[1:] <= value].sum()


def test_weights_shows_who_holds_the_weight(ax):
    X = np.repeat([[1.0], [81.0]], [9, 1], axis=0)
    plot.weights(ms.KnownRatio(target_over_source=lambda X: X[:, 0]).fit(X), ax=ax)
    rows, weight = ax.patches
    assert_allclose([share_below(rows, 9), share_below(weight, 9)], [0.9, 0.1])
    assert_allclose([share_below(rows, np.inf), share_below(weight, np.inf)], 1)
    assert f"{90**2 / (9 + 81**2):.1f} of 10" in ax.get_title("left")


def test_equal_weights_still_show(ax):
    plot.weights(ms.NoShift().fit(SAMPLE.X), ax=ax)
    assert share_below(ax.patches[0], 0.9) == 0
    assert share_below(ax.patches[0], 1.1) == pytest.approx(1)


def test_overlap_counts_every_row_by_its_unclipped_ratio(ax):
    source, target = np.array([[10.0], [10], [10], [0.01]]), np.array([[0.0], [0.01], [0.01], [10]])
    weighting = ms.KnownRatio(source_over_target=lambda X: X[:, 0], clip=(1, 2)).fit(source)
    plot.overlap(weighting, source, X_target=target, ax=ax)
    shares = [[share_below(step, end) for end in (1e-4, 0.5, np.inf)] for step in ax.patches]
    assert_allclose(shares, [[0, 0.25, 1], [0.25, 0.75, 1]])


def test_balance_puts_the_worst_columns_first(ax):
    noise = np.random.default_rng(0).normal(size=(200, 3))
    X, X_target = (pd.DataFrame(noise + s, columns=list("abc")) for s in (0, [0.3, 0, -1]))
    weighting = ms.EntropyBalance().fit(X, X_target=X_target)
    plot.balance(weighting.balance(X, X_target=X_target), max_shown=2, ax=ax)
    before = (X.mean() - X_target.mean()) / pd.concat([X, X_target]).std(ddof=0)
    assert row_names(ax) == ["c", "a"]
    assert_allclose(line(ax, "before weighting"), np.column_stack([before[["c", "a"]], [0, 1]]))
    assert_allclose(line(ax, "after weighting")[:, 0], 0, atol=0.02)


def test_primal_dual_fills_the_axes_with_the_difference(ax, problem):
    comparison = problem.compare()
    plot.primal_dual(comparison, SAMPLE.X, label=0, ax=ax)
    dual, primal = (s.predict_proba(SAMPLE.X)[:, 0] for s in (comparison.dual, comparison.primal))
    assert_array_equal(ax.lines[-1].get_xydata().T, [dual, primal - dual])
    assert 0.5 < np.abs(primal - dual).max() / ax.get_ylim()[1] < 1


def test_convergence_draws_the_history_on_a_log_scale(ax, problem):
    solution = problem.solve(solver="GRADIENT")
    plot.convergence(solution, ax=ax)
    history = solution.history
    assert_array_equal(line(ax, "gap")[:, 0], np.arange(solution.iterations) + 1)
    assert_allclose(line(ax, "gap")[:, 1], history.gap, atol=1e-16)
    assert_allclose(line(ax, "violation")[:, 1], history.violation, atol=1e-16)
    assert ax.get_yscale() == "log"
    ax.clear()
    plot.convergence(problem.path("source", [100])[0], ax=ax)  # theta = 0 is optimal at once
    assert_array_equal(line(ax, "gap"), [[0, 1e-16]])


def test_a_path_over_values_or_the_dial_is_drawn_by_their_numbers(ax):
    spec = ms.Spec([ms.Expect(ms.Label(1), value=0.5, name="rate")])
    stated = spec.compile(X_target=SAMPLE.X, classes=[0, 1]).path("rate", values=[0.8, 0.2])
    plot.path(stated, ax=ax)
    assert_allclose(line(ax, "P(y=1)"), [[0.2, -np.log(4)], [0.8, np.log(4)]], atol=1e-5)
    ax.clear()
    plot.path(compiled(ms.Match(ms.Intercept())).path("match0", populations=[1, 0, 0.25]), ax=ax)
    assert ax.lines[-1].get_xdata().tolist() == [0, 0.25, 1]


def test_moments_of_a_match_are_residuals_in_their_box(ax):
    match = ms.Match(ms.Linear(scale=False), within=ms.Box([-0.02, -5], [0.03, 5]))
    solution = compiled(match).solve()
    plot.moments(solution, ax=ax)
    residual = (solution.predict_proba(SAMPLE.X)[:, 1] - SAMPLE.y) @ SAMPLE.X / len(SAMPLE.y)
    assert_allclose(line(ax, "model, binding"), [[-0.02, 0]], atol=1e-6)
    assert_allclose(line(ax, "model, slack"), [[residual[1], 1]])
    bars = [bar.get_bbox().intervalx for bar in ax.patches]
    assert_allclose(bars, [[-0.02, 0.03], [-5, 5]])


def test_moments_in_a_ball_lie_on_its_surface(ax, problem):
    plot.moments(problem.solve(), ax=ax)
    assert np.linalg.norm(line(ax, "model, binding")[:, 0]) == pytest.approx(0.05, abs=1e-6)
    assert_allclose([bar.get_bbox().intervalx for bar in ax.patches], [[-0.05, 0.05]] * 3)


def test_moments_of_a_statement_are_means_and_an_open_end_reaches_the_edge(ax):
    solution = compiled(
        ms.Match(ms.Linear(), within=ms.Ball(0.05)),
        ms.Expect(ms.Label(1), within=ms.Box(0.8, None), name="prevalence"),
    ).solve()
    plot.moments(solution, "prevalence", ax=ax)
    assert_allclose(line(ax, "model, binding"), [[0.8, 0]], atol=1e-6)
    assert_allclose(ax.patches[0].get_bbox().intervalx, [0.8, ax.get_xlim()[1]])
    with pytest.raises(ms.SpecError, match="'match0', 'prevalence'"):
        plot.moments(solution)


def test_a_ridge_path_is_scikit_learns(ax):
    spec = ms.Spec(
        [ms.Match(ms.Linear(scale=False), within=ms.Ridge(1), name="all")], weighting=ms.NoShift()
    )
    plot.path(spec.compile(SAMPLE.X, SAMPLE.y).path("all", [1, 0.01, 0.1]), ax=ax)
    expected = [
        (s, LogisticRegression(C=1 / (60 * s), fit_intercept=False, tol=1e-9))
        for s in (0.01, 0.1, 1)
    ]
    expected = [(s, model.fit(SAMPLE.X, SAMPLE.y).coef_[0, 0]) for s, model in expected]
    assert_allclose(line(ax, "x0 [y=1]"), expected, rtol=1e-4)
    assert (ax.get_xlabel(), ax.get_xscale()) == ("strength", "log")


def test_a_path_of_mixed_sets_names_them(ax, problem):
    plot.path(problem.path("source", [ms.Ball(0.1), ms.Ridge(0.1)]), ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["Ball(0.1)", "Ridge(0.1)"]


def test_calibration_overlays_observed_shares(ax):
    class Stated:
        classes = ("no", "yes")

        def predict_proba(self, X):
            return np.column_stack([1 - X, X])

    X, y = np.repeat([0.2, 0.9], 4), ["yes", "no", "no", "no", "yes", "yes", "no", "no"]
    plot.calibration(Stated(), X, y, bins=2, name="first", ax=ax)
    plot.calibration(Stated(), X, y, bins=2, label="no", ax=ax)
    assert_allclose(line(ax, "first"), [[0.2, 0.25], [0.9, 0.5]])
    assert_allclose(line(ax, "Stated"), [[0.1, 0.5], [0.8, 0.75]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["first", "Stated"]


def test_every_picture_makes_its_own_figure_and_keeps_names_as_text():
    plt.switch_backend("Agg")
    odd = r"_$\nope^$"  # as mathematics it cannot be drawn, and legends drop a leading underscore
    X, X_target = (pd.DataFrame(rows, columns=[odd, "b"]) for rows in (SAMPLE.X, SAMPLE.X_target))
    y = np.where(SAMPLE.y, odd, "A")
    problem = compiled(
        ms.Match(ms.Linear(), within=ms.Ball(0.05), name=odd), X=X, y=y, X_target=X_target
    )
    solution = problem.solve()
    for ax in (
        plot.probability_map(solution, X, y),
        plot.balance(problem.weighting.balance(X, X_target=X_target)),
        plot.primal_dual(problem.compare(), X),
        plot.moments(solution),
        plot.path(problem.path(odd, [0.1, 0.2])),
        plot.calibration(solution, X, y, name=odd),
    ):
        ax.figure.canvas.draw()
        assert any(odd in text.get_text() for text in ax.figure.findobj(Text))
        if legend := ax.get_legend():
            assert all(text.get_text() for text in legend.get_texts())
        plt.close(ax.figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, p: plot.probability_map(m, np.ones((5, 3))), "columns="),
        (lambda m, p: plot.probability_map(m, [["a", 1], ["b", 2]]), "hold categories"),
        (lambda m, p: plot.probability_map(m, SAMPLE.X, label=7), "7 is not a class"),
        (lambda m, p: plot.probability_map(m, SAMPLE.X, limits=(0, 1)), "limits must be"),
        (lambda m, p: plot.probability_map(m, SAMPLE.X, source=stats.norm()), "two columns"),
        (lambda m, p: plot.probability_map(m, SAMPLE.X, target=np.ones((9, 2))), "no outline"),
        (lambda m, p: plot.probability_map(p, SAMPLE.X), "Problem gives no class probabilities"),
        (lambda m, p: plot.weights(ms.NoShift()), "not fitted"),
        (lambda m, p: plot.overlap(p, SAMPLE.X, X_target=SAMPLE.X), "problem.weighting"),
        (lambda m, p: plot.balance(p.weighting), "weighting.balance"),
        (lambda m, p: plot.primal_dual(p, SAMPLE.X), "problem.compare"),
        (lambda m, p: plot.convergence(p.solve(form="dual")), "no iterations on record"),
        (lambda m, p: plot.moments(p.solve(), "other"), "Choose from 'source'"),
        (lambda m, p: plot.path(p.path("source", [])), "no solutions"),
        (lambda m, p: plot.calibration(m, SAMPLE.X, SAMPLE.y.astype(str)), "as in fitting"),
        (lambda m, p: plot.calibration(m, SAMPLE.X, SAMPLE.y, bins=0), "bins"),
    ],
)
def test_bad_requests_name_their_cause_and_open_no_figure(logistic, problem, call, message):
    before = plt.get_fignums()
    with pytest.raises(ms.MaxentShiftError, match=message):
        call(logistic, problem)
    assert plt.get_fignums() == before
