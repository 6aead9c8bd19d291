"""What every solver is told: when it has done enough, when to give up, and whether to show it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm.auto import tqdm

from .._base.deadline import NEVER, Deadline, check_time


class LimitReached(str):
    """A reason to stop that the user can lift, by raising `max_iter` or `time_limit`."""


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-6
    max_iter: int | None = None
    deadline: Deadline = NEVER
    verbose: bool = False

    @property
    def out_of_time(self) -> LimitReached:
        return LimitReached(f"it reached time_limit={self.deadline.seconds}")

    def reached(self, iterations: int, usual_most: float = math.inf) -> str | None:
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
