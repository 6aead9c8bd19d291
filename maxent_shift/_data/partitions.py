"""Dask's arrays and frames, as partitions of plain rows."""

import sys
import uuid
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from .._base.errors import DataError
from .native import as_array

Method = TypeVar("Method", bound=Callable[..., Any])


def is_dask(value: Any) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and hasattr(value, "__dask_graph__") and dask.is_dask_collection(value)


def partitions(rows: Any, vectors: Mapping[str, Any], what: str) -> list[Any]:
    """For each partition, the promise of a tuple: its rows, and each vector's values for them."""
    from dask import delayed

    rows, given = _whole_rows(rows, what), list(vectors.values())
    if _is_frame(rows) and all(_goes_with(vector, rows) for vector in given):
        # In one expression, Dask reads each file once, and shuffles rows and labels alike.
        options = {"align_dataframes": False, "enforce_metadata": False, "meta": (None, object)}
        return list(rows.map_partitions(_together, *given, **options).to_delayed())
    parts = list(rows.to_delayed() if _is_frame(rows) else rows.to_delayed().ravel())
    lengths: Any = (np.nan,) if _is_frame(rows) else rows.chunks[0]
    if not all(map(_is_scalar, given)) and np.isnan(lengths).any():
        lengths = delayed(tuple)([delayed(np.shape)(part)[0] for part in parts]).compute()
    cut = [
        [vector] * len(parts) if _is_scalar(vector) else _cut(vector, lengths, name, what)
        for name, vector in vectors.items()
    ]
    return [delayed(_together)(*each) for each in zip(parts, *cut, strict=True)]


def _together(rows: Any, *vectors: Any) -> tuple[Any, ...]:
    if any(not _is_scalar(vector) and len(vector) != rows.shape[0] for vector in vectors):
        raise DataError(
            "The labels or weights are cut into other partitions than their rows. Take them from "
            "the same frame, or pass them as .to_dask_array(lengths=True) to pair them by position."
        )
    return rows, *vectors


def _is_frame(value: Any) -> bool:
    return is_dask(value) and hasattr(value, "to_dask_array")


def _is_scalar(value: Any) -> bool:
    return value is None or np.isscalar(value)


def _goes_with(vector: Any, frame: Any) -> bool:
    return _is_scalar(vector) or (_is_frame(vector) and vector.npartitions == frame.npartitions)


def _whole_rows(rows: Any, what: str) -> Any:
    if not (_is_frame(rows) or hasattr(rows, "rechunk")) or rows.ndim != 2:
        raise DataError(
            f"{what} must be a Dask frame, or a Dask array with two dimensions. For one column, "
            "use .to_frame() or [:, None]."
        )
    return rows if _is_frame(rows) or rows.numblocks[1] == 1 else rows.rechunk({1: -1})


def _cut(vector: Any, lengths: tuple[int, ...], name: str, what: str) -> list[Any]:
    import dask.array as da

    if _is_frame(vector):
        vector = vector.to_dask_array(lengths=True)
    elif not is_dask(vector):
        vector = da.from_array(as_array(vector), chunks=-1, name=False)
    elif np.isnan(vector.shape).any():
        vector = vector.copy().compute_chunk_sizes()
    if vector.shape[:1] != (sum(lengths),):
        raise DataError(
            f"{what} has {sum(lengths)} rows but {name} has shape {vector.shape}. Pass one value "
            "a row."
        )
    return list(vector.rechunk((lengths, *vector.shape[1:])).to_delayed().ravel())


def lazy_on_dask(no_rows: Callable[[Any, Any], np.ndarray]) -> Callable[[Method], Method]:
    """Let a method that answers row by row take Dask's rows, and give a lazy Dask array.

    `no_rows(self, made_up)` gets a made-up row with the same columns. It gives the answer for no
    rows, which has the width and type of any other.
    """

    def decorate(method: Method) -> Method:
        @wraps(method)
        def answer(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
            if not is_dask(X):
                return method(self, X, *arguments, **options)
            rows = _whole_rows(X, "X")
            empty = no_rows(self, _made_up(rows))
            work = _Answer(self, method.__name__, arguments, options, empty)
            if _is_frame(rows):
                return rows.map_partitions(work, meta=empty, enforce_metadata=False)
            chunks = (rows.chunks[0], *((size,) for size in empty.shape[1:]))
            dropped = [1] if empty.ndim == 1 else None
            return rows.map_blocks(work, chunks=chunks, drop_axis=dropped, meta=empty)

        return cast(Method, answer)

    return decorate


def _made_up(rows: Any) -> Any:
    if not _is_frame(rows):
        return np.zeros((1, rows.shape[1]))
    from dask.dataframe.utils import make_meta, meta_nonempty

    return meta_nonempty(make_meta(rows))


class _Answer:
    def __init__(self, model: Any, name: str, arguments: Any, options: Any, empty: Any) -> None:
        self.model, self.__name__, self.empty = model, name, empty
        self.arguments, self.options, self.token = arguments, options, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, rows: Any) -> np.ndarray:
        if not rows.shape[0]:
            return self.empty
        return getattr(self.model, self.__name__)(rows, *self.arguments, **self.options)
