"""Decisions under costs, and the minimax rule against the adversary's best reply in cvxpy."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import Shifted, raw, with_ones
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles.hidden_rows import HiddenRows, solved

import maxent_shift as ms

COSTS = pd.DataFrame({"well": [0, 1, 0.6], "ill": [10, 0, 2]}, index=["home", "treat", "refer"])
RISKS = np.array([[0.01], [0.06], [0.1], [0.5]])


def check(game, rows, mass, q, limits, costs):
    """Its value is the game's, and the adversary's best reply to its rule costs just that."""
    value = solved(cp.Maximize(mass @ cp.min(q @ costs.T, axis=1)), limits)
    prices = mass[:, None] * (game.action_proba(rows) @ costs)
    reply = solved(cp.Maximize(cp.sum(cp.multiply(prices, q))), limits)
    assert game.certificate.certified
    assert_allclose([game.value, reply], value, atol=3e-6 * np.ptp(costs))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(1, 5), st.integers(0, 3))
def test_the_game_under_hidden_selection(seed, n_classes, n_actions, n_statements):
    rows = HiddenRows(seed, n_classes, 2.5, n_statements)
    costs = np.random.default_rng(seed).uniform(-1, 5, (n_actions, n_classes)) * 10.0 ** (seed % 4)
    check(rows.compile().minimax(costs), rows.X, rows.mass, *rows.allowed(), costs)


@pytest.mark.parametrize("within", [ms.Exact(), ms.Ball(0.05), ms.Box(-0.02, 0.02), ms.Ridge(0.05)])
def test_the_game_over_matches_has_a_primal_and_a_dual(within):
    data = Shifted(n=80, n_classes=3)
    spec = ms.Spec([ms.Match(raw(), within=within)], weighting=ms.NoShift())
    problem = spec.compile(data.X, data.y, X_target=data.X)
    game, q = problem.minimax(), cp.Variable((80, 3), nonneg=True)

    def residual(proba):
        return (with_ones(data.X).T @ (proba - np.eye(3)[data.y]) / 80).flatten(order="F")

    touched = np.linalg.norm(residual(problem.solve().predict_proba(data.X)))
    inside = cp.norm(residual(q)) <= touched
    if isinstance(within, ms.Box | ms.Exact):
        inside = cp.abs(residual(q)) <= getattr(within, "upper", 0)
    check(game, data.X, np.full(80, 1 / 80), q, [cp.sum(q, axis=1) == 1, inside], 1 - np.eye(3))
    for form in (game.primal, game.dual):
        assert form.solve("CLARABEL") / problem.scale == pytest.approx(game.value, abs=1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(game)).decide(data.X), game.decide(data.X))


def risks(*constraints):
    spec = ms.Spec(list(constraints), prior=lambda X: np.column_stack([X[:, 0], 1 - X[:, 0]]))
    return spec.compile(X_target=RISKS, classes=["ill", "well"])


def test_named_actions_and_a_rule_that_goes_row_by_row():
    problem = risks(ms.Hidden(2))
    game = problem.minimax(COSTS)
    assert game.decide(RISKS).tolist() == ["home", "refer", "treat", "treat"]
    # At a risk of 0.1 the rule mixes so that the risk makes no difference: 1.4 * refer = treat.
    assert_allclose(game.action_proba(RISKS)[2], [0, 7 / 12, 5 / 12], atol=1e-7)
    assert game.dual.solve("CLARABEL") / problem.scale == pytest.approx(game.value, abs=1e-6)
    assert_allclose(game.action_proba(RISKS[2:3]), game.action_proba(RISKS)[2:3], atol=1e-9)
    assert "refer" in str(game)
    drawn = game.decide(np.full((4000, 1), 0.1), random_state=0)
    assert np.mean(drawn == "treat") == pytest.approx(game.action_proba(RISKS)[2, 1], abs=0.03)


@pytest.mark.parametrize("price", [1e6, 1e9])
def test_a_prohibitive_cost_only_rules_its_action_out(price):
    rows, costs = HiddenRows(), np.array([[1, 0], [0.4, 0.6]])
    q, limits = rows.allowed()
    value = solved(cp.Maximize(rows.mass @ cp.min(q @ costs.T, axis=1)), limits)
    assert rows.compile().minimax([[0, price], *costs]).value == pytest.approx(value, abs=1e-6)


def test_a_rare_class_with_a_huge_cost():
    risk = np.geomspace(1e-7, 1e-4, 50)
    spec = ms.Spec([ms.Hidden(2)], prior=lambda X: np.column_stack([1 - X, X]))
    game = spec.compile(X_target=risk[:, None], classes=[0, 1]).minimax([[0, 1e5], [1, 0]])
    worst = np.clip(1 / (1 + 1e5), risk / 2, risk * 2)  # nearest to where the actions tie
    assert game.value == pytest.approx(np.minimum(1e5 * worst, 1 - worst).mean(), abs=1e-6)


def test_a_game_past_its_limit_is_refused_before_any_solve():
    problem = ms.Spec([ms.Expect(ms.Label(1), value=2)]).compile(
        X_target=np.arange(600.0)[:, None], classes=[0, 1]
    )
    with pytest.raises(ms.SpecError, match="at most 500,000"):
        problem.minimax(np.zeros((900, 2)))


@pytest.mark.parametrize(
    ("costs", "expected"),
    [
        (COSTS, ["home", "home", "refer", "treat"]),
        (COSTS.to_dict("index"), ["home", "home", "refer", "treat"]),
        (COSTS[["ill", "well"]].to_numpy(), [0, 0, 2, 1]),
        (pl.DataFrame(COSTS.to_dict("list")), [0, 0, 2, 1]),
    ],
)
def test_decide_takes_the_least_expected_cost(costs, expected):
    assert_array_equal(risks(ms.Hidden(1)).solve().decide(RISKS, costs), expected)


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (np.ones((2, 3)), r"shape \(2, 3\)"),
        ([0, 1], r"shape \(2,\)"),
        ([[0, 1], [1]], "table of numbers"),
        (COSTS.rename(columns={"ill": "sick"}), "'sick'.*classes are 'ill', 'well'"),
        (COSTS.T, "classes are 'ill', 'well'"),
        (COSTS.replace(2, np.nan), "NaN"),
        (COSTS.rename(index={"refer": "home"}), "twice"),
    ],
)
def test_bad_costs_are_named(costs, message):
    problem = risks(ms.Hidden(2))
    for call in (problem.minimax, lambda table: problem.solve().decide(RISKS, table)):
        with pytest.raises(ms.DataError, match=message):
            call(costs)


def test_decisions_on_dask_are_lazy():
    array = pytest.importorskip("dask.array")
    lazy = risks(ms.Hidden(1)).solve().decide(array.from_array(RISKS, chunks=2), COSTS)
    assert lazy.compute().tolist() == ["home", "home", "refer", "treat"]
