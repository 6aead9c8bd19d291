"""What an answer tells of its way and its gap, and options for a conic solver."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import entr, expit

import maxent_shift as ms
from maxent_shift._solve.certificate import gap_shares
from maxent_shift._solve.driver import solve_program
from maxent_shift._solve.options import Options

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = (RNG.random(60) < expit(X @ [1.0, -2.0])).astype(int)
STRENGTH, RADIUS = 0.1, 0.02


def forms():
    constraints = [
        ms.Match(ms.Linear([0], scale=False), within=ms.Ridge(STRENGTH), name="first"),
        ms.Match(ms.Linear([1], scale=False), within=ms.Ball(RADIUS), name="second"),
    ]
    return ms.Spec(constraints, weighting=ms.NoShift()).compile(X, Y)._fit.forms()


def solve(solver, solver_options=None, **limits):
    options = Options(solver=solver, solver_options=solver_options, **limits).checked()
    return solve_program(forms(), options)


@pytest.mark.parametrize("solver", ["NEWTON", "GRADIENT"])
def test_each_line_of_the_history_is_the_gap_of_a_solve_stopped_there(solver):
    answer = solve(solver)
    assert len(answer.history) == answer.iterations > 2
    for count in (1, 2):
        early = solve(solver, max_iter=count)
        theta, line = early.at.theta, count - 1
        p = expit(X @ theta)
        residual = (p - Y) @ X / len(Y)
        primal = np.mean(entr(p) + entr(1 - p)) - residual[0] ** 2 / (2 * STRENGTH)
        loss = np.mean(np.logaddexp(0, X @ theta) - Y * (X @ theta))
        dual = loss + STRENGTH * theta[0] ** 2 / 2 + RADIUS * abs(theta[1])
        outside = max(abs(residual[1]) - RADIUS, 0) / np.sqrt(np.mean(X[:, 1] ** 2))
        assert answer.history.dual_value[line] == pytest.approx(dual)
        assert answer.history.gap[line] == pytest.approx(abs(dual - primal))
        assert answer.history.violation[line] == pytest.approx(outside)
        shares = gap_shares(forms().program, early.at)
        assert sum(shares.values()) == pytest.approx(abs(dual - primal))
        ridge = (residual[0] + STRENGTH * theta[0]) ** 2 / (2 * STRENGTH)
        assert shares["first"] == pytest.approx(np.sign(dual - primal) * ridge)


def test_a_conic_solver_has_no_history():
    assert solve("CLARABEL").history.gap.shape == (0,)


@pytest.mark.parametrize(("solver", "name"), [("CLARABEL", "max_iter"), ("SCS", "max_iters")])
def test_a_limit_in_solver_options_wins_over_ours_and_is_not_polished_away(solver, name):
    answer = solve(solver, {name: 2, "verbose": False}, max_iter=1000)
    assert (answer.iterations, answer.certified) == (2, False)
    assert "max_iter=2" in str(answer.stopped)


@pytest.mark.parametrize(
    ("solver", "given"),
    [
        ("CLARABEL", {"no_such": 1}),
        ("CLARABEL", {"max_iter": -1}),
        ("CLARABEL", {"direct_solve_method": "no_such"}),
        ("CLARABEL", ["max_iter"]),
        ("SCS", {"no_such": 1}),
        ("NEWTON", {"max_iter": 1}),
        (None, {"max_iter": 1}),
    ],
)
def test_options_that_cannot_be_used_are_refused(solver, given):
    with pytest.raises(ms.SpecError, match="solver_options"):
        solve(solver, given)


@pytest.mark.parametrize("given", [{"eps": 1e-9}, {"use_indirect": False}, {"use_quad_obj": True}])
def test_scs_takes_the_options_that_cvxpy_takes_for_it(given):
    try:
        cp.Problem(cp.Minimize(cp.abs(cp.Variable()))).solve("SCS", **given)
    except TypeError:
        pytest.skip("cvxpy 1.6 cannot pass this option to SCS 3.3")
    assert solve("SCS", given).certified


def test_a_loose_eps_reaches_scs():
    assert solve("SCS", {"eps": 1e-2}).iterations < solve("SCS").iterations


def test_a_refusal_names_the_cone_that_the_solver_lacks():
    pytest.importorskip("ecos")
    within = ms.Convex(lambda e: [cp.lambda_max(cp.diag(e)) <= 0.1])
    problem = ms.Spec([ms.Match(ms.Linear(), within=within)], weighting=ms.NoShift()).compile(X, Y)
    with pytest.raises(ms.SpecError, match=r"problem's semidefinite \(PSD\) cones"):
        problem.solve(solver="ECOS", form="primal")
