"""Read a sample that Dask holds, in two passes.

No single partition shows what the sample is like: a column may be empty in it, or a class absent.
So the first pass finds each column's kind, the outcome and the scale of the weights. The second
reads every partition by those rules, counts its levels and blanks, and draws some rows. It also
takes a fingerprint, by which each later pass can tell that it has been given the same rows.

If the chunks fit easily in the workers' memory, they stay there, and no later pass reads anything.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import partial
from operator import add, attrgetter
from typing import Any, NamedTuple, Protocol
from zlib import crc32

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints
from .._base.errors import DataError
from .._data.chunks import ON_WORKERS
from .._data.column import Categories
from .._data.native import is_frame
from .._data.reading import read_table, read_vector
from .._data.schema import Schema
from .._data.table import Chunk, at_most, stack
from .._data.untidy import Levels, respelled
from .._data.weights import Frequencies, checked_weights
from .partitions import partitions
from .table import Census, ChunkedTable, DaskChunks

EXAMPLE_ROWS = 200  # the only rows that reach the caller's process
_MOST_SAMPLED, _LEAST_SAMPLED, _SAMPLED_CELLS = 25_000, 2_000, 5_000_000


class LabelReader(Protocol):
    """What an outcome must do for its y to be read a partition at a time."""

    def digest(self, y: np.ndarray, weights: Floats) -> tuple[np.ndarray, Floats]:
        """A few weighted values that decide the outcome as these do."""

    def outcome(self, y: np.ndarray, weights: Floats) -> Any: ...

    def codes(self, outcome: Any, y: np.ndarray) -> np.ndarray: ...


class ChunkedSample(NamedTuple):
    rows: Chunk  # of a `ChunkedTable`. Its weights and labels are on the workers too
    schema: Schema
    outcome: Any


class _Part(NamedTuple):
    """What the first pass finds in one partition."""

    number: int
    n_rows: int
    cells: int  # about how many numbers it holds
    schema: Schema
    frequencies: Frequencies
    weight_and_square: tuple[float, float]
    digest: Any


@dataclass(frozen=True, eq=False)
class _Reader:
    """Turns a partition into a chunk. Each pass leaves it knowing more."""

    what: str
    weight_name: str
    labels: LabelReader | None
    source: Schema | None  # for a target
    known: Levels = ()  # likewise
    schema: Schema | None = None
    outcome: Any = None
    scale: float = 1.0  # of survey weights

    def raw(self, rows: Any, vectors: dict[str, Any]) -> Chunk | None:
        """Its rows of positive weight, if it has any."""
        y, frequencies, survey = (vectors[n] for n in ("y", "sample_weight", self.weight_name))
        if not rows.shape[0]:
            return None
        read = read_table if self.source is None else self.source.read_columns
        table = read(rows, self.what)
        n_rows, blank = table.n_rows, table.blank_rows()
        counts = checked_weights(frequencies, n_rows, "sample_weight", self.what, blank)
        design = checked_weights(survey, n_rows, self.weight_name, self.what, blank) * self.scale
        y = None if self.labels is None else read_vector(y, table.n_rows, "y")
        chunk = Chunk(table, counts * design, design, y)
        if chunk.weights.all():
            return chunk
        return chunk.take(np.flatnonzero(chunk.weights)) if chunk.weights.any() else None

    def look_over(self, part: tuple[int, Any]) -> list[_Part]:
        if (chunk := self.raw(*part[1])) is None:
            return []
        table, weights = chunk.table, chunk.weights
        schema = Schema(table.names, table.categorical, is_frame(table.native))
        sums = weights.sum(), (weights * chunk.design).sum()
        digest = None if self.labels is None else self.labels.digest(chunk.labels, weights)
        frequencies = Frequencies.of(weights / chunk.design)
        # A cell of text is held as that and as a code. A row also has its weights and label.
        cells = table.matrix.nnz * 2 if table.is_sparse else table.n_rows * len(table.names)
        cells += table.n_rows * (4 * len(table.categorical) + 3)
        return [_Part(part[0], table.n_rows, cells, schema, frequencies, sums, digest)]

    def read(self, part: tuple[int, Any]) -> _Read:
        assert self.schema is not None
        if (chunk := self.raw(*part[1])) is None:
            raise _changed(self.what)
        codes = None if self.labels is None else self.labels.codes(self.outcome, chunk.labels)
        table = respelled(self.schema.conform(chunk.table, self.what), self.known)
        chunk = replace(chunk, table=table, labels=codes)
        return _Read(part[0], chunk, _fingerprint(chunk))


class _Read(NamedTuple):
    """A partition, read by the rules that the first pass found."""

    number: int
    chunk: Chunk
    fingerprint: Floats


def _count(sampled: Ints, starts: Ints, read: _Read) -> _Counted:
    """`sampled` are the rows to draw, and `starts` each partition's first, among all."""
    chunk, start = read.chunk, starts[read.number]
    own = sampled[slice(*np.searchsorted(sampled, [start, start + chunk.table.n_rows]))]
    some = _detached(chunk.take(own - start)) if len(own) else None
    return _Counted(Census.of(chunk), {read.number: read.fingerprint}, some)


def _unchanged(what: str, fingerprints: dict[int, Floats], read: _Read) -> Chunk:
    if not np.allclose(read.fingerprint, fingerprints[read.number], 1e-9, 0):
        raise _changed(what)
    return read.chunk


def _changed(what: str) -> DataError:
    return DataError(
        f"{what}, its labels or its weights changed between two passes. Dask reads them "
        "anew for each, so leave their files alone. If they come from a shuffle or a random "
        "draw, .persist() the one frame that holds them all, and then select them from it."
    )


@dataclass(frozen=True, eq=False)
class _Counted:
    """What the second pass finds in some partitions."""

    census: Census
    fingerprints: dict[int, Floats]
    sampled: Chunk | None

    def __add__(self, other: _Counted) -> _Counted:
        above, below = self.sampled, other.sampled
        both = _stacked(above, below) if above and below else above or below
        return _Counted(self.census + other.census, self.fingerprints | other.fingerprints, both)

    def for_caller(self) -> _Counted:
        """The same with only the example rows. The whole draw stays on its worker."""
        assert self.sampled is not None
        few = self.sampled.take(at_most(EXAMPLE_ROWS, self.sampled.table.n_rows))
        return replace(self, sampled=_detached(few))


def read_chunked(
    rows: Any,
    what: str,
    source: Schema | None = None,
    known: Levels = (),
    *,
    survey_weights: Any = None,
    frequencies: Any = None,
    y: Any = None,
    labels: LabelReader | None = None,
) -> ChunkedSample:
    """`what` is "X" or "X_target". With the `source`'s schema, only its columns are read."""
    name = "design_weight" if what == "X" else "target_weight"
    promises = partitions(rows, {"y": y, "sample_weight": frequencies, name: survey_weights}, what)
    parts = [(number, (number, promise)) for number, promise in enumerate(promises)]
    reader = _Reader(what, name, labels, source, known)
    found: list[_Part] = DaskChunks(parts, reader.look_over).reduce(list, add)
    if not found:
        raise DataError(f"{what} has no rows of positive weight. Pass at least one.")
    if survey_weights is None and frequencies is not None:
        counts = sum((part.frequencies for part in found[1:]), found[0].frequencies)
        if counts.are_survey_weights():
            return read_chunked(rows, what, survey_weights=frequencies, y=y, labels=labels)
    parts, lengths = [parts[part.number] for part in found], np.zeros(len(parts), np.intp)
    lengths[[part.number for part in found]] = [part.n_rows for part in found]
    reader, starts = _informed(reader, found), np.cumsum(lengths) - lengths

    size = np.clip(_SAMPLED_CELLS // len(found[0].schema.names), _LEAST_SAMPLED, _MOST_SAMPLED)
    cells_per_row = sum(part.cells for part in found) / lengths.sum()
    reads = DaskChunks(parts, reader.read, lengths=lengths).kept(cells_per_row)
    draw = reads.reduced(partial(_count, at_most(size, int(lengths.sum())), starts), add)
    counted: _Counted = draw.reduce(_Counted.for_caller)
    few = counted.sampled
    assert few is not None
    chunks = reads.map(partial(_unchanged, what, counted.fingerprints))
    chunks.example = few
    table = ChunkedTable(chunks, draw.map(attrgetter("sampled")), counted.census)
    if source is not None:
        source.read_columns(few.table.native, what)  # for its warning, which no worker passes on
    schema = Schema.of(table) if source is None else source.for_rows(table)
    return ChunkedSample(Chunk(table, ON_WORKERS, ON_WORKERS, ON_WORKERS), schema, reader.outcome)


def _informed(reader: _Reader, found: list[_Part]) -> _Reader:
    text = {name for part in found for name in part.schema.categorical}
    names = found[0].schema.names
    own = replace(found[0].schema, categorical=tuple(name for name in names if name in text))
    weight, square = np.sum([part.weight_and_square for part in found], axis=0)
    outcome = None
    if reader.labels is not None:
        y, weights = map(np.concatenate, zip(*(part.digest for part in found), strict=True))
        outcome = reader.labels.outcome(y, weights)
    # Survey weights then add up to Kish's sample size. Without any, the scale is 1.
    return replace(reader, schema=reader.source or own, outcome=outcome, scale=weight / square)


def _fingerprint(chunk: Chunk) -> Floats:
    """Sums that change if a cell does, or labels move to other rows, but not if rows are sorted."""
    table = chunk.table
    weights = chunk.weights if chunk.labels is None else chunk.weights * (1 + abs(chunk.labels))

    def squares(cells: Any) -> Any:
        if isinstance(cells, Categories):
            cells = np.array([*(crc32(level.encode()) for level in cells.levels), 0.0])[cells.codes]
        if sp.issparse(cells):
            return np.nan_to_num(weights @ cells.power(2))
        cells = cells if table.complete else np.nan_to_num(cells)
        return np.einsum("i,i...,i...->...", weights, cells, cells)

    columns = [table.matrix] if table.matrix is not None else table.columns.values()
    return np.hstack([table.n_rows, weights.sum(), *map(squares, columns)])


def _detached(chunk: Chunk) -> Chunk:
    """A table refers to the one that it was taken from. A copy does not, so that can be freed."""
    return replace(chunk, table=copy.copy(chunk.table))


def _stacked(above: Chunk, below: Chunk) -> Chunk:
    pairs = ((getattr(above, n), getattr(below, n)) for n in ("weights", "design", "labels"))
    vectors: list[Any] = [None if pair[0] is None else np.concatenate(pair) for pair in pairs]
    return _detached(Chunk(stack(above.table, below.table), *vectors))
