"""A program's rows, and the one way to go over them.

A solver hands `Rows.reduce` a function of one `Block`, and gets the sum over all the blocks. So the
same solver runs on threads in memory, and on Dask's workers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints, RowIndex
from .._base.blocks import add_up, matrix_blocks, row_blocks, sum_blocks
from .._data.chunks import Chunks, not_by_chunks
from .._outcomes.limited import Limited
from .columns import Columns


@dataclass(frozen=True, eq=False)
class Block:
    """All that a pass needs to know of some rows. In each array, rows run across."""

    columns: Columns
    mass: Floats
    counts: Floats  # how many rows each row stands for
    labels: np.ndarray  # the outcome's codes; any will do for rows that have no labels
    offset: Floats | None = None  # a prior's natural parameters
    limited: Limited | None = None  # the row function, under hidden selection
    span: Any = None  # where these rows lie among all
    kept: Any = None  # see `Rows.keeping`

    def take(self, rows: RowIndex, kept: Any = None) -> Block:
        mass, counts, labels = self.mass[rows], self.counts[rows], self.labels[..., rows]
        offset = None if self.offset is None else self.offset[:, rows]
        limited = self.limited and self.limited.take(rows)
        return Block(self.columns.take(rows), mass, counts, labels, offset, limited, rows, kept)

    def eta(self, coefficients: Floats) -> Floats:
        eta = self.columns.forward(coefficients)
        return eta if self.offset is None else np.add(eta, self.offset, out=eta)


class Rows:
    """Rows in this process. Solvers reach them through these methods alone.

    Blocks are cut for each pass, so lazy columns are never all held.
    """

    in_memory = True

    def __init__(self, whole: Block, cells_per_row: int, kept: Sequence[Any] = ()) -> None:
        self._whole, self.cells_per_row, self.n_rows = whole, cells_per_row, len(whole.mass)
        panel = whole.columns.only_panel()
        blocks = (
            matrix_blocks(panel[0], cells_per_row)
            if panel
            else row_blocks(self.n_rows, cells_per_row)
        )
        self._parts = list(zip_longest(blocks, kept))

    def reduce(self, work: Callable[[Block], Any], combine: Callable[..., Any] = add_up) -> Any:
        """Combine what `work` gives for each block, in the rows' order."""
        return sum_blocks(lambda part: work(self._whole.take(*part)), self._parts, combine)

    def gather(self, work: Callable[[Block], Any]) -> list[Any]:
        """Every block's result, for the few jobs that need all the rows in one place."""
        return self.reduce(lambda block: [work(block)], operator.add)

    def largest(self, work: Callable[[Block], float]) -> float:
        return float(self.reduce(work, np.maximum))

    def first(self) -> Block:
        """One row, which shows the form of them all."""
        return self._whole.take(slice(0, 1))

    def keeping(self, work: Callable[[Block], Any]) -> Rows:
        """The same rows, with `work`'s result for each block as its `kept`, for many passes."""
        return Rows(self._whole, self.cells_per_row, self.gather(work))

    def under(self, offset: Floats, labels: np.ndarray) -> Rows:
        """The same rows with another prior's natural parameters, and other labels."""
        return Rows(replace(self._whole, offset=offset, labels=labels), self.cells_per_row)

    def take(self, rows: Ints, shares: Floats | float = 1.0) -> Rows:
        """A share of some rows, with their masses scaled up to stand for all."""
        some = self._whole.take(rows)
        counts = some.counts * shares
        mass = some.mass * shares * (self._whole.counts.sum() / counts.sum())
        return Rows(replace(some, mass=mass, counts=counts), self.cells_per_row)


class ChunkedRows(Rows):
    """Rows of which some are on Dask. Only what `combine` gives leaves the workers."""

    in_memory = False

    def __init__(self, samples: Sequence[Chunks[Rows]], n_rows: int) -> None:
        self._samples = [each.kept(each.example.cells_per_row) for each in samples]
        self.n_rows = n_rows

    def reduce(self, work: Callable[[Block], Any], combine: Callable[..., Any] = add_up) -> Any:
        each = (s.reduce(lambda rows: rows.reduce(work, combine), combine) for s in self._samples)
        return reduce(combine, each)

    def keeping(self, work: Callable[[Block], Any]) -> Rows:
        return ChunkedRows([s.map(lambda r: r.keeping(work)) for s in self._samples], self.n_rows)

    def first(self) -> Block:
        return self._samples[0].example.first()

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise not_by_chunks("An analysis of single rows")

    take = under = gather = _refuse
