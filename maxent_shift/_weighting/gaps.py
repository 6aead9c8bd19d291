"""Missing cells are filled, and the filling must pass neither for a shift nor for balance."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from .._base.arrays import Bools, Floats, Name
from .._data.column import Categories, is_gap
from .._data.samples import Samples
from .._data.table import Table

_PROBED_ROWS = 100


def compared_columns(samples: Samples) -> list[Name]:
    """The columns that have cells in both samples."""
    tables = [table for table, _ in samples.parts]
    empty = {name for t in tables for name, n in t.missing_cells().items() if n == t.total_rows}
    return [name for name in samples.source.names if name not in empty]


def emptied(table: Table, names: Collection[Name]) -> Table:
    """The table with every cell of some columns missing. A user's function sees no change."""
    columns, size = dict(table.items()), table.n_rows
    for name in names:
        if isinstance(column := columns[name], Categories):
            columns[name] = replace(column, codes=np.full(size, -1))
        else:
            columns[name] = np.full(size, np.nan)
    return Table(table.names, size, lambda: table.native, columns=columns)


def observed_values(function: Callable[[Table], Floats], table: Table, values: Floats) -> Bools:
    """Which of a function's values on the table owe nothing to a filled cell."""
    # A value that depends on a column moves when that is emptied, above all at its extremes.
    spaced = np.arange(0, table.n_rows, -(-table.n_rows // _PROBED_ROWS))
    probe = table.take(np.unique([*spaced, *values.argmin(axis=0), *values.argmax(axis=0)]))
    whole, observed = function(emptied(probe, ())), np.ones(values.shape, dtype=bool)
    for name in table.missing_cells():
        depends = (function(emptied(probe, [name])) != whole).any(axis=0)
        observed[np.ix_(is_gap(table.column(name)), depends)] = False
    return observed
