"""Read whatever a user passes as rows into a `Table`, and hold later rows to its `Schema`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Matrix, Name
from .._base.blocks import row_blocks, sum_blocks
from .._base.errors import DataError, listed, warn
from .._base.records import record
from .column import (
    Categories,
    Column,
    categories_of,
    level_name,
    missing_count,
    non_numbers,
    read_column,
)
from .statistics import column_sums
from .table import Table, as_frame, select_native


def read_table(rows: Any, what: str, *, names: Sequence[Name] | None = None) -> Table:
    """Check rows of any supported type. `names` replaces the column names, by position."""
    frame = _open_frame(rows, what)
    if frame is not None:
        _check_shape(frame.shape, what)
        found = names or [_plain_name(name) for name in frame.columns]
        series = (frame.get_column(name) for name in frame.columns)
        columns = {n: _read_series(s, n, what) for n, s in zip(found, series, strict=True)}
        return _from_columns(columns, len(frame), rows, what)
    array = rows if sp.issparse(rows) else _as_array(rows, what)
    _check_shape(array.shape, what)
    if not sp.issparse(array):
        array = array.view()
        array.flags.writeable = False  # so that no feature function can change the others' rows
    found = names or range(array.shape[1])
    if array.dtype.kind not in "biuf":
        if sp.issparse(array):
            raise DataError(f"Complex data not supported in {what}. Pass real parts.")
        columns = {name: read_column(array[:, i], name, what) for i, name in enumerate(found)}
        return _from_columns(columns, len(array), array, what)
    matrix = _canonical_sparse(array) if sp.issparse(array) else array
    complete, sums = _scan(matrix, found, what)
    return Table(found, array.shape[0], lambda: array, matrix=matrix, complete=complete, sums=sums)


def _plain_name(name: Any) -> Name:
    return int(name) if isinstance(name, int | np.integer) else str(name)


def _open_frame(rows: Any, what: str) -> Any:
    try:
        return as_frame(rows)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"{what} repeats a column name. Rename or drop it. {error}") from error


def _as_array(rows: Any, what: str) -> np.ndarray:
    if hasattr(rows, "collect"):
        raise DataError(f"{what} is a lazy frame. Call .collect() on it first.")
    if isinstance(rows, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(rows), np.nan, rows.data)
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise DataError(f"The rows of {what} differ in length. Pass a table.") from error
    if array.dtype.kind in "US" and not isinstance(rows, np.ndarray):
        return np.asarray(rows, dtype=object)  # or NumPy turns the numbers into text as well
    return array


def _check_shape(shape: tuple[int, ...], what: str) -> None:
    if len(shape) != 2:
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


def _canonical_sparse(rows: Any) -> Matrix:
    matrix = sp.csr_array(rows, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # the user's arrays stay as they are
        matrix.sum_duplicates()
    return matrix


def _scan(matrix: Matrix, names: Sequence[Name], what: str) -> tuple[bool, Floats | None]:
    """Whether no cell is missing, and if so perhaps the column sums. Infinite cells are refused."""
    if matrix.dtype.kind != "f":
        return True, None
    if sp.issparse(matrix):
        _refuse_infinite([names[i] for i in np.unique(matrix.indices[np.isinf(matrix.data)])], what)
        return not np.isnan(matrix.data).any(), None

    def scan(rows: slice) -> tuple[Any, ...]:
        block = np.asarray(matrix[rows], dtype=np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            sums = column_sums(block)
        # A sum is finite only if every cell is, and standardising needs these sums anyway.
        if np.isfinite(sums).all():
            return 0, np.zeros(len(names)), sums
        return np.isnan(block).sum(), np.isinf(block).sum(axis=0), np.full_like(sums, np.nan)

    missing, infinite, sums = sum_blocks(scan, row_blocks(*matrix.shape))
    _refuse_infinite([name for name, count in zip(names, infinite, strict=True) if count], what)
    return bool(missing == 0), sums if np.isfinite(sums).all() else None


def _refuse_infinite(names: list[Name], what: str) -> None:
    if names:
        raise DataError(
            f"{what} has infinite values in column {listed(names)}. "
            "Replace them with numbers, or with NaN to have them filled."
        )


def _from_columns(columns: dict[Name, Column], n_rows: int, native: Any, what: str) -> Table:
    numeric = ((n, c) for n, c in columns.items() if not isinstance(c, Categories))
    _refuse_infinite([name for name, column in numeric if np.isinf(column).any()], what)
    complete = not any(missing_count(column) for column in columns.values())
    return Table(list(columns), n_rows, lambda: native, columns=columns, complete=complete)


def _read_series(series: Any, name: Name, what: str) -> Column:
    dtype, native = series.dtype, series.to_native()
    if dtype.is_decimal() or dtype in (nw.Int128, nw.UInt128):
        return read_column(np.fromiter(series.to_list(), dtype=object), name, what)
    if dtype.is_numeric():
        return read_column(series.to_numpy(), name, what)
    if hasattr(getattr(native, "dtype", None), "ordered"):  # a pandas categorical
        levels = tuple(map(level_name, native.cat.categories))
        return Categories(native.cat.codes.to_numpy().astype(np.intp), levels, True)
    if dtype == nw.Enum:
        return categories_of(series.to_list(), dtype.categories)
    if hasattr(native, "factorize") and dtype == nw.String:
        codes, distinct = native.factorize()  # far faster than a Python loop over pandas' cells
        coded = categories_of(list(distinct))
        return Categories(np.append(coded.codes, -1)[codes], coded.levels)
    if dtype in (nw.String, nw.Categorical):
        return categories_of(series.to_list())
    if dtype in (nw.Datetime, nw.Date, nw.Duration, nw.Boolean):
        return read_column(series.to_numpy(), name, what)
    return read_column(np.fromiter(series.to_list(), dtype=object), name, what)


@record("schema")
@dataclass(frozen=True)
class Schema:
    """The source's columns, which target rows and new rows must have too."""

    names: tuple[Name, ...]
    categorical: tuple[Name, ...]
    named: bool  # whether the source was a frame

    @classmethod
    def of(cls, table: Table) -> Schema:
        text = tuple(name for name in table.names if table.is_categorical(name))
        return cls(table.names, text, as_frame(table.native) is not None)

    def select(self, names: Sequence[Name]) -> Schema:
        return Schema(tuple(names), tuple(n for n in self.categorical if n in names), self.named)

    def read(self, rows: Any, what: str) -> Table:
        """Check rows against the source's columns."""
        return self.conform(self.read_columns(rows, what), what)

    def read_columns(self, rows: Any, what: str) -> Table:
        """The source's columns of these rows, in its order. Other columns are never read."""
        frame = _open_frame(rows, what)
        if frame is not None and self.named:
            position = {_plain_name(name): index for index, name in enumerate(frame.columns)}
            absent = [name for name in self.names if name not in position]
            if absent:
                raise DataError(
                    f"{what} lacks column {listed(absent)}, which the source rows have. "
                    "Add it, or drop it from the source rows as well."
                )
            if list(position) != list(self.names):
                rows = select_native(rows, [position[name] for name in self.names])
        else:
            rows = rows if frame is not None or sp.issparse(rows) else _as_array(rows, what)
            _check_shape(rows.shape, what)
            if frame is not None and all(isinstance(name, str) for name in frame.columns):
                warn(
                    f"{what} has column names, but the source rows had none, so its columns are "
                    "matched by position. Fit on a frame to have them matched by name."
                )
            if rows.shape[1] != len(self.names):
                raise DataError(
                    f"{what} has {rows.shape[1]} columns, but the source rows have "
                    f"{len(self.names)}. Pass the same columns, or use frames to match by name."
                )
        return read_table(rows, what, names=self.names)

    def conform(self, table: Table, what: str) -> Table:
        """Give each column the source's kind. Only an empty column can change kind."""
        wrong = [n for n in self.names if table.is_categorical(n) != (n in self.categorical)]
        if not wrong:
            return table
        columns = dict(table.items())
        for name in wrong:
            column = columns[name]
            empty = missing_count(column) == table.n_rows
            if empty and isinstance(column, Categories):
                columns[name] = np.full(table.n_rows, np.nan)
            elif empty:
                columns[name] = Categories(np.full(table.n_rows, -1), ())
            else:
                raise kind_mismatch(name, column, what)
        return Table(self.names, table.n_rows, lambda: table.native, columns=columns)


def kind_mismatch(name: Name, column: Column, what: str, other: str = "the source") -> DataError:
    """The error for a column that is numbers on one side and text on the other."""
    if isinstance(column, Categories):
        examples = listed(non_numbers(column.present()) or column.present(), 3)
        found = f"text in {what} (such as {examples}) but numbers in {other}"
    else:
        found = f"numbers in {what} but text in {other}"
    return DataError(
        f"Column {name!r} is {found}. Give it one type on both sides: read marks such as '?' as "
        "missing (na_values= in pandas, null_values= in polars), and check the decimal separator."
    )
