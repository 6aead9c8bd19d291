"""A table that Dask holds. A few of its rows stand in for it wherever only their form matters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NoReturn, TypeVar

import numpy as np

from .._base.arrays import Floats, Ints, Name
from .._base.blocks import add_up
from .._base.deadline import check_time
from .._base.errors import DataError, MaxentShiftError, unheard
from .._data.chunks import Chunks
from .._data.column import Tally, check_levels
from .._data.table import Chunk, Table

T = TypeVar("T")
U = TypeVar("U")
_FAN_IN = 8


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


class DaskChunks(Chunks[T]):
    """Chunks that are prepared anew for every pass, so that no worker has to hold them.

    Functions travel to the workers with all that they refer to. So none may refer to chunks.
    """

    in_memory = False

    def __init__(self, parts: Iterable[tuple[int | None, Any]], prepare: Callable[[Any], T]):
        self._parts, self._prepare = parts, prepare  # each part has its number, for messages

    def map(self, change: Callable[[T], U]) -> DaskChunks[U]:
        return DaskChunks(self._parts, partial(_in_turn, self._prepare, change))

    def reduce(self, work: Callable[[T], Any], combine: Callable[..., Any] = add_up) -> Any:
        return self._promise(work, combine).compute()

    def kept(self, work: Callable[[T], U], combine: Callable[[U, U], U]) -> DaskChunks[U]:
        """The same, but the result stays on a worker, as a single chunk."""
        return DaskChunks(_Kept(self._promise(work, combine)), _itself)

    def only(self) -> Any:
        return self._promise(_itself, add_up)

    def call(self, work: Callable[..., U], singles: Sequence[Chunks[Any]]) -> U:
        from dask import delayed

        return delayed(work)(*(delayed(each.only(), traverse=False) for each in singles)).compute()

    def _promise(self, work: Callable[[T], Any], combine: Callable[..., Any]) -> Any:
        from dask import delayed

        check_time()
        job = delayed(_Job(partial(_in_turn, self._prepare, work), combine), traverse=False)
        results = [delayed(_Job.run)(job, *part) for part in self._parts]
        # A fixed tree keeps the order of additions the same on any cluster.
        while len(results) > 1:
            groups = (results[i : i + _FAN_IN] for i in range(0, len(results), _FAN_IN))
            results = [delayed(_Job.merge)(job, *group) for group in groups]
        return results[0]

    def __reduce__(self) -> NoReturn:
        raise DataError("A problem on Dask rows cannot be pickled. Save its solution instead.")


class _Kept:
    """One part that stays on a worker, and is computed again if that cluster has gone."""

    def __init__(self, promise: Any) -> None:
        self._promise, self._held = promise, promise.persist()

    def __iter__(self) -> Iterator[tuple[None, Any]]:
        held = dict(self._held.dask)[self._held.key]
        if hasattr(held, "cancelled") and held.cancelled():
            self._held = self._promise.persist()
        yield None, self._held


class _Job:
    def __init__(self, work: Callable[[Any], Any], combine: Callable[..., Any]) -> None:
        self.work, self.combine = work, combine

    def run(self, number: int | None, part: Any) -> Any:
        try:
            with unheard():  # the caller warns once, from the totals
                return self.work(part)
        except MaxentShiftError as error:
            if number is not None:
                error.args = (f"In partition {number}: {error}",)
            raise

    def merge(self, *results: Any) -> Any:
        return reduce(self.combine, results)


def _in_turn(first: Callable[[Any], Any], second: Callable[[Any], U], value: Any) -> U:
    return second(first(value))


def _itself(value: T) -> T:
    return value
