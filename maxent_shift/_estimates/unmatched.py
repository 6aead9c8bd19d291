"""Parts of the target that no labelled row resembles, where an estimate can only guess.

Each column is cut into cells: its levels, or bands of its numbers. A cell, or a combination of two
or three, is reported if it has no source row and more of the target than chance would leave there.
"""

import math
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from .._base.arrays import Bools, Floats, Ints, Name, totals
from .._data.column import Categories, without_gaps
from .._data.table import Table
from .._samples.encoder import blank_name, display_name
from .._samples.margins import ColumnUnits

_LEAST_SHARE = 0.02  # of the target
_SURPRISE = 7  # in nats: a chance of 1 in 1,000
_NEXT_ROWS = 10
_MOST_IN_THREES = 8  # columns
_MOST_PAIRED, _MOST_PAIRED_CELLS = 30, 30  # columns, and the cells of each


class _Cells(NamedTuple):
    """One column's levels or bands, and the one that each source and target row is in."""

    names: list[str]
    ours: Ints
    theirs: Ints


def unmatched_part(
    source: Table, target: Table, weights: Floats, ours: Ints, theirs: Ints
) -> str | None:
    """Words for the largest such part that one column describes, or else two or three.

    `ours` and `theirs` are the rows' clusters, since chance acts on whole clusters.
    """
    if not source.n_rows:
        return "all of it"
    if source.is_sparse or target.is_sparse or source.n_rows < 5:
        return None
    n_ours, n_theirs, shares = len(np.unique(ours)), len(np.unique(theirs)), weights / weights.sum()
    columns = [_cells(source, target, name, n_ours, n_theirs) for name in source.names]
    few = [each for each in columns if len(each.names) <= _MOST_PAIRED_CELLS][:_MOST_PAIRED]
    for size, some in ((1, columns), (2, few), (3, few[:_MOST_IN_THREES])):
        candidates = list(combinations(some, size))
        count = _beyond_chance(len(candidates) * 4 ** (size - 1), n_ours, n_theirs)
        least = max(_LEAST_SHARE, count / n_theirs)
        if found := list(filter(None, (_unseen(c, shares, least, ours) for c in candidates))):
            return max(found)[1]
    return None


def has_unseen_cell(source: Table, target: Table, ours: Ints, theirs: Ints) -> Bools:
    """The target rows with a level that the source lacks, or a number in a hole of its range."""
    found, counts = np.zeros(target.n_rows, bool), (len(np.unique(ours)), len(np.unique(theirs)))
    for name in () if source.is_sparse or target.is_sparse else source.names:
        cells = _cells(source, target, name, *counts)
        found |= ~np.isin(cells.theirs, cells.ours)
    return found


def _beyond_chance(n_tries: float, n_ours: float, n_theirs: float) -> float:
    """How many target rows without one of the source's would hardly ever occur with no shift."""
    return max((_SURPRISE + math.log1p(n_tries)) / math.log1p(n_ours / n_theirs), 3)


def _unseen(
    columns: tuple[_Cells, ...], shares: Floats, least: float, clusters: Ints
) -> tuple[float, str] | None:
    """The target's share in combinations that the source lacks, and words for the largest."""
    shape = [len(each.names) for each in columns]
    ours = np.ravel(np.ravel_multi_index([each.ours for each in columns], shape))
    theirs = np.ravel(np.ravel_multi_index([each.theirs for each in columns], shape))
    counts = np.bincount(ours, minlength=math.prod(shape))
    expected = shares * (counts[theirs] == 0)
    unseen = totals(theirs, expected)
    if unseen.sum() < least:
        return None
    # A combination of levels that are each scarce in the source is empty by chance more often.
    for each in columns if len(columns) > 1 else ():
        scarcity = np.bincount(each.ours, minlength=len(each.names))[each.theirs] / len(ours)
        expected *= np.minimum(scarcity / totals(each.theirs, shares)[each.theirs], 1)
    # By chance, about as many rows fall in empty cells as lie in cells of one source cluster.
    member = np.zeros(len(counts), np.intp)
    member[ours] = clusters
    is_shared = np.isin(ours, ours[member[ours] != clusters])
    if expected.sum() - 2 * np.mean(~is_shared) < least:
        return None
    largest = [cell for cell in np.argsort(-unseen)[:4] if unseen[cell] > unseen.max() / 10]
    names = [
        " & ".join(
            each.names[i] for each, i in zip(columns, np.unravel_index(cell, shape), strict=True)
        )
        for cell in largest
    ]
    more = ", ..." if unseen[largest].sum() < 0.9 * unseen.sum() else ""
    return unseen.sum(), f"{', or '.join(names)}{more} ({unseen.sum():.0%})"


def _cells(source: Table, target: Table, name: Name, n_ours: int, n_theirs: int) -> _Cells:
    """A number's bands are the source's quarters, and the holes in its range or beyond it."""
    ours, theirs, shown = source.column(name), target.column(name), display_name(name)
    if isinstance(ours, Categories) and isinstance(theirs, Categories):
        levels = sorted({*ours.present(), *theirs.present()})
        codes = [each.recoded(levels, missing=len(levels)) for each in (ours, theirs)]
        return _Cells([*(f"{shown}={level}" for level in levels), blank_name(name)], *codes)
    ours, theirs, text = np.asarray(ours), np.asarray(theirs), ColumnUnits(source, name).text
    values, holes = np.unique(without_gaps(np.append(ours, theirs))), []
    if len(values) <= _MOST_PAIRED_CELLS // 3 or not len(without_gaps(ours)):
        names, edges = [f"{shown}={text(value)}" for value in values], values[1:]
    else:
        ends = np.nanquantile(ours, np.linspace(0, 1, 5), method="lower")
        names, edges = (
            [f"{shown} from {text(a)} to {text(b)}" for a, b in pairwise(ends)],
            ends[1:-1],
        )
        known = np.sort(without_gaps(ours)), np.sort(without_gaps(theirs))
        holes = _holes(*known, len(ours) / n_ours, len(theirs) / n_theirs)
    codes = [
        np.where(np.isnan(c), len(names), edges.searchsorted(c, "right")) for c in (ours, theirs)
    ]
    names.append(blank_name(name))
    for low, high in holes:
        codes[1][(low < theirs) & (theirs < high)] = len(names)
        sides = [
            f"{word} {text(end)}"
            for word, end in (("above", low), ("below", high))
            if np.isfinite(end)
        ]
        names.append(f"{shown} {' and '.join(sides)}")
    return _Cells(names, *codes)


def _holes(
    ours: Floats, theirs: Floats, our_size: float, their_size: float
) -> list[tuple[float, float]]:
    """The stretches between sorted source cells that hold far more of the target than those nearby.

    So a thin tail, which the weights allow for, is no hole. The sizes are each sample's rows to a
    cluster, which may all be alike and so count as one.
    """
    ends: Floats = np.r_[-np.inf, ours, np.inf]
    below, through = theirs.searchsorted(ends), theirs.searchsorted(ends, "right")
    inside = np.maximum(below[1:] - through[:-1], 0)
    # Each source row stands for its part of the target rows that tie with it, and for those above.
    ties = (through - below)[:-1] / np.append(
        1, ours.searchsorted(ours, "right") - ours.searchsorted(ours)
    )
    running, places = np.append(0, np.cumsum(inside + ties)), np.arange(len(inside))
    reach = round(_NEXT_ROWS * our_size)
    first, last = (places - reach).clip(0), (places + reach + 1).clip(max=len(inside))
    nearby = (running[last] - running[first] - inside) / (last - first - 1)
    n_ours, n_theirs = len(ours) / our_size, max(len(theirs), 1) / their_size
    least = their_size * _beyond_chance(n_ours, n_ours, n_theirs)
    found = np.flatnonzero((inside > 2 * reach * nearby) & (inside > least))
    return list(zip(ends[found], ends[found + 1], strict=True))
