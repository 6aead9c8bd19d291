"""The source and target samples, read and checked together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .._base.arrays import Floats, Ints, Name, RowIndex
from .._base.chunks import Chunks, jointly, not_by_chunks
from .._base.errors import DataError
from .borrowed import Borrowed
from .chunked_reading import read_chunked
from .column import Categories, categories_of, is_gap
from .doubts import check_gaps, check_text
from .encoder import Encoder, fit_encoder
from .margins import Margins
from .partitions import is_dask
from .reading import read_table, read_vector
from .schema import Schema, holds_codes, kind_mismatch
from .scope import Scope, some_rows
from .table import Chunk, Table
from .weights import (
    read_survey_weights,
    read_target_weights,
    read_weights,
    unwrapped,
    warn_if_design_weights,
)

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Samples:
    """Checked input. Rows of zero weight are gone from both samples.

    Each sample's weights add up to its size, which under survey weights is Kish's.
    """

    source: Table
    weights: Floats  # each row's frequency times its `design`
    labels: Any  # y as the outcome read it, or None
    target: Table | None
    schema: Schema
    given: Table  # the source rows as passed, with those of zero weight
    kept: Ints | None  # where `source` lies in `given`; None if it is all of it
    borrowed: tuple[Borrowed, ...] = ()
    # A sum of `weights * values` has the variance `weights * design` times that of the values.
    design: Floats | float = 1.0
    target_design: Floats | None = None
    margins: Margins | None = None  # given in place of target rows
    groups: Ints | None = None  # a number for each source row; folds keep equal ones together
    # For each model that was learned from the labels, its margins on `source`, out of fold.
    held_out: dict[Any, Floats] = field(default_factory=dict, init=False)
    _encoders: dict[Any, Encoder] = field(default_factory=dict, init=False)
    _built: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def target_weights(self) -> Floats:
        """How many rows each target row stands for. Every sum over the target goes by these."""
        if self.target_design is not None:
            return self.target_design
        return np.ones(0 if self.target is None else self.target.n_rows)

    @property
    def kept_rows(self) -> RowIndex:
        return slice(None) if self.kept is None else self.kept

    @property
    def frequencies(self) -> Floats:
        """How many observations each source row is, whatever their design weight."""
        return self.weights / self.design

    @property
    def parts(self) -> list[tuple[Table, Floats]]:
        """The source, and then the target if there is one, each with its weights."""
        theirs = [] if self.target is None else [(self.target, self.target_weights)]
        return [(self.source, self.weights), *theirs]

    @cached_property
    def scope(self) -> Scope:
        tables = [table.drawn().map(lambda c: some_rows(c.table)) for table, _ in self.parts]
        return jointly(lambda *some: Scope.of(some), tables)

    @property
    def source_chunks(self) -> Chunks[Chunk]:
        codes = None if self.labels is None else self.labels.codes
        return self.source.whole(self.weights, self.design, codes)

    def require_memory(self, asker: str, remedy: str = "") -> None:
        """Whatever reads the tables themselves must ask this, or on Dask it sees 200 rows."""
        if any(table.is_chunked for table, _ in self.parts):
            raise not_by_chunks(asker, remedy)

    def check_unchanged(self) -> None:
        """Refuse to go on if the user has edited rows that were not copied. It reads them once."""
        for rows in self.borrowed:
            rows.check()

    def required_target(self, asker: str) -> Table:
        if self.margins is not None:
            raise DataError(
                f"{asker} needs target rows, and Margins hold none. Pass rows as X_target. Margins "
                "serve weighting=EntropyBalance(), in Reweighted, estimate_mean or a spec of Match "
                "constraints."
            )
        if self.target is None:
            raise DataError(
                f"{asker} needs unlabelled rows of the target population. Pass them as X_target="
                "..., or declare weighting=NoShift() if the source sample is not biased."
            )
        return self.target

    def encoder(self, columns: Sequence[Name] | None = None, *, scale: bool = True) -> Encoder:
        """The encoding of some columns, fitted once on source and target rows together."""
        key = (self.source.names if columns is None else tuple(columns), scale)
        if key not in self._encoders:
            self._encoders[key] = fit_encoder(self.parts, key[0], scale=scale)
        return self._encoders[key]

    def once(self, key: Any, build: Callable[[], T]) -> T:
        """Whatever several declarations need of these samples is built for the first."""
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def encoded_levels(self) -> dict[Name, tuple[str, ...]]:
        """The categories of each column that has been encoded so far."""
        return {
            name: levels
            for encoder in self._encoders.values()
            for name, levels in zip(encoder.columns, encoder.levels, strict=True)
            if levels is not None
        }

    def with_source(self, source: Table) -> Samples:
        """The same target against other, unlabelled rows, on the columns that those have."""
        target = None if self.target is None else self.target.select(source.names)
        schema = self.schema.select(source.names)
        changes: dict[str, Any] = {"labels": None, "given": source, "kept": None, "design": 1.0}
        changes |= {"source": source, "weights": np.ones(source.n_rows), "groups": None}
        return replace(self, target=target, schema=schema, **changes)


def read_samples(
    X: Any,
    y: Any,
    sample_weight: Any,
    X_target: Any,
    read_y: Callable[..., Any] | None,
    *,
    design_weight: Any = None,
    target_weight: Any = None,
) -> Samples:
    """Rows in memory. `read_y(y, n_rows, kept)` is an outcome's; None ignores y."""
    samples = read_source(X, y, sample_weight, design_weight, read_y)
    if is_dask(unwrapped(X_target, 1)):
        raise not_by_chunks("This use of X_target")
    return with_target(samples, X_target, target_weight)


def read_source(
    X: Any, y: Any, sample_weight: Any, design_weight: Any, read_y: Callable[..., Any] | None
) -> Samples:
    given = read_table(X, "X", detach=True)
    weights = read_weights(sample_weight, given.n_rows)
    design: Any = 1.0
    if design_weight is not None:
        design = read_survey_weights(design_weight, weights, "design_weight")
        weights = weights * design
        design = design[weights > 0]
    elif sample_weight is not None:
        warn_if_design_weights(weights[weights > 0])
    kept = None if weights.all() else np.flatnonzero(weights)
    labels = read_y(y, given.n_rows, kept) if read_y else None
    source, weights = (given, weights) if kept is None else (given.take(kept), weights[kept])
    watched = (Borrowed(given, "X"),)
    return Samples(source, weights, labels, None, Schema.of(given), given, kept, watched, design)


def with_groups(samples: Samples, groups: Any) -> Samples:
    """A source's samples, with the user's names for the rows that belong together."""
    if groups is None:
        return samples
    samples.require_memory("groups=")
    names = read_vector(groups, samples.given.n_rows, "groups")[samples.kept_rows]
    codes = categories_of(names.tolist()).codes
    if (codes < 0).any():
        raise DataError("groups has missing values. Give a row that stands alone a name of its own.")
    if not codes.any():
        raise DataError("groups names one group, so no rows can be held out. Pass two or more.")
    return replace(samples, groups=codes)


def with_target(samples: Samples, X_target: Any, target_weight: Any) -> Samples:
    """A source's samples with their target, if any, and checked together. Either may be on Dask."""
    X_target = unwrapped(X_target, 1)
    if X_target is None or isinstance(X_target, Margins):
        if target_weight is not None:
            raise DataError("target_weight weights the rows of X_target. Pass those rows as well.")
        samples = replace(samples, margins=X_target)
    elif is_dask(X_target):
        weight = unwrapped(target_weight, 0)
        few = read_chunked(X_target, "X_target", samples.schema, survey_weights=weight).few
        samples = replace(samples, target=few.table, target_design=few.weights)
    else:
        samples = _with_target_in_memory(samples, X_target, target_weight)
    for name in samples.schema.categorical:
        check_text(name, [table.tally(name).column for table, _ in samples.parts])
    check_gaps(samples.parts)
    return samples


def _with_target_in_memory(samples: Samples, X_target: Any, target_weight: Any) -> Samples:
    schema, weights = samples.schema, None
    target = schema.read_columns(X_target, "X_target", detach=True)
    borrowed = (*samples.borrowed, Borrowed(target, "X_target"))
    if not samples.source.is_chunked:
        schema = _agree_on_kinds(schema, samples.given, target)
        given = schema.conform(samples.given, "X")
        source = given if samples.kept is None else given.take(samples.kept)
        samples = replace(samples, given=given, source=source, schema=schema)
    target = schema.conform(target, "X_target")
    if target_weight is not None:
        weights = read_target_weights(target_weight, target.n_rows)
        if not weights.all():
            target, weights = target.take(np.flatnonzero(weights)), weights[weights > 0]
    return replace(samples, target=target, target_design=weights, borrowed=borrowed)


def _agree_on_kinds(schema: Schema, source: Table, target: Table) -> Schema:
    """A column that is empty in the source takes its kind from the target."""
    categorical = set(schema.categorical)
    for name in schema.names:
        if source.is_categorical(name) == target.is_categorical(name):
            continue
        column = source.column(name)
        if is_gap(column).all():
            categorical ^= {name}
        elif isinstance(column, Categories) and not (
            holds_codes(column) or is_gap(target.column(name)).all()
        ):
            raise kind_mismatch(name, column, "X", "X_target")
    text = tuple(name for name in schema.names if name in categorical)
    return replace(schema, categorical=text).keep(schema.made_up)
