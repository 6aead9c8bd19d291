"""The cvxpy forms' unknowns, in natural units and by the user's names."""

from typing import Any

from .._base.conic import cp
from .._base.errors import listed
from .._program.forms import Forms


class _ByName(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise KeyError(
            f"The last stage has no constraint {name!r}, only {listed(list(self), 20)}. To edit an "
            "earlier stage, compile a spec of its constraints alone."
        )


class Expressions:
    """cvxpy expressions to build on `problem.primal` or `problem.dual` with.

    They belong to the last stage: its rows and its constraints. Each has a `value` once a problem
    that holds it is solved.
    """

    def __init__(self, forms: Forms) -> None:
        self._forms = forms

    @property
    def proba(self) -> Any:
        """The primal's probabilities, rows by classes, with the classes in sorted order."""
        self._forms.program.design.outcome.classes_for("proba", "Use moments.")
        return cp.vstack(self._forms.primal.means).T

    @property
    def moments(self) -> dict[str, Any]:
        """For each constraint's name, its moments under `proba`, in the order of its report."""
        return _ByName(self._forms.moments)

    @property
    def theta(self) -> dict[str, Any]:
        """For each constraint's name, the dual's multipliers, in the same order."""
        scaled, spans = self._forms.dual.scaled, self._forms.program.spans
        return _ByName({t.name: cp.multiply(1 / t.unit, scaled[span]) for t, span in spans})
