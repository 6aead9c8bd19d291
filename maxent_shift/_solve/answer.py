"""What every solver gives back: a theta, its certificate, and how it got there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .._base.arrays import Floats
from .._base.printing import Printable, Section
from .._base.records import record
from .._program.program import Evaluation
from .certificate import LARGEST_STEP, Certificate
from .options import Stopped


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
