"""The one place that runs a cvxpy problem."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import cvxpy as cp

from .errors import SpecError

TIGHT_CLARABEL = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}


class Attempt(NamedTuple):
    status: str
    iterations: int = 0

    @property
    def has_answer(self) -> bool:
        """Whether the problem's variables now hold this attempt's values, right or not."""
        return self.status in cp.settings.SOLUTION_PRESENT


def attempts(
    problem: Any, solver: str, settings: Iterable[Mapping[str, Any]], *, verbose: bool = False
) -> Iterator[Attempt]:
    """Solve under each of the settings in turn, for as long as the caller asks for another.

    No one setting suits every problem, and a status is no evidence, so the caller judges each.
    """
    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
    except cp.SolverError as error:
        raise SpecError(
            f"{solver} cannot take this problem's cones. Use CLARABEL. cvxpy says: {error}"
        ) from error
    for options in settings:
        # Without the problem's cache, a user's own solve of it cannot inherit these options.
        raw = chain.solver.solve_via_data(data, False, verbose, dict(options))
        try:
            with warnings.catch_warnings(action="ignore"):
                problem.unpack_results(raw, chain, inverse)
        except cp.SolverError:
            yield Attempt("failed")
        else:
            yield Attempt(problem.status, problem.solver_stats.num_iters or 0)


def solve_small(problem: Any) -> bool:
    """Solve a helper problem as exactly as Clarabel can, and say whether it has an answer."""
    tried = attempts(problem, "CLARABEL", (TIGHT_CLARABEL, {"max_step_fraction": 0.8}))
    return any(each.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) for each in tried)
