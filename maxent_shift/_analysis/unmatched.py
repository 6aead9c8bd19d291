"""Parts of the target that no labelled row resembles, where an estimate can only guess."""

import math
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from .._base.arrays import Floats, Ints, Name, totals
from .._data.column import Categories
from .._data.encoder import blank_name, display_name
from .._data.table import Table
from .._data.units import ColumnUnits

_LEAST_SHARE = 0.02  # of the target
_LEAST_MISSED = 7  # source rows that such a share would have had, were there no shift
_LAST_ROWS = 10
_MOST_PAIRED, _MOST_PAIRED_CELLS = 30, 30  # columns, and the cells of each


class _Cells(NamedTuple):
    """One column's levels or bands, and the one that each source and target row is in."""

    names: list[str]
    ours: Ints
    theirs: Ints


def unmatched_part(source: Table, target: Table, weights: Floats) -> str | None:
    """Words for the largest such part that one column describes, or else two."""
    if source.is_sparse or target.is_sparse or source.n_rows < _LEAST_MISSED:
        return None
    columns, shares = [_cells(source, target, n) for n in source.names], weights / weights.sum()
    few = [each for each in columns if len(each.names) <= _MOST_PAIRED_CELLS][:_MOST_PAIRED]
    for candidates in ([(each,) for each in columns], list(combinations(few, 2))):
        least = max(_LEAST_SHARE, (_LEAST_MISSED + math.log1p(len(candidates))) / source.n_rows)
        if found := list(filter(None, (_unseen(each, shares, least) for each in candidates))):
            return max(found)[1]
    return None


def _unseen(columns: tuple[_Cells, ...], shares: Floats, least: float) -> tuple[float, str] | None:
    shape = [len(each.names) for each in columns]
    ours = np.ravel(np.ravel_multi_index([each.ours for each in columns], shape))
    theirs = np.ravel(np.ravel_multi_index([each.theirs for each in columns], shape))
    counts = np.bincount(ours, minlength=math.prod(shape))
    unseen = totals(theirs, shares * (counts[theirs] == 0))
    # By chance, about as many rows fall in empty cells as there are source rows alone in theirs.
    if unseen.sum() - 2 * (counts == 1).sum() / len(ours) < least:
        return None
    largest = [cell for cell in np.argsort(-unseen)[:4] if unseen[cell] > unseen.max() / 10]
    names = [
        " & ".join(
            each.names[i] for each, i in zip(columns, np.unravel_index(cell, shape), strict=True)
        )
        for cell in largest
    ]
    more = ", ..." * bool(unseen[largest].sum() < 0.9 * unseen.sum())
    return unseen.sum(), f"{', or '.join(names)}{more} ({unseen.sum():.0%})"


def _cells(source: Table, target: Table, name: Name) -> _Cells:
    """A number's bands are the source's quarters, and the two sides beyond its range."""
    ours, theirs, shown = source.column(name), target.column(name), display_name(name)
    if isinstance(ours, Categories) and isinstance(theirs, Categories):
        levels = sorted({*ours.present(), *theirs.present()})
        codes = [each.recoded(levels, missing=len(levels)) for each in (ours, theirs)]
        return _Cells([*(f"{shown}={level}" for level in levels), blank_name(name)], *codes)
    ours, theirs, text = np.asarray(ours), np.asarray(theirs), ColumnUnits(source, name).text
    values = np.unique(np.append(ours, theirs))
    if np.isnan(ours).all():
        return _Cells([shown, blank_name(name)], *(1 * np.isnan(c) for c in (ours, theirs)))
    if len(values := values[~np.isnan(values)]) <= _MOST_PAIRED_CELLS // 3:
        names, edges = [f"{shown}={text(value)}" for value in values], values[1:]
    else:
        edges = np.unique(np.nanquantile(ours, np.linspace(0, 1, 5), method="lower"))
        names = [f"{shown} from {text(a)} to {text(b)}" for a, b in pairwise(edges)] or [shown]
        names = [f"{shown} below {text(edges[0])}", *names, f"{shown} above {text(edges[-1])}"]
        edges = np.append(edges[:-1] if len(edges) > 1 else edges, np.nextafter(edges[-1], np.inf))
        edges[0] = edges[0] if _ends_abruptly(-ours, -theirs) else -np.inf
        edges[-1] = edges[-1] if _ends_abruptly(ours, theirs) else np.inf
    codes = [
        np.where(np.isnan(c), len(names), edges.searchsorted(c, "right")) for c in (ours, theirs)
    ]
    return _Cells([*names, blank_name(name)], *codes)


def _ends_abruptly(ours: Floats, theirs: Floats) -> bool:
    """Whether the source's top is a cut, and no thin tail that the weights allow for."""
    last = np.sort(ours[~np.isnan(ours)])[-_LAST_ROWS:]
    beyond = np.sum(theirs > last[-1])
    return bool(beyond > 2 * (np.sum(theirs > last[0]) - beyond))
