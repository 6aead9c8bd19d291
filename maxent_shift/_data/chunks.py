"""All that the package needs to know about rows that may not fit in memory.

Such rows come in consecutive chunks, which `_dask` keeps on other machines. Rows in memory are a
single chunk, so one piece of code serves both. It has three choices:

* sum over all the rows, with `table.whole().reduce(work)`;
* look at a seeded draw, with `table.drawn()`, and `jointly` for the draws of two samples;
* refuse. That takes no code: any other use of their cells, weights or labels raises an error.

A public call that can do with fewer rows has a fourth: `_dask/draw.py` brings a draw into memory.

Code that needs only the rows' form, such as how many columns a feature gives, takes `example`.

`work` travels to the workers with all that it refers to, so it must not refer to a whole sample.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

from .._base.blocks import add_up
from .._base.errors import DataError

T = TypeVar("T")
U = TypeVar("U")


class Chunks(Generic[T]):
    """The one chunk of what is in memory. Work on it is done at once."""

    in_memory = True

    def __init__(self, only: T) -> None:
        self._only = only

    @property
    def example(self) -> T:
        """A chunk in this process that has the form of them all. On Dask it is a few rows."""
        return self._only

    def map(self, change: Callable[[T], U]) -> Chunks[U]:
        return Chunks(change(self._only))

    def reduce(self, work: Callable[[T], Any], combine: Callable[..., Any] = add_up) -> Any:
        """Combine what `work` gives for each chunk, in their order."""
        return work(self._only)

    def kept(self, cells_per_row: float) -> Chunks[T]:
        """The same chunks, for many passes. Dask's are prepared only once if they fit in memory."""
        return self

    def only(self) -> Any:
        """The single chunk, or a promise of it that `call` can redeem."""
        return self._only

    def call(self, work: Callable[..., U], singles: Sequence[Chunks[Any]]) -> U:
        """`work` on several single chunks, in the place where this one is kept."""
        return work(*(single.only() for single in singles))


def jointly(work: Callable[..., U], singles: Sequence[Chunks[Any]]) -> U:
    """`work` on several single chunks. If any of them is on a worker, it is done there."""
    return next((each for each in singles if not each.in_memory), singles[0]).call(work, singles)


def is_dask(value: object) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and hasattr(value, "__dask_graph__") and dask.is_dask_collection(value)


def not_by_chunks(asker: str, remedy: str = "") -> DataError:
    """The one refusal of whatever would have to gather Dask's rows."""
    usual = (
        "Spec.compile, solve, given, predictions, the estimates and the default robust estimators "
        "take Dask's rows. For anything else, pass rows that fit in memory, such as "
        "frame.sample(frac=0.01).compute()."
    )
    return DataError(f"{asker} needs the rows in memory, and these are on Dask. {remedy or usual}")


class _UnnamedRefusalError(DataError):
    """One that does not yet say what it was that needed the rows."""


@contextmanager
def refusing_as(declaration: object, remedy: str = "") -> Iterator[None]:
    """If the code within reads rows that are on Dask, the refusal names this declaration."""
    try:
        yield
    except _UnnamedRefusalError:
        raise not_by_chunks(repr(declaration), remedy) from None


class _OnWorkers(np.lib.mixins.NDArrayOperatorsMixin):
    """Takes the place of anything with a value for each row. Any use of it is refused."""

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise _UnnamedRefusalError(*not_by_chunks("This step").args)

    __array__ = __array_ufunc__ = __getitem__ = __iter__ = __len__ = refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # libraries look for their protocols so
            raise AttributeError(name)
        self.refuse()


ON_WORKERS: Any = _OnWorkers()
