"""Predicted probabilities against observed shares."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sklearn.calibration import calibration_curve

from .._base.checks import check_count
from .._base.errors import DataError, listed
from .._outcomes.labels import read_labels
from ._canvas import COLOURS, PLAIN, add_diagonal, add_legend, canvas
from ._classifier import class_probability, classes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE = "calibration"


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
