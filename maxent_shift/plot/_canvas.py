"""What all pictures share: axes, colours, and text that is never read as mathematics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._base.checks import require_package

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"  # only a name, since matplotlib is optional
# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREY, PALE = "#0072B2", "#D55E00", "#666666", "#D0D0D0"
COLOURS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def canvas(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    if ax is not None:
        return ax
    pyplot = require_package("matplotlib.pyplot", "maxent_shift.plot")
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def named_rows(ax: Axes | None, names: Sequence[str]) -> Axes:
    """Axes with one row for each name, from the top down."""
    ax = canvas(ax, (6.5, 1.8 + 0.26 * len(names)))
    ax.set_yticks(range(len(names)), list(names), **PLAIN)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.grid(axis="y", color="#EEEEEE")
    ax.set_axisbelow(True)
    return ax


def add_legend(ax: Axes, artists: Sequence[Any], *, below: bool = False, **options: Any) -> None:
    """A legend of the artists' labels. `below` puts it in one row under the x label."""
    if below:
        from matplotlib.transforms import ScaledTranslation

        drop = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
        options |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": drop}
        options |= {"ncols": len(artists), "frameon": False, "columnspacing": 1.2}
    # The labels are set afterwards, since matplotlib drops any that starts with an underscore.
    legend = ax.legend(artists, [""] * len(artists), fontsize="small", **options)
    for text, artist in zip(legend.get_texts(), artists, strict=True):
        text.update({"text": artist.get_label(), **PLAIN})


def add_summary(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium", **PLAIN)


def add_diagonal(ax: Axes) -> None:
    """The unit square, with the line on which two probabilities agree."""
    ax.plot([0, 1], [0, 1], color=PALE, linewidth=1, zorder=0)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
