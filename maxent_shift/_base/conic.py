"""The one place that runs a cvxpy problem.

It takes the three steps of `Problem.solve` apart: `get_problem_data`, the solver, and
`unpack_results`. The reason is Ctrl-C. Under `Problem.solve`, Clarabel ignores it until it has
finished, which can be minutes; SCS loses it while it sets up; and ECOS reports it as a failure.
"""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .deadline import NEVER, Deadline, check_time
from .errors import SpecError
from .optional import cp
from .process import quietly

if TYPE_CHECKING:
    from cvxpy import Problem

TIGHT_CLARABEL = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
TIME_OPTION = {"CLARABEL": "time_limit", "SCS": "time_limit_secs"}
STALLED = "stalled"  # Clarabel made no more progress, but its last point may be worth polishing
# The field of each solver's report, and its value, that stand for Ctrl-C.
_INTERRUPTED = {"ECOS": ("exitFlag", -4), "SCS": ("status_val", -5)}
_STATUS_WARNING = r"\s*(Solution may be inaccurate|The problem is either)"
_SIGNAL_HANDLER = threading.Lock()


class Attempt(NamedTuple):
    status: str
    iterations: int = 0

    @property
    def has_answer(self) -> bool:
        """Whether the problem's variables now hold this attempt's values, right or not."""
        return self.status in (*cp.settings.SOLUTION_PRESENT, STALLED)


def attempts(
    problem: Problem,
    solver: str,
    settings: Iterable[Mapping[str, Any]],
    deadline: Deadline = NEVER,
    *,
    verbose: bool = False,
) -> Iterator[Attempt]:
    """Solve under each of the settings in turn, for as long as the caller asks for another.

    No one setting suits every problem, and a solver can call a wrong answer optimal, so the caller
    judges each. At `deadline` Clarabel and SCS stop, and the attempt holds the point they reached.
    """
    check_time()
    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
    except cp.SolverError as error:
        raise SpecError(
            f"{solver} cannot take this problem's {_hard_cones(problem, solver)}. Use CLARABEL. "
            f"cvxpy says: {error}"
        ) from error
    for each in settings:
        stalled, options = False, dict(each)
        verbose = bool(options.pop("verbose", verbose))
        if solver in TIME_OPTION and (left := deadline.seconds_left()) < math.inf:
            options[TIME_OPTION[solver]] = max(left, 1e-9)  # to SCS, 0 means no limit
        if solver == "CLARABEL":
            raw = _by_clarabel(data, verbose, options)
            if stalled := str(raw.status) == "InsufficientProgress":  # cvxpy would drop its point
                fields = {name: getattr(raw, name) for name in dir(raw) if name[0] != "_"}
                raw = SimpleNamespace(**fields | {"status": "MaxIterations"})
        else:
            raw = _by_another(chain.solver, data, verbose, options)
        check_time()  # an answer that an enforced deadline cut short must not pass for the best
        try:
            # cvxpy evaluates the objective, perhaps a hair outside its domain.
            with quietly(UserWarning, _STATUS_WARNING), np.errstate(all="ignore"):
                problem.unpack_results(raw, chain, inverse)
        except cp.SolverError:
            yield Attempt("failed")
        else:
            yield Attempt(
                STALLED if stalled else problem.status, problem.solver_stats.num_iters or 0
            )


def _hard_cones(problem: Problem, solver: str) -> str:
    """The problem's cones of the kinds that some solvers lack, in words."""
    dims = problem.get_problem_data("CLARABEL", solver_opts={})[0]["dims"]
    cones = {
        "exponential": dims.exp and solver != "ECOS",
        "semidefinite (PSD)": dims.psd,
        "power": dims.p3d,
    }
    return f"{' or '.join(name for name, present in cones.items() if present)} cones".strip()


def _by_clarabel(data: Mapping[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
    """Run Clarabel in another thread, so that this one can receive Ctrl-C and tell it to stop."""
    import clarabel
    from cvxpy.reductions.solvers.conic_solvers import clarabel_conif

    squares = sp.triu(data.get("P", sp.csc_array((data["c"].size,) * 2)), format="csc")
    cones = clarabel_conif.dims_to_solver_cones(data["dims"])
    try:
        settings = clarabel_conif.CLARABEL.parse_solver_opts(verbose, options)
        solver = clarabel.DefaultSolver(squares, data["c"], data["A"], data["b"], cones, settings)
    except Exception as error:  # it has no class of its own for a bad setting
        raise SpecError(f"CLARABEL cannot run: {error} Check solver_options.") from error
    stop = threading.Event()
    solver.set_termination_callback(lambda _: stop.is_set())
    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(solver.solve)
            while not running.done():  # on Windows, one long wait would not end at Ctrl-C
                wait([running], 0.02)
            return running.result()
        finally:
            stop.set()


def _by_another(solver: Any, data: Any, verbose: bool, options: dict[str, Any]) -> Any:
    """Run any other solver, and raise `KeyboardInterrupt` if it reports Ctrl-C.

    ECOS and SCS replace the process's signal handler while they run. Two at once would restore
    each other's, so a lock makes them take turns.
    """
    name = solver.name()
    try:
        with _SIGNAL_HANDLER:
            if name == "SCS":
                raw = _set_up_scs(data, verbose, options).solve()
            else:
                raw = solver.solve_via_data(data, False, verbose, options)
    except Exception as error:  # each solver has errors of its own, as for a missing licence
        raise SpecError(
            f"{name} cannot run: {error}. Check it and solver_options, or use CLARABEL."
        ) from error
    if name in _INTERRUPTED and raw["info"][_INTERRUPTED[name][0]] == _INTERRUPTED[name][1]:
        raise KeyboardInterrupt
    return raw


def _set_up_scs(data: Mapping[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
    """SCS loses a Ctrl-C during its set-up, so meanwhile keep putting Python's handler back."""
    import scs
    from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS, dims_to_solver_dict

    options = SCS.parse_solver_options(options)  # cvxpy has names of its own, such as eps
    arrays = {key: data[key] for key in ("P", "A", "b", "c") if key in data}
    cones, handler = dims_to_solver_dict(data["dims"]), signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(1) as pool:
        solver = pool.submit(scs.SCS, arrays, cones, verbose=verbose, **options)
        while wait([solver], 0.005).not_done:
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, handler)
        return solver.result()


def solve_small(problem: Problem) -> bool:
    """Solve a helper problem as exactly as Clarabel can, and say whether it has an answer."""
    tried = attempts(problem, "CLARABEL", (TIGHT_CLARABEL, {"max_step_fraction": 0.8}))
    return any(each.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) for each in tried)
