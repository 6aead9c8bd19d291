"""Fit one declared constraint to the samples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._base.arrays import Floats, Matrix
from .._base.declaration import describe, edited
from .._base.errors import DataError, SpecError
from .._constraints.groups import fit_groups
from .._constraints.kinds import Expect, Match, checked
from .._data.calling import check_row_by_row
from .._data.samples import Samples
from .._data.table import Table
from .._features.base import FittedFeature, fit_feature, is_standardised
from .._outcomes.base import Outcome
from .._populations.base import FittedPopulation, fit_population
from .._populations.generalization import population_rows
from .._program.design import ConstraintColumns
from .._program.program import Term
from .._sets.base import BaseSet, numeric_set
from .._sets.layout import Layout
from .._sets.numeric import NumericSet
from .fitted import ByLogit, FittedConstraint, RatioTable, feature_values
from .samples import WeightedSample, WeightedSamples
from .sizes import nearly_constant_columns, standard_errors, typical_sizes

_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Statement:
    """A constraint fitted to its own sample: the target for an Expect over the target."""

    declared: Any  # from `checked`
    fitted: FittedConstraint
    sample: WeightedSample
    layout: Layout
    set: NumericSet
    value: Floats | None  # a Match takes its centre from the labels
    description: str
    population_rows: Table | None = None  # the user's own sample of a third population

    @property
    def name(self) -> str:
        return self.fitted.name

    @property
    def within(self) -> BaseSet:
        return self.declared.within

    def with_set(self, within: BaseSet) -> Statement:
        """The same statement under another set, with no work on the rows."""
        declared = checked(edited(self.declared, within=within))
        numeric = numeric_set(declared.within, self.layout)
        changed = replace(self, declared=declared, set=numeric, description=_describe(declared))
        return changed.check_set()

    def check_set(self) -> Statement:
        nearest = self.set.project(np.zeros(self.layout.size), self.layout.unit)
        distance = np.abs(nearest / self.layout.unit).max()
        if self.value is None and distance > (0 if self.set.is_native else _ROUNDING):
            raise SpecError(
                f"A Match's set is for the residual, model less sample, so it must contain 0, and "
                f"{self.within!r} does not. To state where a mean lies, use Expect."
            )
        return self

    def term(self, centre: Floats) -> Term:
        return Term(self.name, self.set, centre, self.layout.unit, self.value is None)


def fit_statement(
    declared: Any, name: str, weighted: WeightedSamples, outcome: Outcome
) -> Statement:
    """`declared` comes from `checked`."""
    samples, sample = weighted.samples, weighted.source
    population = fit_population(declared.over, samples, sample.ratio, weighted.estimator)
    if isinstance(declared, Expect) and population.is_target:
        if weighted.target is None:
            raise DataError(
                "A statement about the target holds on the target rows. Pass them as X_target=."
            )
        sample = weighted.target
    _check_population(population, sample)

    features = fit_feature(declared.features, samples)
    values = [_checked_values(feature, sample.table, outcome) for feature in features]
    for feature, by_logit in zip(features, values, strict=True):
        if feature.from_user or not is_standardised(declared.features):
            _check_variation(feature, by_logit)
    widths = tuple(next(iter(by_logit.values())).width for by_logit in values)
    if not sum(widths):
        raise SpecError(
            f"{declared.features!r} gives no moments: its columns are constant, or were dropped. "
            "Name other columns, or add Intercept()."
        )
    fitted = FittedConstraint(name, features, widths, population, None, None)
    if isinstance(declared, Expect):
        fitted = _with_groups(fitted, declared, samples, sample)
    layout = _layout(fitted, sample.columns(fitted, outcome, values), sample, outcome)
    within = numeric_set(declared.within, layout)
    if not isinstance(declared, Expect):
        return Statement(
            declared, fitted, sample, layout, within, None, _describe(declared)
        ).check_set()
    value = layout.per_entry(0.0 if declared.value is None else declared.value, "value")
    if np.isinf(value).any():
        raise SpecError("value must be finite. For an open bound, use Box(lower, None).")
    own_rows = population_rows(declared.over, samples)
    return Statement(declared, fitted, sample, layout, within, value, _describe(declared), own_rows)


def _describe(declared: Match | Expect) -> str:
    parts = {
        type(declared).__name__: declared.features,
        "where": getattr(declared, "where", None),
        "within": declared.within,
        "over": declared.over,
    }
    return " ".join(f"{word} {describe(v)}" for word, v in parts.items() if v is not None)


def _check_population(population: FittedPopulation, rows: RatioTable) -> None:
    def evaluate(table: Table) -> Floats | None:
        return RatioTable(table, rows.ratio).rho(population)

    evaluate(rows.table.take(slice(1)))  # a weighting for the source rows alone is refused here
    if population.from_user:
        check_row_by_row(evaluate, rows.table, rows.rho(population), "The population")


def _checked_values(feature: FittedFeature, table: Table, outcome: Outcome) -> ByLogit:
    def last(by_logit: ByLogit) -> Matrix:
        return list(by_logit.values())[-1].stored

    values = feature_values(feature, table, outcome)
    if feature.from_user:
        check_row_by_row(
            lambda rows: last(feature_values(feature, rows, outcome)),
            table,
            last(values),
            "A feature function",
        )
    return values


def _check_variation(feature: FittedFeature, by_logit: ByLogit) -> None:
    for values in by_logit.values():
        if len(lost := nearly_constant_columns(values)):
            raise DataError(
                f"The feature {feature.names(values.width)[lost[0]]!r} varies by less than 0.002% "
                "of its size, so rounding would hide its effect. Subtract a typical value from "
                "it, or use scale=True."
            )


def _with_groups(
    fitted: FittedConstraint, declared: Expect, samples: Samples, sample: WeightedSample
) -> FittedConstraint:
    groups = fit_groups(declared.where, declared.by, sample.table, samples, sample.name)
    rho, codes = sample.rho(fitted.population), groups.codes(sample.table)
    weights = sample.mass if rho is None else sample.mass * rho
    masses = np.bincount(codes + 1, weights, minlength=len(groups.names) + 1)[1:]
    if not masses.all():
        raise DataError("A group is empty: its rows have no weight in this population. Widen it.")
    return replace(fitted, groups=groups, group_masses=masses.astype(np.float64))


def _layout(
    fitted: FittedConstraint, columns: ConstraintColumns, sample: WeightedSample, outcome: Outcome
) -> Layout:
    unit = typical_sizes(columns, sample.mass)
    if not np.isfinite(unit).all():
        raise DataError("The features are too large to square. Rescale them.")
    masses = fitted.group_masses
    if masses is None or fitted.groups is None:
        errors = partial(standard_errors, columns, sample.mass, sample.counts, len(outcome.names))
        return Layout(columns.size, ("",), np.where(unit > 0, unit, 1.0), errors)
    # A mean's size is its root mean square within the group, however small the group is.
    total = sample.mass.sum() if columns.rho is None else sample.mass @ columns.rho
    unit *= np.repeat(np.sqrt(masses / total), columns.size // len(masses))
    return Layout(columns.size, fitted.groups.names, np.where(unit > 0, unit, 1.0), None)
