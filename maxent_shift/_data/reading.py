"""Read what a user passes: rows become a `Table`, and labels or names an array.

Arrays, lists, sparse matrices and the frames of any library that narwhals knows come in here, and
are checked once. No other code has to ask what kind of container it was given.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from narwhals.stable.v2.dependencies import is_pandas_dataframe

from .._base.arrays import Floats, Name, RowIndex
from .._base.errors import DataError, listed
from .chunks import is_dask, not_by_chunks
from .column import (
    Categories,
    Column,
    Storage,
    categories_of,
    from_codes,
    read_column,
)
from .edits import detached, scanned
from .native import as_array, as_frame, is_frame
from .table import Table
from .untidy import check_no_code_in_y

_FEW_CELLS = 100  # fewer are coded faster by a loop than by pandas


def read_table(
    rows: Any, what: str, *, names: Sequence[Name] | None = None, detach: bool = False
) -> Table:
    """Check rows of any supported type. `names` replaces the column names, by position.

    `detach` puts them out of reach of the user's later edits, wherever that is cheap.
    """
    rows = opened(rows, what)
    rows = detached(rows, what) if detach else rows
    table = _table(rows, names, what)
    table.scans = scanned(rows) if detach else ()
    return _checked(table, what)


def _table(rows: Any, names: Sequence[Name] | None, what: str) -> Table:
    own, n_rows = column_names(rows, what), rows.shape[0]
    names = tuple(names or own or range(rows.shape[1]))
    if own is not None:
        pairs = zip(names, _series(rows), strict=True)
        columns = {name: _read_series(series, name, what) for name, series in pairs}
        return Table(names, n_rows, lambda: rows, columns=columns)
    if sp.issparse(rows):
        return Table(names, n_rows, lambda: rows, _sparse_matrix(rows, what))
    array = rows.view()
    array.flags.writeable = False  # so that no feature function can change the others' rows
    if array.dtype.kind in "biuf":
        return Table(names, n_rows, lambda: array, array)
    columns = {name: read_column(array[:, i], name, what) for i, name in enumerate(names)}
    return Table(names, n_rows, lambda: array, columns=columns)


def _checked(table: Table, what: str) -> Table:
    """Refuse infinite cells, and note whether any is missing. A finite sum rules out both."""
    if table.matrix is None:
        arrays = [column for _, column in table.items() if isinstance(column, np.ndarray)]
    else:
        arrays = [table.matrix.data if table.is_sparse else table.matrix]
    with np.errstate(invalid="ignore", over="ignore"):
        summed = [scan[1] for scan in table.scans] or arrays
        is_finite = math.isfinite(sum(cells.sum() for cells in summed if cells.dtype.kind == "f"))
    if not is_finite and any(np.isinf(cells).any() for cells in arrays):
        names = [table.names[i] for i in np.flatnonzero(np.isinf(table.extremes).any(axis=0))]
        raise DataError(
            f"{what} has infinite values in column {listed(names)}. "
            "Replace them with numbers, or with NaN to have them read as blank."
        )
    text = map(table.categories, table.categorical)
    table.complete = is_finite and all(column.codes.min() >= 0 for column in text)
    return table


def column_names(rows: Any, what: str) -> list[Name] | None:
    """Those of a frame, or None for anything else."""
    # narwhals would take a tenth of the time of a small prediction, so pandas is asked directly.
    frame = rows if is_pandas_dataframe(rows) and rows.columns.is_unique else as_frame(rows, what)
    if frame is None:
        return None
    names = frame.columns if isinstance(frame.columns, list) else frame.columns.tolist()
    return [int(name) if isinstance(name, int | np.integer) else str(name) for name in names]


def opened(rows: Any, what: str) -> Any:
    """The rows as a frame, a sparse matrix or an array, with some rows and some columns."""
    if isinstance(rows, dict) and not sp.issparse(rows):  # a DOK matrix is a dict too
        raise DataError(
            f"{what} is a dict. Put columns in a frame, and published shares in Margins."
        )
    if is_dask(rows):
        raise not_by_chunks(f"This use of {what}")
    if hasattr(type(rows), "collect"):
        raise DataError(f"{what} is a lazy frame. Call .collect() on it first.")
    if (arrow := nw.dependencies.get_pyarrow()) is not None:
        if isinstance(rows, arrow.RecordBatch | arrow.StructArray):
            rows = arrow.table(rows)
        elif isinstance(rows, arrow.Array | arrow.ChunkedArray):
            rows = rows.to_pylist()  # a list for each row
        if isinstance(rows, arrow.Table) and "string_view" in map(str, rows.schema.types):
            # Arrow cannot take rows from a column of views.
            plain = ["large_string" if str(t) == "string_view" else t for t in rows.schema.types]
            rows = rows.cast(arrow.schema(zip(rows.column_names, plain, strict=True)))
    if not (is_frame(rows) or sp.issparse(rows)):
        rows = _cells(rows, what)
    if len(shape := rows.shape) != 2:
        raise DataError(
            f"{what} must be a table of rows and columns, but has shape {shape}. Reshape your "
            "data with .reshape(-1, 1) for one column, or .reshape(1, -1) for one row."
        )
    if shape[0] == 0:
        raise DataError(f"{what} has no rows (shape={shape}). Pass at least one.")
    if shape[1] == 0:
        raise DataError(
            f"{what} has 0 feature(s) (shape={shape}) while a minimum of 1 is required. "
            "Pass at least one column."
        )
    return rows


def _cells(rows: Any, what: str) -> np.ndarray:
    if isinstance(rows, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(rows), np.nan, rows.data)
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise DataError(f"The rows of {what} differ in length. Pass a table.") from error
    if array.ndim == 0 and array.dtype == object and rows is not None:
        raise DataError(
            f"{what} must be rows here, and objects of type {type(rows).__name__} hold none. "
            "Pass a table of rows."
        )
    if array.dtype.kind == "T" or (array.dtype.kind in "US" and not isinstance(rows, np.ndarray)):
        return np.asarray(rows, dtype=object)  # or NumPy turns the numbers into text as well
    return array


def _sparse_matrix(rows: Any, what: str) -> sp.csr_array:
    if rows.dtype.kind == "c":
        raise DataError(f"Complex data not supported in {what}. Pass real parts.")
    matrix = sp.csr_array(rows, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # the user's arrays stay as they are
        matrix.sum_duplicates()
    return matrix


def _series(frame: Any) -> Iterator[Any]:
    """The columns of a pandas frame as they are, and those of any other through narwhals."""
    if is_pandas_dataframe(frame):
        return (series for _, series in frame.items())
    return as_frame(frame).iter_columns()


def _read_series(native: Any, name: Name, what: str) -> Column:
    # pandas' usual types skip narwhals, which is slower, and guesses the type of objects.
    if not isinstance(native, nw.Series):
        if isinstance(dtype := native.dtype, np.dtype):
            return read_column(native.to_numpy(), name, what)
        if dtype.name == "category":
            storage: Storage = "ordered" if dtype.ordered else "listed"
            return from_codes(native.array.codes, dtype.categories.tolist(), storage)
        if dtype.type is str:
            if len(native) < _FEW_CELLS:
                return categories_of(native.to_numpy(object).tolist())
            codes, distinct = native.array.factorize()
            return from_codes(codes, distinct.tolist())
    series = nw.from_native(native, series_only=True)
    if (dtype := series.dtype) == nw.Enum:
        codes = categories_of(series.to_list()).recoded(dtype.categories)
        return from_codes(codes, list(dtype.categories), "ordered")
    if dtype in (nw.String, nw.Categorical):
        return categories_of(series.to_list(), "" if dtype == nw.String else "open")
    in_numpy = dtype.is_numeric() or dtype in (nw.Datetime, nw.Date, nw.Duration, nw.Boolean)
    if in_numpy and dtype not in (nw.Decimal, nw.Int128, nw.UInt128):
        return read_column(series.to_numpy(), name, what)
    return read_column(np.fromiter(series.to_list(), dtype=object), name, what)


def read_vector(values: Any, n_rows: int, what: str, rows: str = "X") -> np.ndarray:
    """One value for each row, of any type."""
    if is_dask(values):
        raise DataError(f"{what} is on Dask, and {rows} is not. Call .compute() on {what} first.")
    array = as_array(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        mixed = np.asarray(values, dtype=object)  # or a NaN among text would become a class
        array = array if all(isinstance(v, str) for v in mixed.flat) else mixed
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"{what} should be a 1d array, one value a row, not shape {array.shape}.")
    if len(array) != n_rows:
        raise DataError(
            f"{rows} has {n_rows} rows but {what} has {len(array)}. Pass one value a row."
        )
    return array


def read_names(values: Any, n_rows: int, kept: RowIndex, what: str, rows: str = "X") -> Categories:
    """The group, cluster or stratum of each kept row."""
    names = categories_of(read_vector(values, n_rows, what, rows)[kept].tolist())
    if names.codes.min() < 0:
        raise DataError(
            f"{what} has missing values. Give a name for every row, also one that stands alone."
        )
    return names


def real_numbers(y: np.ndarray, remedy: str, *, times: bool = False, whole: bool = True) -> Floats:
    """A numeric outcome. `remedy` is for one that is not. Only a `whole` sample shows codes."""
    if y.dtype.kind == "c":
        raise DataError("Complex data not supported in y. Pass real numbers.")
    if y.dtype.kind in "mM" and not times:
        raise DataError("y holds dates or durations. Turn them into numbers, such as days, first.")
    try:
        values = np.where(y != y, np.nan, y.astype(np.float64))  # NaT would become a number
    except (TypeError, ValueError) as error:
        raise DataError(f"y must hold numbers: {error}. {remedy}") from error
    if not np.isfinite(values).all():
        raise DataError("y has missing (NaN) or infinite values. Drop those rows.")
    if whole:
        check_no_code_in_y(values)
    return values
