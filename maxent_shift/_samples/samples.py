"""The source and target samples, read and checked together."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from .._base.arrays import Bools, Floats, Ints, Name, RowIndex
from .._base.errors import DataError, warn
from .._dask.reading import read_chunked
from .._data.chunks import Chunks, is_dask, jointly, not_by_chunks
from .._data.column import Categories, is_gap
from .._data.edits import Borrowed
from .._data.identifiers import (
    MANY_LEVELS,
    common_levels,
    levels_of_one_group,
    may_be_people,
    naming_numbers,
    naming_text,
    stand_ins,
)
from .._data.made_up import MadeUpRows
from .._data.reading import read_names, read_table
from .._data.schema import Schema, holds_codes, kind_mismatch
from .._data.table import Chunk, Table
from .._data.untidy import Levels, blanked, check_gaps, check_text, find_codes, respelled, said_of
from .._data.weights import blank_rows, read_source_weights, read_target_weights, unwrapped
from .distinct import level_order
from .encoder import Encoder, fit_encoder
from .margins import Margins
from .scope import Scope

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
    target_counted: Bools = field(default_factory=lambda: np.zeros(0, bool))  # of those passed
    margins: Margins | None = None  # given in place of target rows
    groups: Ints | None = None  # a number for each source row; folds keep equal ones together
    splits: Ints | None = None  # the same, for rows that each of the user's splits treats alike
    pooled_on: str = ""  # see `pooling`
    marks_blanks: bool = True  # see `unmarked`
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

    def on_draws(self, work: Callable[[list[Table]], T]) -> T:
        """Something of the samples' tables, or on Dask of a draw from each."""
        tables = [table.drawn().map(attrgetter("table")) for table, _ in self.parts]
        return jointly(lambda *drawn: work(list(drawn)), tables)

    @cached_property
    def scope(self) -> Scope:
        ranged = [name for name in self.source.names if name not in self.naming]
        return self.on_draws(partial(Scope.of, ranged=ranged))

    @property
    def naming(self) -> dict[Name, str]:
        """The columns that only name rows or samples, each with why."""

        def find() -> dict[Name, str]:
            found = naming_text([table for table, _ in self.parts])
            if self.target is None or self.target is self.source:
                return found
            return found | self.on_draws(lambda tables: naming_numbers(*tables))

        return self.once("naming", find)

    def columns(self, columns: Any = None, asker: str = "") -> tuple[Name, ...]:
        """What a user's `columns` argument means. None is all that do not only name something."""

        def telling() -> tuple[Name, ...]:
            for name, fault in self.naming.items():
                warn(
                    f"Column {name!r} {fault}, so nothing learned from it would carry over, and it "
                    "is dropped. Check its coding, or remove it from the rows to silence this."
                )
            return tuple(name for name in self.source.names if name not in self.naming)

        if columns is None:
            return self.once("telling", telling)
        return self.source.resolve(columns, asker)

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
        key = (self.columns() if columns is None else tuple(columns), scale, self.pooled_on)
        if key not in self._encoders:
            allowed = self.once(("common", self.pooled_on), self._common_levels)
            self._encoders[key] = fit_encoder(self.parts, key[0], scale=scale, allowed=allowed)
        return self._encoders[key] if self.marks_blanks else self._encoders[key].unmarked()

    def pooling(self, *, labelled: bool) -> Samples:
        """A view whose encoders leave out rare levels, which would point to one person.

        A model of the labels needs a level's rows to be `labelled`. For a ratio any sample will do.
        """
        return self._view(pooled_on="labelled" if labelled else "any")

    def unmarked(self) -> Samples:
        """A view whose features have no indicators of blanks, of which a statement says nothing."""
        return self._view(marks_blanks=False)

    def _view(self, **changes: Any) -> Samples:
        view = copy.copy(self)  # unlike `replace`, it shares what has been built
        vars(view).update(changes)
        return view

    def _common_levels(self) -> dict[Name, list[str]]:
        found: dict[Name, list[str]] = {}
        for name in self.schema.categorical if self.pooled_on else ():
            ours = self.source.tally(name, self.frequencies)
            theirs = None if self.target is None else self.target.tally(name)
            wary = may_be_people(name, ours, theirs)
            usual = set() if theirs is None else common_levels(theirs, wary)
            common = common_levels(ours, wary, usual)
            common |= usual if self.pooled_on == "any" else set()
            if wary and theirs is not None and len(ours.rows) > MANY_LEVELS:
                common &= set(ours.column.present()) & set(theirs.column.present())
            own = levels_of_one_group(self.source, name, self.groups)
            # If the column names the groups, its levels in the target are people as well.
            found[name] = sorted(common - own) if 2 * len(own) <= len(ours.rows) else []
        # Trees draw columns by position, so renaming a level must not move it.
        if self.pooled_on == "labelled":
            telling = self.source.select([n for n in self.source.names if n not in self.naming])
            for name, order in level_order(telling, self.weights).items():
                kept = set(found[name])
                found[name] = [level for level in order if level in kept]
                rows = self.source.categories(name).counts()
                if len(order) > 10 and 2 * sum(map(rows.__getitem__, kept)) < sum(rows.values()):
                    warn(
                        f"Column {name!r}: most categories are so rare that they could point to "
                        "one person, and learned models leave them out. Merge them to use them."
                    )
        return found

    def once(self, key: Any, build: Callable[[], T]) -> T:
        """Whatever several declarations need of these samples is built for the first."""
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def encoded_levels(self) -> dict[Name, tuple[str, ...]]:
        """The categories of each column that has been encoded so far."""
        found: dict[Name, set[str]] = {}
        for encoder in self._encoders.values():
            for name, levels in zip(encoder.columns, encoder.levels, strict=True):
                if levels is not None:
                    found.setdefault(name, set()).update(levels)
        for name, known in found.items():
            present = {each for t, _ in self.parts for each in t.tally(name).column.present()}
            known |= stand_ins(present - known)
        return {name: tuple(sorted(known)) for name, known in found.items()}

    def with_source(self, source: Table) -> Samples:
        """The same target against other, unlabelled rows, on the columns that those have."""
        target = None if self.target is None else self.target.select(source.names)
        schema = self.schema.select(source.names)
        changes: dict[str, Any] = {"labels": None, "given": source, "kept": None, "design": 1.0}
        changes |= {"source": source, "weights": np.ones(source.n_rows)}
        return replace(self, target=target, schema=schema, groups=None, splits=None, **changes)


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
    weights, design = read_source_weights(given, sample_weight, design_weight)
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
    if isinstance(groups, str):
        raise DataError(f"groups needs a name for each row. Pass the column, as X[{groups!r}].")
    codes = read_names(groups, samples.given.n_rows, samples.kept_rows, "groups").codes
    if not codes.any():
        raise DataError("groups names one group, so no rows can be held out. Pass two or more.")
    if made_up := samples.schema.made_up:
        own = [
            n for n in samples.schema.categorical if levels_of_one_group(samples.source, n, codes)
        ]
        samples.schema.keep(made_up.without(own))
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
        known = _source_levels(samples)
        few = read_chunked(X_target, "X_target", samples.schema, known, survey_weights=weight).few
        samples = replace(samples, target=few.table, target_design=few.weights)
    else:
        samples = _with_target_in_memory(samples, X_target, target_weight)
    samples = without_codes(samples)
    for name in samples.schema.categorical:
        check_text(name, [table.tally(name).column for table, _ in samples.parts])
    check_gaps(samples.parts)
    if samples.schema.categorical and samples.schema.made_up is not None:
        samples.schema.keep(samples.schema.made_up.without(samples.naming))
    return samples


def without_codes(samples: Samples) -> Samples:
    """Numbers such as -999 become blank, here and in every row that the schema reads later."""
    if not (codes := samples.on_draws(find_codes)):
        return samples
    said = said_of(codes)
    if any(table.is_chunked for table, _ in samples.parts):
        raise DataError(f"{said} Replace them with NaN, or with a nearer value if they are real.")
    warn(f"{said} They are read as blank. If they are real, transform the column, as by a log.")
    tables = {name: getattr(samples, name) for name in ("source", "given", "target")}
    changes: Any = {name: table and blanked(table, codes) for name, table in tables.items()}
    schema = replace(samples.schema, codes=codes).keep(samples.schema.made_up)
    return replace(samples, schema=schema, **changes)


def _source_levels(samples: Samples) -> list[tuple[Name, list[str]]]:
    return [(n, samples.source.tally(n).column.present()) for n in samples.schema.categorical]


def _with_target_in_memory(samples: Samples, X_target: Any, target_weight: Any) -> Samples:
    schema = samples.schema
    target = schema.read_columns(X_target, "X_target", detach=True)
    borrowed = (*samples.borrowed, Borrowed(target, "X_target"))
    if not samples.source.is_chunked:
        schema = _agree_on_kinds(schema, samples.given, target)
        given = schema.conform(samples.given, "X")
        source = given if samples.kept is None else given.take(samples.kept)
        samples = replace(samples, given=given, source=source, schema=schema)
    target = respelled(schema.conform(target, "X_target"), _source_levels(samples))
    weights = read_target_weights(target_weight, target.n_rows, blank_rows(target, "X_target"))
    samples = replace(samples, target_counted=weights > 0)
    if not weights.all():
        target, weights = target.take(np.flatnonzero(weights)), weights[weights > 0]
    design = None if target_weight is None else weights
    return replace(samples, target=target, target_design=design, borrowed=borrowed)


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


def labelled_rows(
    table: Table, schema: Schema, weights: Floats, read_y: Callable[..., Any], design: Any = 1.0
) -> Samples:
    """Rows that an earlier `schema` has read, as a source. `read_y(kept)` gives the labels."""
    schema = replace(schema).keep(schema.made_up or MadeUpRows.like(table))
    kept = None if weights.all() else np.flatnonzero(weights)
    source = table if kept is None else table.take(kept)
    weights = weights[weights > 0]
    return Samples(source, weights, read_y(kept), None, schema, table, kept, design=design)


def unlabelled_rows(table: Table, schema: Schema, target_weight: Any, labels: Any) -> Samples:
    """The same as a target. It stands in for the source too, wherever features are fitted."""
    weights = read_target_weights(target_weight, table.n_rows, blank_rows(table, "X_target"))
    return _as_target(table, schema, weights, labels)


def chunked_target(
    X_target: Any, weight: Any, schema: Schema | None, labels: Any, known: Levels = ()
) -> Samples:
    """The same for rows on Dask, which are read here."""
    weight = unwrapped(weight, 0)
    few, schema, _ = read_chunked(X_target, "X_target", schema, known, survey_weights=weight)
    return _as_target(few.table, schema, few.weights, labels)


def _as_target(table: Table, schema: Schema, weights: Floats, labels: Any) -> Samples:
    samples = labelled_rows(table, schema, weights, lambda _: labels)
    return replace(samples, target=samples.source, target_design=samples.weights)


def read_target_alone(X_target: Any, target_weight: Any, labels: Any) -> Samples:
    if is_dask(X_target := unwrapped(X_target, 1)):
        samples = chunked_target(X_target, target_weight, None, labels)
    else:
        table = read_table(X_target, "X_target", detach=True)
        samples = unlabelled_rows(table, Schema.of(table), target_weight, labels)
        samples = replace(samples, borrowed=(Borrowed(table, "X_target"),))
    samples = without_codes(samples)
    for name in samples.schema.categorical:
        check_text(name, [samples.source.tally(name).column])
    return samples
