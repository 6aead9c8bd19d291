"""What a solver is allowed to spend."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tqdm.auto import tqdm

from .._base.deadline import check_time


class LimitReached(str):
    """A reason to stop that the user can lift."""


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-6
    max_iter: int | None = None
    time_limit: float | None = None
    verbose: bool = False
    started: float = field(default_factory=time.perf_counter)

    def seconds_left(self) -> float | None:
        if self.time_limit is None:
            return None
        return max(self.time_limit - (time.perf_counter() - self.started), 0.0)

    def is_late(self) -> bool:
        """Whether this solve's own time is up. The limit of a call around it raises instead."""
        check_time()
        return self.seconds_left() == 0

    def reached(self, iterations: int, usual_most: float = math.inf) -> str | None:
        """Why a solver must stop now, if it must."""
        most = usual_most if self.max_iter is None else self.max_iter
        if iterations >= most:
            return LimitReached(f"it reached max_iter={most}")
        return LimitReached(f"it reached time_limit={self.time_limit}") if self.is_late() else None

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
