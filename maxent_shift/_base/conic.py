"""The one place that runs a cvxpy problem. Each solver that we know is a `ConicSolver` record.

It takes the three steps of `Problem.solve` apart: `get_problem_data`, the solver, and
`unpack_results`. The reason is Ctrl-C. Under `Problem.solve`, Clarabel ignores it until it has
finished, which can be minutes; SCS loses it while it sets up; and ECOS reports it as a failure.
"""

from __future__ import annotations

import importlib
import math
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from .deadline import NEVER, Deadline, check_time
from .errors import SpecError, quietly

Settings: TypeAlias = Mapping[str, Any]
TIGHT_CLARABEL = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
_STATUS_WARNING = r"\s*(Solution may be inaccurate|The problem is either)"
# ECOS and SCS replace the process's signal handler while they run. Two at once would restore each
# other's, so they take turns.
_SIGNAL_HANDLER = threading.Lock()


class _Cvxpy:
    """Stands for cvxpy, which is slow to import, and imports it when it is first used."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("cvxpy"), name)


if TYPE_CHECKING:
    import cvxpy as cp
else:
    cp = _Cvxpy()


def _run_any(interface: Any, data: Any, verbose: bool, options: Settings) -> Any:
    with _SIGNAL_HANDLER:
        return interface.solve_via_data(data, False, verbose, options)


def _run_clarabel(interface: Any, data: Any, verbose: bool, options: Settings) -> Any:
    """It runs in another thread, so that this one can receive Ctrl-C and tell it to stop."""
    import clarabel
    from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

    squares = sp.triu(data.get("P", sp.csc_array((data["c"].size,) * 2)), format="csc")
    cones = dims_to_solver_cones(data["dims"])
    settings = interface.parse_solver_opts(verbose, options)
    solver = clarabel.DefaultSolver(squares, data["c"], data["A"], data["b"], cones, settings)
    stop = threading.Event()
    solver.set_termination_callback(lambda _: stop.is_set())
    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(solver.solve)
            while not running.done():  # on Windows, one long wait would not end at Ctrl-C
                wait([running], 0.02)
            raw = running.result()
        finally:
            stop.set()
    if str(raw.status) != "InsufficientProgress":
        return raw
    # Under that status cvxpy would drop the last point, which may be worth polishing.
    fields = {name: getattr(raw, name) for name in dir(raw) if name[0] != "_"}
    return _Stalled(**fields | {"status": "MaxIterations"})


class _Stalled(SimpleNamespace):
    """The report of a solver that could make no more progress."""


def _run_scs(interface: Any, data: Any, verbose: bool, options: Settings) -> Any:
    """It loses a Ctrl-C during its set-up, so meanwhile we keep putting Python's handler back."""
    import scs
    from cvxpy.reductions.solvers.conic_solvers.scs_conif import dims_to_solver_dict

    options = interface.parse_solver_options(options)  # cvxpy has names of its own, such as eps
    arrays = {key: data[key] for key in ("P", "A", "b", "c") if key in data}
    cones = dims_to_solver_dict(data["dims"])
    with _SIGNAL_HANDLER, ThreadPoolExecutor(1) as pool:
        handler = signal.getsignal(signal.SIGINT)
        solver = pool.submit(scs.SCS, arrays, cones, verbose=verbose, **options)
        while wait([solver], 0.005).not_done:
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, handler)
        return solver.result().solve()


@dataclass(frozen=True)
class ConicSolver:
    """What we know of one of cvxpy's solvers. The defaults describe one that we do not know."""

    run: Callable[[Any, Any, bool, Settings], Any] = _run_any
    settings: Sequence[Settings] = ({},)  # to try in turn on a program's primal or dual
    iteration_option: str = ""  # its names for max_iter and time_limit, if it has them
    time_option: str = ""
    was_interrupted: Callable[[Any], bool] = lambda _: False  # whether its report means Ctrl-C
    has_exponential_cones: bool = False
    package: str = ""  # what to install, if cvxpy does not bring it


_CAUTIOUS = {**TIGHT_CLARABEL, "max_step_fraction": 0.8}
# After one short step Clarabel changes its scaling, and with many cones it then stalls.
_ONE_SCALING = {"min_switch_step_length": 1e-8, "min_terminate_step_length": 1e-8}
SOLVERS = {
    "CLARABEL": ConicSolver(
        _run_clarabel,
        [
            {**_CAUTIOUS, "max_iter": 300},
            {**_CAUTIOUS, **_ONE_SCALING, "max_iter": 100},
            {**TIGHT_CLARABEL, "max_step_fraction": 0.95, "equilibrate_enable": False},
            {**TIGHT_CLARABEL, "max_step_fraction": 0.6, "max_iter": 500},
        ],
        iteration_option="max_iter",
        time_option="time_limit",
        has_exponential_cones=True,
    ),
    "ECOS": ConicSolver(
        settings=[
            {"abstol": t, "reltol": t, "feastol": t, "max_iters": 500} for t in (1e-12, 1e-9)
        ],
        iteration_option="max_iters",
        was_interrupted=lambda raw: raw["info"]["exitFlag"] == -4,
        has_exponential_cones=True,
        package="ecos",
    ),
    "SCS": ConicSolver(
        _run_scs,
        [{"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 20_000}],
        iteration_option="max_iters",
        time_option="time_limit_secs",
        was_interrupted=lambda raw: raw["info"]["status_val"] == -5,
        has_exponential_cones=True,
    ),
}


def conic_solver(name: str) -> ConicSolver:
    return SOLVERS.get(name, ConicSolver())


class Attempt(NamedTuple):
    status: str  # one of cvxpy's
    iterations: int = 0
    stalled: bool = False

    @property
    def has_answer(self) -> bool:
        """Whether the problem's variables now hold this attempt's values, right or not."""
        return self.status in cp.settings.SOLUTION_PRESENT


def attempts(
    problem: cp.Problem,
    name: str,
    settings: Iterable[Settings],
    deadline: Deadline = NEVER,
    *,
    verbose: bool = False,
) -> Iterator[Attempt]:
    """Solve under each of the settings in turn, for as long as the caller asks for another.

    No one setting suits every problem, and a solver can call a wrong answer optimal, so the caller
    judges each. A solver with a time option stops at `deadline`, and gives the point it reached.
    """
    check_time()
    solver = conic_solver(name)
    try:
        data, chain, inverse = problem.get_problem_data(name, solver_opts={})
    except cp.SolverError as error:
        raise SpecError(
            f"{name} cannot take this problem's {_hard_cones(problem, solver)}. Use CLARABEL. "
            f"cvxpy says: {error}"
        ) from error
    for options in map(dict, settings):
        verbose = bool(options.pop("verbose", verbose))
        if solver.time_option and (left := deadline.seconds_left()) < math.inf:
            options[solver.time_option] = max(left, 1e-9)  # to SCS, 0 means no limit
        try:
            raw = solver.run(chain.solver, data, verbose, options)
        except Exception as error:  # each has errors of its own, as for a missing licence
            raise SpecError(
                f"{name} cannot run: {str(error).rstrip('.')}. Check solver_options, or name "
                "another solver."
            ) from error
        if solver.was_interrupted(raw):
            raise KeyboardInterrupt
        check_time()  # an answer that an enforced deadline cut short must not pass for the best
        try:
            # cvxpy evaluates the objective, perhaps a hair outside its domain.
            with quietly(UserWarning, _STATUS_WARNING), np.errstate(all="ignore"):
                problem.unpack_results(raw, chain, inverse)
        except cp.SolverError:
            yield Attempt("failed")
        else:
            iterations = problem.solver_stats.num_iters or 0
            yield Attempt(problem.status, iterations, isinstance(raw, _Stalled))


def _hard_cones(problem: cp.Problem, solver: ConicSolver) -> str:
    """The problem's cones of the kinds that the solver may lack, in words."""
    dims = problem.get_problem_data("CLARABEL", solver_opts={})[0]["dims"]
    cones = {
        "exponential": dims.exp and not solver.has_exponential_cones,
        "semidefinite (PSD)": dims.psd,
        "power": dims.p3d,
    }
    return f"{' or '.join(name for name, present in cones.items() if present)} cones".strip()


def solve_small(problem: cp.Problem) -> bool:
    """Solve a helper problem as exactly as Clarabel can, and say whether it has an answer."""
    tried = attempts(problem, "CLARABEL", (TIGHT_CLARABEL, {"max_step_fraction": 0.8}))
    return any(each.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) for each in tried)
