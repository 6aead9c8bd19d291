"""How a native solver came to its answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.printing import Printable, Section
from .._base.records import record


@record("history")
@dataclass(frozen=True, eq=False, repr=False)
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
