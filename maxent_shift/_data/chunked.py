"""A table that Dask holds. A few of its rows stand in for it wherever only their form matters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints, Name
from .._base.chunks import Chunks
from .column import Tally, check_levels
from .table import Chunk, Table


@dataclass(frozen=True, eq=False)
class Census:
    """What is counted once, over all the rows."""

    n_rows: int
    weight: float
    missing_cells: Ints
    missing_weights: Floats
    tallies: Mapping[Name, Tally]

    def __post_init__(self) -> None:
        for name, tally in self.tallies.items():
            check_levels(name, len(tally.column.levels))

    @classmethod
    def of(cls, chunk: Chunk) -> Census:
        table, weights, missing = chunk.table, chunk.weights, chunk.table.missing_cells()
        cells = np.array([missing.get(name, 0) for name in table.names])
        text = filter(table.is_categorical, table.names)
        tallies = {name: table.tally(name, weights) for name in text}
        gaps = cells, table.missing_shares(weights) * weights.sum()
        return cls(table.n_rows, float(weights.sum()), *gaps, tallies)

    def __add__(self, other: Census) -> Census:
        tallies = {name: tally + other.tallies[name] for name, tally in self.tallies.items()}
        sums: Any = {k: v + vars(other)[k] for k, v in vars(self).items() if k != "tallies"}
        return Census(**sums, tallies=tallies)


@dataclass(eq=False, repr=False, kw_only=True)
class ChunkedTable(Table):
    """Its own cells are those of the stand-ins. The methods here answer for all the rows.

    They know the rows' weights, and so ignore those that they are given.
    """

    chunks: Chunks[Chunk]
    sampled: Chunks[Chunk]
    census: Census
    is_chunked = True

    @classmethod
    def of(cls, few: Table, chunks: Any, sampled: Any, census: Census) -> ChunkedTable:
        cells = few.names, few.n_rows, lambda: few.native, few.matrix, few.columns
        complete = not census.missing_cells.any()
        return cls(*cells, complete, chunks=chunks, sampled=sampled, census=census)

    @property
    def total_rows(self) -> int:
        return self.census.n_rows

    def total_weight(self, weights: Floats) -> float:
        return self.census.weight

    def whole(self, weights: Floats | None = None, design: Any = 1.0, labels: Any = None) -> Any:
        return self.chunks

    def drawn(self, weights: Floats | None = None) -> Chunks[Chunk]:
        return self.sampled

    def missing_cells(self) -> dict[Name, int]:
        pairs = zip(self.names, self.census.missing_cells.tolist(), strict=True)
        return {name: count for name, count in pairs if count}

    def missing_shares(self, weights: Floats) -> Floats:
        return self.census.missing_weights / self.census.weight

    def blank_rows(self) -> Ints:
        return np.zeros(0, np.intp)  # they were left out as the chunks were read

    def tally(self, name: Name, weights: Floats | None = None) -> Tally:
        return self.census.tallies[name]

    def select(self, names: Sequence[Name]) -> Table:
        if (few := super().select(names)) is self:
            return self
        where, census, some = self.positions(names), self.census, partial(_selected, names)
        cells, weights = census.missing_cells[where], census.missing_weights[where]
        census = replace(census, missing_cells=cells, missing_weights=weights)
        return self.of(few, self.chunks.map(some), self.sampled.map(some), census)


def _selected(names: Sequence[Name], chunk: Chunk) -> Chunk:
    return replace(chunk, table=chunk.table.select(names))
