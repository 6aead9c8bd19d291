"""Columns become numbers: gaps filled, numbers standardised, categories one-hot."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Name, RowIndex
from .._base.errors import warn
from .._base.records import record
from .column import Categories, Column, with_gaps_filled
from .numeric import LazyRows, Numeric
from .statistics import mean_and_deviation
from .table import Table

_FAR = 30  # a mean this many deviations from 0 is subtracted from the cells, to keep their digits
_SINGLE_GRAIN = 1e8  # of float32
_DENSE_CELLS = 5_000_000
_IDENTIFIER_LEVELS = 10


def display_name(name: Name) -> str:
    return name if isinstance(name, str) else f"x{name}"


@record("encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """A fitted encoding of some columns. Outputs follow the order of `columns`."""

    columns: tuple[Name, ...]
    levels: tuple[tuple[str, ...] | None, ...]  # None for a numeric column
    fill: Floats  # the mean, or the position of the commonest level
    centre: Floats
    spread: Floats

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(
            display_name(name) if level is None else f"{display_name(name)}={level}"
            for name, levels in zip(self.columns, self.levels, strict=True)
            for level in levels or (None,)
        )

    @cached_property
    def origin(self) -> Ints:
        """For each output, the position in `columns` that it comes from."""
        counts = [1 if levels is None else len(levels) for levels in self.levels]
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def is_indicator(self) -> np.ndarray:
        """For each output, whether it marks a category."""
        return np.array([levels is not None for levels in self.levels], dtype=bool)[self.origin]

    def dense(self, table: Table) -> Floats:
        """The encoded rows as one array."""
        return self.encode(table).dense()

    def encode(self, table: Table) -> Numeric:
        """The encoded rows. A matrix is not copied, and a sparse one stays sparse."""
        if table.matrix is None or not self.columns:
            grain = np.maximum(np.abs(self.centre) / self.spread, 1)[self.origin]
            return replace(self._encode_columns(table), grain=grain)
        picked = np.array(table.positions(self.columns), dtype=np.intp)
        fill, shift = np.zeros((2, len(table.names)))
        fill[picked] = self.fill
        shift[picked] = np.where(np.abs(self.centre) > _FAR * self.spread, self.centre, 0.0)
        stored = table.matrix
        untouched = table.complete and not shift.any() and stored.dtype == np.float64
        if table.is_sparse and not untouched:
            stored = _cleaned_sparse(stored, fill, shift)
        elif not untouched:

            def cleaned(rows: RowIndex) -> Floats:
                block = np.asarray(table.matrix[rows], dtype=np.float64)
                return (block if table.complete else np.where(np.isnan(block), fill, block)) - shift

            stored = LazyRows(stored.shape, cleaned)
        offset, single = (
            (shift[picked] - self.centre) / self.spread,
            table.matrix.dtype == np.float32,
        )
        grain = np.maximum(np.abs(shift[picked]) / self.spread, 1) * (
            _SINGLE_GRAIN if single else 1
        )
        return Numeric(stored, picked, 1 / self.spread, offset, grain)

    def filled(self, table: Table) -> dict[Name, Column]:
        """The columns in their own units, with missing cells filled."""
        columns: dict[Name, Column] = {}
        for name, levels, fill in zip(self.columns, self.levels, self.fill, strict=True):
            column = table.column(name)
            if isinstance(column, Categories) and levels is not None:
                known = tuple(dict.fromkeys([*levels, *column.levels]))
                columns[name] = Categories(column.recoded(known, missing=int(fill)), known)
            else:
                columns[name] = with_gaps_filled(column, fill)
        return columns

    def _encode_columns(self, table: Table) -> Numeric:
        n_rows, width, count = table.n_rows, len(self.origin), len(self.columns)
        starts = np.searchsorted(self.origin, np.arange(count))
        sparse = width > 8 * count and n_rows * width > _DENSE_CELLS
        # Sparse rows store one cell for each column; `places` says which output that cell is.
        cells = np.zeros((n_rows, count if sparse else width), order="F")
        places = np.tile(starts, (n_rows, 1)) if sparse else None
        for index, (name, levels) in enumerate(zip(self.columns, self.levels, strict=True)):
            column = table.column(name)
            slot = index if sparse else starts[index]
            if isinstance(column, Categories) and levels is not None:
                # A level that was never seen has no indicator of its own.
                codes = column.recoded(levels, missing=int(self.fill[index]))
                seen = np.flatnonzero(codes >= 0)
                cells[seen, slot if sparse else slot + codes[seen]] = 1
                if places is not None:
                    places[seen, index] += codes[seen]
            else:
                values = np.subtract(np.asarray(column), self.centre[index], out=cells[:, slot])
                if not table.complete:
                    values[np.isnan(values)] = self.fill[index] - self.centre[index]
                values /= self.spread[index]
        if places is None:
            return Numeric.plain(cells)
        pointers = np.arange(n_rows + 1) * count
        stored = sp.csr_array((cells.ravel(), places.ravel(), pointers), shape=(n_rows, width))
        return Numeric.plain(stored)


def _cleaned_sparse(matrix: sp.csr_array, fill: Floats, shift: Floats) -> sp.csr_array:
    cleaned = matrix.copy()
    gaps = np.isnan(cleaned.data)
    cleaned.data[gaps] = fill[cleaned.indices[gaps]]
    if shift.any():  # such a column was dense already
        cleaned = cleaned - sp.csr_array(np.ones((matrix.shape[0], 1))) @ sp.csr_array(shift[None])
    return cleaned


def fit_encoder(
    parts: Sequence[tuple[Table, Floats]], columns: Sequence[Name], *, scale: bool
) -> Encoder:
    """Fit on the weighted tables together, the source first.

    Identifiers are dropped, and with `scale` so are constant columns.
    """
    numeric = [name for name in columns if not parts[0][0].is_categorical(name)]
    means, deviations = (
        dict(zip(numeric, each, strict=True)) for each in mean_and_deviation(parts, numeric)
    )
    kept: list[tuple[Name, tuple[str, ...] | None, float, float, float]] = []
    for name in columns:
        if name not in means:
            counts = _level_counts(parts, name)
            if len(levels := tuple(sorted(counts))) > (1 if scale else 0):
                kept.append((name, levels, levels.index(max(levels, key=counts.__getitem__)), 0, 1))
        elif not scale:
            kept.append((name, None, means[name], 0, 1))
        elif deviations[name] > 0:
            kept.append((name, None, means[name], means[name], deviations[name]))
    numbers = np.array([entry[2:] for entry in kept], dtype=np.float64).reshape(-1, 3)
    return Encoder(tuple(e[0] for e in kept), tuple(e[1] for e in kept), *numbers.T.copy())


def _level_counts(parts: Sequence[tuple[Table, Floats]], name: Name) -> Counter[str]:
    """Empty for an identifier, where nearly every row of a sample has a new value."""
    counts: Counter[str] = Counter()
    for table, weights in parts:
        tally = table.tally(name, weights)
        found, n_rows = tally.column.counts(tally.weights), int(tally.rows.sum())
        if (new := len(found.keys() - counts.keys())) >= _IDENTIFIER_LEVELS and new > 0.9 * n_rows:
            warn(
                f"Column {name!r} looks like an identifier ({new} values in {n_rows} rows) "
                "and is dropped. Remove it from the rows to silence this."
            )
            return Counter()
        counts.update(found)
    return counts
