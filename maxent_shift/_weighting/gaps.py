"""A column that is empty in one sample must not pass for a shift."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from .._base.arrays import Name
from .._data.column import Categories
from .._data.samples import Samples
from .._data.table import Table


def empty_columns(samples: Samples) -> set[Name]:
    """Those that have no cell in one of the samples."""
    tables = [table for table, _ in samples.parts]
    return {name for t in tables for name, n in t.missing_cells().items() if n == t.total_rows}


def compared_columns(samples: Samples) -> list[Name]:
    empty = empty_columns(samples)
    return [name for name in samples.columns() if name not in empty]


def emptied(table: Table, names: Collection[Name]) -> Table:
    """The table with every cell of some columns missing. A user's function sees no change."""
    columns, size = dict(table.items()), table.n_rows
    for name in names:
        if isinstance(column := columns[name], Categories):
            columns[name] = replace(column, codes=np.full(size, -1))
        else:
            columns[name] = np.full(size, np.nan)
    return Table(table.names, size, lambda: table.native, columns=columns)
