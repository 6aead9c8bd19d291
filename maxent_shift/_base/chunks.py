"""Something as long as a sample, in consecutive chunks: one in memory, or many that Dask holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, Generic, NoReturn, TypeVar

from .blocks import add_up
from .deadline import check_time
from .errors import DataError, MaxentShiftError, unheard

T = TypeVar("T")
U = TypeVar("U")
_FAN_IN = 8


class Chunks(Generic[T]):
    """The one chunk of what is in memory. Work on it is done at once."""

    def __init__(self, only: T) -> None:
        self._only = only

    def map(self, change: Callable[[T], U]) -> Chunks[U]:
        return Chunks(change(self._only))

    def reduce(self, work: Callable[[T], Any], combine: Callable[..., Any] = add_up) -> Any:
        """Combine what `work` gives for each chunk, in their order."""
        return work(self._only)

    def only(self) -> Any:
        """For `jointly`: the single chunk, or Dask's promise of it."""
        return self._only


class DaskChunks(Chunks[T]):
    """Chunks that are prepared anew for every pass, so that no worker has to hold them.

    Functions travel to the workers with all that they refer to. So none may refer to chunks.
    """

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


def jointly(work: Callable[..., U], singles: Sequence[Chunks[Any]]) -> U:
    """`work` on several single chunks. If Dask holds any of them, it is done there."""
    if not any(isinstance(single, DaskChunks) for single in singles):
        return work(*(single.only() for single in singles))
    from dask import delayed

    return delayed(work)(*(delayed(each.only(), traverse=False) for each in singles)).compute()


def not_by_chunks(asker: str, remedy: str = "") -> DataError:
    """The one refusal of whatever would have to gather Dask's rows."""
    usual = (
        "Spec.compile, solve, given and predictions run on Dask. For anything else, pass rows "
        "that fit in memory, such as frame.sample(frac=0.01).compute()."
    )
    return DataError(f"{asker} needs the rows in memory, and these are on Dask. {remedy or usual}")


def _in_turn(first: Callable[[Any], Any], second: Callable[[Any], U], value: Any) -> U:
    return second(first(value))


def _itself(value: T) -> T:
    return value
