"""`Samples` is the checked input of a fit: the source, the target, and their weights and labels.

Features, weightings and priors are all fitted on it. What several of them need, such as an encoding
of the columns, is worked out for the first that asks, and kept here for the rest.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from .._base.arrays import Bools, Floats, Ints, Name, RowIndex
from .._base.errors import DataError
from .._data.chunks import Chunks, jointly, not_by_chunks
from .._data.edits import Borrowed
from .._data.identifiers import (
    levels_of_one_group,
    naming_numbers,
    naming_text,
    safe_levels,
    stand_ins,
    warn_if_mostly_rare,
    warn_of_dropped,
)
from .._data.schema import Schema
from .._data.table import Chunk, Table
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
    # `naming` for each pair of tables. Unlike what is below, it outlives a `replace`.
    _namings: dict[tuple[Table, ...], dict[Name, str]] = field(default_factory=dict)
    # For each model that was learned from the labels, its `eta` on `source`, out of fold.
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
        tables = tuple(dict.fromkeys(table for table, _ in self.parts))
        if tables not in self._namings:
            found = naming_text(tables)
            if len(tables) == 2:
                found |= self.on_draws(lambda drawn: naming_numbers(*drawn))
            self._namings[tables] = found
        return self._namings[tables]

    def columns(self, columns: Any = None, asker: str = "") -> tuple[Name, ...]:
        """What a user's `columns` argument means. None is all that do not only name something."""

        def telling() -> tuple[Name, ...]:
            for name, fault in self.naming.items():
                warn_of_dropped(name, fault)
            return tuple(name for name in self.source.names if name not in self.naming)

        if columns is None:
            return self.once("telling", telling)
        return self.source.resolve(columns, asker)

    @property
    def source_chunks(self) -> Chunks[Chunk]:
        codes = None if self.labels is None else self.labels.codes
        return self.source.whole(self.weights, self.design, codes)

    @property
    def in_memory(self) -> bool:
        return not any(table.is_chunked for table, _ in self.parts)

    def require_memory(self, asker: str, remedy: str = "") -> None:
        """Refuse rows on Dask, in words that name what cannot work on them."""
        if not self.in_memory:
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
            allowed = self.once(self.pooled_on, self._kept_levels) if self.pooled_on else None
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

    def _kept_levels(self) -> dict[Name, list[str]]:
        """The levels that `pooling` leaves in each text column."""
        found, labelled = {}, self.pooled_on == "labelled"
        for name in self.schema.categorical:
            ours = self.source.tally(name, None if self.source.is_chunked else self.frequencies)
            theirs = None if self.target is None else self.target.tally(name)
            personal = levels_of_one_group(self.source, name, self.groups)
            found[name] = sorted(safe_levels(name, ours, theirs, personal, labelled=labelled))
        if labelled:  # trees draw columns by position, so renaming a level must not move it
            telling = self.source.select([n for n in self.source.names if n not in self.naming])
            for name, order in level_order(telling, self.weights).items():
                found[name] = list(filter(set(found[name]).__contains__, order))
                warn_if_mostly_rare(name, self.source.tally(name), found[name])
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
