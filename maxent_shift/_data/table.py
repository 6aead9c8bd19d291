"""Checked rows, held without a copy where they came as a numeric matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Matrix, Name, Rows
from .._base.errors import DataError, listed
from .column import Categories, Column, missing_count


class Table:
    """Named columns, beside the same rows in the type that the user passed.

    Exactly one of `matrix` (a numeric array or CSR array) and `columns` holds the cells.
    """

    def __init__(
        self,
        names: Sequence[Name],
        n_rows: int,
        native: Callable[[], Any],
        *,
        matrix: Matrix = None,
        columns: Mapping[Name, Column] | None = None,
        complete: bool = False,
    ) -> None:
        self.names = tuple(names)
        self.n_rows = n_rows
        self.matrix = matrix
        self.complete = complete  # known to have no missing cell
        self.sums: Floats | None = None  # the matrix's `column_sums`, if reading it gave them
        self.checksum: int | None = None  # likewise
        self._columns = dict(columns or {})
        self._make_native = native

    def __getstate__(self) -> dict[str, Any]:
        # The recipe for the native rows is a closure, which pickle cannot take.
        return {**self.__dict__, "native": self.native, "_make_native": None}

    @cached_property
    def native(self) -> Any:
        """The rows for a user's function: same type as passed, columns as in the source."""
        return self._make_native()

    @property
    def is_sparse(self) -> bool:
        return bool(sp.issparse(self.matrix))

    @cached_property
    def _positions(self) -> dict[Name, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _by_column(self) -> Matrix:
        return self.matrix.tocsc()

    def resolve(self, columns: Name | Sequence[Name] | None, asker: str) -> tuple[Name, ...]:
        """The names that a user's `columns` argument means. An integer may be a position."""
        if columns is None:
            return self.names
        wanted = [columns] if isinstance(columns, str | int | np.integer) else list(columns)
        found = []
        for name in wanted:
            if isinstance(name, str | int | np.integer) and not isinstance(name, bool):
                if name in self._positions:
                    found.append(self.names[self._positions[name]])
                    continue
                if not isinstance(name, str) and -len(self.names) <= name < len(self.names):
                    found.append(self.names[name])
                    continue
            raise DataError(
                f"{asker} asks for column {name!r}, which the rows do not have. "
                f"Choose from {listed(self.names, 20)}."
            )
        return tuple(found)

    def positions(self, names: Sequence[Name]) -> list[int]:
        return [self._positions[name] for name in names]

    def column(self, name: Name) -> Column:
        if self.matrix is None:
            return self._columns[name]
        index = self._positions[name]
        if not self.is_sparse:
            return np.asarray(self.matrix[:, index], dtype=np.float64)
        stored = slice(*self._by_column.indptr[index : index + 2])
        values = np.zeros(self.n_rows)
        values[self._by_column.indices[stored]] = self._by_column.data[stored]
        return values

    def items(self) -> Iterator[tuple[Name, Column]]:
        return ((name, self.column(name)) for name in self.names)

    def is_categorical(self, name: Name) -> bool:
        return isinstance(self._columns.get(name), Categories)

    def numbers(self) -> Floats:
        """Every column, as it is, in one dense array. Categories are an error."""
        if self.matrix is not None:
            return np.asarray(self.matrix.toarray() if self.is_sparse else self.matrix, np.float64)
        text = [name for name in self.names if self.is_categorical(name)]
        if text:
            raise DataError(
                f"Numbers are needed, but columns {listed(text)} hold categories. "
                "Name the numeric columns with columns=, or encode these first."
            )
        return np.column_stack([np.asarray(column) for _, column in self.items()])

    def missing_cells(self) -> dict[Name, int]:
        """The count of missing cells in each column that has some."""
        if self.complete:
            return {}
        if self.is_sparse:
            gaps = self.matrix.indices[np.isnan(self.matrix.data)]
            counts = np.bincount(gaps, minlength=len(self.names)).tolist()
        else:
            counts = [missing_count(column) for _, column in self.items()]
        return {name: count for name, count in zip(self.names, counts, strict=True) if count}

    def take(self, rows: Rows) -> Table:
        """Some of the rows."""
        count = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        if isinstance(rows, slice) and count == self.n_rows:
            return self
        return Table(
            self.names,
            count,
            lambda: _take_native(self.native, rows),
            matrix=None if self.matrix is None else self.matrix[rows],
            columns={name: column[rows] for name, column in self._columns.items()},
            complete=self.complete,
        )

    def select(self, names: Sequence[Name]) -> Table:
        """Some of the columns."""
        if tuple(names) == self.names:
            return self
        where = self.positions(names)
        return Table(
            names,
            self.n_rows,
            lambda: select_native(self.native, where),
            matrix=None if self.matrix is None else self.matrix[:, where],
            columns={name: self._columns[name] for name in names if name in self._columns},
            complete=self.complete,
        )

    def with_columns(self, columns: Mapping[Name, Column]) -> Table:
        """A table of other cells, whose native form is of the same kind as this one's."""
        first = next(iter(columns.values()))
        n_rows = len(first.codes if isinstance(first, Categories) else first)
        return Table(list(columns), n_rows, lambda: _like(self.native, columns), columns=columns)


def stack(first: Table, second: Table) -> Table:
    """The rows of two tables with the same columns, one after the other."""
    if first.matrix is not None and second.matrix is not None:
        parts = [first.matrix, second.matrix]
        if first.is_sparse or second.is_sparse:
            matrix = sp.vstack([sp.csr_array(part) for part in parts], format="csr")
        else:
            matrix = np.vstack(parts)
        complete = first.complete and second.complete
        return Table(first.names, matrix.shape[0], lambda: matrix, matrix=matrix, complete=complete)
    columns: dict[Name, Column] = {}
    for name, above in first.items():
        below = second.column(name)
        if isinstance(above, Categories) and isinstance(below, Categories):
            levels = tuple(sorted({*above.levels, *below.levels}))
            codes = np.concatenate([above.recoded(levels), below.recoded(levels)])
            columns[name] = Categories(codes, levels)
        else:
            columns[name] = np.concatenate([np.asarray(above), np.asarray(below)])
    return first.with_columns(columns)


def as_frame(rows: Any) -> Any:
    """The narwhals view of a data frame, or None for anything else."""
    if isinstance(rows, np.ndarray) or sp.issparse(rows):
        return None
    frame = nw.from_native(rows, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def _take_native(native: Any, rows: Rows) -> Any:
    frame = as_frame(native)
    if frame is not None:
        return frame[rows].to_native()
    return native.tocsr()[rows] if sp.issparse(native) else native[rows]


def select_native(native: Any, positions: list[int]) -> Any:
    frame = as_frame(native)
    if frame is not None:
        return frame[:, positions].to_native()
    return (native.tocsr() if sp.issparse(native) else native)[:, positions]


def _like(native: Any, columns: Mapping[Name, Column]) -> Any:
    cells: dict[Any, Any] = {
        name: np.array([*column.levels, None], dtype=object)[column.codes]
        if isinstance(column, Categories)
        else column
        for name, column in columns.items()
    }
    frame = as_frame(native)
    if frame is None:
        matrix = np.column_stack(list(cells.values()))
        return sp.csr_array(matrix) if sp.issparse(native) else matrix
    lists = {name: v.tolist() if v.dtype == object else v for name, v in cells.items()}
    return nw.from_dict(lists, backend=frame.implementation).to_native()
