"""What a constraint keeps for predicting: its fitted features, population and groups.

A `FittedConstraint` gives its columns on any rows, and those times theta add to the rows' logits.
Fitting and predicting both go through it, so they cannot disagree. Several constraints need the
same ratio and prior of the rows, and a `RatioTable` works each out once.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints
from .._base.checks import blaming
from .._base.errors import DataError
from .._base.records import record
from .._constraints.groups import Groups
from .._data.column import level_name
from .._data.table import Table
from .._features.base import FittedFeature
from .._learning.learned import LogProbaColumn
from .._learning.training import LearnedModel
from .._outcomes.base import Outcome
from .._outcomes.limited import Limited, limited
from .._populations import FittedPopulation
from .._priors import FittedPrior, LearnedPrior
from .._program.design import ConstraintColumns, Piece
from .._samples.numeric import Numeric
from .._sets.layout import Keys
from .._weighting.ratio import Ratio

_DENSE_GROUPS = 16
ByLogit = dict[tuple[int, ...], Numeric]  # a feature's values, by the logits that they add to


class RatioTable:
    """A table with its ratio, prior, rhos and columns, each computed once if needed."""

    def __init__(
        self, table: Table, ratio: Ratio, prior: FittedPrior | None, log_ratio: Floats | None = None
    ) -> None:
        self.table, self.ratio, self.prior, self._log_ratio = table, ratio, prior, log_ratio
        self._rho: dict[FittedPopulation, Floats] = {}
        self._offset: Floats | None = None
        self._prior_logs: dict[float, Floats] = {}
        self.held_out: Mapping[LearnedModel, Floats] = {}  # for the rows that they learned from
        self._columns: dict[FittedConstraint, ConstraintColumns] = {}

    def like(self, table: Table) -> RatioTable:
        return RatioTable(table, self.ratio, self.prior)

    def offset(self, outcome: Outcome) -> Floats | None:
        """The prior's natural parameters."""
        if self._offset is None and isinstance(self.prior, LearnedPrior):
            self._offset = self.learned(self.prior.model, outcome)
        elif self._offset is None and self.prior is not None:
            self._offset = self.prior.eta(self.table, outcome)
        return self._offset

    def prior_logs(self, outcome: Outcome, lowest: float) -> Floats:
        """The prior's `log_density`."""
        if lowest not in self._prior_logs:
            self._prior_logs[lowest] = outcome.log_density(self.offset(outcome), lowest)
        return self._prior_logs[lowest]

    def learned(self, model: LearnedModel, outcome: Outcome) -> Floats:
        return self.held_out[model] if model in self.held_out else model.eta(self.table, outcome)

    def columns(
        self, fitted: FittedConstraint, outcome: Outcome, values: Sequence[ByLogit] | None = None
    ) -> ConstraintColumns:
        if fitted not in self._columns:
            with blaming(fitted.name):
                self._columns[fitted] = fitted.on(self, outcome, values)
        return self._columns[fitted]

    def log_ratio(self) -> Floats:
        if self._log_ratio is None:
            self._log_ratio = self.ratio(self.table)
        return self._log_ratio

    def rho(self, population: FittedPopulation) -> Floats | None:
        if population.is_target:
            return None
        if population not in self._rho:
            self._rho[population] = np.exp(population.log_over_target(self.table, self.log_ratio))
        return self._rho[population]


def feature_values(feature: FittedFeature, rows: RatioTable, outcome: Outcome) -> ByLogit:
    if feature.crossed:
        return {outcome.crossed: feature.values(rows.table)}
    if isinstance(feature, LogProbaColumn):
        return feature.on(rows, outcome)
    by_class = feature.values_by_class(rows.table, np.array(outcome.names, dtype=object))
    return {(k,): values for k, values in by_class.items()}


@record("fitted_constraint")
class FittedConstraint:
    name: str
    features: tuple[FittedFeature, ...]
    widths: tuple[int, ...]
    population: FittedPopulation
    groups: Groups | None
    group_masses: Floats | None  # divided out, so that an Expect's moments are means

    def _entries(self, outcome: Outcome) -> Iterator[Ints]:
        """Each feature's places within a group. Crossed neighbours form one `coef_` matrix."""
        start, copies = 0, len(outcome.crossed)
        pairs = zip(self.features, self.widths, strict=True)
        for crossed, run in groupby(pairs, key=lambda pair: pair[0].crossed):
            widths = [width for _, width in run]
            shape = (copies if crossed else 1, sum(widths))
            places = np.arange(start, start + shape[0] * shape[1]).reshape(shape)
            yield from (places[:, a:b] for a, b in pairwise(accumulate(widths, initial=0)))
            start += places.size

    def _described(self, outcome: Outcome) -> list[tuple[str, str, int | None]]:
        """For each moment of a group: its feature's name, its crossing, and its class if any."""
        found, is_stated = {}, self.group_masses is not None
        for feature, entries in zip(self.features, self._entries(outcome), strict=True):
            own = (feature.stated_names if is_stated else feature.names)(entries.shape[1])
            for logit, places in zip(outcome.crossed, entries.tolist(), strict=False):
                suffix = outcome.crossing(logit, is_stated) if feature.crossed else ""
                for place, name in zip(places, own, strict=True):
                    label = logit if feature.crossed else getattr(feature, "position", None)
                    found[place] = name, suffix, label
        return [found[place] for place in range(len(found))]

    def moment_names(self, outcome: Outcome) -> tuple[str, ...]:
        names = [name + suffix for name, suffix, _ in self._described(outcome)]
        groups = self.groups.names if self.groups else ("",)
        return tuple(f"{name} | {group}" if group else name for group in groups for name in names)

    def keys(self, outcome: Outcome) -> Keys:
        names, described = self.moment_names(outcome), self._described(outcome)
        classes, count = [level_name(name) for name in outcome.names], len(names) // len(described)
        by = {
            column: [level for level in levels for _ in described]
            for column, levels in (self.groups.keys() if self.groups else {}).items()
        }
        own = [set() if k is None else {classes[k]} for *_, k in described]
        # A category's column is named "sex=F", and one class's "age [y=sick]".
        plain = [name.rpartition(" [y=")[0] or name for name, *_ in described]
        features = [{name, name.partition("=")[2] or name} for name in plain]
        is_implied = len(outcome.crossed) == 1 and any(each.crossed for each in self.features)
        others = [own * count, features * count, [{name} for name in names]]
        return Keys(names, by, others, classes, classes[0] if is_implied else None)

    def on(
        self, rows: RatioTable, outcome: Outcome, values: Sequence[ByLogit] | None = None
    ) -> ConstraintColumns:
        """The constraint's columns on these rows. `values` are its features', if already known."""
        if values is None:
            values = [feature_values(feature, rows, outcome) for feature in self.features]
        places = list(self._entries(outcome))
        size = sum(entries.size for entries in places)
        pieces = []
        for by_class, entries in zip(values, places, strict=True):
            for served, columns in by_class.items():
                if columns.width != entries.shape[1]:
                    raise DataError(
                        f"A feature function returned {columns.width} columns, where it gave "
                        f"{entries.shape[1]} before. Return the same columns on every call."
                    )
                pieces += [Piece(columns, served, entries)] if columns.width else []
        rho = rows.rho(self.population)
        if self.groups is not None:
            codes = self.groups.codes(rows.table)
            if self.group_masses is None:  # a Match counts no other rows
                rho = np.where(codes >= 0, 1.0 if rho is None else rho, 0.0)
            else:
                masses, everyone = self.group_masses, not (self.groups.where or self.groups.by)
                pieces = [
                    replace(piece, values=piece.values.scaled(1 / masses[0]))
                    if everyone
                    else _as_means(piece, codes, masses, size)
                    for piece in pieces
                ]
                pieces = [part for piece in pieces for part in _in_own_units(piece, outcome)]
                size *= len(self.group_masses)
        return ConstraintColumns(tuple(pieces), rho, size)


@record("hidden_selection", eq=True)
class HiddenSelection:
    """A `Hidden`, as compiled."""

    name: str
    gamma: float
    is_inherited: bool = False  # the prior is a solution under `Hidden`, whose centre it keeps

    def on(self, rows: RatioTable, before: Floats | None, outcome: Outcome) -> Limited:
        """The limits of these rows. `before` has their `eta` under the source's rule."""
        if self.is_inherited and rows.prior is not None:
            before = rows.prior.source_rule(rows.table, outcome)
        if before is None:
            before = np.zeros((len(outcome.contrast), rows.table.n_rows))
        return limited(outcome, before, self.gamma)


def eta_on(
    rows: RatioTable, constraints: Sequence[FittedConstraint], theta: Floats, outcome: Outcome
) -> Floats:
    """The prior's natural parameters on these rows, and what the constraints add to them."""
    eta = added_eta(rows, constraints, theta, outcome)
    return eta if (offset := rows.offset(outcome)) is None else eta + offset


def added_eta(
    rows: RatioTable, constraints: Sequence[FittedConstraint], theta: Floats, outcome: Outcome
) -> Floats:
    """It reads the pieces one by one. Laying them out for a solver would cost more than that."""
    logits, start = np.zeros((outcome.contrast.shape[1], rows.table.n_rows)), 0
    for constraint in constraints:
        columns = rows.columns(constraint, outcome)
        for piece in columns.pieces:
            added = piece.values.products(theta[start:][piece.entries])
            for logit, own in zip(piece.logits, added, strict=True):
                logits[logit] += own if columns.rho is None else columns.rho * own
        start += columns.size
    return outcome.contrast @ logits


def _in_own_units(piece: Piece, outcome: Outcome) -> list[Piece]:
    if len(factors := outcome.in_own_units(piece.logits[0])) == 1:
        return [piece]
    return [Piece(piece.values.scaled(by), (k,), piece.entries) for k, by in factors.items()]


def _as_means(piece: Piece, codes: Ints, masses: Floats, size: int) -> Piece:
    """One copy of the columns for each group, divided by the group's mass and 0 outside it."""
    values, count = piece.values, len(masses)
    sparse = values.is_sparse and not values.offset.any()
    cells = sp.coo_array(values.uncentred() if sparse else values.dense())
    inside = codes[cells.row] >= 0
    row, group = cells.row[inside], codes[cells.row[inside]]
    matrix = sp.csr_array(
        (cells.data[inside] / masses[group], (row, group * values.width + cells.col[inside])),
        shape=(len(codes), count * values.width),
    )
    stored = matrix if sparse or count > _DENSE_GROUPS else matrix.toarray()
    entries = np.hstack([piece.entries + group * size for group in range(count)])
    return Piece(Numeric.plain(stored), piece.logits, entries)
