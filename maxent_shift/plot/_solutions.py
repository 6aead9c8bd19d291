"""Pictures of solutions: their moments, their path, and how the solver reached them."""

from __future__ import annotations

import textwrap
from numbers import Real
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_count, require
from .._base.declaration import describe
from .._base.errors import SpecError, listed
from .._populations import Between
from .._results.report import ConstraintReport
from .._results.solution import Solution
from .._sets.base import resized, size_of
from .._solve.answer import history_of
from .._studies.paths import Path, steps_of
from ._canvas import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    PALE,
    PLAIN,
    Axes,
    add_legend,
    add_summary,
    canvas,
    named_rows,
)
from ._hidden import sensitivity

_TITLE_WIDTH = 44
_FLOOR = 1e-16  # a logarithmic axis cannot show 0
_MOST_MARKED = 60  # iterations; more markers would hide the lines


def moments(
    solution: Solution, name: str | None = None, *, max_shown: int = 20, ax: Axes | None = None
) -> Axes:
    """One constraint's moments against the range that its set allows.

    Where there is a centre (the labelled sample's moments, or a stated value), they are drawn as
    differences from it. A filled marker has a multiplier, so the constraint is acting on it.
    A ball limits the moments together, so each can bind well inside its bar.

    Args:
        solution: The result of `problem.solve()`.
        name: The constraint. None will do if there is only one.
        max_shown: Show this many moments, those with the largest multipliers.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.moments(solution, "clinic")
    """
    report = _report(require(solution, Solution, "solution", "the result of solve()"), name)
    strength = np.abs(report.multipliers)
    most = check_count("moments", "max_shown", max_shown)
    shown = np.sort(np.argsort(-strength, kind="stable")[:most])
    values, rows = report.residual[shown], np.arange(len(shown))
    has_centre = report.centre.any()

    ax = named_rows(ax, [report.moment_names[i] for i in shown])
    named: list[Any] = []
    ends = _ends(report)[:, shown]
    # A residual that is only rounding error should look like none.
    least_span = (0.02 if has_centre else 0.5) * (np.abs(report.moments).max() or 1.0)
    left, right = _span(np.append(ends, [*values, 0.0] if has_centre else values), least_span)
    if len(ends):
        lower, upper = np.clip(ends, left, right)
        ax.barh(rows, upper - lower, 0.6, lower, color=PALE)
        bars = "allowed" if report.radius is None else "the ball's reach"
        named += ax.plot([], [], color=PALE, linewidth=8, solid_capstyle="butt", label=bars)
    if has_centre:
        ax.axvline(0, color=GREY, linewidth=0.8)
    acting = strength[shown] > 1e-6 * max(strength.max(), 1e-3)
    for chosen, face, state in ((acting, BLUE, "binding"), (~acting, "white", "slack")):
        if chosen.any():
            style: dict[str, Any] = {"markerfacecolor": face, "label": f"model, {state}"}
            named += ax.plot(values[chosen], rows[chosen], "o", color=BLUE, **style)
    ax.set_xlim(left, right)
    ax.set_xlabel(f"{'moment less centre' if has_centre else 'moment'}, on {report.rows}", **PLAIN)
    title = textwrap.wrap(f"{report.name}: {report.description}", _TITLE_WIDTH, max_lines=3)
    if not solution.certificate.certified:
        title.append("The solution is not certified")
    elif report.violation > solution.certificate.tol:
        title.append("Later statements moved these out of their set")
    if hidden := len(strength) - len(shown):
        title.append(f"{hidden:,} more moments are not shown")
    add_summary(ax, "\n".join(title))
    add_legend(ax, named, below=True)
    return ax


def path(path: Path, *, group: str | None = None, ax: Axes | None = None, **marks: Any) -> Axes:
    """A constraint's multipliers along a path, or for `Hidden` the bounds against gamma.

    The seven largest multipliers are named.

    Args:
        path: The result of `problem.path`.
        group: For `Hidden`: one of the bounds' `names`, if they have several.
        ax: Where to draw. None makes a new figure.
        **marks: For `Hidden`: `value`, `tipping` and `yardsticks`, as for `sensitivity`.

    Examples:
        >>> ax = ms.plot.path(problem.path("clinic", [0.001, 0.01, 0.1]))
    """
    require(path, Path, "path", "the result of problem.path(name, sets)")
    if not len(path):
        raise SpecError("The path holds no solutions. Give problem.path at least one step.")
    if path.gammas and path.bounds:
        names = path.bounds[0].names
        if group not in names and (group is not None or len(names) > 1):
            raise SpecError(f"plot.path draws one mean. Choose group= from {listed(names)}.")
        place, (gammas, order) = names.index(group or names[0]), np.unique(path.gammas, True)
        ends = np.reshape([(b.lower, b.upper) for b in path.bounds], (len(path), 2, -1))
        return sensitivity(gammas, *ends[order, :, place].T, label=names[place], ax=ax, **marks)
    if marks or group is not None:
        raise SpecError("plot.path takes group= and marks only for a path of Hidden. Drop them.")
    multipliers = np.array([solution.parameters[path.name] for solution in path])
    names = path[0].constraints[path.name].moment_names
    ax = canvas(ax, (7.0, 4.0))
    positions = _step_axis(ax, path)
    order = np.argsort(positions, kind="stable")
    positions, multipliers = positions[order], multipliers[order]
    ranked = np.argsort(-np.abs(multipliers).max(axis=0), kind="stable")
    ax.axhline(0, color=GREY, linewidth=0.8)
    if len(others := ranked[len(COLOURS) :]):
        ax.plot(positions, multipliers[:, others], color=PALE, linewidth=0.8)
    named = [
        ax.plot(positions, multipliers[:, i], "o-", color=colour, markersize=3, label=names[i])[0]
        for i, colour in zip(ranked, COLOURS, strict=False)
    ]
    ax.set_ylabel("multiplier")
    add_summary(ax, f"Path of {path.name}")
    add_legend(ax, named, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _report(solution: Solution, name: str | None) -> ConstraintReport:
    names = [name for name, report in solution.constraints.items() if report.moment_names]
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        raise SpecError(
            f"moments draws one constraint, and {name!r} names none. Choose from {listed(names)}."
        )
    return solution.constraints[str(name)]


def _ends(report: ConstraintReport) -> Floats:
    """The lowest and the highest residual of each moment; no rows if the set gives no range."""
    if report.radius is not None:
        return np.outer([-report.radius, report.radius], np.ones(len(report.moments)))
    if report.lower is None or report.upper is None:
        return np.empty((0, len(report.moments)))
    return np.array([report.lower, report.upper]) - report.centre


def _span(values: Floats, least: float) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    margin = 0.12 * max(np.ptp(finite), least)
    return finite.min() - margin, finite.max() + margin


def _step_axis(ax: Axes, path: Path) -> Floats:
    """Label the x axis, and place each step: by its number if all have one, or else in turn."""
    kind, steps = steps_of(path)
    if (measured := _measured(kind, steps)) is None:
        titles = [describe(step) for step in steps]
        titles = [title if len(title) <= 30 else f"{title[:27]}..." for title in titles]
        ax.set_xticks(range(len(steps)), titles, rotation=30, ha="right", **PLAIN)
        return np.arange(len(steps), dtype=np.float64)
    sizes = np.array(measured[1], dtype=np.float64)
    if kind == "set" and sizes.max() > 20 * sizes.min() > 0:
        ax.set_xscale("log")
    ax.set_xlabel(measured[0])
    return sizes


def _measured(kind: str, steps: tuple[Any, ...]) -> tuple[str, Any] | None:
    """The one number in which the steps differ, if there is one: its name and its values."""
    if kind == "value":
        return ("stated value", steps) if all(isinstance(step, Real) for step in steps) else None
    if kind == "population":
        is_dial = all(type(step) is Between for step in steps)
        return ("from source to target", [step.fraction for step in steps]) if is_dial else None
    sizes = list(filter(None, map(size_of, steps)))
    if len(sizes) < len(steps) or len({repr(resized(step, 1.0)) for step in steps}) > 1:
        return None
    return sizes[0][0], [size for _, size in sizes]


def convergence(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The gap and the violation after each iteration, and the dual value's excess over its least.

    Values below 1e-16 are drawn there.

    Args:
        solution: The result of `problem.solve()`, by "NEWTON" or "GRADIENT".
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.convergence(solution)
    """
    history = require(solution, Solution, "solution", "the result of solve()").history
    found, iterations = solution.certificate, np.arange(1, len(history) + 1)
    if solution.solver in ("NEWTON", "GRADIENT") and not solution.iterations:  # optimal at once
        history = history_of([(found.dual_value, found.gap, found.violation)])
        iterations = np.arange(1)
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
