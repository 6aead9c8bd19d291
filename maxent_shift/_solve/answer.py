"""What every solver is told, its `Limits`, and what it gives back, an `Answer`."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from tqdm.auto import tqdm

from .._base.arrays import Floats
from .._base.deadline import NEVER, Deadline, check_time
from .._base.printing import Printable, Section
from .._base.records import record
from .._program.program import Evaluation
from .certificate import LARGEST_STEP, Certificate


class Stopped(Exception):
    """Why a solver ended early. It is kept in the `Answer`, and its text goes into messages."""


class LimitReached(Stopped):
    """A reason that the user can lift, by raising `max_iter` or `time_limit`."""


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-6
    max_iter: int | None = None
    deadline: Deadline = NEVER
    verbose: bool = False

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


@record("history")
class History(Printable):
    """The certificate's measures after each iteration of a native solver. Empty for a conic one.

    Attributes:
        dual_value: The dual objective, in nats.
        gap: Its absolute difference from the primal value.
        violation: The furthest that any moment lies outside its set, in that feature's unit.
    """

    dual_value: Floats
    gap: Floats
    violation: Floats

    def __len__(self) -> int:
        return len(self.gap)

    def _sections(self) -> list[Section]:
        lines = zip(self.dual_value, self.gap, self.violation, strict=True)
        rows = [(n, f"{d:.9g}", f"{g:.1e}", f"{v:.1e}") for n, (d, g, v) in enumerate(lines, 1)]
        return [Section("Iterations", ("iteration", "dual_value", "gap", "violation"), rows)]


def history_of(iterations: Sequence[tuple[float, float, float]] = ()) -> History:
    return History(*np.array(iterations, dtype=np.float64).reshape(-1, 3).T)


@dataclass(frozen=True, eq=False)
class Answer:
    """A solver's theta, with the certificate that was recomputed for it."""

    at: Evaluation
    certificate: Certificate
    solver: str
    form: str
    iterations: int
    stopped: Stopped | None = None
    polished: bool = False
    history: History = field(default_factory=history_of)

    @property
    def certified(self) -> bool:
        return self.certificate.certified

    def shortfall(self) -> float:
        """The worst of the certificate's three measures, as a multiple of its limit."""
        found = self.certificate
        gap = found.gap / max(1.0, abs(found.dual_value))
        step = found.newton_step / LARGEST_STEP
        worst = np.max([gap / found.tol, found.violation / found.tol, step])
        return math.inf if np.isnan(worst) else float(worst)
