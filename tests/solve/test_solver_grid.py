"""No certified answer is wrong, over forms, solvers, sets, classes and ratio spans."""

import cvxpy as cp
import numpy as np
import pytest
from oracles.grid import SETS, Case

pytestmark = pytest.mark.filterwarnings("ignore::maxent_shift.ShiftWarning")


@pytest.mark.parametrize("span", [1, 1e4, 1e8])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("within", SETS)
def test_certified_answers_are_right(within, n_classes, span):
    case = Case(within, n_classes, span, n_rows=60)
    problem = case.problem()
    ways = [{"solver": "NEWTON"}, {"solver": "GRADIENT", "max_iter": 300}]
    for form in ("primal", "dual"):
        ways += [
            {"form": form, "solver": "CLARABEL"},
            {"form": form, "solver": "SCS", "max_iter": 1500},
        ]
        ways += [{"form": form, "solver": "ECOS"}] * ("ECOS" in cp.installed_solvers())
    for way in ways:
        solution = problem.solve(**way, strict=False, polish=False)
        assert solution.certificate.certified or way["solver"] not in ("NEWTON", "CLARABEL"), way
        if solution.certificate.certified:
            assert np.abs(solution.predict_proba(case.data[0]) - case.reference).max() < 1e-3, way
