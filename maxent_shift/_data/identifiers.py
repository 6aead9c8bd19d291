"""Columns and levels that name a person or a sample, and so say nothing that carries over.

A model would learn them by heart, a ratio would find no overlap, and a file would give them away.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints, Name
from .column import Tally
from .native import cell_types
from .table import Table

OTHER_LEVELS = "(rare levels)"  # among a column's known levels, it says that there were more

_NEARLY_ALL = 0.9
_LEAST_JUDGED = 10  # rows of a sample, or identifiers among them
_FEW_VALUES = 5  # of a number that may stand for a wave or a site
_LEAST_SERIALS = 100  # more than there are ages
_IDENTIFIER_NAME = re.compile(
    r"(^|[\W_])(?i:id|no|nr|code|key|mrn|patient|person|subject|customer|user)$|[a-z](Id|ID)$"
)
_MANY_LEVELS = 20
_LEAST_ROWS, _LEAST_ROWS_AMONG_MANY = 3, 10  # of a level that is not rare
IDENTIFIER, _NEW = "looks like an identifier", "has nearly only new values in X_target"


def naming_text(tables: Sequence[Table]) -> dict[Name, str]:
    """The text columns that only name rows or samples, each with why. The source comes first."""
    text = filter(tables[0].is_categorical, tables[0].names)
    found = {name: _text_fault(*(table.tally(name) for table in tables)) for name in text}
    return {name: fault for name, fault in found.items() if fault}


def is_identifier(tally: Tally) -> bool:
    """Whether nearly every row has a value of its own."""
    return len(tally.rows) >= _LEAST_JUDGED and len(tally.rows) > _NEARLY_ALL * tally.rows.sum()


def _text_fault(source: Tally, target: Tally | None = None) -> str:
    if is_identifier(source):
        return IDENTIFIER
    if target is None or not len(source.rows) or target.rows.sum() < _LEAST_JUDGED:
        return ""
    is_new = target.column.recoded(source.column.present()) < 0
    if np.average(is_new, weights=target.rows) < _NEARLY_ALL:
        return ""
    return IDENTIFIER if len(source.rows) >= _LEAST_JUDGED else _NEW


def naming_numbers(source: Table, target: Table) -> dict[Name, str]:
    """The same for numbers. Those of a measurement are all new too, so a code must look it."""
    if source.is_sparse or target.is_sparse or min(source.n_rows, target.n_rows) < _LEAST_JUDGED:
        return {}
    names = [name for name in source.names if not source.is_categorical(name)]
    ours, theirs = (_spaced(t, n).select(names).numbers() for t, n in ((source, 500), (target, 20)))
    # A few rows rule out nearly every column, so that large tables are not sorted.
    suspect = ~(ours % 1 > 0).any(axis=0) | ~(np.fmax.reduce(ours) > np.fmin.reduce(ours))
    suspect |= np.fmin.reduce(theirs) > np.fmax.reduce(ours)
    suspect |= np.fmin.reduce(theirs) == np.fmax.reduce(theirs)
    found = {
        names[i]: _number_fault(names[i], source, target)
        for i in np.flatnonzero(suspect).tolist()
        if np.isin(theirs[:, i], ours[:, i]).mean() < 0.5
    }
    return {name: fault for name, fault in found.items() if fault}


def _spaced(table: Table, count: int) -> Table:
    return table.take(np.linspace(0, table.n_rows - 1, min(count, table.n_rows)).astype(np.intp))


def _number_fault(name: Name, source: Table, target: Table) -> str:
    ours, theirs = (_known(np.asarray(table.column(name))) for table in (source, target))
    if not (len(ours) and len(theirs)):
        return ""
    if max(np.isin(ours, theirs).mean(), np.isin(theirs, ours).mean()) > 1 - _NEARLY_ALL:
        return ""
    distinct = np.unique(ours), np.unique(theirs)
    if max(map(len, distinct)) <= min(_FEW_VALUES, len(ours) / _LEAST_JUDGED):
        return _NEW
    if len(theirs) >= _LEAST_JUDGED and np.ptp(theirs) == 0:  # this year, or 0 for not measured
        return "" if ours.min() < theirs[0] < ours.max() else _NEW
    if cell_types(source.native, source.positions([name]))[0].kind == "M":
        return _NEW if np.mean(theirs > ours.max()) >= _NEARLY_ALL else ""
    steps = np.diff(np.union1d(*distinct))
    is_serial = len(distinct[0]) >= _LEAST_SERIALS and np.mean(steps == 1) >= _NEARLY_ALL
    is_named = _IDENTIFIER_NAME.search(str(name)) and not (steps % 1).any()
    return IDENTIFIER if is_serial or is_named else ""


def _known(cells: Floats) -> Floats:
    return cells[~np.isnan(cells)]


def common_levels(tally: Tally, usual: Collection[str] = ()) -> set[str]:
    """The levels of so many rows that none is one person's. Among many levels, that takes more.

    Among few, two rows will do for one that is `usual` in another sample.
    """
    least: Any = _LEAST_ROWS - (tally.column.recoded(list(usual)) >= 0)
    least = least if len(tally.rows) <= _MANY_LEVELS else _LEAST_ROWS_AMONG_MANY
    is_common = np.maximum(tally.rows, tally.weights) >= least - 1e-9
    # Where most rows are in rare levels, the few others are only the busiest people.
    if 2 * tally.rows[is_common].sum() < tally.rows.sum() and len(tally.rows) > _MANY_LEVELS:
        return set()
    return set(tally.column[is_common].present())


def levels_of_one_group(table: Table, name: Name, groups: Ints | None) -> set[str]:
    """The levels that occur in a single group, if groups are so many as to be people."""
    if groups is None or groups.max() < _LEAST_JUDGED:
        return set()
    column = table.categories(name)
    codes = np.unique(column.codes * (groups.max() + 1) + groups) // (groups.max() + 1)
    alone = np.flatnonzero(np.bincount(codes + 1)[1:] == 1)
    return {column.levels[code] for code in alone}
