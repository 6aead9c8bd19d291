"""A table that Dask holds, and the sums over its chunks.

Its cells never reach this process, so reading them is an error. It can answer three kinds of
question: those about its form, from a few example rows; those that were counted once while it was
read, such as its levels and blanks; and any sum that the workers can add up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import attrgetter
from typing import Any, NoReturn, TypeVar

import numpy as np

from .._base.arrays import Floats, Ints, Name
from .._base.blocks import add_up
from .._base.deadline import check_time
from .._base.errors import DataError, MaxentShiftError, unheard
from .._data.chunks import ON_WORKERS, Chunks
from .._data.column import Tally, check_levels
from .._data.table import Chunk, Table

T = TypeVar("T")
U = TypeVar("U")
_FAN_IN = 8  # partial sums that one task adds up


class DaskChunks(Chunks[T]):
    """Chunks that are prepared anew for every pass, unless they are `kept`."""

    in_memory = False

    def __init__(
        self,
        parts: Iterable[tuple[int | None, Any]],  # each with its number, for messages
        prepare: Callable[[Any], T],
        example: Callable[[], T] | None = None,
        lengths: Ints | None = None,  # each partition's rows, if they may be kept
    ) -> None:
        self._parts, self._prepare, self._example, self._lengths = parts, prepare, example, lengths

    @staticmethod
    def of(promises: Iterable[Any]) -> DaskChunks[tuple[int, Any]]:
        """Each partition, after its number."""
        return DaskChunks([(n, (n, promise)) for n, promise in enumerate(promises)], _itself)

    @cached_property
    def example(self) -> T:
        assert self._example is not None
        return self._example()

    def map(self, change: Callable[[T], U]) -> DaskChunks[U]:
        prepare = partial(_in_turn, self._prepare, change)
        return DaskChunks(self._parts, prepare, lambda: change(self.example), self._lengths)

    def reduce(self, work: Callable[[T], Any], combine: Callable[..., Any] = add_up) -> Any:
        return self._promise(work, combine).compute()

    def kept(self, cells_per_row: float) -> DaskChunks[T]:
        sizes: Any = None if self._lengths is None else 8 * cells_per_row * self._lengths
        if sizes is None or sizes.sum() > _room_to_keep():
            # Without lengths, derived chunks are not kept either. They might keep these alive.
            return DaskChunks(self._parts, self._prepare, lambda: self.example)

        def promises() -> dict[int | None, Any]:
            from dask import delayed

            job = delayed(_Job(self._prepare, add_up), traverse=False)
            return {n: delayed(_Job.hold)(job, n, part, int(sizes[n])) for n, part in self._parts}

        return DaskChunks(_Kept(promises), attrgetter("value"), lambda: self.example, self._lengths)

    def reduced(self, work: Callable[[T], U], combine: Callable[[U, U], U]) -> DaskChunks[U]:
        """The same as `reduce`, but the result stays on a worker, as a single chunk."""
        return DaskChunks(_Kept(lambda: {None: self._promise(work, combine)}), _itself)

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
    """Parts that stay on the workers once used, and are computed again if that cluster has gone."""

    def __init__(self, promises: Callable[[], dict[int | None, Any]]) -> None:
        self._promises = promises
        self._held: dict[int | None, Any] = {}

    def __iter__(self) -> Iterator[tuple[int | None, Any]]:
        from dask import persist

        results = (dict(each.dask)[each.key] for each in self._held.values())
        if not self._held or any(hasattr(r, "cancelled") and r.cancelled() for r in results):
            (self._held,) = persist(self._promises())
        return iter(self._held.items())


@dataclass(frozen=True, eq=False)
class _Held:
    """A chunk that tells Dask its size. Otherwise Dask would think it cheap to move about."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


def _room_to_keep() -> float:
    """The bytes that one sample may take. A fit keeps a few encodings of each, hence the tenth."""
    import dask

    try:
        from distributed.system import MEMORY_LIMIT
    except ImportError:
        return 0
    scheduler = dask.base.get_scheduler()
    client: Any = getattr(scheduler, "__self__", None)
    if not hasattr(client, "scheduler_info"):
        is_here = scheduler in (None, dask.threaded.get, dask.local.get_sync)
        return MEMORY_LIMIT / 10 * is_here
    count = len(client.nthreads())
    workers = client.scheduler_info()["workers"].values()  # only the first few
    return min((each["memory_limit"] * count or MEMORY_LIMIT for each in workers), default=0) / 10


class _Job:
    """The functions of one pass. As a single task they are sent to each worker only once."""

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

    def hold(self, number: int | None, part: Any, size: int) -> _Held:
        return _Held(self.run(number, part), size)

    def merge(self, *results: Any) -> Any:
        return reduce(self.combine, results)


def _in_turn(first: Callable[[Any], Any], second: Callable[[Any], U], value: Any) -> U:
    return second(first(value))


def _itself(value: T) -> T:
    return value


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
        tallies = {name: table.tally(name, weights) for name in table.categorical}
        gaps = cells, table.missing_shares(weights) * weights.sum()
        return cls(table.n_rows, float(weights.sum()), *gaps, tallies)

    def __add__(self, other: Census) -> Census:
        tallies = {name: tally + other.tallies[name] for name, tally in self.tallies.items()}
        sums: Any = {k: v + vars(other)[k] for k, v in vars(self).items() if k != "tallies"}
        return Census(**sums, tallies=tallies)


class ChunkedTable(Table):
    """Its methods know the rows' weights, and so ignore those that they are given."""

    is_chunked = True

    def __init__(self, chunks: Chunks[Chunk], sampled: Chunks[Chunk], census: Census) -> None:
        names, complete = chunks.example.table.names, not census.missing_cells.any()
        super().__init__(names, census.n_rows, ON_WORKERS.refuse, ON_WORKERS, ON_WORKERS, complete)
        self._chunks, self._sampled, self._census = chunks, sampled, census

    @property
    def example(self) -> Table:
        return self._chunks.example.table

    @property
    def is_sparse(self) -> bool:
        return self.example.is_sparse

    def is_categorical(self, name: Name) -> bool:
        return self.example.is_categorical(name)

    def whole(self, weights: Any = None, design: Any = 1.0, labels: Any = None) -> Chunks[Chunk]:
        return self._chunks

    def drawn(self, weights: Floats | None = None) -> Chunks[Chunk]:
        return self._sampled

    def total_weight(self, weights: Floats) -> float:
        return self._census.weight

    def missing_cells(self) -> dict[Name, int]:
        pairs = zip(self.names, self._census.missing_cells.tolist(), strict=True)
        return {name: count for name, count in pairs if count}

    def missing_shares(self, weights: Floats) -> Floats:
        return self._census.missing_weights / self._census.weight

    def tally(self, name: Name, weights: Floats | None = None) -> Tally:
        return self._census.tallies[name]

    def select(self, names: Sequence[Name]) -> Table:
        if tuple(names) == self.names:
            return self
        where, census, some = self.positions(names), self._census, partial(_selected, names)
        cells, weights = census.missing_cells[where], census.missing_weights[where]
        census = replace(census, missing_cells=cells, missing_weights=weights)
        return ChunkedTable(self._chunks.map(some), self._sampled.map(some), census)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)  # its chunks then say why it cannot be pickled


def _selected(names: Sequence[Name], chunk: Chunk) -> Chunk:
    return replace(chunk, table=chunk.table.select(names))
