"""A model's probabilities over a plane, with the rows and the populations drawn on top.

The model predicts on a grid over two columns. A population's outline is the contour of its density
that encloses 95% of it; given rows, that density is a kernel estimate.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from scipy.stats import gaussian_kde

from .._base.arrays import Floats, Name
from .._base.checks import check_flag
from .._base.errors import DataError, SpecError
from .._data.column import Categories, Column, as_floats, as_type
from .._data.native import cell_types
from .._data.reading import read_table
from .._data.schema import Schema
from .._data.table import Table
from .._outcomes.classes import read_labels
from .._samples.encoder import display_name
from ._canvas import PLAIN, Axes, add_legend, canvas
from ._predictions import class_probability

_CELLS_A_SIDE = 361
_OUTLINE_STRIDE = 4  # an outline is smooth, so it needs fewer cells
_MARGIN = 0.08
_MOST_POINTS = 2000
_SHADES = ("#3F8FC5", "#A9D0E8", "#FFFFFF", "#F9C9A0", "#E8803A")  # black lines show on them all
_LINES: dict[str, Any] = {"source": "solid", "target": "dashed", "generalization": "dashdot"}
_INK = "#1A1A1A"
_OUTSIDE = 0.05  # the share of a population beyond its outline
_DRAWN_ROWS = 20_000  # from a density, to find that contour
_KERNELS = 500  # rows in a kernel estimate
_Height = Callable[[Floats], Floats]


def probability_map(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    source: Any = None,
    target: Any = None,
    generalization: Any = None,
    label: Any = None,
    columns: Sequence[Name] | None = None,
    limits: Sequence[Sequence[float]] | None = None,
    colorbar: bool = True,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """One class's probability over two columns, with outlines that hold 95% of each population.

    Args:
        model: A `Solution`, or a fitted classifier with `predict_proba`.
        X: Rows as the model takes them. At most 2,000 are drawn.
        y: Their labels, which choose the markers.
        source: A population to outline with a solid line: rows, or a density over the two
            columns with `logpdf` and `rvs`.
        target: The same, dashed.
        generalization: The same, dash-dotted.
        label: The class. None means the last.
        columns: The two numeric columns, if there are more. The others are held at their median
            or commonest category in `X`.
        limits: `((left, right), (bottom, top))`. None shows the rows and the outlines.
        colorbar: Add the scale of probabilities.
        legend: Name the markers and outlines.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> plane = ms.datasets.shifted_gaussians()
        >>> fitted = spec.compile(plane.X, plane.y, X_target=plane.X_target).solve()
        >>> ax = ms.plot.probability_map(fitted, plane.X, plane.y, target=plane.X_target)
    """
    table = read_table(X, "X")
    names = table.resolve(columns, "probability_map")
    if len(names) != 2 or names[0] == names[1]:
        raise SpecError(
            "probability_map draws two different columns. Name them with columns=(across, up)."
        )
    points, schema = table.select(names).numbers(), Schema.of(table)
    groups = _groups(y, table.n_rows)
    outlines = {
        role: _outline(population, role, schema.select(names), schema)
        for role, population in zip(_LINES, (source, target, generalization), strict=True)
        if population is not None
    }
    ends = _limits(limits, np.vstack([points, *(inside for _, inside in outlines.values())]))
    across, up = np.meshgrid(*(np.linspace(low, high, _CELLS_A_SIDE) for low, high in ends))
    grid = np.column_stack([across.ravel(), up.ravel()])
    label, proba = class_probability(model, _rows_at(grid, names, table), label)

    ax = canvas(ax, (5.8, 5.0))
    from matplotlib.colors import LinearSegmentedColormap

    shades = LinearSegmentedColormap.from_list("probability", _SHADES)
    half_cell = np.diff(ends) / (2 * _CELLS_A_SIDE - 2)
    look: dict[str, Any] = {"aspect": "auto", "interpolation": "bilinear", "origin": "lower"}
    extent: Any = tuple((ends + half_cell * [-1, 1]).ravel())
    image = ax.imshow(proba.reshape(up.shape), shades, vmin=0, vmax=1, extent=extent, **look)
    markers = _draw_rows(ax, points, groups)
    named = [] if y is None else markers
    coarse = np.dstack([across, up])[::_OUTLINE_STRIDE, ::_OUTLINE_STRIDE]
    for role, (height, _) in outlines.items():
        named += _draw_outline(ax, height(coarse.reshape(-1, 2)), coarse, role)
    ax.set(xlim=ends[0], ylim=ends[1])
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=True):
        axis.set_label_text(display_name(name), **PLAIN)
    if check_flag("probability_map", "colorbar", colorbar):
        beside = ax.inset_axes((1.03, 0, 0.04, 1))  # so that it stays with the map in any layout
        ax.figure.colorbar(image, beside).set_label(f"P(y = {label})", **PLAIN)
    if check_flag("probability_map", "legend", legend) and named:
        add_legend(ax, named, below=True)
    return ax


def _groups(y: Any, n_rows: int) -> dict[str | None, np.ndarray]:
    """The rows to draw, by class."""
    shown = np.random.default_rng(0).permutation(n_rows)[:_MOST_POINTS]
    if y is None:
        return {None: shown}
    labels = read_labels(y, n_rows)
    return {f"y = {c}": shown[labels.codes[shown] == k] for k, c in enumerate(labels.classes)}


def _draw_rows(ax: Axes, points: Floats, groups: dict[str | None, np.ndarray]) -> list[Any]:
    size, stroke = (4.5, 0.7) if len(points) <= 300 else (3.0, 0.35)
    style: dict[str, Any] = {"color": _INK, "fillstyle": "none", "markeredgewidth": stroke}
    return [
        ax.plot(*points[rows].T, marker, markersize=size, label=name, **style)[0]
        for (name, rows), marker in zip(groups.items(), cycle("o+^xsDv*"), strict=False)
    ]


def _draw_outline(ax: Axes, heights: Floats, grid: Floats, role: str) -> list[Any]:
    across, up, line = grid[..., 0], grid[..., 1], _LINES[role]
    heights = heights.reshape(up.shape)
    ax.contour(across, up, heights, [0], colors=_INK, linestyles=line, linewidths=1.2)
    return ax.plot([], [], color=_INK, linestyle=line, linewidth=1.2, label=role)  # for legends


def _limits(limits: Any, points: Floats) -> Floats:
    if limits is None:
        if np.isnan(points).all(axis=0).any():
            raise DataError("A column of the map has only missing cells. Choose other columns=.")
        low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
        margin = np.where(high > low, _MARGIN * (high - low), 1.0)
        return np.column_stack([low - margin, high + margin])
    try:
        ends = np.array(limits, dtype=np.float64)
    except (TypeError, ValueError):
        ends = np.empty(0)
    if ends.shape != (2, 2) or not np.isfinite(ends).all() or (ends[:, 0] >= ends[:, 1]).any():
        raise SpecError(f"limits must be ((left, right), (bottom, top)), rising, not {limits!r}.")
    return ends


def _rows_at(grid: Floats, names: Sequence[Name], table: Table) -> Any:
    """Rows of the user's own type at the grid's points, typical in every other column."""
    cells = {name: _typical(column, len(grid)) for name, column in table.items()}
    types = cell_types(table.native, table.positions(names))
    for name, dtype, axis in zip(names, types, grid.T, strict=True):
        # A column of integers becomes floats, since the grid has points between them.
        cells[name] = axis if dtype.kind in "biu" else as_floats(as_type(axis, dtype))
    return table.with_columns(cells, rounded=False).native


def _typical(column: Column, size: int) -> Column:
    if isinstance(column, Categories):
        present = column.codes[column.codes >= 0]
        commonest = np.bincount(present).argmax() if len(present) else -1
        return replace(column, codes=np.full(size, commonest))
    present_numbers = column[~np.isnan(column)]
    # The lower median is a value that occurs, which matters for codes and indicators.
    middle = np.quantile(present_numbers, 0.5, method="lower") if len(present_numbers) else np.nan
    return np.full(size, middle)


def _outline(population: Any, role: str, plane: Schema, whole: Schema) -> tuple[_Height, Floats]:
    """A function that is positive on the densest 95% of a population, and points of that region."""
    if hasattr(population, "logpdf"):
        density, points = _from_density(population, role)
    else:
        # An array has no names, so its width says whether it holds every column.
        has_all = np.shape(population)[1:] == (len(whole.names),)
        table = (whole if has_all else plane).read(population, role)
        density, points = _from_rows(table.select(plane.names).numbers(), role)
    level = np.quantile(heights := density(points), _OUTSIDE)
    return (lambda at: density(at) - level), points[heights >= level]


def _from_density(density: Any, role: str) -> tuple[_Height, Floats]:
    points = density.rvs(size=_DRAWN_ROWS, random_state=0) if hasattr(density, "rvs") else []
    if np.shape(points) != (_DRAWN_ROWS, 2):
        raise SpecError(
            f"To be outlined, the {role} density needs an rvs method that draws the map's two "
            "columns. Pass rows of that population instead."
        )
    return density.logpdf, np.asarray(points)


def _from_rows(points: Floats, role: str) -> tuple[_Height, Floats]:
    points = points[~np.isnan(points).any(axis=1)]
    points = np.random.default_rng(0).permutation(points)[: 4 * _KERNELS]
    try:
        # Wider than Scott's rule, which leaves islands around single rows of the tail.
        estimate = gaussian_kde(points[:_KERNELS].T, lambda kde: 1.5 * kde.scotts_factor())
    except (ValueError, np.linalg.LinAlgError) as error:
        raise DataError(
            f"The {role} rows are too few, or lie on one line, so they have no outline. "
            f"Leave {role}= out."
        ) from error
    return (lambda at: estimate(at.T)), points
