"""Pictures of a fitted weighting: its weights, the samples' overlap, and the columns' balance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_count, require
from .._base.errors import SpecError
from .._data.weights import read_survey_weights, read_target_weights
from .._weighting.base import BaseWeighting
from .._weighting.diagnostics import Balance
from ._canvas import BLUE, GREY, ORANGE, PALE, Axes, add_legend, add_summary, canvas, named_rows

_BINS = 40
_WIDEST_RATIO = 1e8


def weights(weighting: BaseWeighting, *, ax: Axes | None = None) -> Axes:
    """The source rows' importance weights, and how much of the total each size of weight holds.

    Where the two histograms lie apart, a few rows carry most of the weight.

    Args:
        weighting: A fitted weighting, such as `problem.weighting`.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.weights(problem.weighting)
    """
    values, diagnostics = _fitted(weighting).importance_weights_, weighting.diagnostics_
    samples = {"share of the rows": values, "share of the weight": values}
    ax = _histograms(ax, samples, (None, values))
    ax.set(xlabel="importance weight, target over source", ylabel="share")
    add_summary(
        ax,
        f"Effective sample size {diagnostics.effective_sample_size:,.1f} of "
        f"{diagnostics.sample_size:,.0f}; {diagnostics.clipped_share:.0%} clipped",
    )
    return ax


def overlap(
    weighting: BaseWeighting,
    X: Any,
    *,
    X_target: Any,
    design_weight: Any = None,
    target_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The density ratio on source and on target rows, before tempering and clipping.

    Target rows to the left of all the source rows have no labelled rows like them. Ratios beyond
    1e-8 and 1e8 are counted at those ends.

    Args:
        weighting: A fitted weighting, such as `problem.weighting`.
        X: The source rows.
        X_target: The target rows.
        design_weight: Survey weights of the source rows.
        target_weight: The same for the target rows.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.overlap(problem.weighting, X, X_target=X_target)
    """
    logs = [_fitted(weighting).raw_log_source_over_target(rows) for rows in (X, X_target)]
    masses = [design_weight, read_target_weights(target_weight, len(logs[1]))]
    if design_weight is not None:
        masses[0] = read_survey_weights(design_weight, np.ones(len(logs[0])), "design_weight")
    with np.errstate(over="ignore"):
        ratios = {"source rows": np.exp(logs[0]), "target rows": np.exp(logs[1])}
        ax = _histograms(ax, ratios, masses)
    ax.set(xlabel="density ratio, source over target", ylabel="share of the sample")
    if (shared := weighting.diagnostics_.overlap) is not None:
        add_summary(ax, f"Overlap of the fitted samples: {shared:.0%}")
    return ax


def balance(balance: Balance, *, max_shown: int = 20, ax: Axes | None = None) -> Axes:
    """Each column's standardised mean difference, before and after weighting.

    Args:
        balance: The result of `weighting.balance(X, X_target=X_target)`.
        max_shown: Show this many columns, those furthest from balance before or after.
        ax: Where to draw. None makes a new figure.

    Examples:
        >>> ax = ms.plot.balance(problem.weighting.balance(X, X_target=X_target))
    """
    require(balance, Balance, "balance", "the result of weighting.balance(X, X_target=...)")
    worst = np.maximum(np.abs(balance.before), np.abs(balance.after))
    shown = np.argsort(-worst, kind="stable")[: check_count("balance", "max_shown", max_shown)]
    before, after, rows = balance.before[shown], balance.after[shown], np.arange(len(shown))
    ax = named_rows(ax, [balance.columns[i] for i in shown])
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(rows, before, after, color=PALE, linewidth=2)
    named = ax.plot(before, rows, "o", color=ORANGE, mfc="white", label="before weighting")
    named += ax.plot(after, rows, "o", color=BLUE, markersize=5, label="after weighting")
    ax.set_xlabel("standardised mean difference, source minus target")
    if len(shown) < len(worst):
        add_summary(ax, f"The {len(shown)} least balanced of {len(worst):,} columns")
    add_legend(ax, named, below=True)
    return ax


def _fitted(weighting: Any) -> BaseWeighting:
    require(weighting, BaseWeighting, "weighting", "a fitted scheme, such as problem.weighting")
    if not hasattr(weighting, "importance_weights_"):
        raise SpecError(
            f"This {type(weighting).__name__} is not fitted. Call its fit, or pass "
            "problem.weighting: compiling fits a copy."
        )
    return weighting


def _histograms(ax: Axes | None, samples: dict[str, Floats], masses: Any) -> Axes:
    """Two named samples' shares, held within what a logarithmic axis can show."""
    held = [np.clip(sample, 1 / _WIDEST_RATIO, _WIDEST_RATIO) for sample in samples.values()]
    low, high = min(each.min() for each in held), max(each.max() for each in held)
    # At least a factor of 4, so that equal weights still get a bar of some width.
    spare = max(math.sqrt(4 * low / high), 1.001)
    edges = np.geomspace(low / spare, high * spare, _BINS + 2)
    ax, named = canvas(ax), []
    for name, values, mass, colour in zip(samples, held, masses, (BLUE, ORANGE), strict=True):
        totals, _ = np.histogram(values, edges, weights=mass)
        look: dict[str, Any] = {"facecolor": (colour, 0.35), "edgecolor": colour, "linewidth": 1}
        named.append(ax.stairs(totals / totals.sum(), edges, fill=True, label=name, **look))
    ax.set_xscale("log")
    add_legend(ax, named, below=True)
    return ax
