"""How a native solver closed the gap."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.checks import require
from .._base.errors import SpecError
from .._results.solution import Solution
from .._solve.certificate import history_of
from ._canvas import BLUE, COLOURS, GREY, ORANGE, Axes, add_legend, add_summary, canvas

_FLOOR = 1e-16
_MOST_MARKED = 60


def convergence(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The gap and the violation after each iteration, and the dual value's excess over its least.

    Values below 1e-16 are drawn there.

    Args:
        solution: The result of `problem.solve()`, by "NEWTON" or "GRADIENT".
        ax: Where to draw. None makes a new figure.
    """
    history = require(solution, Solution, "solution", "the result of solve()").history
    found, iterations = solution.certificate, np.arange(1, len(history) + 1)
    if solution.solver in ("NEWTON", "GRADIENT") and not solution.iterations:  # optimal at once
        history, iterations = (
            history_of([(found.dual_value, found.gap, found.violation)]),
            np.arange(1),
        )
    if not len(history):
        raise SpecError(
            'This solution has no iterations on record. Solve with "NEWTON" or "GRADIENT".'
        )
    ax = canvas(ax)
    excess = history.dual_value - np.nanmin(history.dual_value)
    curves = {
        "gap": (history.gap, BLUE),
        "violation": (history.violation, ORANGE),
        "dual excess": (np.where(excess > 0, excess, np.nan), COLOURS[2]),
    }
    style: dict[str, Any] = {"marker": "o", "markersize": 3.5 * (len(history) <= _MOST_MARKED)}
    named: list[Any] = [
        ax.plot(iterations, np.maximum(values, _FLOOR), color=colour, label=label, **style)[0]
        for label, (values, colour) in curves.items()
        if (values > 0).any() or label == "gap"  # under a Ridge nothing is ever violated
    ]
    named.append(ax.axhline(found.tol, color=GREY, linewidth=0.8, linestyle="--", label="tol"))
    ax.set(yscale="log", xlabel="iteration", ylabel="nats; the violation is relative")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    verdict = "certified" if found.certified else "not certified"
    add_summary(ax, f"{solution.solver} on {found.rows}: {verdict}")
    add_legend(ax, named, below=True)
    return ax
