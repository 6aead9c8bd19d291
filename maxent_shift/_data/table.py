"""A `Table` is checked rows: what every kind of input becomes, and what the rest of the code reads.

A numeric matrix is held as it came, without a copy. Anything else is held column by column. The
user's own functions expect the user's own container, so each table can also give that, as `native`.
"""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Matrix, Name, RowIndex
from .._base.blocks import row_blocks
from .._base.errors import DataError, listed
from .chunks import Chunks
from .column import Categories, Column, Tally, is_gap
from .native import is_frame, joined, rebuilt, subset


@dataclass(eq=False, repr=False)
class Table:
    """Named columns, beside the same rows in the type that the user passed.

    Exactly one of `matrix` (a numeric array or CSR array) and `columns` holds the cells.
    """

    names: tuple[Name, ...]
    n_rows: int
    make_native: Callable[[], Any]
    matrix: Matrix = None
    columns: Mapping[Name, Column] = field(default_factory=dict)
    complete: bool = False  # known to have no missing cell
    scans: Sequence[Floats] = field(default=(), init=False)  # of `matrix`; see edits.py
    is_chunked: ClassVar[bool] = False  # whether it is on Dask; see chunks.py

    def __getstate__(self) -> dict[str, Any]:
        # The recipe for the native rows is a closure, which pickle cannot take.
        return {**self.__dict__, "native": self.native, "make_native": None}

    @cached_property
    def native(self) -> Any:
        """The rows for a user's function: same type as passed, columns as in the source."""
        return self.make_native()

    @property
    def example(self) -> Table:
        """Rows in memory with this table's form: all of them, or on Dask a few. Never sum them."""
        return self

    @property
    def is_sparse(self) -> bool:
        return bool(sp.issparse(self.matrix))

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _by_column(self) -> Matrix:
        return self.matrix.tocsc()

    def resolve(self, columns: Name | Sequence[Name] | None, asker: str) -> tuple[Name, ...]:
        """The names that a user's `columns` argument means. An integer may be a position."""
        if columns is None:
            return self.names
        wanted = [columns] if isinstance(columns, str | int | np.integer) else columns
        return tuple(self._name(each, asker) for each in wanted)

    def _name(self, name: Any, asker: str) -> Name:
        if isinstance(name, str | int | np.integer) and not isinstance(name, bool):
            position: Any = self._positions.get(name, name)
            if not isinstance(position, str) and -len(self.names) <= position < len(self.names):
                return self.names[position]
        raise DataError(
            f"{asker} asks for column {name!r}, which the rows do not have. Only the "
            "source's columns are read. "
            f"Choose from {listed(self.names, 20)}.{near_match(name, self.names)}"
        )

    def positions(self, names: Sequence[Name]) -> list[int]:
        return [self._positions[name] for name in names]

    def column(self, name: Name) -> Column:
        if self.matrix is None:
            return self.columns[name]
        if not self.is_sparse:
            return np.asarray(self.matrix[:, self._positions[name]], dtype=np.float64)
        values, (rows, cells) = np.zeros(self.n_rows), self.stored(name)
        values[rows] = cells
        return values

    def categories(self, name: Name) -> Categories:
        """A column that is known to hold them."""
        return cast(Categories, self.columns[name])

    def stored(self, name: Name) -> tuple[Ints, Floats]:
        """The rows and the cells that a sparse column stores."""
        index, matrix = self._positions[name], self._by_column
        span = slice(*matrix.indptr[index : index + 2])
        return matrix.indices[span], matrix.data[span]

    def items(self) -> Iterator[tuple[Name, Column]]:
        return ((name, self.column(name)) for name in self.names)

    def is_categorical(self, name: Name) -> bool:
        return isinstance(self.columns.get(name), Categories)

    @property
    def categorical(self) -> tuple[Name, ...]:
        return tuple(filter(self.is_categorical, self.names)) if self.example.columns else ()

    def numbers(self) -> Floats:
        """Every column, as it is, in one dense array. Categories are an error."""
        if self.matrix is not None:
            return np.asarray(self.matrix.toarray() if self.is_sparse else self.matrix, np.float64)
        if text := self.categorical:
            raise DataError(
                f"Numbers are needed, but columns {listed(text)} hold categories. "
                "Name the numeric columns with columns=, or encode these first."
            )
        cells = np.array([column for _, column in self.items()])
        return cells.reshape(len(self.names), self.n_rows).T

    def gaps(self) -> Matrix:
        """True at each missing cell. It is sparse if the table is."""
        if self.is_sparse:
            return self.matrix != self.matrix
        if self.matrix is not None:
            return np.isnan(self.matrix)
        return np.array([is_gap(column) for _, column in self.items()]).T

    @cached_property
    def extremes(self) -> Floats:
        """Each column's least value, and below it the greatest. NaN where there is no number."""
        if self.is_sparse:
            ends = self.matrix.nanmin(axis=0), self.matrix.nanmax(axis=0)
            return np.array([end.toarray().ravel() for end in ends])
        if self.matrix is not None:
            parts = [_extremes(self.matrix[rows]) for rows in row_blocks(*self.matrix.shape)]
            return widest(parts) if len(parts) > 1 else parts[0]
        found = np.full((2, len(self.names)), np.nan)
        for index, (_, column) in enumerate(self.items()):
            if isinstance(column, np.ndarray):
                found[:, index] = np.fmin.reduce(column), np.fmax.reduce(column)
        return found

    def total_weight(self, weights: Floats) -> float:
        return float(weights.sum())

    def whole(
        self, weights: Floats | None = None, design: Floats | float = 1.0, labels: Any = None
    ) -> Chunks[Chunk]:
        """All the rows. Any sum over a sample that may be on Dask goes through this."""
        weights = np.broadcast_to(1.0, self.n_rows) if weights is None else weights
        return Chunks(Chunk(self, weights, design, labels))

    def drawn(self, weights: Floats | None = None) -> Chunks[Chunk]:
        """A single chunk: all the rows, or on Dask a seeded draw of some thousands."""
        return self.whole(weights)

    def tally(self, name: Name, weights: Floats | None = None) -> Tally:
        return Tally.of(self.categories(name), weights)

    def blank_rows(self) -> Ints:
        """The rows of several columns that have no cell at all, as a spreadsheet leaves them."""
        if self.complete or (width := len(self.names)) < 2:
            return np.zeros(0, np.intp)
        suspects = np.flatnonzero(is_gap(self.column(self.names[0])))
        blank = suspects[self.take(suspects).gaps().sum(axis=1) == width]
        if not len(blank):
            return blank
        # A real person may leave every cell blank. The rows with one blank show how likely that is.
        counts = (gaps := self.gaps()).sum(axis=1)
        complete, alone = max((counts == 0).sum(), 1), gaps[np.flatnonzero(counts == 1)].sum(axis=0)
        by_chance = complete * np.prod(alone / complete)
        return blank[:0] if by_chance >= max(len(blank) / 2, 10) else blank

    def missing_shares(self, weights: Floats) -> Floats:
        """The share of the weight that has no cell, in each column."""
        if self.complete:
            return np.zeros(len(self.names))
        if self.is_sparse:
            return weights @ self.gaps() / weights.sum()
        return np.einsum("i,ij->j", weights, self.gaps()) / weights.sum()  # `@` would copy gaps

    def missing_cells(self) -> dict[Name, int]:
        """The count of missing cells in each column that has some."""
        counts = [] if self.complete else self.gaps().sum(axis=0).tolist()
        return {name: count for name, count in zip(self.names, counts, strict=False) if count}

    def take(self, rows: RowIndex) -> Table:
        """Some of the rows."""
        count = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        if isinstance(rows, slice) and count == self.n_rows:
            return self
        matrix = None if self.matrix is None else self.matrix[rows]
        cells = {name: column[rows] for name, column in self.columns.items()}
        return Table(
            self.names, count, lambda: subset(self.native, rows), matrix, cells, self.complete
        )

    def select(self, names: Sequence[Name]) -> Table:
        """Some of the columns."""
        if tuple(names) == self.names:
            return self
        where = self.positions(names)
        matrix = None if self.matrix is None else self.matrix[:, where]
        cells = {name: self.columns[name] for name in names if name in self.columns}
        return Table(
            tuple(names),
            self.n_rows,
            lambda: subset(self.native, columns=where),
            matrix,
            cells,
            self.complete,
        )

    def with_columns(self, columns: Mapping[Name, Column], *, rounded: bool = True) -> Table:
        """A table of other cells, whose native form has this one's container and dtypes.

        There, numbers that a dtype cannot hold are `rounded` to fit, or else become floats.
        """

        def native() -> Any:
            framed = is_frame(self.native)
            by_position = {
                self._positions[name]: None if framed and new is self.columns[name] else new
                for name, new in columns.items()
            }
            return rebuilt(self.native, by_position, rounded=rounded)

        return Table(tuple(columns), len(next(iter(columns.values()))), native, columns=columns)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows of a sample, with what `Samples` knows of each."""

    table: Table
    weights: Floats
    design: Floats | float = 1.0
    labels: Any = None

    def take(self, rows: RowIndex) -> Chunk:
        design = self.design[rows] if isinstance(self.design, np.ndarray) else self.design
        labels = None if self.labels is None else self.labels[rows]
        return Chunk(self.table.take(rows), self.weights[rows], design, labels)


def _extremes(block: np.ndarray) -> Floats:
    # NumPy is slow down the columns of short rows, so several rows are first joined into each.
    width = block.shape[1]
    joined = math.gcd(len(block), 80) if block.flags.c_contiguous and width < 500 else 1
    block = block.reshape(len(block) // joined, -1)
    ends = [end.reduce(end.reduce(block).reshape(-1, width)) for end in (np.fmin, np.fmax)]
    return np.array(ends, np.float64)


def widest(extremes: Sequence[Floats]) -> Floats:
    """The `extremes` of several tables together."""
    lower, upper = np.swapaxes(extremes, 0, 1)
    return np.array([np.fmin.reduce(lower), np.fmax.reduce(upper)])


def stack(first: Table, second: Table) -> Table:
    """The rows of two tables with the same columns, one after the other."""
    n_rows, parts = first.n_rows + second.n_rows, [first.matrix, second.matrix]
    if first.matrix is not None and second.matrix is not None:
        sparse = first.is_sparse or second.is_sparse
        matrix = sp.vstack(list(map(sp.csr_array, parts)), "csr") if sparse else np.vstack(parts)
        return Table(
            first.names, n_rows, lambda: matrix, matrix, {}, first.complete and second.complete
        )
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

    return Table(first.names, n_rows, native, columns=columns)


def at_most(size: int, n_rows: int) -> Ints:
    """All row numbers, or a seeded draw of `size` of them, in order."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def some_rows(table: Table, size: int = 10_000) -> Table:
    """All the rows or a seeded draw. By default they are enough to show each column's range."""
    return table if table.n_rows <= size else table.take(at_most(size, table.n_rows))


def near_match(name: Any, names: Iterable[Name]) -> str:
    """A hint for a message about a column that is not among these."""
    spelled = {str(each).strip().casefold(): each for each in names}
    close = difflib.get_close_matches(str(name).strip().casefold(), spelled, n=1)
    return f" Is {spelled[close[0]]!r} meant for {name!r}?" if close else ""
