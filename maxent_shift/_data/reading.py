"""Read whatever a user passes as rows into a `Table`, and hold later rows to its `Schema`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Name
from .._base.blocks import BLOCK_CELLS, row_blocks, sum_blocks
from .._base.errors import DataError, listed, warn
from .._base.records import record
from .borrowed import block_checksum, side_by_side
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


def read_table(
    rows: Any, what: str, *, names: Sequence[Name] | None = None, detach: bool = False
) -> Table:
    """Check rows of any supported type. `names` replaces the column names, by position.

    `detach` puts them out of reach of the user's later edits, wherever that is cheap.
    """
    frame = _open_frame(rows, what)
    if frame is not None:
        _check_shape(frame.shape, what)
        if detach:  # `assign` copies only on a write where pandas can, and `clone` at once
            rows = rows.assign() if frame.implementation.is_pandas() else frame.clone().to_native()
            frame = as_frame(rows)
        found = names or [_plain_name(name) for name in frame.columns]
        series = zip(found, frame.iter_columns(), strict=True)
        return _from_columns({n: _read_series(s, n, what) for n, s in series}, rows, what)
    array = rows if sp.issparse(rows) else _as_array(rows, what)
    _check_shape(array.shape, what)
    found, numeric = names or range(array.shape[1]), array.dtype.kind in "biuf"
    if sp.issparse(array):
        if not numeric:
            raise DataError(f"Complex data not supported in {what}. Pass real parts.")
        return _from_sparse(array.copy() if detach else array, found, what)
    array = (
        array.copy("K") if detach and (array.size <= BLOCK_CELLS or not numeric) else array.view()
    )
    array.flags.writeable = False  # so that no feature function can change the others' rows
    if numeric:
        return _from_array(array, found, what)
    columns = {name: read_column(array[:, i], name, what) for i, name in enumerate(found)}
    return _from_columns(columns, array, what)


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


def _from_sparse(rows: Any, names: Sequence[Name], what: str) -> Table:
    matrix = sp.csr_array(rows, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # the user's arrays stay as they are
        matrix.sum_duplicates()
    _refuse_infinite([names[i] for i in np.unique(matrix.indices[np.isinf(matrix.data)])], what)
    complete = not np.isnan(matrix.data).any()
    return Table(names, rows.shape[0], lambda: rows, matrix=matrix, complete=complete)


def _from_array(array: np.ndarray, names: Sequence[Name], what: str) -> Table:
    """One pass finds missing and infinite cells, the sums that standardise, and the checksum."""
    table = Table(names, len(array), lambda: array, matrix=array, complete=True)
    if array.dtype.kind != "f":
        return table

    def scan(rows: slice) -> tuple[int, Floats, Any]:
        block = side_by_side(array[rows])
        checksum = block_checksum(block, rows)
        with np.errstate(invalid="ignore", over="ignore"):
            sums = column_sums(block).reshape(3, -1, len(names)).sum(axis=1)
        finite = np.isfinite(sums).all()  # a sum is finite only if every cell is
        return checksum, sums, 0 if finite else np.isinf(array[rows]).sum(axis=0)

    with np.errstate(invalid="ignore", over="ignore"):
        table.checksum, sums, infinite = sum_blocks(scan, row_blocks(*array.shape))
    _refuse_infinite([names[i] for i in np.flatnonzero(infinite).tolist()], what)
    table.complete = not np.isnan(sums).any()
    table.sums = sums if np.isfinite(sums).all() else None
    return table


def _refuse_infinite(names: list[Name], what: str) -> None:
    if names:
        raise DataError(
            f"{what} has infinite values in column {listed(names)}. "
            "Replace them with numbers, or with NaN to have them filled."
        )


def _from_columns(columns: dict[Name, Column], native: Any, what: str) -> Table:
    numeric = ((n, c) for n, c in columns.items() if not isinstance(c, Categories))
    _refuse_infinite([name for name, column in numeric if np.isinf(column).any()], what)
    complete = not any(missing_count(column) for column in columns.values())
    return Table(list(columns), len(native), lambda: native, columns=columns, complete=complete)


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

    def read_columns(self, rows: Any, what: str, *, detach: bool = False) -> Table:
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
        return read_table(rows, what, names=self.names, detach=detach)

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
