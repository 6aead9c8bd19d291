"""Statements about the target hold on the target rows, which takes two steps."""

import cvxpy as cp
import numpy as np
import pytest
from clinic import SICK, T, X, problem_with, risk, y
from helpers import WAYS, usual_spec
from numpy.testing import assert_allclose
from promised import probability_tolerance
from scipy.special import expit

import maxent_shift as ms


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "within", [ms.Ridge(0.01), ms.Ball(0.03), ms.Ball(0.03, 1), ms.Ball(0.01, np.inf), ms.Exact()]
)
def test_a_slack_statement_changes_nothing(way, within):
    alone = problem_with(within=within).solve()
    solution = problem_with(ms.Expect(SICK, within=ms.Box(0.05, 0.95)), within=within).solve(**way)
    assert not solution.constraints["expect1"].binding
    # The first step is `alone`, whatever its error, so only the second step's error counts.
    assert_allclose(
        solution.predict_proba(T), alone.predict_proba(T), atol=probability_tolerance(solution)
    )
    if way == {"solver": "NEWTON"}:  # it starts at the first step's theta, and has no cause to move
        assert_allclose(solution.predict_proba(X), alone.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_binding_statements_hold_together_on_the_target_rows(way):
    gap = ms.Convex(lambda rates: [cp.abs(rates[0] - rates[1]) <= 0.05])
    solution = problem_with(
        ms.Expect(SICK, within=ms.Box(0.2, 0.3)),
        ms.Expect(SICK, value=0.35, where={"sex": "F", "age": (60, None)}),
        ms.Expect(SICK, within=gap, by="sex"),
        ms.Expect(SICK, within=ms.Box(None, 0.2), where=lambda rows: rows["region"] == "east"),
    ).solve(**way)
    p, near = risk(solution), probability_tolerance(solution)
    assert p.mean() == pytest.approx(0.3, abs=near)
    assert p[(T.sex == "F") & (T.age >= 60)].mean() == pytest.approx(0.35, abs=near)
    assert p[T.sex == "M"].mean() - p[T.sex == "F"].mean() == pytest.approx(0.05, abs=2 * near)
    assert p[T.region == "east"].mean() == pytest.approx(0.2, abs=near)
    assert_allclose(solution.constraints["expect3"].moments, p.groupby(T.sex).mean(), atol=1e-9)


@pytest.mark.parametrize("way", WAYS)
def test_theta_keeps_its_value_where_the_target_rows_are_silent(way):
    target = T[T.region != "west"]
    match = ms.Match(ms.Linear(["region"]), name="source")
    other = ms.Match(ms.Linear(["age"]), within=ms.Ridge(0.01))
    women = ms.Expect(SICK, value=0.3, where={"sex": "F"})
    before, after = (
        ms.Spec(constraints, weighting=ms.NoShift())
        .compile(X, y, X_target=target)
        .solve(**way)
        .parameters["source"]
        for constraints in ([match, other], [match, other, women])
    )
    assert after[2] == pytest.approx(before[2], abs=1e-5)
    assert abs(after[0] - before[0]) > 0.01


def test_a_statement_of_certainty_is_flagged():
    with pytest.warns(ms.ShiftWarning, match="no finite optimum"):
        solution = problem_with(ms.Expect(SICK, value=0, where={"sex": "F"})).solve()
    assert risk(solution)[T.sex == "F"].max() < 1e-5


@pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")
@pytest.mark.parametrize("seed", range(5))
def test_true_statements_lower_the_target_log_loss(seed):
    rng = np.random.default_rng(seed)
    source, target = rng.normal(size=(200, 2)), rng.normal([1.5, 0], size=(1000, 2))

    def truth(rows):
        return expit(rows[:, 0] + 0.4 * rows[:, 0] ** 2 - rows[:, 1] - 0.5)

    def loss(*statements):
        solution = usual_spec(*statements).compile(source, labels, X_target=target).solve()
        return -np.mean(
            np.sum(np.column_stack([1 - p, p]) * solution.predict_log_proba(target), axis=1)
        )

    labels, p = (rng.random(200) < truth(source)).astype(int), truth(target)
    prevalence = ms.Expect(ms.Label(1), within=ms.Box(p.mean() - 0.02, p.mean() + 0.02))
    far = ms.Expect(ms.Label(1), value=p[target[:, 0] >= 2].mean(), where={0: (2, None)})
    assert loss(prevalence) < loss() - 0.01
    assert loss(prevalence, far) < loss(prevalence) - 0.001


def test_a_near_conflict_with_a_ridge_is_flagged():
    spec = usual_spec(ms.Expect(SICK, value=0.1), weighting=ms.NoShift())
    spec.set_params(source__within__strength=1e-4, source__features=ms.Linear(["age", "sex"]))
    spec.constraints[1].where = {"age": (None, 62)}
    with pytest.warns(ms.ShiftWarning, match=r"nearly conflict.*\d+% of the target rows"):
        assert not spec.compile(X, y, X_target=T).solve().separable
