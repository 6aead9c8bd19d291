"""A few rows that look like the source's and are none of them.

A model must hold no real row. These serve it instead: to try a user's function on when a file is
opened, and to remember the dtypes that such a function expects.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Name
from .column import Categories, Tally, as_type, categories_of
from .identifiers import common_levels, is_identifier
from .native import as_frame, cell_types, new_array, new_series
from .table import Table

_ROWS = 32
_STAND_INS = ("made up", "also made up")  # for levels that would name a row
_NO_LEVELS = Categories(np.arange(_ROWS) % 2, _STAND_INS)


@dataclass(frozen=True, eq=False)
class MadeUpRows:
    """They keep each column's type and range, which is what a user's function may rely on."""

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
