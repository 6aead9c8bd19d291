"""Checked rows, held without a copy where they came as a numeric matrix."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Matrix, Name, RowIndex
from .._base.errors import DataError, listed
from .column import Categories, Column, is_gap
from .native import as_frame, joined, rebuilt, subset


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
                f"Choose from {listed(self.names, 20)}.{near_match(name, self.names)}"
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

    def gaps(self) -> Matrix:
        """True at each missing cell. It is sparse if the table is."""
        if self.is_sparse:
            return self.matrix != self.matrix
        if self.matrix is not None:
            return np.isnan(self.matrix)
        return np.array([is_gap(column) for _, column in self.items()]).T

    def missing_cells(self) -> dict[Name, int]:
        """The count of missing cells in each column that has some."""
        counts = [] if self.complete else self.gaps().sum(axis=0).tolist()
        return {name: count for name, count in zip(self.names, counts, strict=False) if count}

    def take(self, rows: RowIndex) -> Table:
        """Some of the rows."""
        count = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        if isinstance(rows, slice) and count == self.n_rows:
            return self
        return Table(
            self.names,
            count,
            lambda: subset(self.native, rows),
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
            lambda: subset(self.native, columns=where),
            matrix=None if self.matrix is None else self.matrix[:, where],
            columns={name: self._columns[name] for name in names if name in self._columns},
            complete=self.complete,
        )

    def with_columns(self, columns: Mapping[Name, Column], *, rounded: bool = True) -> Table:
        """A table of other cells, whose native form has this one's container and dtypes.

        There, numbers that a dtype cannot hold are `rounded` to fit, or else become floats.
        """

        def native() -> Any:
            framed = as_frame(self.native) is not None
            by_position = {
                self._positions[name]: None if framed and new is self._columns[name] else new
                for name, new in columns.items()
            }
            return rebuilt(self.native, by_position, rounded=rounded)

        n_rows = len(is_gap(next(iter(columns.values()))))
        return Table(list(columns), n_rows, native, columns=columns)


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
            columns[name] = above.followed_by(below)
        else:
            columns[name] = np.concatenate([np.asarray(above), np.asarray(below)])

    def native() -> Any:
        frame = joined(first.native, second.native)
        return first.with_columns(columns, rounded=False).native if frame is None else frame

    return Table(first.names, first.n_rows + second.n_rows, native, columns=columns)


def near_match(name: Any, names: Iterable[Name]) -> str:
    """A hint for a message about a column that is not among these."""
    spelled = {str(each).strip().casefold(): each for each in names}
    close = difflib.get_close_matches(str(name).strip().casefold(), spelled, n=1)
    return f" Is {spelled[close[0]]!r} meant for {name!r}?" if close else ""
