"""Sets that charge for the residual: `Penalty`, `BaseSet.penalty`, and `Ridge` moment by moment."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import WAYS, Shifted, logistic, raw, with_ones
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from promised import probability_tolerance
from scipy.optimize import minimize
from scipy.special import entr, expit
from sklearn.base import clone

import maxent_shift as ms
from maxent_shift._sets.base import loosened, numeric_set
from maxent_shift._sets.layout import Layout

pytestmark = pytest.mark.filterwarnings("ignore:These bounds leave out sampling error")

DATA = Shifted(n=60)
BELIEF = ms.Expect(ms.Label(1), value=0.6)
THREE = Layout(3, ("",), np.ones(3), None)
COLUMNS = with_ones(DATA.X) * DATA.ratio(DATA.X)[:, None]


def squares(e):
    return cp.sum_squares(e) / (2 * 0.05)


def huber(e):
    return 10 * cp.sum(cp.huber(e, 0.02))


def elastic_net(e):
    return 0.2 * cp.norm1(e) + squares(e)


def barrier(e):
    return -0.01 * cp.sum(cp.log(1 - cp.square(e / 0.05)))


def compiled(within, *more):
    return DATA.compile(ms.Match(raw(), within=within), *more)


def assert_alike(found, expected):
    assert_allclose(
        found.predict_proba(DATA.T),
        expected.predict_proba(DATA.T),
        atol=10 * probability_tolerance(found, expected),  # these need not be the program's rows
    )


def assert_solves(solution, pay, limit=lambda e: []):
    """Against the primal as the paper writes it."""
    p, mass = cp.Variable(DATA.n), 1 / (DATA.n * DATA.ratio(DATA.X))
    residual = with_ones(DATA.X).T @ (p - DATA.y) / DATA.n
    entropy = mass @ (cp.entr(p) + cp.entr(1 - p)) - pay(residual)
    problem = cp.Problem(cp.Maximize(DATA.n * entropy), limit(residual))
    problem.solve("CLARABEL", max_step_fraction=0.8, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    assert_allclose(solution.predict_proba(DATA.X)[:, 1], p.value, atol=3e-4)
    assert solution.certificate.dual_value == pytest.approx(problem.value / DATA.n, abs=3e-6)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("more", [[], [BELIEF]], ids=["one step", "two steps"])
def test_a_penalty_reproduces_ridge(more, way):
    found = compiled(ms.Penalty(squares), *more).solve(**way)
    assert_alike(found, compiled(ms.Ridge(0.05), *more).solve())


def test_a_penalty_on_a_stated_mean_reproduces_ridge():
    found, expected = (
        compiled(ms.Ridge(0.1), ms.Expect(ms.Label(1), value=0.3, within=within)).solve()
        for within in (ms.Penalty(squares), ms.Ridge(0.05))
    )
    assert_alike(found, expected)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("pay", [huber, elastic_net, barrier])
def test_a_penalty_solves_the_program_written_by_hand(pay, way):
    assert_solves(compiled(ms.Penalty(pay)).solve(**way), pay)


SPREAD = np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 3]]) / 20


@pytest.mark.parametrize(
    ("pay", "conjugate"),
    [
        (lambda e: 0.6 * cp.norm1(e), lambda t: 0),
        (lambda e: cp.sum(cp.huber(e, 0.06)) / 0.2, lambda t: 0.05 * t @ t),
        (
            lambda e: cp.sum_squares(cp.pos(cp.abs(e) - 0.03)) / 0.2,
            lambda t: 0.03 * np.abs(t).sum() + 0.05 * t @ t,
        ),
        (lambda e: cp.matrix_frac(e, SPREAD) / 2, lambda t: t @ SPREAD @ t / 2),
    ],
)
def test_the_dual_pays_the_conjugate(pay, conjugate):
    theta, numeric = np.array([0.5, -0.2, 0]), numeric_set(ms.Penalty(pay), THREE)
    assert numeric.dual_term(-theta, np.zeros(3)) == pytest.approx(conjugate(theta), abs=1e-7)


def test_a_penalty_with_nothing_to_charge_leaves_theta_at_zero():
    solution = compiled(ms.Penalty(lambda e: cp.sum(cp.pos(e - 1)))).solve(form="dual")
    assert_allclose(solution.theta, 0, atol=1e-6)


def test_an_optimum_on_the_edge_of_a_penaltys_domain():
    found = compiled(ms.Penalty(lambda e: cp.sum(cp.power(e, 1.5)))).solve()
    assert_solves(found, lambda e: cp.sum(cp.power(cp.abs(e), 1.5)), lambda e: [e >= 0])


def test_a_parameter_in_a_penalty_is_read_afresh():
    price = cp.Parameter(nonneg=True, value=1.0)
    problem = compiled(ms.Penalty(lambda e: price * cp.sum_squares(e)))
    price.value = 10.0
    assert_alike(problem.solve(), compiled(ms.Ridge(0.05)).solve())


class PaysOnly(ms.BaseSet):
    def penalty(self, residual):
        return squares(residual)


class PaysWithin(PaysOnly):
    def constraints(self, residual):
        return [residual[0] == 0]


class PaysWithinInherited(ms.Penalty):
    def constraints(self, residual):
        return [*super().constraints(residual), residual[0] == 0]


class PaysMore(ms.Ridge):
    def penalty(self, residual):
        return super().penalty(residual) + 0.2 * cp.norm1(residual)


class BoxThatPays(ms.Box):
    def penalty(self, residual):
        return squares(residual)


class KeepsANumber(ms.Ridge):
    def __init__(self, penalty):
        self.penalty, self.strength = penalty, 1 / penalty


@pytest.mark.parametrize(
    ("within", "pay", "pinned"),
    [
        (PaysOnly(), squares, False),
        (PaysWithin(), squares, True),
        (PaysWithinInherited(squares), squares, True),
        (PaysMore(0.05), elastic_net, False),
        (BoxThatPays([0, None, None], [0, None, None]), squares, True),
        (KeepsANumber(20), squares, False),
        (ms.Convex(ms.Penalty(huber).constraints), huber, False),
        (ms.Penalty(ms.Ridge([0.05] * 3).penalty), squares, False),
        (ms.Ridge([0, 0.05, 0.05]), squares, True),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_penalty_is_paid_once_however_it_is_reused(within, pay, pinned):
    assert_solves(compiled(within).solve(), pay, lambda e: [e[0] == 0] * pinned)


@pytest.mark.parametrize("way", WAYS)
def test_a_strength_for_each_moment_rescales_its_column(way):
    strengths = np.array([0.5, 0.01, 0.1])
    found = compiled(ms.Ridge(strengths)).solve(**way)
    scaled = COLUMNS / np.sqrt(strengths)
    expected = logistic(scaled, DATA.y, 1 / DATA.ratio(DATA.X), 1.0).predict_proba(scaled)
    assert_allclose(found.predict_proba(DATA.X), expected, atol=probability_tolerance(found))


@pytest.mark.parametrize("way", [*WAYS, {"solver": "GRADIENT"}])
def test_towards_centres_the_penalty_on_theta(way):
    strengths, towards = np.array([0, 0.5, 0.1]), np.array([5, 1 / 3, -2])

    def loss(theta):
        losses = np.logaddexp(0, COLUMNS @ theta * (1 - 2 * DATA.y)) / DATA.ratio(DATA.X)
        return losses.mean() + strengths / 2 @ (theta - towards) ** 2

    best = minimize(loss, np.zeros(3), tol=1e-9)
    found = compiled(ms.Ridge(strengths, towards=towards)).solve(**way)
    assert_allclose(found.predict_proba(DATA.X)[:, 1], expit(COLUMNS @ best.x), atol=3e-4)
    assert found.certificate.dual_value == pytest.approx(best.fun, abs=1e-6)


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_a_ridges_operators_are_conjugate(seed):
    rng = np.random.default_rng(seed)
    strengths = rng.exponential(size=4) * [*rng.integers(2, size=2), 1, 1]
    within = ms.Ridge(strengths, towards=rng.normal(size=4) * rng.integers(2))
    unit, theta, other = np.ones(4), rng.normal(size=4), rng.normal(size=4)
    ridge = numeric_set(within, Layout(4, ("",), unit, None))
    best, other = ridge.settled(theta, other, unit), ridge.project(other, unit)
    most = ridge.dual_term(-theta, best)
    assert -theta @ best - ridge.payment(best) == pytest.approx(most)
    assert -theta @ other - ridge.payment(other) <= most
    assert ridge.payment(other) <= ridge.most_payment(np.abs(other)) + 1e-12
    touched = ridge.hardened(best)
    assert touched.dual_term(-theta, best) == pytest.approx(-theta @ best)
    assert touched.dual(-theta, 1.0)[0].value == pytest.approx(-theta @ best)
    assert ridge.payment(touched.project(100 * other, unit)) == pytest.approx(ridge.payment(best))


CHARGING = [
    ms.Penalty(huber),
    ms.Penalty(lambda e: squares(e) - 5),
    ms.Ridge([0, 0.1, 0.01], towards=[1, -1, 0.5]),
]


@pytest.mark.parametrize("within", CHARGING, ids=repr)
def test_the_solution_is_the_saddle_point_of_the_set_that_it_touches(within):
    problem = compiled(within, ms.Expect(ms.Label(1), within=ms.Box(0.35, 0.4)))
    proba = problem.solve().predict_proba(DATA.T)
    assert problem.worst_case_loss(proba) == pytest.approx(entr(proba).sum(1).mean(), abs=1e-4)


@pytest.mark.parametrize("within", CHARGING[::2], ids=repr)
def test_a_slack_statement_leaves_a_charging_set_as_it_was(within):
    slack = ms.Expect(ms.Label(1), within=ms.Box(0, 1))
    assert_alike(compiled(within, slack).solve(), compiled(within).solve())


@pytest.mark.parametrize(
    "pay",
    [
        lambda e: cp.sum(cp.huber(e, 1e-4)) / 2e-5,
        lambda e: cp.quad_form(e, np.eye(3)) / 2e-5,
        lambda e: cp.sum(cp.square(e)) / 2e-5,
    ],
)
def test_bounds_of_a_tight_penalty_keep_their_digits(pay):
    found, expected = (
        compiled(within).bounds(ms.Label(1)) for within in (ms.Penalty(pay), ms.Ridge(1e-5))
    )
    assert_allclose([found.lower, found.upper], [expected.lower, expected.upper], atol=2e-6)


def test_bounds_of_a_penalty_are_those_of_the_same_ridge():
    found, expected = (
        compiled(within).bounds(ms.Label(1))
        for within in (
            ms.Penalty(lambda e: cp.square(e) @ [1, 5, 50] - cp.sum(e)),
            ms.Ridge([0.5, 0.1, 0.01], towards=1),
        )
    )
    assert_allclose([found.lower, found.upper], [expected.lower, expected.upper], atol=1e-4)


@pytest.mark.parametrize("within", CHARGING[::2], ids=repr)
def test_checked_cloned_and_saved(within, tmp_path):
    assert ms.check_declaration(within).gap < 2e-6
    spec = clone(ms.Spec([ms.Match(raw(), within=within)], weighting=ms.NoShift()))
    solution = spec.compile(DATA.X, DATA.y).solve()
    solution.save(tmp_path / "model.zip")
    loaded = ms.load(tmp_path / "model.zip")
    assert np.array_equal(loaded.predict_proba(DATA.T), solution.predict_proba(DATA.T))
    assert repr(within) in str(loaded)


def test_loosening_scales_every_strength_and_keeps_towards():
    looser = loosened(ms.Ridge(np.array([0, 1, 2]), towards=3), 10)
    assert looser.get_params() == {"strength": [0, 10, 20], "towards": 3}


@pytest.mark.parametrize(
    ("within", "words"),
    [
        (ms.Penalty(lambda e: -cp.norm(e)), "not convex.*Build it from"),
        (ms.Penalty(cp.abs), r"one number.*\(3,\).*cp.sum"),
        (ms.Penalty(lambda e: [e <= 1]), "cvxpy expression.*Convex"),
        (ms.Penalty(lambda e: None), "cvxpy expression"),
        (ms.Penalty(lambda e: 0.0), "cvxpy expression"),
        (ms.Penalty(lambda e: np.inf * cp.norm(e)), "infinity"),
        (ms.Penalty(lambda e: cp.norm(e - cp.Variable(3))), "variable of its own"),
        (ms.Penalty(lambda e: cp.norm(e - np.ones(2))), "raised ValueError"),
        (ms.Penalty(lambda e: cp.sum(cp.inv_pos(e - 1))), "must contain 0"),
        (ms.Penalty(0.1), "takes a function"),
        (ms.Convex(cp.norm), "use Penalty"),
        (ms.BaseSet(), "must implement"),
        (ms.Ridge([0.1, 0.2]), "2 entries.*3 moments"),
        (ms.Ridge([0.1, -0.2, 0.1]), "at least 0, not -0.2"),
        (ms.Ridge([0.1, np.inf, 0.1]), "finite"),
        (ms.Ridge([0.1, None, 0.1]), "NaN or None"),
        (ms.Ridge(0.1, towards=[1, 2]), "towards has 2 entries"),
        (ms.Ridge(0.1, towards=np.inf), "finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(within, words):
    with pytest.raises(ms.SpecError, match=f"'match0'.*{words}"):
        compiled(within)
