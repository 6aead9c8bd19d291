"""Bounds and worst cases, against linear programs written out for SciPy."""

import numpy as np
import pytest
from helpers import Shifted, raw, with_ones
from numpy.testing import assert_allclose
from promised import probability_tolerance
from scipy.optimize import linprog, root
from scipy.special import entr, expit

import maxent_shift as ms

RADIUS = 0.01


class ByHand:
    """The two steps for one Match within Ball(RADIUS, inf), without the package."""

    def __init__(self, data):
        ratio, phi = data.ratio(data.X), with_ones(data.X)

        def residual(theta):
            return phi.T @ (expit(ratio * (phi @ theta)) - data.y) / data.n

        def optimality(theta):
            """Zero where a step down the slope, then shrunk by the radius, returns to theta."""
            moved = theta - residual(theta)
            return theta - moved + np.clip(moved, -RADIUS, RADIUS)

        theta = root(optimality, np.zeros(3), tol=1e-13).x
        assert np.abs(optimality(theta)).max() < 1e-12
        columns = data.ratio(data.T)[:, None] * with_ones(data.T)
        self.proba, self.means = expit(columns @ theta), columns.T / data.n
        self.centre = self.means @ self.proba - residual(theta)

    def most(self, gain):
        """The most of gain . p over the target-row program."""
        limits = np.concatenate([self.centre + RADIUS, RADIUS - self.centre])
        return -linprog(-gain, np.vstack([self.means, -self.means]), limits, bounds=(0, 1)).fun


def boxed(data):
    problem = data.compile(ms.Match(raw(), within=ms.Ball(RADIUS, np.inf)))
    return problem, ByHand(data)


@pytest.mark.parametrize("unused", ["cooled_maximum", "_AnyLabels._on_clusters"])
@pytest.mark.parametrize("n", [150, 5000])
def test_bounds_match_a_linear_program_by_either_method(n, unused, monkeypatch):
    monkeypatch.setattr(f"maxent_shift._analysis.allowed.{unused}", lambda *_: None)
    data = Shifted(n=n)
    (problem, oracle), inside = boxed(data), data.T[:, 0] >= 0.5
    found = problem.bounds(ms.Label(1), where={0: (0.5, None)})
    assert found.upper == pytest.approx(oracle.most(inside / inside.sum()), abs=1e-6)
    assert found.lower == pytest.approx(-oracle.most(inside / -inside.sum()), abs=1e-6)
    assert found.estimate == pytest.approx(
        oracle.proba[inside].mean(), abs=probability_tolerance(problem.solve())
    )
    assert "only as true as the assumptions" in str(found)


def test_bounds_respect_a_statement():
    data = Shifted(n_classes=3)
    problem = data.compile(
        ms.Match(raw(), within=ms.Ball(0.5)), ms.Expect(ms.Label(2), within=ms.Box(0.2, 0.3))
    )
    found = problem.bounds(ms.Label(2) + ms.Label(0))
    assert_allclose([found.lower[0], found.upper[0]], [0.2, 0.3], atol=1e-6)
    assert found.upper[1] <= 0.8 + 1e-6


def test_the_worst_case_of_any_predictor_matches_a_linear_program():
    data = Shifted()
    problem, oracle = boxed(data)
    loss = -np.log(data.truth(data.T)) / data.n
    expected = loss[:, 0].sum() + oracle.most(loss[:, 1] - loss[:, 0])
    found = problem.worst_case_loss(data.truth(data.T))
    assert found == pytest.approx(expected, abs=1e-6)
    assert "only as true as the assumptions" in str(found)
    assert problem.worst_case_loss(np.eye(2)[data.y]) == np.inf


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("within", [ms.Exact(), ms.Ball(0.03), ms.Ridge(0.05)])
@pytest.mark.parametrize(
    "stated", [[], [ms.Expect(ms.Label(1), within=ms.Box(None, 0.25), where={0: (0, 0.4)})]]
)
def test_the_solution_is_definition_1s_saddle_point(n_classes, within, stated):
    data, rng = Shifted(n_classes=n_classes), np.random.default_rng(0)
    problem = data.compile(ms.Match(raw(), within=within), *stated)
    proba = problem.solve(tol=1e-10).predict_proba(data.T)
    value = problem.worst_case_loss(proba)
    assert value == pytest.approx(entr(proba).sum(axis=1).mean(), abs=1e-6)
    nudged = proba * np.exp(rng.normal(0, 0.05, proba.shape))
    for rival in (
        nudged / nudged.sum(axis=1, keepdims=True),
        data.truth(data.T),
        proba * 0 + 1 / n_classes,
    ):
        assert problem.worst_case_loss(rival) > value


def test_questions_about_the_target_check_their_input():
    data = Shifted()
    problem = data.compile(ms.Match(raw()))
    with pytest.raises(ms.DataError, match="150 target rows"):
        problem.worst_case_loss(np.full((3, 2), 0.5))
    with pytest.raises(ms.DataError, match="sum to 1"):
        problem.worst_case_loss(np.ones((150, 2)))
    with pytest.raises(ms.SpecError, match="scale=False"):
        problem.bounds(ms.Linear())
    with pytest.raises(ms.DataError, match="X_target"):
        ms.Spec([ms.Match(raw())], weighting=ms.NoShift()).compile(data.X, data.y).bounds(
            ms.Label(1)
        )


def test_bounds_by_group_are_each_groups_own_and_only_a_ridge_draws_the_warning(recwarn):
    data = Shifted(n=60)
    problem = data.compile(ms.Match(raw(), within=ms.Ball(0.05)))
    both = problem.bounds(ms.Label(1), by=ms.Bins(0, [None, 0, None]), time_limit=600)
    for index, band in enumerate([(None, 0), (0, None)]):
        one = problem.bounds(ms.Label(1), where={0: band})
        assert_allclose([both.lower[index], both.upper[index]], [one.lower, one.upper], atol=1e-5)
    with pytest.raises(ms.NotCertifiedError, match="time_limit=0"):
        problem.bounds(ms.Label(1), time_limit=0)
    assert problem.worst_case_loss(np.full((60, 2), 0.5)) == pytest.approx(np.log(2), abs=1e-5)
    assert not recwarn
    with pytest.warns(ms.ShiftWarning, match="leave out sampling error.*estimate_mean"):
        data.compile(ms.Match(raw(), within=ms.Ridge(0.05))).bounds(ms.Label(1))
