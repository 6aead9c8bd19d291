"""Pictures of predictions: against the true values, or against another solve's."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.calibration import calibration_curve

from .._base.arrays import Floats, Name
from .._base.checks import check_count, require
from .._base.errors import DataError, SpecError, listed
from .._data.reading import read_table, read_vector, real_numbers
from .._outcomes.classes import read_labels
from .._studies.models import classes_of
from .._studies.solvers import Comparison
from ._canvas import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    PLAIN,
    Axes,
    add_diagonal,
    add_legend,
    add_summary,
    canvas,
)

_CURVE = "calibration"
_DOTS: dict[str, Any] = {"linestyle": "", "marker": "o", "markeredgewidth": 0, "markersize": 3}


def calibration(
    model: Any,
    X: Any,
    y: Any,
    *,
    label: Any = None,
    name: str | None = None,
    bins: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """How often a class occurs, against the probability that a model gives it.

    A curve steeper than the diagonal is too cautious, and a flatter one too sure. Draw several
    models on one `ax` to compare them.

    Args:
        model: A `Solution`, or a fitted classifier with `predict_proba`.
        X: Rows that the model was not fitted on, best from the target population.
        y: Their labels.
        label: The class. None means the last.
        name: The curve's name in the legend.
        bins: How many groups of equal size to sort the rows into.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.calibration(model, X_target, y_target)
    """
    bins = check_count("calibration", "bins", bins)
    label, predicted = class_probability(model, X, label)
    labels = read_labels(y, len(predicted))
    if not set(labels.classes.tolist()) & set(classes := classes_of(model)):
        raise DataError(
            f"y holds {listed(labels.classes)}, but the model's classes are {listed(classes)}. "
            "Code the labels as in fitting."
        )
    hits = (labels.classes == label)[labels.codes]
    observed, claimed = calibration_curve(hits, predicted, n_bins=bins, strategy="quantile")

    ax = canvas(ax, (4.6, 4.6))
    curves = [line for line in ax.lines if line.get_gid() == _CURVE]
    if not curves:
        add_diagonal(ax)
    colour = COLOURS[len(curves) % len(COLOURS)]
    name = type(model).__name__ if name is None else name
    curves += ax.plot(claimed, observed, "o-", color=colour, markersize=4, label=name, gid=_CURVE)
    ax.set_xlabel(f"predicted P(y = {label})", **PLAIN)
    ax.set_ylabel("observed share")
    add_legend(ax, curves, loc="upper left")
    return ax


def primal_dual(
    comparison: Comparison, X: Any, *, label: Any = None, ax: Axes | None = None
) -> Axes:
    """Each row's probability by the primal solve less that by the dual, against the latter.

    Args:
        comparison: The result of `problem.compare()`.
        X: The rows to predict for.
        label: The class. None means the last.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.primal_dual(problem.compare(), X_target)
    """
    require(comparison, Comparison, "comparison", "the result of problem.compare()")
    label, dual = class_probability(comparison.dual, X, label)
    _, primal = class_probability(comparison.primal, X, label)
    ax, largest = canvas(ax), np.abs(primal - dual).max()
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(dual, primal - dual, "o", color=BLUE, markersize=3.5, alpha=0.5, markeredgewidth=0)
    reach = 1.15 * max(largest, 1e-16)
    ax.set(xlim=(-0.02, 1.02), ylim=(-reach, reach), ylabel="by the primal, less by the dual")
    ax.yaxis.set_major_formatter("{x:.2g}")  # a shared power of ten would lie under the title
    ax.set_xlabel(f"P(y = {label}) by the dual", **PLAIN)
    add_summary(
        ax,
        f"Optima differ by {comparison.gap:.1e} nats,\n"
        f"these probabilities by at most {largest:.1e}",
    )
    return ax


def class_probability(model: Any, X: Any, label: Any) -> tuple[Any, Floats]:
    """The label, by default the last class, and its probability for each row."""
    classes = classes_of(model)
    label = classes[-1] if label is None else label
    if np.ndim(label) or label not in classes:
        raise SpecError(f"{label!r} is not a class of the model. Choose from {listed(classes)}.")
    return label, np.asarray(model.predict_proba(X))[:, classes.index(label)]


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
        model: A `Solution` for a number or a count, or a fitted `RobustRegressor`.
        X: The rows.
        y: Their true values. The title then gives the share that the intervals hold.
        column: A numeric column to draw them against. None means the predicted mean.
        level: The intervals' level.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.intervals(regressor, X_target, column="age")
    """
    if not hasattr(model, "predict_interval"):
        raise SpecError(
            f"This {type(model).__name__} gives no intervals. Pass a fitted RobustRegressor, or "
            "a Solution with a Gaussian outcome."
        )
    lower, upper = model.predict_interval(X, level).T
    across = mean = model.predict(X)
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
