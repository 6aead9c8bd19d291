"""The one place that runs a cvxpy problem."""

import math
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .deadline import NEVER, Deadline, check_time
from .errors import SpecError
from .optional import cp
from .process import quietly

TIGHT_CLARABEL = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
TIME_OPTION = {"CLARABEL": "time_limit", "SCS": "time_limit_secs"}
STALLED = "stalled"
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
    problem: Any,
    solver: str,
    settings: Iterable[Mapping[str, Any]],
    deadline: Deadline = NEVER,
    *,
    verbose: bool = False,
) -> Iterator[Attempt]:
    """Solve under each of the settings in turn, for as long as the caller asks for another.

    No one setting suits every problem, and a status is no evidence, so the caller judges each.
    """
    check_time()
    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
    except cp.SolverError as error:
        raise SpecError(
            f"{solver} cannot take this problem's {_lacking(problem, solver)}. Use CLARABEL. "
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
        check_time()  # an answer that the call's limit cut short must not be judged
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


def _lacking(problem: Any, solver: str) -> str:
    """The kinds of cone that the problem has and the solver does not."""
    from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

    dims = problem.get_problem_data("CLARABEL", solver_opts={})[0]["dims"]
    known = getattr(SOLVER_MAP_CONIC.get(solver), "SUPPORTED_CONSTRAINTS", ())
    cones = {
        "exponential": dims.exp and cp.ExpCone not in known,
        "semidefinite (PSD)": dims.psd and not any("PSD" in kind.__name__ for kind in known),
        "power": dims.p3d and cp.PowCone3D not in known,
    }
    return f"{' and '.join(name for name, lacks in cones.items() if lacks)} cones".strip()


def _by_clarabel(data: Mapping[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
    """Clarabel looks for no signal, so it runs in a thread. This one minds Ctrl-C and the time."""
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
    """ECOS and SCS borrow the handler of Ctrl-C, so they take turns, and give it as a status."""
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
    """SCS forgets a Ctrl-C that comes while it sets up, so meanwhile the handler is taken back."""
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


def solve_small(problem: Any) -> bool:
    """Solve a helper problem as exactly as Clarabel can, and say whether it has an answer."""
    tried = attempts(problem, "CLARABEL", (TIGHT_CLARABEL, {"max_step_fraction": 0.8}))
    return any(each.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) for each in tried)
