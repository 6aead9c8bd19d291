"""An order for rows, columns and levels that depends only on what they hold.

Folds and landmarks are seeded draws by position. They are drawn from the distinct rows in this
order, so that shuffling or repeating rows, and reordering, renaming or rescaling columns, changes
no answer. Columns and levels are sorted by an arbitrary smooth function of their cells.
"""

from collections.abc import Sequence

import numpy as np

from .._base.arrays import Floats, Ints, Name
from .._base.blocks import row_blocks
from .._data.column import Categories, Column
from .._data.table import Table
from .encoder import fit_encoder


def content_order(table: Table, weights: Floats) -> list[Name]:
    """The columns, sorted by how each varies with a function of all of them.

    That tells apart even columns that hold the same values. Names settle only exact symmetry.
    """
    return list(content_form(table, weights).names)


def content_form(table: Table, weights: Floats) -> Table:
    """The columns in `content_order`, with each level replaced by its place in `level_order`."""
    if table.matrix is None:
        columns, orders = dict(table.items()), level_order(table, weights)
        columns |= {
            n: table.categories(n).recoded(order).astype(float) for n, order in orders.items()
        }
        table = Table(table.names, table.n_rows, lambda: None, columns=columns)
    encoder = fit_encoder([(table, weights)], table.names, scale=True)
    values = encoder.encode(table)
    keys: dict[Name, tuple[float, ...]] = dict.fromkeys(table.names, ())
    for wave in (np.sin, np.cos):  # among a thousand columns, some tie by chance on the first
        sums = np.zeros(values.width)
        for rows in row_blocks(table.n_rows, 1 if values.is_sparse else values.width):
            block = values.take(rows)
            sums += block.weighted_sum(weights[rows] * wave(1 + block.times(np.ones(block.width))))
        own = dict(zip(encoder.columns, (sums / weights.sum()).round(6), strict=False))
        keys = {name: (*key, own.get(name, 0)) for name, key in keys.items()}
        if len(set(keys.values())) == len(keys):
            break
    return table.select(sorted(table.names, key=lambda name: (keys[name], str(name).zfill(20))))


def level_order(table: Table, weights: Floats) -> dict[Name, list[str]]:
    """Each text column's levels, sorted by their weight and by the rest of their rows."""
    text = {name: table.categories(name) for name in table.categorical}
    if not text:
        return {}
    encoder = fit_encoder([(table, weights)], [n for n in table.names if n not in text], scale=True)
    mixed, shares = (
        encoder.encode(table).times(np.ones(len(encoder.names))),
        weights / weights.sum(),
    )
    for column in text.values():
        mixed += np.sqrt(np.bincount(column.codes + 1, shares))[column.codes + 1]
    keys = {name: column.counts(shares * (2 + np.sin(mixed))) for name, column in text.items()}
    return {name: sorted(own, key=lambda k: (round(own[k], 9), k)) for name, own in keys.items()}


def _as_numbers(column: Column) -> Floats:
    if isinstance(column, Categories):
        return column.recoded(sorted(column.present())).astype(np.float64)
    return column


def row_ranks(table: Table, columns: Sequence[Name] | None = None) -> Ints:
    """Each row's position among the distinct rows, sorted by some columns in turn, or by all."""
    # A row's key is the number of rows that sort before it, so a tied run can split in place.
    keys, tied = np.zeros(table.n_rows, dtype=np.intp), np.arange(table.n_rows)
    for name in table.names if columns is None else columns:
        values = np.nan_to_num(_as_numbers(table.column(name)[tied]), nan=-np.inf)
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


def distinct_rows(table: Table, columns: Sequence[Name] | None = None) -> tuple[Ints, Ints]:
    """One row number for each distinct row, in sorted order, and every row's rank among them."""
    ranks = row_ranks(table, columns)
    return np.unique(ranks, return_index=True)[1], ranks
