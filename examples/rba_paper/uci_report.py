"""The UCI experiments' tables and pictures."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .methods import METHODS, REWEIGHTED, ROBUST
from .output import half_width, interval, print_table, save
from .uci import READINGS, STATED, Results

_COLOURS = ("#666666", "#D55E00", "#0072B2")


def print_results(results: Mapping[str, Results]) -> None:
    print("Mean target log loss in bits, with its 95% interval; then over all the tables' runs")
    rows = []
    for reading in READINGS:
        for method in METHODS:
            fits = [fit for r in results.values() for fit in r.fits.get((reading, method), [])]
            if fits:
                rows.append(
                    (
                        reading,
                        method,
                        *(interval(r.bits(reading, method)) for r in results.values()),
                        f"{max(fit.bits for fit in fits):.2f}",
                        # At theta = 0 the loss is 1 bit, give or take rounding.
                        str(sum(fit.bits > 1 + 1e-9 for fit in fits)),
                        str(sum(fit.separable for fit in fits)),
                        str(sum(not fit.certified for fit in fits)),
                    )
                )
    counts = ("worst run", "runs over 1 bit", "separable", "uncertified")
    print_table(("reading", "method", *results, *counts), rows)

    rows = [
        (f"tuned radius, {method}", *(f"{r.best_radii[method]:g}" for r in results.values()))
        for method in METHODS
    ]
    separable = (sum(fit.separable for fit in r.fits[STATED, ROBUST]) for r in results.values())
    rows.append(("separable robust runs, as stated", *map(str, separable)))
    rows.append(("one-class draws skipped", *(str(r.skipped) for r in results.values())))
    print_table(("", *results), rows)


def draw(results: Mapping[str, Results], path: Path) -> None:
    """A column for each reading: single runs above, and means below."""
    figure = Figure((12, 6.4), layout="constrained")
    shown = "car" if "car" in results else next(iter(results))
    for place, reading in enumerate(READINGS, start=1):
        above, below = (figure.add_subplot(2, 4, place + offset) for offset in (0, 4))
        _single_runs(above, results[shown], reading)
        above.set_title(textwrap.fill(f"{reading}: each run on {shown}", 30))
        _means(below, results, reading)
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    save(figure, path)


def _single_runs(ax: Axes, results: Results, reading: str) -> None:
    theirs, ours = results.bits(reading, REWEIGHTED), results.bits(reading, ROBUST)
    ends = np.array([0, 1.05 * max(theirs.max(), ours.max(), 1)])
    if reading == STATED:  # its losses span several orders of magnitude
        ends = np.array([min(theirs.min(), ours.min()) / 2, 2 * ends[1]])
        ax.set(xscale="log", yscale="log")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:g}")
    ax.plot(ends, ends, ":", color=_COLOURS[0], linewidth=1)
    ax.plot(theirs, ours, "o", color=_COLOURS[2], markersize=4, alpha=0.6, markeredgewidth=0)
    ax.set(xlim=ends, ylim=ends, xlabel=f"{REWEIGHTED} (bits)", ylabel=f"{ROBUST} (bits)")


def _means(ax: Axes, results: Mapping[str, Results], reading: str) -> None:
    places = np.arange(len(results))
    ax.axhline(1, color="black", linestyle=":", linewidth=1)
    for offset, method, colour in zip((-0.22, 0, 0.22), METHODS, _COLOURS, strict=True):
        runs = [r.bits(reading, method) for r in results.values()]
        means, errors = [bits.mean() for bits in runs], [half_width(bits) for bits in runs]
        ax.errorbar(places + offset, means, errors, fmt="o", ms=4, color=colour, label=method)
    ax.set_xticks(places, list(results), fontsize="small")
    ax.set(xlim=(-0.5, len(places) - 0.5), ylabel="mean log loss (bits)")
    if reading == STATED:
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
