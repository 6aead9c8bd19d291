"""Distinct rows in sorted order: what folds and landmarks are drawn from.

Row order, repeated rows, the columns' units and a frame's column order then change nothing.
"""

from __future__ import annotations

import re

import numpy as np

from .._base.arrays import Ints, Name
from .column import Categories
from .schema import Schema
from .table import Table


def in_name_order(table: Table, schema: Schema) -> Table:
    """A frame's columns sorted by name, x2 before x10. An array's have only their positions."""

    def key(name: Name) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)), repr(name)

    return table.select(sorted(table.names, key=key)) if schema.named else table


def row_ranks(table: Table) -> Ints:
    """Each row's position among the table's sorted distinct rows."""
    # A row's key is the number of rows that sort before it, so a tied run can split in place.
    keys = np.zeros(table.n_rows, dtype=np.intp)
    tied = np.arange(table.n_rows)
    for _, column in table.items():
        if isinstance(column, Categories):
            values = column[tied].recoded(sorted(column.levels)).astype(np.float64)
        else:
            values = np.nan_to_num(column[tied], nan=-np.inf)
        if values.min() == values.max():
            continue
        order = np.lexsort((values, keys[tied]))
        tied, values = tied[order], values[order]
        position = np.arange(len(tied))
        old_run = np.append(True, keys[tied][1:] != keys[tied][:-1])
        new_run = old_run | np.append(True, values[1:] != values[:-1])
        keys[tied] += np.maximum.accumulate(position * new_run)
        keys[tied] -= np.maximum.accumulate(position * old_run)
        tied = tied[~(new_run & np.append(new_run[1:], True))]
        if not len(tied):
            break
    return np.unique(keys, return_inverse=True)[1]


def distinct_rows(table: Table) -> tuple[Ints, Ints]:
    """One row number for each distinct row, sorted by content, and every row's rank among them."""
    ranks = row_ranks(table)
    return np.unique(ranks, return_index=True)[1], ranks
