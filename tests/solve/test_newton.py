"""The native solver: against Clarabel on random specs, and at scale against scikit-learn."""

import tracemalloc
import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import Shifted, logistic, raw, usual_spec, with_ones
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from promised import TIGHT, probability_tolerance, theta_tolerance
from scipy.special import expit
from sklearn.datasets import load_digits

import maxent_shift as ms
from maxent_shift._program.columns import Columns
from maxent_shift._solve import curvature, newton

sizes = st.sampled_from([0.003, 0.03, 0.2])
sets = st.one_of(
    st.builds(ms.Ridge, sizes),
    st.builds(ms.Ball, sizes, st.sampled_from([1, 2, np.inf])),
    st.builds(ms.Box, sizes.map(np.negative), st.none() | sizes),
    st.just(ms.SamplingError(0.5)),
    st.just(ms.Convex(lambda e: [cp.norm(e) <= 0.05, cp.sum(e) <= 0.01])),
)
features = st.sampled_from(
    [
        raw(),
        ms.Moments(2, mixed=True),
        ms.Linear() + ms.Linear([0]),
        ms.JointFeature(lambda X, label: np.sin(X * (label + 1))),
    ]
)
populations = st.sampled_from([ms.Source(), ms.Target(), ms.Between(0.5), ms.Overlap()])
matches = st.builds(ms.Match, features, within=sets, over=populations)
bands = ms.Bins(0, [None, -0.3, 0.5, None])
expects = st.sampled_from(
    [
        ms.Expect(ms.Label(1), value=0.4),
        ms.Expect(ms.Label(0), within=ms.Box(0.55, None), where={1: (0, None)}),
        ms.Expect(ms.Label(1), within=ms.Increasing(), by=bands),
        ms.Expect(ms.Label(1), within=ms.Decreasing(), by=bands, over=ms.Source()),
        ms.Expect(ms.Label(0), value=0.3, within=ms.Ball(0.1), by=bands),
    ]
)


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
@settings(max_examples=40)
@given(
    st.lists(matches, min_size=1, max_size=2),
    st.lists(expects, max_size=1),
    st.sampled_from([2, 3]),
    st.sampled_from([0.0, 1.0, 3.0]),
    st.integers(0, 1000),
)
def test_it_agrees_with_clarabel_on_random_specs(matched, expected, n_classes, shift, seed):
    data = Shifted(n=70, n_classes=n_classes, shift=shift, seed=seed)
    assume(not expected or len(set(np.digitize(data.T[:, 0], [-0.3, 0.5]))) == 3)  # no empty band
    problem = data.compile(*matched, *expected)
    try:
        ours = problem.solve(solver="NEWTON")
    except ms.InfeasibleError as error:
        with pytest.raises(ms.InfeasibleError) as theirs:
            problem.solve(form="primal")
        assert theirs.value.conflict == error.conflict
        assert problem.primal.status.startswith("infeasible") or expected[0].over is not None
        return
    theirs = problem.solve(form="dual", polish=False)
    rows = data.T if expected and expected[0].over is None else data.X
    assert_allclose(
        ours.predict_proba(rows),
        theirs.predict_proba(rows),
        atol=probability_tolerance(ours, theirs),
    )
    assert ours.certificate.dual_value == pytest.approx(
        problem.dual.value / problem.scale, abs=1e-6
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_many_rows_match_scikit_learn(n_classes):
    data = Shifted(n=70_000, width=5, n_classes=n_classes)
    solution = data.compile(ms.Match(raw(), within=ms.Ridge(1e-4))).solve(tol=TIGHT)
    r = data.ratio(data.X)
    model = logistic(r[:, None] * with_ones(data.X), data.y, 1 / r, 1e-4)
    assert solution.solver == "NEWTON"
    assert_allclose(solution.theta, model.coef_.ravel(), atol=theta_tolerance(1e-4, solution))


@pytest.mark.parametrize("within", [ms.Exact(), ms.Ball(0.002, np.inf), ms.Ball(0.01, 1)])
def test_rare_columns_that_a_subsample_misses(within):
    data = Shifted(n=20_000)
    rare = np.zeros((data.n, 3))
    rare[np.arange(36), np.arange(36) % 3] = 30
    X = np.hstack([data.X, rare])
    solution = (
        ms.Spec([ms.Match(raw(), within=within)], weighting=ms.NoShift())
        .compile(X, data.y)
        .solve(tol=1e-8)
    )
    residual = with_ones(X).T @ (solution.predict_proba(X)[:, 1] - data.y) / data.n
    assert solution.solver == "NEWTON"
    size = np.linalg.norm(residual, getattr(within, "norm", 2))
    assert size == pytest.approx(getattr(within, "radius", 0), abs=1e-6)


def test_a_statement_and_a_conflict_on_many_rows():
    data = Shifted(n=20_000)
    match, high = (
        ms.Match(raw(), within=ms.Ridge(0.01)),
        ms.Expect(ms.Label(1), value=0.7, name="high"),
    )
    solution = data.compile(match, high).solve()
    assert solution.predict_proba(data.T)[:, 1].mean() == pytest.approx(0.7, abs=1e-6)
    low = ms.Expect(ms.Label(1), within=ms.Box(None, 0.1), where={0: (0, None)}, name="low")
    with pytest.raises(ms.InfeasibleError) as caught:
        data.compile(match, high, low).solve()
    share = (data.T[:, 0] >= 0).mean()
    assert caught.value.conflict == ("high", "low")
    assert caught.value.moves["high"] == pytest.approx(0.7 - (1 - 0.9 * share), abs=1e-5)


def test_thousands_of_sparse_features_need_no_dense_hessian(monkeypatch):
    monkeypatch.delattr(Columns, "gram")
    rng = np.random.default_rng(0)
    X = sp.csr_array(sp.random(1500, 4000, density=0.005, random_state=0))
    y = X @ rng.normal(size=4000) + rng.logistic(size=1500) > 0
    spec = ms.Spec(
        [ms.Match(ms.Linear(scale=False), within=ms.Ridge(1e-3))], weighting=ms.NoShift()
    )
    solution = spec.compile(X, y).solve(tol=TIGHT)
    assert_allclose(
        solution.theta, logistic(X, y, None, 1e-3).coef_[0], atol=theta_tolerance(1e-3, solution)
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("within", [ms.Ball(0.05), ms.Ball(0.1, 1), ms.SamplingError(0.2)])
def test_the_method_without_a_hessian_gives_the_same_answer(monkeypatch, within, n_classes):
    data = Shifted(width=8, n_classes=n_classes)
    constraints = (
        ms.Match(ms.Intercept() + ms.Linear(), within=within),
        ms.Expect(ms.Label(1), value=0.45, where={0: (1, None)}),
    )
    expected = data.compile(*constraints).solve(form="dual", tol=1e-9)
    monkeypatch.setattr(curvature, "MOST_DENSE", 0)
    found = data.compile(*constraints).solve(solver="NEWTON", tol=1e-9)
    # Each certificate covers its second step. The two first steps may differ by a little more.
    assert_allclose(found.predict_proba(data.T), expected.predict_proba(data.T), atol=1e-5)


def test_a_memory_map_is_never_copied(tmp_path):
    data = Shifted(n=200_000, width=50)
    np.save(tmp_path / "rows.npy", data.X)
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    spec = usual_spec(weighting=ms.KnownRatio(source_over_target=lambda X: np.exp(-X[:, 0] / 4)))
    tracemalloc.start()
    proba = spec.compile(rows, data.y).solve().predict_proba(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes
    assert_allclose(proba, spec.compile(data.X, data.y).solve().predict_proba(data.X), atol=1e-12)


def test_standardised_sparse_input_stays_sparse():
    X = sp.csr_array(sp.random(20_000, 2000, density=0.002, random_state=np.random.default_rng(0)))
    y = np.random.default_rng(0).integers(2, size=20_000)
    tracemalloc.start()
    solution = usual_spec().compile(X, y, X_target=X[:5000]).solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.certificate.certified
    assert peak < 20_000 * 2000 * 8 / 10


def test_progress_is_shown_only_when_asked(capsys):
    problem = Shifted().compile(ms.Match(raw()))
    problem.solve()
    assert capsys.readouterr().err == ""
    problem.solve(verbose=True)
    assert "dual value" in capsys.readouterr().err


def test_ctrl_c_leaves_the_problem_usable(monkeypatch):
    data = Shifted(n=70_000)
    problem, original, calls = data.compile(ms.Match(raw())), Columns.forward, []

    def interrupted(self, coefficients):
        calls.append(1)
        if len(calls) == 12:
            raise KeyboardInterrupt
        return original(self, coefficients)

    monkeypatch.setattr(Columns, "forward", interrupted)
    with pytest.raises(KeyboardInterrupt):
        problem.solve()
    assert_allclose(problem.solve().theta, data.compile(ms.Match(raw())).solve().theta, atol=1e-12)


def test_cvxpy_is_the_fallback(monkeypatch):
    data = Shifted()
    problem = data.compile(ms.Match(raw()))
    expected = problem.solve(tol=1e-9)
    monkeypatch.setattr(newton, "_USUAL_MOST", 1)
    solution = problem.solve()
    assert solution.solver == "CLARABEL"
    assert_allclose(
        solution.predict_proba(data.X),
        expected.predict_proba(data.X),
        atol=probability_tolerance(solution, expected),
    )


@pytest.mark.parametrize("within", [ms.Exact(), ms.Ball(0.5, 1)])
def test_wide_sparse_labels_that_are_separable_need_few_iterations(within):
    rng = np.random.default_rng(0)
    X = sp.csr_array(sp.random(150, 1500, density=0.02, random_state=0))
    spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear(), within=within)], weighting=ms.NoShift())
    problem = spec.compile(X, rng.integers(2, size=150))
    with pytest.raises(ms.NotCertifiedError, match="time_limit"):
        problem.solve(time_limit=0)
    with warnings.catch_warnings(action="ignore"):
        solution = problem.solve(solver="NEWTON", max_iter=40, strict=False)
    assert solution.certificate.certified
    assert solution.separable == isinstance(within, ms.Exact)


def test_a_ball_with_more_moments_than_rows_and_many_classes():
    X, y = load_digits(return_X_y=True)
    spec = ms.Spec([ms.Match(ms.Intercept() + ms.Linear(range(16, 48)), within=ms.Ball(0.05))])
    with warnings.catch_warnings(action="ignore"):
        problem = spec.compile(X[:100], y[:100], X_target=X[X[:, 20] > 8])
    solution = problem.solve(solver="NEWTON", tol=1e-10)
    # At the optimum the residual is on the ball, opposite to theta.
    direction = -solution.theta / np.linalg.norm(solution.theta)
    assert_allclose(solution.constraints["match0"].residual, 0.05 * direction, atol=1e-8)


@pytest.mark.parametrize("radius", [1e-7, 1e-9])
def test_a_tiny_ball_on_separable_rows_is_solved_to_its_finite_optimum(radius):
    """All rows are near certain long before theta settles, but a row between them tells."""
    match = ms.Match(ms.Linear(scale=False), within=ms.Ball(radius))
    solution = ms.Spec([match], weighting=ms.NoShift()).compile([[-1.0], [1.0]], [0, 1]).solve()
    # Each row's wrong label gets the radius as its probability.
    slope = np.log((1 - radius) / radius)
    assert solution.predict_proba([[0.05]])[0, 1] == pytest.approx(expit(0.05 * slope), abs=1e-4)
