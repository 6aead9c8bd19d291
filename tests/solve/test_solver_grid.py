"""Over sets, classes and ratio spans, each solver certifies where it should, and is then right."""

import cvxpy as cp
import pytest
from numpy.testing import assert_allclose
from oracles.grid import SETS, Case
from promised import probability_tolerance

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")

# The widest span at which each way must certify, unpolished. Beyond it, it may refuse.
WIDEST = {
    ("NEWTON", "dual"): 1e8,
    ("CLARABEL", "primal"): 1e8,
    ("CLARABEL", "dual"): 1e8,
    ("ECOS", "primal"): 1e4,
    ("ECOS", "dual"): 1e8,
    ("SCS", "primal"): 1,
    ("SCS", "dual"): 1e4,
    ("GRADIENT", "dual"): 1e4,
}
# Where a refusal is allowed it need not take long: any certified answer must still be right.
SHORT_TURN = {"ECOS": 100, "SCS": 1000, "GRADIENT": 300}
SOLVERS = {"NEWTON", "GRADIENT", "CLARABEL", "SCS", *cp.installed_solvers()}  # ECOS is optional


@pytest.mark.parametrize("span", [1, 1e4, 1e8])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("within", SETS)
def test_solvers_certify_and_are_right(within, n_classes, span):
    case = Case(within, n_classes, span, n_rows=60)
    problem = case.problem()
    for (solver, form), widest in WIDEST.items():
        if solver not in SOLVERS:
            continue
        max_iter = None if span <= widest else SHORT_TURN[solver]
        solution = problem.solve(
            form=form, solver=solver, max_iter=max_iter, strict=False, polish=False
        )
        assert (solution.solver, solution.form) == (solver, form)
        assert solution.certificate.certified or span > widest, (solver, form)
        if solution.certificate.certified:
            assert_allclose(
                solution.predict_proba(case.data[0]),
                case.reference,
                atol=probability_tolerance(solution),
                err_msg=f"{solver} on the {form}",
            )
