"""Dask's arrays and frames, as partitions of plain rows.

For fitting, each partition is paired with its own labels and weights. Dask may reorder a frame, so
that pairing is checked wherever it is not certain. For predicting, a method is mapped over the
partitions, and the answer is itself a Dask array.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Ints, RowIndex
from .._base.errors import DataError
from .._data.chunks import is_dask
from .._data.native import as_array

Method = TypeVar("Method", bound=Callable[..., Any])
_MARK = "maxent_shift: "  # before the name of a column that is none of the user's


def partitions(rows: Any, vectors: Mapping[str, Any], what: str) -> list[Any]:
    """For each partition, the promise of its rows, and of each vector's values for them by name."""
    from dask import delayed

    rows = _whole_rows(rows, what)
    # As columns of one frame, each file is read once, and rows and labels are shuffled alike.
    own = [name for name, vector in vectors.items() if _is_column_of(vector, rows)]
    parts = _parts(rows.assign(**{_MARK + name: vectors[name] for name in own}) if own else rows)
    plain = {name: vector for name, vector in vectors.items() if is_scalar(vector)}
    apart = [name for name in vectors if name not in (*own, *plain)]
    edges = _edges(rows, parts) if apart else None
    cut = {name: _cut(vectors[name], edges, name, what) for name in apart}
    # Dask keeps the order of arrays, but sorts and shuffles frames. Only an index can show theirs.
    checked = [n for n in apart if _is_frame(rows) or _is_frame(vectors[n])]
    checked = [name for name in checked if not _is_constant(vectors[name])]
    return [
        delayed(_together)(part, own, checked, plain | {name: cut[name][index] for name in apart})
        for index, part in enumerate(parts)
    ]


def _together(
    rows: Any, own: list[str], checked: list[str], vectors: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    for name in checked if rows.shape[0] else ():
        vector = vectors[name]
        if not (_has_index(rows) and _has_index(vector) and rows.index.equals(vector.index)):
            raise DataError(
                f"{name} does not have the index of its rows, so it may be in another order: Dask "
                "reorders frames, even in from_pandas. Make it a column of the rows' frame, and "
                "select both from that one Dask frame."
            )
    vectors = vectors | {name: rows[_MARK + name] for name in own}
    return rows.iloc[:, : -len(own)] if own else rows, vectors


def _is_frame(value: Any) -> bool:
    return is_dask(value) and hasattr(value, "to_dask_array")


def _has_index(value: Any) -> bool:
    return hasattr(value, "iloc")


def _is_constant(vector: Any) -> bool:
    is_array = isinstance(vector, np.ndarray) or hasattr(vector, "rechunk")
    return is_array and vector.dtype.kind in "iuf" and bool(vector.min() == vector.max())


def is_scalar(value: Any) -> bool:
    return value is None or np.isscalar(value)


def _is_column_of(vector: Any, frame: Any) -> bool:
    """Whether Dask knows that they come from one frame. Otherwise it would align their indexes."""
    if not (_is_frame(frame) and _is_frame(vector) and vector.ndim == 1):
        return False
    return type(frame.assign(**{_MARK: vector}).expr).__name__ == "Assign"


def _whole_rows(rows: Any, what: str) -> Any:
    if not (_is_frame(rows) or hasattr(rows, "rechunk")) or rows.ndim != 2:
        raise DataError(
            f"{what} must be a Dask frame, or a Dask array with two dimensions. For one column, "
            "use .to_frame() or [:, None]."
        )
    return rows if _is_frame(rows) or rows.numblocks[1] == 1 else rows.rechunk({1: -1})


def _parts(value: Any) -> list[Any]:
    if _is_frame(value):
        return list(value.to_delayed())
    return list(value.rechunk(dict.fromkeys(range(1, value.ndim), -1)).to_delayed().ravel())


def _edges(value: Any, parts: list[Any]) -> Ints:
    """Where each part starts, and the last ends. Unless Dask knows, that takes a pass."""
    from dask import compute, delayed

    if _is_frame(value) or np.isnan(lengths := value.chunks[0]).any():
        lengths = compute(*(delayed(np.shape)(part)[0] for part in parts))
    return np.cumsum([0, *lengths])


def _cut(vector: Any, edges: Any, name: str, what: str) -> list[Any]:
    """Its values between each two edges."""
    from dask import delayed

    vector = vector if is_dask(vector) or _has_index(vector) else as_array(vector)
    if not getattr(vector, "ndim", 0):
        raise DataError(f"{name} should be a 1d array, one value a row.")
    parts = _parts(vector) if is_dask(vector) else None
    own = [0, len(vector)] if parts is None else _edges(vector, parts)
    if own[-1] != edges[-1]:
        raise DataError(
            f"{what} has {edges[-1]} rows but {name} has {own[-1]}. Pass one value a row."
        )
    if parts is None:
        return [delayed(_span(vector, *span), traverse=False) for span in pairwise(edges)]

    def between(start: int, stop: int) -> Any:
        met = range(np.searchsorted(own, start, "right") - 1, np.searchsorted(own, stop))
        pieces = [delayed(_span)(parts[i], max(start - own[i], 0), stop - own[i]) for i in met]
        return delayed(joined)(pieces) if pieces else None

    return [between(*span) for span in pairwise(edges)]


def _span(vector: Any, start: int, stop: int) -> Any:
    return taken(vector, slice(start, stop))


def taken(part: Any, rows: RowIndex) -> Any:
    """Some rows of a partition, or of a vector."""
    if sp.issparse(part):
        return part.tocsr()[rows]
    return (part.iloc if _has_index(part) else np.asanyarray(part))[rows]


def joined(pieces: Sequence[Any]) -> Any:
    """Pieces of one sample or vector, in order. Their categories may differ."""
    if _has_index(pieces[0]):
        from dask.dataframe.dispatch import concat

        return concat(list(pieces))
    if any(map(np.ma.isMaskedArray, pieces)):
        return np.ma.concatenate(pieces)
    return sp.vstack(pieces, "csr") if sp.issparse(pieces[0]) else np.concatenate(pieces)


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
    """A model's method as a task. It has its own token, or Dask would hash the whole model."""

    def __init__(self, model: Any, name: str, arguments: Any, options: Any, empty: Any) -> None:
        self.model, self.__name__, self.empty = model, name, empty
        self.arguments, self.options, self.token = arguments, options, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, rows: Any) -> np.ndarray:
        if not rows.shape[0]:
            return self.empty
        return getattr(self.model, self.__name__)(rows, *self.arguments, **self.options)
