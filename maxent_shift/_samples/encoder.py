"""Turn a table into numbers that a linear model can take.

Numbers are standardised, and each level of a category gets an indicator. A blank is filled, and a
column that is often blank also gets an indicator of that. An `Encoder` is fitted once, on both
samples together, and then treats every later row alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np
import scipy.sparse as sp

from .._base import kernels
from .._base.arrays import Floats, Ints, Matrix, Name, RowIndex
from .._base.blocks import row_blocks, sum_blocks, weighted_rows
from .._base.records import record
from .._data.column import Categories, Column, check_levels, positions_in, with_gaps_filled
from .._data.identifiers import IDENTIFIER, is_identifier, warn_of_dropped
from .._data.table import Chunk, Table
from .numeric import LazyRows, Numeric

_ROUNDING = 4 * np.finfo(float).eps
_FAR = 30  # a mean this many deviations from 0 is subtracted from the cells, to keep their digits
_SINGLE_GRAIN = 1e8  # how much coarser float32 is than float64
_DENSE_CELLS = 5_000_000
_LEAST_BLANKS = 3  # an indicator of fewer rows would give their labels away
_BLANK = "(blank)"


def display_name(name: Name) -> str:
    return name if isinstance(name, str) else f"x{name}"


@record("encoder")
class Encoder:
    """A fitted encoding of some columns. Outputs follow `columns`, and then `marked`."""

    columns: tuple[Name, ...]
    levels: tuple[tuple[str, ...] | None, ...]  # None for a numeric column
    fill: Floats  # the mean, or the position of the commonest level; -1 is none
    centre: Floats
    spread: Floats
    marked: tuple[Name, ...] = ()  # the columns whose blanks have an indicator

    @cached_property
    def names(self) -> tuple[str, ...]:
        own = (
            display_name(name) if level is None else f"{display_name(name)}={level}"
            for name, levels in zip(self.columns, self.levels, strict=True)
            for level in levels or (None,)
        )
        return (*own, *map(blank_name, self.marked))

    @cached_property
    def origin(self) -> Ints:
        """For each output, the position in `columns` that it comes from."""
        counts = [1 if levels is None else len(levels) for levels in self.levels]
        own = np.repeat(np.arange(len(counts)), counts)
        return np.append(own, [self.columns.index(name) for name in self.marked]).astype(np.intp)

    @property
    def is_indicator(self) -> np.ndarray:
        """For each output, whether it marks a category or a blank."""
        is_text = np.array([levels is not None for levels in self.levels], dtype=bool)
        return is_text[self.origin] | self.is_mark

    @property
    def is_mark(self) -> np.ndarray:
        """For each output, whether it marks a blank."""
        return np.arange(len(self.origin))[::-1] < len(self.marked)

    @cached_property
    def _places(self) -> list[dict[str, int]]:
        return [positions_in(levels or ()) for levels in self.levels]

    def unmarked(self) -> "Encoder":
        """The same without indicators of blanks. Blank text then sets no output."""
        pairs = zip(self.columns, self.levels, self.fill, strict=True)
        fill = [-1 if levels and name in self.marked else own for name, levels, own in pairs]
        return replace(self, fill=np.array(fill, np.float64), marked=())

    def dense(self, table: Table) -> Floats:
        """The encoded rows as one array."""
        return self.encode(table).dense()

    def encode(self, table: Table) -> Numeric:
        """The encoded rows. A matrix is not copied, and a sparse one stays sparse."""
        by_column = table.matrix is None or not self.columns
        values = self._encode_columns(table) if by_column else self._encode_matrix(table)
        if not self.marked:
            return values
        values = values.beside(table.select(self.marked).gaps())
        # Columns have been copied already, so they are joined once, and not at each pass.
        return replace(values, stored=values.stored[:]) if by_column else values

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats, Floats, Floats]:
        """What a matrix's cells must first lose, and then their factor, offset and grain."""
        shift = np.where(np.abs(self.centre) > _FAR * self.spread, self.centre, 0.0)
        grain = np.maximum(np.abs(shift) / self.spread, 1)
        return shift, 1 / self.spread, (shift - self.centre) / self.spread, grain

    def _encode_matrix(self, table: Table) -> Numeric:
        picked, stored = np.array(table.positions(self.columns), dtype=np.intp), table.matrix
        own_shift, factor, offset, grain = self._scaling
        if table.complete and stored.dtype == np.float64 and not own_shift.any():
            return Numeric(stored, picked, factor, offset, grain)
        fill, shift = np.zeros((2, len(table.names)))
        fill[picked], shift[picked] = self.fill, own_shift

        def cleaned(rows: RowIndex) -> Floats:
            block = np.asarray(stored[rows], dtype=np.float64)
            return (block if table.complete else np.where(np.isnan(block), fill, block)) - shift

        clean = (
            _cleaned_sparse(stored, fill, shift)
            if table.is_sparse
            else LazyRows(stored.shape, cleaned)
        )
        coarser = _SINGLE_GRAIN if stored.dtype == np.float32 else 1
        return Numeric(clean, picked, factor, offset, grain * coarser)

    def filled(self, table: Table) -> dict[Name, Column]:
        """The columns in their own units, with blanks filled, or as a level of their own."""
        columns: dict[Name, Column] = {}
        for name, levels, fill in zip(self.columns, self.levels, self.fill, strict=True):
            column = table.column(name)
            if isinstance(column, Categories) and levels is not None:
                known = tuple(dict.fromkeys([*levels, *column.levels]))
                column = Categories(column.recoded(known), known)
                blank = _BLANK if name in self.marked else levels[int(fill)]
                columns[name] = with_gaps_filled(column, blank)
            else:
                columns[name] = with_gaps_filled(column, fill)
        return columns

    def _encode_columns(self, table: Table) -> Numeric:
        origin = self.origin[~self.is_mark]
        n_rows, width, count = table.n_rows, len(origin), len(self.columns)
        starts = np.searchsorted(origin, np.arange(count))
        sparse = width > 8 * count and n_rows * width > _DENSE_CELLS
        # Sparse rows store one cell for each column; `places` says which output that cell is.
        cells = np.zeros((n_rows, count if sparse else width), order="F")
        places = np.tile(starts, (n_rows, 1)) if sparse else None
        for index, (name, levels) in enumerate(zip(self.columns, self._places, strict=True)):
            column = table.column(name)
            slot = index if sparse else starts[index]
            if isinstance(column, Categories):
                blank = levels.get("", int(self.fill[index]))  # old files have "" as a level
                # A level that was never seen has no indicator of its own.
                codes = column.recoded(levels, missing=-1 if name in self.marked else blank)
                seen = np.flatnonzero(codes >= 0)
                cells[seen, slot if sparse else slot + codes[seen]] = 1
                if places is not None:
                    places[seen, index] += codes[seen]
            else:
                values = np.subtract(np.asarray(column), self.centre[index], out=cells[:, slot])
                if not table.complete:
                    values[np.isnan(values)] = self.fill[index] - self.centre[index]
                values /= self.spread[index]
        stored: Matrix = cells
        if places is not None:
            pointers = np.arange(n_rows + 1) * count
            stored = sp.csr_array((cells.ravel(), places.ravel(), pointers), shape=(n_rows, width))
        grain = np.maximum(np.abs(self.centre) / self.spread, 1)[origin]
        return replace(Numeric.plain(stored), grain=grain)


def blank_name(name: Name) -> str:
    return f"{display_name(name)}={_BLANK}"


def _cleaned_sparse(matrix: sp.csr_array, fill: Floats, shift: Floats) -> sp.csr_array:
    cleaned = matrix.copy()
    gaps = np.isnan(cleaned.data)
    cleaned.data[gaps] = fill[cleaned.indices[gaps]]
    if shift.any():  # such a column was dense already
        cleaned = cleaned - sp.csr_array(np.ones((matrix.shape[0], 1))) @ sp.csr_array(shift[None])
    return cleaned


def fit_encoder(
    parts: Sequence[tuple[Table, Floats]],
    columns: Sequence[Name],
    *,
    scale: bool,
    allowed: Mapping[Name, Sequence[str]] | None = None,
) -> Encoder:
    """Fit on the weighted tables together, the source first.

    Identifiers are dropped, and with `scale` so are constant columns. A column that is in
    `allowed` keeps only those levels, in that order.
    """
    numeric = [name for name in columns if not parts[0][0].is_categorical(name)]
    means, deviations = (
        dict(zip(numeric, each, strict=True)) for each in mean_and_deviation(parts, numeric)
    )
    marks = often_blank(parts)
    kept: list[tuple[Name, tuple[str, ...] | None, float, float, float]] = []
    for name in columns:
        may_be_constant = not scale or name in marks
        if name not in means:
            tallies = [table.tally(name, weights) for table, weights in parts]
            if is_identifier(tallies[0]):  # even if asked for, it would take a feature a row
                warn_of_dropped(name, IDENTIFIER)
                continue
            tally = reduce(add, tallies)
            counts = tally.column.counts(tally.weights)
            levels = tuple((allowed or {}).get(name, sorted(counts)) if counts else ())
            check_levels(name, len(levels))
            if levels and (len(counts) > 1 or may_be_constant):
                kept.append(
                    (name, levels, int(np.argmax([counts.get(level, 0) for level in levels])), 0, 1)
                )
        elif not scale:
            kept.append((name, None, means[name], 0, 1))
        elif deviations[name] > 0 or may_be_constant:
            kept.append((name, None, means[name], means[name], deviations[name] or 1))
    names, levels_of = tuple(entry[0] for entry in kept), tuple(entry[1] for entry in kept)
    fill, centre, spread = np.array([e[2:] for e in kept], np.float64).reshape(-1, 3).T.copy()
    marked = tuple(name for name in names if name in marks)
    return Encoder(names, levels_of, fill, centre, spread, marked)


def often_blank(parts: Sequence[tuple[Table, Floats]]) -> set[Name]:
    """The columns that get an indicator. Not one that is empty in a sample: it would name that."""
    if all(table.complete for table, _ in parts):
        return set()
    shares = np.array([table.missing_shares(weights) for table, weights in parts])
    sizes = [max(table.total_weight(weights), table.n_rows) for table, weights in parts]
    often = (sizes @ shares > _LEAST_BLANKS - 1e-6) & (shares.max(axis=0) < 1 - 1e-9)
    return {parts[0][0].names[index] for index in np.flatnonzero(often)}


def mean_and_deviation(
    parts: Sequence[tuple[Table, Floats]], names: Sequence[Name]
) -> tuple[Floats, Floats]:
    """Weighted statistics of the tables' rows together. Missing cells are left out.

    The deviation is exactly 0 for a constant or empty column.
    """
    if not names:
        return np.zeros(0), np.zeros(0)
    # Squares about 0 need no subtraction, and are exact enough unless the mean dwarfs the spread.
    pivot = np.zeros(len(names))
    for _ in range(3):
        sums = partial(_sums, names, pivot)
        count, total, squares = np.sum([t.whole(w).reduce(sums, np.add) for t, w in parts], axis=0)
        count = np.where(count > 0, count, 1)
        shift = total / count
        variance = squares / count - shift**2
        mean = pivot + shift
        if (variance >= 1e-4 * shift**2).all():
            break
        pivot = mean
    deviation = np.sqrt(np.maximum(variance, 0))
    return mean, np.where(deviation > _ROUNDING * np.abs(mean), deviation, 0.0)


def array_mean_and_deviation(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The same for each column of a plain array with no missing cell."""
    names = tuple(range(values.shape[1]))
    table = Table(names, len(values), lambda: values, matrix=values, complete=True)
    return mean_and_deviation([(table, weights)], names)


def _sums(names: Sequence[Name], pivot: Floats, chunk: Chunk) -> Floats:
    """Weighted count, sum and sum of squares about the pivot, one column each."""
    table, weights = chunk.table, chunk.weights
    if table.is_sparse:
        return _sparse_sums(table.select(names).matrix, weights, pivot)
    if table.scans and table.complete and not pivot.any() and (weights == 1).all():
        sums = np.sum(table.scans, axis=0)[1:, table.positions(names)]
        return np.vstack([np.full(len(names), table.n_rows), sums])

    def block_sums(rows: slice) -> Floats:
        block, own = table.take(rows).select(names).numbers(), weights[rows]
        block = block - pivot if pivot.any() else block
        sums = _dense_sums(block, own)
        if len(gapped := np.flatnonzero(np.isnan(sums[1]))):
            known = ~np.isnan(cells := block[:, gapped])
            sums[:, gapped] = _dense_sums(np.where(known, cells, 0.0), own)
            sums[0, gapped] = own @ known
        return sums

    return sum_blocks(block_sums, row_blocks(table.n_rows, len(table.names)), np.add)


def _dense_sums(block: Floats, weights: Floats) -> Floats:
    count, is_even = np.full(block.shape[1], weights.sum()), (weights == 1).all()
    if is_even and (found := kernels.column_scan(block, weights)) is not None:
        return np.array([count, *found[1:]])
    squares = np.einsum("ij,ij->j", block, block) if is_even else weights @ block**2
    return np.array([count, weighted_rows(weights, block), squares])


def _sparse_sums(matrix: sp.csr_array, weights: Floats, pivot: Floats) -> Floats:
    cell_weights = np.repeat(weights, np.diff(matrix.indptr))

    def by_column(values: Floats) -> np.ndarray:
        return np.bincount(matrix.indices, values, minlength=matrix.shape[1])

    full = np.bincount(matrix.indices, minlength=matrix.shape[1]) == matrix.shape[0]
    zeros = np.where(full, 0.0, weights.sum() - by_column(cell_weights))
    known = ~np.isnan(matrix.data)
    cells = np.where(known, matrix.data - pivot[matrix.indices], 0.0)
    # Each power of the stored cells, and of the others, which are 0 and so lie at -pivot.
    return np.array(
        [by_column(cell_weights * known * cells**k) + zeros * (-pivot) ** k for k in range(3)]
    )
