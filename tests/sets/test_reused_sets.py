"""A built-in set keeps its meaning in a subclass or a Convex, and an override is honoured."""

import copy
import pickle

import cvxpy as cp
import pytest
from helpers import WAYS, Shifted, raw, with_ones
from numpy.testing import assert_allclose
from promised import probability_tolerance

import maxent_shift as ms

DATA = Shifted(n=80)
BELIEF = ms.Expect(ms.Label(1), within=ms.Box(0.57, 0.7))


def proba(within, *more, **way):
    return DATA.compile(ms.Match(raw(), within=within), *more).solve(**way).predict_proba(DATA.T)


def pinned(base):
    class Pinned(base):
        def constraints(self, residual):
            return [*super().constraints(residual), residual[0] == 0]

    return Pinned


def by_hand(pay, limit):
    """The source rows' probabilities, from the primal as the paper writes it."""
    p, mass = cp.Variable(DATA.n), 1 / (DATA.n * DATA.ratio(DATA.X))
    residual = with_ones(DATA.X).T @ (p - DATA.y) / DATA.n
    entropy = mass @ (cp.entr(p) + cp.entr(1 - p)) - pay(residual)
    problem = cp.Problem(cp.Maximize(DATA.n * entropy), [*limit(residual), residual[0] == 0])
    problem.solve("CLARABEL", max_step_fraction=0.8, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    return p.value


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("within", "pay", "limit"),
    [
        (pinned(ms.Ball)(0.05), lambda e: 0, lambda e: [cp.norm(e) <= 0.05]),
        (pinned(ms.Box)(-0.02, 0.03), lambda e: 0, lambda e: [e >= -0.02, e <= 0.03]),
        (pinned(ms.Ridge)(0.1), lambda e: cp.sum_squares(e) / 0.2, lambda e: []),
    ],
    ids=["ball", "box", "ridge"],
)
def test_an_added_constraint_is_honoured(within, pay, limit, way):
    solution = DATA.compile(ms.Match(raw(), within=within)).solve(**way)
    assert_allclose(solution.predict_proba(DATA.X)[:, 1], by_hand(pay, limit), atol=2e-4)


@pytest.mark.parametrize("more", [[], [BELIEF]], ids=["one step", "two steps"])
@pytest.mark.parametrize(
    "within", [ms.Ridge(0.05), ms.SamplingError(0.3), ms.Ball(0.05, 1)], ids=repr
)
def test_a_built_in_inside_convex_is_that_set(within, more):
    assert_allclose(proba(ms.Convex(within.constraints), *more), proba(within, *more), atol=2e-4)


def test_bounds_read_a_reused_ridge_as_its_ball():
    inside, plain = (
        DATA.compile(ms.Match(raw(), within=within)).bounds(ms.Label(1))
        for within in (ms.Convex(ms.Ridge(0.05).constraints), ms.Ridge(0.05))
    )
    assert_allclose([inside.lower, inside.upper], [plain.lower, plain.upper], atol=1e-4)


def test_an_order_in_a_subclass_still_runs_over_groups():
    class Capped(ms.Decreasing):
        def constraints(self, residual):
            return [*super().constraints(residual), residual <= 1]

    def stated(within):
        by = ms.Bins(0, [None, 0, 1, None])
        return proba(ms.Ridge(0.1), ms.Expect(ms.Label(0) + ms.Label(1), within=within, by=by))

    mirrored = ms.Convex(lambda e: ms.Increasing().constraints(-e))
    for within in (Capped(), mirrored):
        assert_allclose(stated(within), stated(ms.Decreasing()), atol=2e-4)


def test_an_override_that_is_added_later_is_honoured():
    class Later(ms.Ball):
        pass

    Later.constraints = lambda self, residual: [residual == 0]
    assert_allclose(proba(Later(0.5)), proba(ms.Exact()), atol=2e-4)


def test_a_path_resizes_a_subclass_and_keeps_it():
    path = DATA.compile(ms.Match(raw(), within=pinned(ms.Ball)(1.0))).path("match0", [0.05])
    expected = by_hand(lambda e: 0, lambda e: [cp.norm(e) <= 0.05])
    assert_allclose(path[0].predict_proba(DATA.X)[:, 1], expected, atol=2e-4)


def test_a_finite_set_is_not_convex():
    with pytest.raises(ms.SpecError, match="not convex"):
        proba(ms.Convex(lambda e: [cp.FiniteSet(e, [-0.1, 0, 0.1])]))


@pytest.mark.parametrize("way", WAYS)
def test_a_parameter_is_read_afresh_by_both_steps(way):
    radius = cp.Parameter(nonneg=True, value=0.02)
    within = ms.Convex(lambda e: [cp.norm(e) <= radius])
    problem = DATA.compile(ms.Match(raw(), within=within), BELIEF)
    for radius.value in (0.02, 0.1):
        expected = proba(ms.Ball(radius.value), BELIEF)
        assert_allclose(problem.solve(**way).predict_proba(DATA.T), expected, atol=2e-4)


def test_a_parameter_that_takes_zero_out_of_a_match_is_refused():
    least = cp.Parameter(value=-0.1)
    problem = DATA.compile(ms.Match(raw(), within=ms.Convex(lambda e: [e >= least])))
    least.value = 0.1
    with pytest.raises(ms.SpecError, match=r"'match0'.*must contain 0"):
        problem.solve()


def test_a_problem_with_a_set_of_its_own_can_be_pickled():
    problem = DATA.compile(ms.Match(raw(), within=ms.Convex(ms.Ridge(0.05).constraints)))
    copied = pickle.loads(pickle.dumps(problem)).solve()
    assert_allclose(copied.predict_proba(DATA.T), proba(ms.Ridge(0.05)), atol=2e-4)


def test_a_deep_copy_reads_the_same_parameter():
    radius = cp.Parameter(nonneg=True, value=0.02)
    within = ms.Convex(lambda e: [cp.norm(e) <= radius])
    problem = copy.deepcopy(DATA.compile(ms.Match(raw(), within=within)))
    radius.value = 0.1
    assert_allclose(problem.solve().predict_proba(DATA.T), proba(ms.Ball(0.1)), atol=2e-4)


def test_a_path_through_a_subclass_with_another_argument_is_right_or_refused():
    class Percent(ms.Ball):
        def __init__(self, percent):
            super().__init__(percent / 100)
            self.percent = percent

    path = DATA.compile(ms.Match(raw(), within=Percent(50))).path("match0", [0.02])
    assert repr(path.sets[0]) == "Ball(0.02)"
    assert_allclose(path[0].predict_proba(DATA.T), proba(ms.Ball(0.02)), atol=2e-4)
    with pytest.raises(ms.SpecError, match="Pass sets"):
        DATA.compile(ms.Match(raw(), within=pinned(Percent)(50))).path("match0", [0.02])


class WithHelper(ms.BaseSet):
    def constraints(self, residual):
        return [self.penalty(residual) <= 0.05]

    @staticmethod
    def penalty(residual):
        return cp.norm1(residual)


def test_a_penalty_that_the_constraints_call_is_not_paid():
    own = WithHelper()
    data = Shifted()
    found, ball = (data.compile(ms.Match(raw(), within=w)).solve() for w in (own, ms.Ball(0.05, 1)))
    slack = probability_tolerance(found, ball)
    assert_allclose(found.predict_proba(data.X), ball.predict_proba(data.X), atol=slack)
