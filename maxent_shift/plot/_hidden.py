"""A range against the hidden selection that is allowed, with its tipping point and yardsticks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.checks import check_number
from .._base.errors import DataError, SpecError, listed
from .._estimates.tipping import Tipping
from ._canvas import BLUE, GREY, ORANGE, PLAIN, Axes, add_legend, add_summary, canvas

_WHAT = "plot.sensitivity"
_MOST_YARDSTICKS = 5
_NAME_WIDTH = 0.035  # of the axes, for a name that runs upwards
_UPWARDS: dict[str, Any] = {"rotation": 90, "ha": "right", "color": GREY, "size": "small"}


def tipping(result: Tipping, *, group: str | None = None, ax: Axes | None = None) -> Axes:
    """The interval against gamma, as far as a little past the tipping point and the yardsticks.

    Args:
        result: What `tipping(value)` gave.
        group: One of its `names`, if it has several.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.tipping(estimate.tipping(0.3), group="sex=f")
    """
    if not isinstance(result, Tipping):
        raise SpecError(
            f"plot.tipping draws what estimate.tipping(value) gives, not a {type(result).__name__}."
        )
    if group not in result.names and (group is not None or len(result.names) > 1):
        raise SpecError(f"plot.tipping draws one group. Choose group= from {listed(result.names)}.")
    place = 0 if group is None else result.names.index(group)
    point = float(result[place])
    reach = max(point, 1.5, *result.yardsticks.values()) ** 1.25
    shown = slice(int(result.gammas.searchsorted(reach)) + 1)
    return sensitivity(
        result.gammas[shown],
        result.lower[shown, place],
        result.upper[shown, place],
        value=result.value,
        tipping=point,
        yardsticks=result.yardsticks,
        label=result.subject if group is None else f"{result.subject}, {group}",
        ax=ax,
    )


def sensitivity(
    gammas: Any,
    lower: Any,
    upper: Any,
    *,
    value: float | None = None,
    tipping: float | None = None,
    yardsticks: Mapping[str, float] | None = None,
    label: str = "target mean",
    ax: Axes | None = None,
) -> Axes:
    """Any range against gamma, such as a problem's bounds.

    Args:
        gammas: Increasing numbers, from 1 up.
        lower: The range's lower end at each.
        upper: Its upper end.
        value: A value that would change the conclusion, drawn as a level line.
        tipping: The gamma at which the range reaches that.
        yardsticks: A gamma for each recorded column. The five largest within `gammas` are marked.
        label: What the range is of.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.sensitivity([1, 1.5, 2], [0.47, 0.38, 0.3], [0.54, 0.63, 0.7], value=0.6)
    """
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    gammas, lower, upper = _read_range(gammas, lower, upper)
    if value is not None:
        value = check_number(_WHAT, "value", value)
    if tipping is not None:
        tipping = _read_gamma("tipping", tipping)
    marks = _read_yardsticks({} if yardsticks is None else yardsticks)
    ax = canvas(ax, (6.5, 4.2))
    band = ax.fill_between(gammas, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
    band.set_label("not ruled out")
    artists: list[Any] = [band]
    ax.plot(gammas, np.transpose([lower, upper]), color=BLUE)
    if value is not None:
        artists.append(ax.axhline(value, color=ORANGE, linestyle="--", label=f"{value:g}"))
    if tipping is not None and tipping <= gammas[-1]:
        artists.append(ax.axvline(tipping, color=ORANGE, label="tipping point"))
        add_summary(ax, f"It tips at gamma = {tipping:.2f}")
    elif tipping is not None:
        add_summary(ax, f"It does not tip up to gamma = {gammas[-1]:.3g}")
    # Gamma is a factor, so equal ratios get equal room.
    ax.set(xscale="log", xlim=gammas[[0, -1]], xlabel="gamma: the strength of hidden selection")
    is_short = gammas[-1] < 6 * gammas[0]
    ax.xaxis.set_major_locator(
        MaxNLocator(8, steps=[1, 2, 5, 10]) if is_short else LogLocator(subs=(1, 2, 5))
    )
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_ylabel(label, **PLAIN)
    add_legend(ax, artists + _mark_yardsticks(ax, marks)[:1], below=True)
    return ax


def _read_range(*arrays: Any) -> np.ndarray:
    try:
        found = np.array(arrays, dtype=np.float64)
    except (TypeError, ValueError):
        found = np.zeros(0)
    if found.ndim != 2 or found.shape[1] < 2 or not np.isfinite(found[0]).all():
        raise DataError("gammas, lower and upper must be lists of two or more numbers, as long.")
    if found[0, 0] < 1 or (np.diff(found[0]) <= 0).any():
        raise DataError(f"gammas must increase, from 1 up; got {listed(found[0].tolist())}.")
    return found


def _read_gamma(what: str, gamma: Any) -> float:
    """Infinity is the tipping point of a range that never reaches the value."""
    gamma = float(gamma) if isinstance(gamma, Tipping) else gamma
    is_infinite = isinstance(gamma, float) and gamma == np.inf
    return gamma if is_infinite else check_number(_WHAT, what, gamma, least=1)


def _read_yardsticks(yardsticks: Any) -> dict[str, float]:
    if not hasattr(yardsticks, "items"):
        raise SpecError(f"{_WHAT}: yardsticks must map names to gammas, as in {{'age': 1.5}}.")
    return {str(name): _read_gamma("a yardstick", gamma) for name, gamma in yardsticks.items()}


def _mark_yardsticks(ax: Axes, yardsticks: Mapping[str, float]) -> list[Any]:
    """A line for each, and its name to the left, unless a stronger one's name is in the way."""
    (low, high), lines, free = ax.get_xlim(), [], np.inf
    inside = [(gamma, name) for name, gamma in yardsticks.items() if low <= gamma <= high]
    for gamma, name in sorted(inside, reverse=True)[:_MOST_YARDSTICKS]:
        place = np.log(gamma / low) / np.log(high / low)
        if _NAME_WIDTH < place < free:
            lines.append(ax.axvline(gamma, color=GREY, ls=":", lw=1, label="recorded column"))
            ax.text(place - 0.004, 0.02, name[:30], transform=ax.transAxes, **_UPWARDS, **PLAIN)
            free = place - _NAME_WIDTH
    return lines
