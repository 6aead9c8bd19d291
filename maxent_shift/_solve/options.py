"""What a solver is told, and why it may stop early."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from tqdm.auto import tqdm

from .._base.checks import check_count, check_number
from .._base.conic import SOLVERS, Settings, conic_solver, cp
from .._base.deadline import NEVER, Deadline, check_time
from .._base.errors import SpecError, listed

NATIVE = ("NEWTON", "GRADIENT")


class Stopped(Exception):
    """Why a solver ended early. It is kept in the `Answer`, and its text goes into messages."""


class LimitReached(Stopped):
    """A reason that the user can lift, by raising `max_iter` or `time_limit`."""


@dataclass(frozen=True)
class Options:
    """The arguments of `Problem.solve`. Without a solver it is Newton's method, then Clarabel."""

    form: str | None = None
    solver: str | None = None
    tol: float = 1e-6
    max_iter: int | None = None
    deadline: Deadline = NEVER
    verbose: bool = False
    polish: bool = True
    learning_rate: float | Callable[[int], float] | None = None
    solver_options: Settings | None = None

    def checked(self) -> "Options":
        """A user's options, with the solver's name in capitals."""
        form, given = self.form, {} if self.solver_options is None else self.solver_options
        check_number("solve", "tol", self.tol, least=0, exclusive=True)
        if self.max_iter is not None:
            check_count("solve", "max_iter", self.max_iter, least=0)
        if form is not None and str(form) not in ("primal", "dual"):
            raise SpecError(f'form must be "primal", "dual" or None, not {form!r}.')
        solver = None if form is None else "CLARABEL"
        solver = solver if self.solver is None else str(self.solver).upper()
        if solver in NATIVE and form == "primal":
            raise SpecError(f'{solver} works on the dual. Drop form="primal", or use CLARABEL.')
        if solver is not None and solver not in NATIVE:
            _check_conic(solver, self)
        if self.learning_rate is not None and solver != "GRADIENT":
            raise SpecError(
                'learning_rate is for solver="GRADIENT" only. Drop it, or name that solver.'
            )
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise SpecError(f"solver_options must be a dict of options by name, not {given!r}.")
        if given and solver in (None, *NATIVE):
            raise SpecError(
                'solver_options is for a conic solver. Name one, as in solver="CLARABEL". The '
                "native solvers take tol, max_iter and time_limit."
            )
        return replace(self, solver=solver)

    @property
    def out_of_time(self) -> LimitReached:
        return LimitReached(f"it reached time_limit={self.deadline.seconds}")

    def reached(self, iterations: int, usual_most: float = math.inf) -> LimitReached | None:
        """Why a solver must stop now, if it must."""
        most = usual_most if self.max_iter is None else self.max_iter
        if iterations >= most:
            return LimitReached(f"it reached max_iter={most}")
        check_time()
        return self.out_of_time if self.deadline.has_passed() else None

    @contextmanager
    def progress(self, solver: str) -> Iterator[Callable[[float], None]]:
        """A function to call with the dual value after each iteration."""
        if not self.verbose:
            yield lambda _: None
            return
        with tqdm(desc=solver, unit=" iterations") as bar:

            def advance(value: float) -> None:
                bar.set_postfix_str(f"dual value {value:.10g}", refresh=False)
                bar.update()

            yield advance


@cache
def _installed() -> list[str]:
    return sorted(cp.installed_solvers())


def _check_conic(name: str, options: Options) -> None:
    solver = conic_solver(name)
    if name not in _installed():
        install = f" Install it with: pip install {solver.package}." if solver.package else ""
        raise SpecError(
            f"solver={name!r} is unknown or not installed.{install} Choose from "
            f"{listed([*NATIVE, *_installed()], 22)}."
        )
    for limit, value, option in (
        ("max_iter", options.max_iter, "iteration_option"),
        ("time_limit", options.deadline.seconds, "time_option"),
    ):
        if value is not None and not getattr(solver, option):
            others = [other for other in SOLVERS if getattr(SOLVERS[other], option)]
            raise SpecError(f"{name} has no {limit}. Drop it, or use {listed(others)}.")
