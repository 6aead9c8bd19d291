"""Which new rows are like those that a model was fitted on.

A density ratio only compares the two samples, so it cannot flag a row that lies far outside both.
A `Scope` keeps each numeric column's range for that, with some room on either side.
"""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from .._base.arrays import Bools, Floats, Name
from .._base.records import record
from .._data.column import without_gaps
from .._data.identifiers import unseen_levels
from .._data.table import Table, some_rows, widest

_MARGIN = 0.5  # of a column's range, on either side
_MOST_WILD = 0.01  # of the rows
_LEAST_STORED = 20  # fewer cells of a sparse column say nothing of its range


@record("scope")
class Scope:
    columns: tuple[Name, ...]  # the numeric ones that vary
    lower: Floats
    upper: Floats
    most_blank: int  # cells of a row

    @classmethod
    def of(cls, tables: Sequence[Table], ranged: Sequence[Name]) -> Self:
        """The source comes first. Only the `ranged` columns can put a row outside."""
        tables, names = [some_rows(table) for table in tables], tables[0].names
        numeric = [name for name in ranged if not tables[0].is_categorical(name)]
        lower, upper = _ranges(tables, numeric)
        varies = np.flatnonzero(lower < upper)
        lower, upper, margin = lower[varies], upper[varies], _MARGIN * (upper - lower)[varies]
        blank = max(
            len(names) // 2, 0 if tables[0].complete else int(np.median(_blanks(tables[0])))
        )
        return cls(tuple(numeric[i] for i in varies), lower - margin, upper + margin, blank)

    def faults(
        self, table: Table, levels: Iterable[tuple[Name, Sequence[str]]]
    ) -> dict[str, Bools]:
        """Each reason that puts some rows out of scope, and those rows."""
        found = {"mostly blank": _blanks(table) > self.most_blank}
        for name, known in levels:
            column = table.categories(name)
            new = column.recoded(unseen_levels(column.levels, known))
            found[f"a new category in {name!r}"] = new >= 0
        for name, far in self.far_cells(table).items():
            found[f"{name!r} far outside both samples"] = far
        return {reason: rows for reason, rows in found.items() if rows.any()}

    def far_cells(self, table: Table, beyond: float = 0) -> dict[Name, Bools]:
        """For each column that has some, the rows outside its range by this share of it."""
        margin = beyond * (self.upper - self.lower)
        lower, upper = self.lower - margin, self.upper + margin
        found, (least, most) = {}, table.extremes[:, table.positions(self.columns)]
        for index in np.flatnonzero((least < lower) | (most > upper)):
            values = np.asarray(table.column(name := self.columns[index]))
            found[name] = (values < lower[index]) | (values > upper[index])
        return found


def _blanks(table: Table) -> np.ndarray:
    return np.zeros(table.n_rows) if table.complete else table.gaps().sum(axis=1)


def _ranges(tables: Sequence[Table], names: Sequence[Name]) -> Floats:
    """Each column's least and greatest value, but for a few wild ones."""
    lower, upper = ends = widest([table.extremes[:, table.positions(names)] for table in tables])
    if any(table.is_sparse for table in tables):
        parts = [
            t.select(names).matrix if t.is_sparse else t.select(names).numbers() for t in tables
        ]
        stored = sum((part != 0).sum(axis=0) for part in parts)
        return np.array([lower, np.where(stored < _LEAST_STORED, lower, upper)])
    few = max(int(_MOST_WILD * sum(table.n_rows for table in tables)), 1)
    # Only a column with few cells on one side of its middle can have wild ones, and needs sorting.
    head = np.vstack([t.take(slice(10 * few + 100)).select(names).numbers() for t in tables])
    below, above = (head < ends.mean(axis=0)).sum(axis=0), (head > ends.mean(axis=0)).sum(axis=0)
    for index in np.flatnonzero((np.minimum(below, above) <= few) & (lower < upper)).tolist():
        cells = np.hstack([np.asarray(table.column(names[index])) for table in tables])
        values = np.sort(without_gaps(cells))
        if len(values) > 10 * few:
            ends[:, index] = -_tame_end(-values[::-1], few), _tame_end(values, few)
    return ends


def _tame_end(ordered: Floats, few: int) -> float:
    """The greatest value, leaving out any of the top `few` that lie beyond a wide gap.

    A gap is wide if it exceeds the range of the values below it.
    """
    top = ordered[-few - 1 :]
    spans = top[:-1] - ordered[few]
    wild = (np.diff(top) > spans) & (spans > 0)
    return float(top[np.append(wild, True).argmax()])
