"""A numeric outcome, held to least squares, closed forms and quadrature."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, Shifted, raw, with_ones
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from promised import probability_tolerance
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.linear_model import BayesianRidge, LinearRegression

import maxent_shift as ms

DATA = Shifted(n=80)
X, T = DATA.X, DATA.T
y = 50 + X @ [6, -3] + np.random.default_rng(1).normal(0, 4, len(X))
ALL_WAYS = pytest.mark.parametrize("way", [*WAYS, {"solver": "GRADIENT"}], ids=str)


def compiled(*constraints, labels=y, outcome=None, **options):
    spec = ms.Spec(
        constraints, weighting=DATA.weighting, outcome=outcome or ms.Gaussian(), **options
    )
    return spec.compile(X, labels, X_target=T)


def assert_predicts(solution, rows, mean, deviation, *others):
    """The certificate measures both in deviations."""
    slack = probability_tolerance(solution, *others) * deviation
    assert (np.abs(solution.predict(rows) - mean) <= slack).all()
    assert (np.abs(solution.predict_std(rows) - deviation) <= slack).all()


@pytest.fixture(scope="module")
def fitted():
    return compiled(
        ms.Match(raw() + ms.Response(2), within=ms.Ridge(0.01), over=ms.Overlap())
    ).solve()


@ALL_WAYS
def test_exact_matches_over_the_target_are_weighted_least_squares(way):
    weights = 1 / DATA.ratio(X)
    mean = LinearRegression().fit(X, y, sample_weight=weights).predict(X)
    deviation = np.average((y - mean) ** 2, weights=weights) ** 0.5
    solution = compiled(ms.Match(raw() + ms.Response(2), over=ms.Target())).solve(**way)
    assert_predicts(solution, X, mean, deviation)


@ALL_WAYS
def test_the_robust_model_minimises_the_penalised_likelihood(way):
    ratio, centre, scale = DATA.ratio(X), y.mean(), 2 * y.std()

    def normals(theta):
        precision = 1 + 2 * ratio * np.exp(theta[-1])
        return centre + scale * ratio * (
            with_ones(X) @ theta[:-1]
        ) / precision, scale / precision**0.5

    def loss(theta):
        penalty = 0.02 / 2 * (theta[:-1] @ theta[:-1] + np.exp(2 * theta[-1]))
        return penalty - np.mean(norm.logpdf(y, *normals(theta)) / ratio)

    best = minimize(loss, np.zeros(4), method="BFGS", jac="3-point", tol=1e-11).x
    solution = compiled(ms.Match(raw() + ms.Response(2), within=ms.Ridge(0.02))).solve(**way)
    assert_predicts(solution, X, *normals(best))
    base = np.mean(norm.logpdf(y, centre, scale) / ratio)
    assert solution.certificate.dual_value == pytest.approx(loss(best) + base, abs=2e-6)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("statements", ["joint", "override"])
def test_statements_hold_in_the_units_of_y(way, statements):
    solution = compiled(
        ms.Match(raw() + ms.Response(2), within=ms.Ridge(1.0), over=ms.Overlap()),
        ms.Expect(ms.Response() + ms.Response(2), value=[55, 55**2 + 60], name="both"),
        ms.Expect(ms.Linear([0], scale=False), value=55 * T[:, 0].mean() + 5, name="product"),
        statements=statements,
    ).solve(**way)
    mean, deviation = solution.predict(T), solution.predict_std(T)
    found = [mean.mean(), np.mean(mean**2 + deviation**2), np.mean(T[:, 0] * mean)]
    assert_allclose(found, [55, 55**2 + 60, 55 * T[:, 0].mean() + 5], rtol=3e-6)
    assert solution.constraints["both"].moment_names == ("y", "y^2")
    assert solution.constraints["match0"].moment_names[::3] == ("intercept * u", "u^2")


def test_a_stated_mean_moves_each_row_by_its_variance(fitted):
    mean, variance = fitted.predict(T), fitted.predict_std(T) ** 2
    told = fitted.given(ms.Expect(ms.Response(), value=45), X_target=T)
    assert_predicts(told, T, mean + variance * (45 - mean.mean()) / variance.mean(), variance**0.5)


def test_statements_alone_need_no_labels():
    stated = ms.Expect(ms.Response() + ms.Response(2), value=[3, 3**2 + 0.25])
    solution = ms.Spec([stated], outcome=ms.Gaussian(0, 10)).compile(X_target=T).solve()
    assert_predicts(solution, T, 3, 0.5)
    assert_allclose(solution.predict_interval(T[:1], 0.8), [norm.interval(0.8, 3, 0.5)], rtol=1e-4)
    with pytest.raises(ms.SpecError, match="state both figures"):
        ms.Spec([stated], outcome=ms.Gaussian()).compile(X_target=T)


@given(st.integers(-8, 8), st.integers(-1000, 1000))
def test_the_units_of_y_change_nothing(fitted, power, offset):
    unit, match = (
        10.0**power,
        ms.Match(raw() + ms.Response(2), within=ms.Ridge(0.01), over=ms.Overlap()),
    )
    stated = ms.Expect(ms.Response(), value=(45 + offset) * unit)
    solution = compiled(match, stated, labels=(y + offset) * unit, statements="override").solve()
    told = fitted.given(ms.Expect(ms.Response(), value=45), X_target=T)
    assert_predicts(
        solution, T, (told.predict(T) + offset) * unit, told.predict_std(T) * unit, told
    )


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("kind", ["model", "function", "solution"])
def test_a_prior_keeps_its_variance_and_its_residuals_are_regressed(fitted, kind, way):
    model = BayesianRidge().fit(X[:20], y[:20])
    mean, deviation = model.predict(X, return_std=True)
    prior = model if kind == "model" else lambda rows: np.column_stack(model.predict(rows, True))
    if kind == "solution":
        prior, mean, deviation = fitted, fitted.predict(X), fitted.predict_std(X)
    match = ms.Match(raw(), over=ms.Target())
    solution = compiled(match, prior=prior, outcome=ms.Gaussian(40, 7)).solve(**way)
    columns, weights = with_ones(X) * deviation[:, None] ** 2, 1 / (DATA.ratio(X) * deviation**2)
    change = LinearRegression(fit_intercept=False).fit(columns, y - mean, weights).predict(columns)
    assert_predicts(solution, X, mean + change, deviation)


def test_update_learns_a_line_and_a_wider_spread(fitted):
    rows = np.tile(T, (50, 1))
    mean, deviation = 2 * fitted.predict(rows) + 100, 3 * fitted.predict_std(rows)
    updated = fitted.update(rows, np.random.default_rng(2).normal(mean, deviation))
    assert np.abs((updated.predict(rows) - mean) / deviation).max() < 0.25
    assert_allclose(updated.predict_std(rows), deviation, rtol=0.05)


def test_a_large_offset_hides_no_conflict():
    solution = compiled(
        ms.Match(raw() + ms.Response(2), within=ms.Ridge(0.1)), labels=y + 1e7
    ).solve()
    with pytest.raises(ms.InfeasibleError):
        solution.given([ms.Expect(ms.Response(), value=1e7 + v) for v in (50, 51)], X_target=T)
    with pytest.raises(ms.SpecError, match="Subtract a typical value"):
        solution.given(ms.Expect(ms.Response(2), value=1e14), X_target=T)


def test_a_chain_and_a_users_prior_survive_a_file(fitted, tmp_path):
    def flat(rows):
        return np.tile([50.0, 9.0], (len(rows), 1))

    chain = fitted.given(ms.Expect(ms.Response(), value=45), X_target=T).update(X[:5], y[:5])
    for solution in chain, compiled(ms.Match(raw()), prior=flat).solve():
        solution.save(tmp_path / "model")
        loaded = ms.load(tmp_path / "model", objects=solution.user_objects)
        assert_array_equal(loaded.predict_interval(T), solution.predict_interval(T))
        assert str(loaded) == str(solution)


def test_an_edited_primal_gives_a_model():
    match = ms.Match(raw() + ms.Response(2), within=ms.Ridge(0.05), name="source")
    problem = compiled(match)
    primal, moment = problem.primal, problem.expressions.moments["source"][0]
    edited = cp.Problem(primal.objective, [*primal.constraints, moment == 0.1])
    edited.solve(solver="CLARABEL")
    mean = problem.solution_from(edited).predict(X)
    assert np.mean((mean - y.mean()) / (2 * y.std())) == pytest.approx(0.1, abs=1e-4)
    assert "int p_i(y)" in str(problem.math())
    assert problem.compare().max_probability_difference < 4e-4


@pytest.mark.parametrize(
    "pair",
    [
        [ms.Expect(ms.Response(), value=40), ms.Expect(ms.Response(), value=41)],
        [ms.Expect(ms.Response(), value=40), ms.Expect(ms.Response(2), value=39**2)],
    ],
)
def test_a_conflict_is_named_with_its_size(fitted, pair):
    with pytest.raises(ms.InfeasibleError, match=r"'expect0', 'expect1'.*'expect0' by 1[, ]"):
        fitted.given(pair, X_target=T)


def test_a_row_without_a_variance_is_refused():
    solution = compiled(ms.Match(ms.Response(2)), outcome=ms.Gaussian(scale=3)).solve()
    with pytest.raises(ms.SpecError, match=r"1 of these rows no finite variance.*Sign\(-1\)"):
        solution.predict([[0, 0], [-30, -30]])


@pytest.mark.parametrize("part", [ms.Response(2), ms.Overlap(), ms.Ball(0.1)], ids=repr)
def test_a_part_is_checked_for_a_number(part):
    rows = np.column_stack([X, X.prod(axis=1)])
    assert "Outcome: a number" in str(ms.check_declaration(part, rows, y).dual)


def test_an_exact_fit_is_refused():
    with pytest.raises(ms.NotCertifiedError, match="fit y exactly"):
        compiled(ms.Match(raw() + ms.Response(2), over=ms.Target()), labels=X[:, 0]).solve()


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.predict_proba(T),
        lambda s: s.classes,
        lambda s: ms.compare({"one": s}, T),
        lambda s: ms.plot.probability_map(s, X),
        lambda s: compiled(ms.Match(raw())).bounds(ms.Response()),
        lambda s: compiled(ms.Match(raw())).worst_case_loss(np.ones((80, 2)) / 2),
        lambda s: compiled(ms.Match(raw())).influence(),
        lambda s: compiled(ms.Match(raw())).expressions.proba,
        lambda s: compiled(ms.Match(raw(), within=ms.SamplingError())),
        lambda s: compiled(ms.Expect(ms.Label(1), value=0.5)),
        lambda s: compiled(ms.Match(ms.JointFeature(lambda rows, label: rows))),
        lambda s: ms.Spec([ms.Match(raw())], prior=s).compile(X, DATA.y, X_target=T),
    ],
)
def test_what_is_for_classes_says_so(fitted, call):
    with pytest.raises(ms.SpecError, match="is for classes"):
        call(fitted)


def test_what_is_for_numbers_says_so():
    with pytest.raises(ms.SpecError, match="is for a number"):
        DATA.compile(ms.Match(raw())).solve().predict_std(T)
    with pytest.raises(ms.SpecError, match=r"outcome=Gaussian\(\)"):
        DATA.compile(ms.Match(ms.Response()))


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["a"] * 80, "must hold numbers"),
        ([1.0] * 80, "no scale"),
        ([np.nan, *y[1:]], "missing"),
        (np.ma.masked_greater(y, 60), "missing"),
        (y.astype("m8[D]"), "durations"),
    ],
)
def test_bad_numbers_are_named(labels, words):
    with pytest.raises(ms.DataError, match=words):
        compiled(ms.Match(raw()), labels=labels)
