"""A number's predictions, with their intervals."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.arrays import Name
from .._base.errors import DataError, SpecError
from .._data.reading import read_table, read_vector, real_numbers
from ._canvas import BLUE, GREY, ORANGE, PLAIN, Axes, add_legend, add_summary, canvas

_DOTS: dict[str, Any] = {"linestyle": "", "marker": "o", "markeredgewidth": 0, "markersize": 3}


def intervals(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    column: Name | None = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Each row's predicted mean and interval, and its true value if that is known.

    Args:
        model: A `Solution` with a `Gaussian` outcome, or a fitted `RobustRegressor`.
        X: The rows.
        y: Their true values. The title then gives the share that the intervals hold.
        column: A numeric column to draw them against. None means the predicted mean.
        level: That of the intervals.
        ax: Where to draw. None makes a new figure.
    """
    if not hasattr(model, "predict_interval"):
        raise SpecError(
            f"This {type(model).__name__} gives no intervals. Pass a fitted RobustRegressor, or "
            "a Solution with a Gaussian outcome."
        )
    lower, upper = model.predict_interval(X, level).T
    across = mean = (lower + upper) / 2
    if column is not None:
        table = read_table(X, "X")
        names = table.resolve(column, "intervals")
        if len(names) != 1 or table.is_categorical(column := names[0]):
            raise DataError(f"intervals draws against one numeric column, and {column!r} is not.")
        across = np.asarray(table.column(column), dtype=np.float64)
    ax, title = canvas(ax), f"{100 * level:g}% interval"
    artists: list[Any] = [ax.vlines(across, lower, upper, BLUE, alpha=0.2, label=title)]
    artists += ax.plot(across, mean, color=BLUE, label="mean", **_DOTS)
    if y is not None:
        truth = real_numbers(read_vector(y, len(mean), "y"), "Pass the true values.")
        held = (lower <= truth) & (truth <= upper)
        for rows, colour, name in ((held, GREY, "y inside"), (~held, ORANGE, "y outside")):
            artists += ax.plot(across[rows], truth[rows], color=colour, label=name, **_DOTS)
        add_summary(ax, f"The {title}s hold {held.mean():.0%} of {len(held):,} values")
    name = column if isinstance(column, str) else f"column {column}"
    ax.set_xlabel("predicted mean" if column is None else name, **PLAIN)
    ax.set_ylabel(str(getattr(y, "name", None) or "y"), **PLAIN)
    add_legend(ax, artists, below=True)
    return ax
