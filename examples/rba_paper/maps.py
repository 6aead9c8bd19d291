"""The pictures of the Gaussian settings: Figures 1 to 4, 6 and 7, and the README's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from scipy import stats

import maxent_shift as ms
from maxent_shift.datasets import ShiftedSample, shifted_gaussians

from .methods import METHODS
from .output import save
from .synthetic import FRACTIONS, SETTINGS, fit, generalizing, part_way

_LIMITS = {"moved": ((-4, 5.5), (-4, 5.5)), "wider": ((-5.5, 5.5), (-5.5, 5.5))}
_NAMED_WEIGHTS = 3
_BROWN = "#B04A00"


@dataclass(frozen=True)
class Panel:
    title: str
    solution: ms.Solution
    generalization: object = None


def draw_all(out: Path) -> None:
    moved, another = (shifted_gaussians("moved", random_state=seed) for seed in (0, 1))
    wider = shifted_gaussians("wider")
    dial = [
        Panel(f"generalizing {fraction:.0%} of the way", solution, part_way(moved, fraction))
        for fraction, solution in zip(FRACTIONS, generalizing(moved), strict=True)
    ]
    figures = {
        1: _heaviest_rows(),
        2: _maps(wider, "wider", _compared(wider, 1)),
        3: _maps(moved, "moved", _compared(moved, 1, 2)),
        4: _maps(moved, "moved", dial),
        6: _maps(moved, "moved", _compared(moved, 4)),
        7: _maps(another, "moved", _compared(another, 1, 2)),
    }
    for number, figure in figures.items():
        save(figure, out / f"rba-figure-{number}.png")
    plain = [Panel(method.capitalize(), fit(method, moved, 1)) for method in METHODS]
    save(_maps(moved, "moved", plain), out / "hero.png", dpi=140)


def _compared(sample: ShiftedSample, *orders: int) -> list[Panel]:
    return [
        Panel(f"{m}, order {order}", fit(m, sample, order)) for order in orders for m in METHODS
    ]


def _maps(sample: ShiftedSample, setting: str, panels: Sequence[Panel]) -> Figure:
    n_rows = len(panels) // 3
    figure = Figure((10.5, 0.5 + 3.3 * n_rows), layout="constrained")
    axes = [figure.add_subplot(n_rows, 3, place + 1) for place in range(len(panels))]
    for ax, panel in zip(axes, panels, strict=True):
        ms.plot.probability_map(
            panel.solution,
            sample.X,
            sample.y,
            source=sample.weighting.source,
            target=sample.weighting.target,
            generalization=panel.generalization,
            limits=_LIMITS[setting],
            colorbar=False,
            legend=False,
            ax=ax,
        )
        ax.set(title=panel.title, xlabel="", ylabel="", xticks=[], yticks=[])
    shading = axes[0].images[0]
    figure.colorbar(shading, ax=axes, label="P(y = 1)", pad=0.015, aspect=20 * n_rows)
    _add_legend(figure, axes[0])
    return figure


def _heaviest_rows() -> Figure:
    figure = Figure((8, 4.3), layout="constrained")
    for place, setting in enumerate(SETTINGS, start=1):
        ax, sample = figure.add_subplot(1, 2, place), shifted_gaussians(setting)
        weights = sample.weighting.fit(sample.X).importance_weights_
        ax.scatter(
            sample.X[:, 0], sample.X[:, 1], s=30 * weights, color="#F9C9A0", label="weight, as area"
        )
        for label, marker in enumerate("o+"):
            x1, x2 = sample.X[sample.y == label].T
            ax.plot(x1, x2, f"k{marker}", fillstyle="none", ms=4.5, mew=0.7, label=f"y = {label}")
        _name_heaviest(ax, sample.X, weights)
        for role, line in (("source", "-"), ("target", "--")):
            density = getattr(sample.weighting, role)
            ax.add_patch(_oval(density.mean, density.cov, line))
            ax.plot([], [], f"k{line}", linewidth=1.2, label=role)
        across, up = _LIMITS[setting]
        ax.set(title=f"{setting} target", xlim=across, ylim=up, xticks=[], yticks=[])
    _add_legend(figure, figure.axes[0])
    return figure


def _name_heaviest(ax: Axes, X: np.ndarray, weights: np.ndarray) -> None:
    """Set each number further out from the source's centre than its row, clear of the others."""
    for row in np.argsort(-weights)[:_NAMED_WEIGHTS]:
        outward = X[row] * (1 + 1.4 / np.linalg.norm(X[row]))
        line = {"arrowstyle": "-", "color": _BROWN, "linewidth": 0.7}
        text, at = f"{weights[row]:.1f}", tuple(X[row])
        ax.annotate(
            text, at, tuple(outward), ha="center", va="center", color=_BROWN, arrowprops=line
        )


def _oval(mean: np.ndarray, covariance: np.ndarray, line: str) -> Ellipse:
    variances, directions = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(stats.chi2.ppf(0.95, 2) * variances)
    angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
    return Ellipse(tuple(mean), width, height, angle=angle, fill=False, ls=line, linewidth=1.2)


def _add_legend(figure: Figure, ax: Axes) -> None:
    handles, labels = ax.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
