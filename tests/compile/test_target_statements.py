"""Statements about the target hold on the target rows, which takes two steps."""

import cvxpy as cp
import numpy as np
import pytest
from clinic import SICK, T, X, problem_with, risk, y
from helpers import WAYS, usual_spec
from hypothesis import given
from hypothesis import strategies as st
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
        ms.Spec(constraints, weighting=ms.NoShift(), statements="joint")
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


def told_the_truth(seed, offset, within, over=None):
    """A spec with the target's true prevalence, its samples, and a model's loss on the target."""
    rng = np.random.default_rng(seed)
    source, target = rng.normal(size=(300, 4)), rng.normal(0.1, size=(600, 4))
    labels, p = rng.random(300) < expit(source[:, 0]), expit(target[:, 0] + offset)
    spec = usual_spec(ms.Expect(ms.Label(True), value=p.mean(), over=over and over(sample=target)))

    def solve(spec, **options):
        return spec.compile(source, labels, X_target=target).solve(**options)

    def loss(solution):
        return -(np.column_stack([1 - p, p]) * solution.predict_log_proba(target)).sum(1).mean()

    return spec.set_params(source__within=within), solve, loss


@pytest.mark.parametrize("over", [None, ms.Generalization])
def test_a_statement_that_would_wreck_the_model_is_refused_unless_one_insists(over):
    spec, solve, loss = told_the_truth(3, 1.2, ms.Ridge(1e-4), over)
    with pytest.raises(ms.NotCertifiedError, match=r"'expect1'.*override.*given.*wider set"):
        solve(spec)
    with pytest.warns(ms.ShiftWarning, match="nearly conflict"):
        lenient = solve(spec, strict=False)
        joint = solve(spec.set_params(statements="joint"))
    assert_allclose(lenient.theta, joint.theta)
    untold = loss(solve(ms.Spec(spec.constraints[:1])))
    assert loss(solve(spec.set_params(statements="override"))) < untold < loss(joint) - 0.1


@given(st.integers(0, 10**6), st.floats(-2, 2), st.sampled_from([1e-3, 1e-2, 1e-1, 1]))
def test_a_true_prevalence_is_refused_or_does_no_harm(seed, offset, strength):
    spec, solve, loss = told_the_truth(seed, offset, ms.Ridge(strength))
    untold = loss(solve(ms.Spec(spec.constraints[:1])))
    try:
        assert loss(solve(spec)) < untold + 0.03
    except ms.NotCertifiedError as error:
        assert loss(error.solution) > loss(solve(spec.set_params(statements="override")))
        assert strength < 1


def test_studies_show_a_model_that_solve_refuses():
    spec = usual_spec(ms.Expect(SICK, value=0.1), weighting=ms.NoShift())
    problem = spec.set_params(source__within__strength=1e-4).compile(X, y, X_target=T)
    with pytest.raises(ms.NotCertifiedError, match="nearly conflict"):
        problem.solve()
    with pytest.warns(ms.ShiftWarning, match="nearly conflict"):
        assert problem.influence()["expect1"].binding
        assert len(problem.path("expect1", values=[0.1, 0.5])) == 2
