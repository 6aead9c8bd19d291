"""Rows in the user's own container and dtypes, which is how the user's objects get them.

A function that was written for a polars frame with an integer column must get just that, also for
rows that the package has picked, pooled or filled. These functions cut and rebuild such containers.
"""

import datetime as dt
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from narwhals.stable.v2.dependencies import is_into_dataframe, is_pandas_dataframe

from .._base.arrays import RowIndex
from .._base.errors import DataError
from .column import Categories, Column, as_floats, as_type, is_date, is_missing


def is_frame(rows: Any) -> bool:
    if isinstance(rows, np.ndarray):
        return False  # narwhals is slow to say so
    return is_pandas_dataframe(rows) or is_into_dataframe(rows)


def as_frame(rows: Any, what: str = "A frame") -> Any:
    """The narwhals view of a data frame, or None for anything else."""
    try:
        return nw.from_native(rows, eager_only=True) if is_frame(rows) else None
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"{what} repeats a column name. Rename or drop it. {error}") from error


def as_array(values: Any) -> np.ndarray:
    """Any library's series or frame as an array."""
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(values, arrow.Array | arrow.ChunkedArray):
        # Arrow's own conversion can turn a null among categories into one of them.
        return np.array(values.to_pylist() if values.null_count else values)
    array = np.asarray(values.to_numpy() if hasattr(values, "to_numpy") else values)
    return array.astype(object) if array.dtype.kind == "T" else array  # no file holds that type


def subset(native: Any, rows: RowIndex = slice(None), columns: Any = slice(None)) -> Any:
    """Some rows, or some columns by position."""
    if (frame := as_frame(native)) is not None:
        return frame[rows, columns].to_native()
    return (native.tocsr() if sp.issparse(native) else native)[rows, columns]


def joined(above: Any, below: Any) -> Any:
    """Two frames as one, if they are alike in library, names and dtypes. Otherwise None."""
    frames = [as_frame(above), as_frame(below)]
    if frames[0] is None or type(above) is not type(below):
        return None
    first, second = ([(s.name, _dtype(s)) for s in frame.iter_columns()] for frame in frames)
    return nw.maybe_reset_index(nw.concat(frames)).to_native() if first == second else None


def _dtype(series: Any) -> Any:
    native = series.to_native()
    return native.type if series.implementation.is_pyarrow() else native.dtype


def cell_types(
    native: Any, positions: Iterable[int], rows: RowIndex = slice(None)
) -> list[np.dtype]:
    """The NumPy types that hold what these columns of numbers or dates can, gaps apart."""
    if (frame := as_frame(native)) is None:
        return [
            _cell_type(native[rows, i] if native.dtype == object else native) for i in positions
        ]
    own = list(native.dtypes if frame.implementation.is_pandas() else frame.columns)
    return [own[i] if _is_plain(own[i]) else _cell_type(frame[rows, i]) for i in positions]


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufmM"


def _cell_type(cells: Any) -> np.dtype:
    if isinstance(cells, nw.Series):
        if (dtype := cells.dtype) in (nw.Float64, nw.Decimal, nw.Int128, nw.UInt128):
            return np.dtype(float)
        cells = (cells.head(0) if dtype.is_numeric() else cells.drop_nulls()).to_numpy()
    if cells.dtype != object:
        return cells.dtype if _is_plain(cells.dtype) else np.dtype(float)
    known = [cell for cell in cells if not is_missing(cell)]
    if known and isinstance(known[0], dt.timedelta | np.timedelta64):
        return np.dtype("m8[us]")
    if known and is_date(known[0]):
        return np.dtype("M8[D]" if type(known[0]) is dt.date else "M8[us]")
    inferred = np.array(known).dtype
    return inferred if inferred.kind in "biu" else np.dtype(float)


def rebuilt(native: Any, columns: Mapping[int, Column | None], *, rounded: bool) -> Any:
    """Rows like these, of other cells: a column for each position, or None to keep a frame's.

    Numbers that their column's type cannot hold are `rounded` to fit, or else become floats.
    """
    frame = as_frame(native)
    built: dict[Any, Any] = {}
    numeric = [position for position, new in columns.items() if isinstance(new, np.ndarray)]
    types = dict(zip(numeric, cell_types(native, numeric), strict=True))
    for position, column in columns.items():
        cells, fits = column, True
        if isinstance(column, np.ndarray):
            cells = as_type(column, types[position])
            close = rounded or np.allclose(as_floats(cells), column, 0, 1e-6, equal_nan=True)
            cells, fits = cells if close else column, close and cells.dtype == types[position]
        if frame is None:
            built[position] = cells
        elif cells is None:
            built[position] = nw.maybe_reset_index(frame[:, position]).to_native()
        else:
            like = frame[:, position] if fits else None
            built[position] = new_series(frame.implementation, cells, like)
    if frame is not None:
        names = frame.columns
        named = {names[position]: series for position, series in built.items()}
        return nw.from_dict(named, backend=frame.implementation).to_native()
    matrix = new_array(list(built.values()), native.dtype == object)
    return sp.csr_array(matrix) if sp.issparse(native) else matrix


def new_array(columns: list[Any], of_objects: bool) -> np.ndarray:
    """Typed arrays and categories side by side."""
    cells = [column.cells() if isinstance(column, Categories) else column for column in columns]
    return np.column_stack([each.astype(object) if of_objects else each for each in cells])


def new_series(library: nw.Implementation, column: Any, like: Any = None) -> Any:
    """A typed array or categories as a library's series, with the dtype of the series `like`.

    narwhals has no word for pandas' nullable types, nor for categories that are not text.
    """
    module, is_text = library.to_native_namespace(), isinstance(column, Categories)
    dtype = _dtype(like) if like is not None and _can_hold(like, is_text) else None
    if library.is_pyarrow():
        cells = module.array(column.cells() if is_text else column, from_pandas=True)
        cells = cells.dictionary_encode() if is_text and column.storage else cells
        return module.chunked_array([cells if dtype is None else cells.cast(dtype, safe=False)])
    if library.is_polars():
        if not is_text:
            series = module.Series(column, nan_to_null=True)
            return series.cast(dtype or series.dtype)
        if column.storage:
            dtype = module.Enum(column.levels) if column.declared else module.Categorical
            column = Categories(column.codes, column.levels)
        return module.Series(column.cells().tolist(), dtype=dtype)
    if is_text and column.storage:
        ordered = column.storage == "ordered"
        return module.Series(module.Categorical.from_codes(column.codes, column.own(), ordered))
    if is_text or dtype == np.dtype(object):
        return module.Series(column.cells() if is_text else column.astype(object), dtype=dtype)
    series = module.Series(column)
    series = series.dt.tz_localize("UTC") if getattr(dtype, "tz", None) else series
    return series if dtype is None else series.astype(dtype)


def _can_hold(series: Any, text: bool) -> bool:
    """Not if it is of the other kind, nor if it is empty and its dtype therefore arbitrary."""
    if series.dtype.is_numeric() or series.dtype.is_temporal() or series.dtype == nw.Boolean:
        return not text
    return series.count() > 0 or (text and series.dtype in (nw.String, nw.Categorical))
