"""The source's columns, which target rows and new rows must have too.

A fitted model keeps its `Schema`, and reads every later row through it: the same columns in the
same order, each as numbers or as categories as it was in the source.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from narwhals.stable.v2.dependencies import is_pandas_series

from .._base.arrays import Floats, Name
from .._base.errors import DataError, listed, warn
from .._base.records import record
from .column import (
    Categories,
    Column,
    Tally,
    as_type,
    categories_of,
    holds_codes,
    is_gap,
    kind_mismatch,
    level_name,
    non_numbers,
)
from .identifiers import common_levels, is_identifier
from .native import as_frame, cell_types, is_frame, new_array, new_series, subset
from .reading import column_names, opened, read_table
from .table import Table, near_match
from .untidy import Codes, blanked

_ROWS = 32
_STAND_INS = ("made up", "also made up")  # for levels that would name a row
_NO_LEVELS = Categories(np.arange(_ROWS) % 2, _STAND_INS)


@record("schema", eq=True)
class Schema:
    names: tuple[Name, ...]
    categorical: tuple[Name, ...]
    named: bool  # whether the source was a frame
    codes: Codes = ()  # the numbers that stand for a missing one
    # A file holds these beside the record, and only if it has a user's object to try on them.
    made_up: MadeUpRows | None = field(default=None, init=False, compare=False)

    @classmethod
    def of(cls, table: Table) -> Schema:
        schema = cls(table.names, table.categorical, is_frame(table.example.native))
        return schema.keep(MadeUpRows.like(table))

    def keep(self, made_up: MadeUpRows | None) -> Schema:
        object.__setattr__(self, "made_up", made_up)
        return self

    def for_rows(self, table: Table) -> Schema:
        """A copy for a new fit. If this came from a file without made-up rows, it makes some."""
        return replace(self).keep(self.made_up or MadeUpRows.like(table))

    def hide(self, names: Collection[Name]) -> None:
        """Take these columns' real levels out of the made-up rows, since they name people."""
        self.keep(self.made_up and self.made_up.without(names))

    def agreed(self, source: Table, target: Table) -> Schema:
        """The same, but a column that is empty in the source takes its kind from the target."""
        text = set(self.categorical)
        for name in self.names:
            if source.is_categorical(name) == target.is_categorical(name):
                continue
            if is_gap(column := source.column(name)).all():
                text ^= {name}
            elif isinstance(column, Categories) and not (
                holds_codes(column) or is_gap(target.column(name)).all()
            ):
                raise kind_mismatch(name, column, "X", "X_target")
        categorical = tuple(name for name in self.names if name in text)
        return replace(self, categorical=categorical).keep(self.made_up)

    def select(self, names: Sequence[Name]) -> Schema:
        text = tuple(name for name in self.categorical if name in names)
        return Schema(tuple(names), text, self.named, self.codes).keep(self.made_up)

    def read(self, rows: Any, what: str) -> Table:
        """Check rows against the source's columns."""
        return self.conform(self.read_columns(rows, what), what)

    def read_columns(self, rows: Any, what: str, *, detach: bool = False) -> Table:
        """The source's columns of these rows, in its order. Other columns are never read."""
        if (records := _records(rows, what)) is not None:
            return self._read_records(records, what)
        rows = opened(rows, what)
        names = column_names(rows, what)
        if names is not None and self.named:
            position = {name: index for index, name in enumerate(names)}
            self._require_columns(position, what)
            if list(position) != list(self.names):
                rows = subset(rows, columns=[position[name] for name in self.names])
        elif rows.shape[1] != len(self.names):
            raise DataError(
                f"{what} has {rows.shape[1]} columns, but the source rows have "
                f"{len(self.names)}. Pass the same columns, or use frames to match by name."
            )
        elif names is not None and all(isinstance(name, str) for name in names):
            warn(
                f"{what} has column names, but the source rows had none, so its columns are "
                "matched by position. Fit on a frame to have them matched by name."
            )
        return read_table(rows, what, names=self.names, detach=detach)

    def _require_columns(self, found: Collection[Name], what: str) -> None:
        if absent := [name for name in self.names if name not in found]:
            raise DataError(
                f"{what} lacks column {listed(absent)}, which the source rows have."
                f"{near_match(absent[0], [name for name in found if name not in self.names])} "
                "Add it, or drop it from the source rows as well."
            )

    def _read_records(self, records: Sequence[Mapping[Any, Any]], what: str) -> Table:
        """A key that only some records lack is a blank cell there."""
        self._require_columns({key for row in records for key in row}, what)
        cells = np.fromiter((row.get(name) for row in records for name in self.names), object)
        table = read_table(cells.reshape(len(records), -1), what, names=self.names)
        if self.made_up is None or not self.named:
            return table
        columns, made_up = dict(table.columns), self.made_up
        for name, column in table.items():
            if (like := self._like(name)) and like.storage and isinstance(column, Categories):
                columns[name] = like[:0].followed_by(column)

        def native() -> Any:  # a user's function gets a frame like the source's
            like = read_table(made_up.native(), what).select(self.names)
            return like.with_columns(columns, rounded=False).native

        return replace(table, make_native=native)

    def conform(self, table: Table, what: str) -> Table:
        """Give each column the source's kind, numbers or categories, and blank the codes."""
        return blanked(self._with_own_kinds(table, what), self.codes)

    def _with_own_kinds(self, table: Table, what: str) -> Table:
        if table.matrix is not None and not self.categorical:
            return table
        changed = {
            name: self._other_kind(name, column, what)
            for name, column in table.items()
            if table.is_categorical(name) != (name in self.categorical)
        }
        columns = dict(table.items()) | changed
        retyped = table.with_columns(columns.copy(), rounded=False) if changed else table
        for name in self.categorical:  # a gap may be filled with a level that these rows lack
            like, column = self._like(name), columns[name]
            if like and like.values and isinstance(column, Categories):
                columns[name] = replace(column, values={**like.values, **column.values})
        return replace(retyped, matrix=None, columns=columns, complete=table.complete)

    def _like(self, name: Name) -> Categories | None:
        """Some of the source's levels in this column, with the type that they had."""
        return self.made_up.categories(name) if self.made_up else None

    def _other_kind(self, name: Name, column: Column, what: str) -> Column:
        """Only an empty column can change kind, or numbers that stand for categories."""
        gaps, like = is_gap(column), self._like(name)
        if isinstance(column, Categories):
            if gaps.all():
                return np.full(len(gaps), np.nan)
        elif like is None:  # nothing is known of the levels
            if (column[~gaps] % 1 == 0).all():
                return categories_of(column.tolist())
        elif gaps.all() or holds_codes(like) or len(non_numbers(like.levels)) < len(like.levels):
            own = {value: value for value in like.values.values() if np.isscalar(value)}
            as_level = (
                (lambda n: own.get(n, int(n) if n.is_integer() else n)) if own else level_name
            )
            cells = [None if math.isnan(n) else as_level(n) for n in column.tolist()]
            return like[:0].followed_by(categories_of(cells))
        raise kind_mismatch(name, column, what)


def _records(rows: Any, what: str) -> Sequence[Mapping[Any, Any]] | None:
    """Rows that were given as a list of dicts, or one new row as a dict or a pandas series."""
    if is_pandas_series(rows) and all(isinstance(name, str) for name in rows.index):
        rows = rows.to_dict()
    # As a target, one dict was more likely meant as Margins. A DOK matrix is a dict of pairs.
    if what == "X" and type(rows) is dict and not any(map(np.ndim, rows.values())):
        return [rows]
    is_listed = isinstance(rows, list | tuple) and len(rows) > 0
    return rows if is_listed and all(isinstance(row, Mapping) for row in rows) else None


@dataclass(frozen=True, eq=False)
class MadeUpRows:
    """A few rows that look like the source's and are none of them, since a model may hold no row.

    They remember the dtypes and ranges that a user's function may rely on, and that function is
    tried on them when a file is opened.
    """

    library: str | None  # of a frame
    cells: Any  # a matrix, or for each column's name a typed array or its categories

    @classmethod
    def like(cls, whole: Table) -> MadeUpRows:
        table, generator = whole.example, np.random.default_rng(0)
        drawn = table.take(spaced := np.linspace(0, table.n_rows - 1, 2 * _ROWS).astype(np.intp))
        if table.is_sparse:
            stored = sp.coo_array(drawn.matrix[:_ROWS])
            values = np.nan_to_num(stored.data) * generator.uniform(0.5, 1.5, stored.nnz)
            places = generator.integers(_ROWS, size=stored.nnz), stored.col
            return cls(None, sp.csr_array((values, places), shape=stored.shape))
        if table.matrix is not None:
            return cls(None, as_type(_between(drawn.numbers(), generator), table.matrix.dtype))
        numeric = [name for name in table.names if not table.is_categorical(name)]
        mixed = _between(drawn.select(numeric).numbers(), generator)
        types = cell_types(table.native, table.positions(numeric), spaced)
        cells: dict[Name, Any] = dict(drawn.items())
        cells |= zip(numeric, map(as_type, mixed.T, types), strict=True)
        for name in table.categorical:
            cells[name] = _some_levels(cells[name], whole.tally(name), generator)
        frame = as_frame(table.native)
        return cls(None if frame is None else frame.implementation.value, cells)

    def without(self, names: Collection[Name]) -> MadeUpRows:
        """The same with no real level in these columns."""
        hidden = {n: _NO_LEVELS for n in names if self.categories(n)}
        return replace(self, cells=self.cells | hidden) if hidden else self

    def categories(self, name: Name) -> Categories | None:
        column = self.cells[name] if isinstance(self.cells, dict) else None
        return column if isinstance(column, Categories) and column.levels != _STAND_INS else None

    def native(self) -> Any:
        if not isinstance(self.cells, dict):
            return self.cells
        if self.library is None:
            return new_array(list(self.cells.values()), of_objects=True)
        library: Any = nw.Implementation(self.library)
        columns = {name: new_series(library, column) for name, column in self.cells.items()}
        return nw.from_dict(columns, backend=library).to_native()

    def stored(self) -> dict[str, Any]:
        """The rows as values that a file can hold. A category of any other type becomes text."""

        def plain(column: Any) -> Any:
            if not isinstance(column, Categories):
                return column
            values = {k: v for k, v in column.values.items() if isinstance(v, int | float)}
            return column.codes, column.levels, column.storage, values

        cells, sparse = self.cells, sp.issparse(self.cells)
        if isinstance(cells, dict):
            cells = {name: plain(column) for name, column in cells.items()}
        cells = cells.toarray() if sparse else cells
        return {"library": self.library, "sparse": sparse, "cells": cells}

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> MadeUpRows:
        cells = sp.csr_array(stored["cells"]) if stored["sparse"] else stored["cells"]
        if isinstance(cells, dict):
            cells = {k: Categories(*v) if isinstance(v, tuple) else v for k, v in cells.items()}
        return cls(stored["library"], cells)


def _between(cells: Floats, generator: np.random.Generator) -> Floats:
    """Half as many cells, each between two of its column's, and whole if those are."""
    cells = np.where(np.isnan(cells), np.nan_to_num(np.fmin.reduce(cells)), cells)
    first, second = np.split(generator.permuted(cells, axis=0), 2)
    share = generator.random(first.shape)
    mixed = share * first + (1 - share) * second
    return np.where((first % 1 == 0) & (second % 1 == 0), mixed.round(), mixed)


def _some_levels(column: Categories, tally: Tally, generator: np.random.Generator) -> Categories:
    """Levels that occur, beside those of a categorical type. Rare text could name a person."""
    rare = set(tally.column.present()) - common_levels(tally, wary=True) - column.values.keys()
    levels = tuple(level for level in column.levels if level not in rare)
    codes = column.recoded(levels)
    if codes.max() < 0 or is_identifier(tally):
        return _NO_LEVELS
    codes = generator.permutation(np.resize(np.unique(codes[codes >= 0]), _ROWS))
    chosen = replace(column, codes=codes, levels=levels)
    return chosen if column.storage else categories_of(chosen.cells().tolist())
