"""Fit one `Match` or `Expect` to the samples, which makes it a `Statement`.

`fit_statement` takes these steps: fit the population, choose the sample on which the constraint
must hold, fit the features and the groups, and size the set to the moments that result. A path or
a search then changes one part, and repeats only the steps that depend on it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._base.arrays import Floats, Matrix
from .._base.declaration import describe, edited
from .._base.errors import DataError, SpecError
from .._constraints.groups import Groups, fit_groups
from .._constraints.kinds import Expect, Match, checked
from .._data.table import Table
from .._features.base import BaseFeature, FittedFeature, fit_feature, is_standardised
from .._features.linear import has_bare_columns
from .._features.response import Label
from .._outcomes.base import Outcome
from .._populations import FittedPopulation, Generalization, fit_population, population_rows
from .._program.program import Term
from .._sets.base import BaseSet, numeric_set
from .._sets.box import Box
from .._sets.layout import Layout
from .._sets.numeric import NumericSet
from .._user_code.calling import check_row_by_row
from .among import as_excess, excess_in
from .fitted import ByLogit, FittedConstraint, RatioTable, feature_values
from .sizes import nearly_constant_columns, standard_errors, typical_sizes
from .weighted import WeightedSample, WeightedSamples

_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Statement:
    """A constraint fitted to the sample on which it must hold."""

    declared: Any  # from `checked`, or None for one that is kept from an earlier solution
    fitted: FittedConstraint
    sample: WeightedSample
    layout: Layout
    set: NumericSet
    value: Floats | None  # a Match takes its centre from the labels
    description: str
    outcome: Outcome
    population_rows: Table | None = None  # a third population's own

    @property
    def name(self) -> str:
        return self.fitted.name

    @property
    def within(self) -> BaseSet:
        return self.declared.within

    def with_set(self, within: BaseSet) -> Statement:
        """The same statement under another set, with no work on the rows."""
        declared = checked(edited(self.declared, within=within))
        if excess_in(self.fitted):
            return replace(self, declared=declared).on(self.sample)
        numeric = numeric_set(declared.within, self.layout)
        changed = replace(self, declared=declared, set=numeric, description=_describe(declared))
        return changed.check_set()

    def with_value(self, value: Any) -> Statement:
        """The same for another stated mean."""
        if self.value is None:
            raise SpecError("A Match takes its centre from the labels. Only an Expect has a value.")
        declared = checked(edited(self.declared, value=value))
        if excess_in(self.fitted):
            return replace(self, declared=declared).on(self.sample)
        return replace(self, declared=declared, value=_value(declared, self.layout))

    def on(self, sample: WeightedSample) -> Statement:
        """The same statement, held on other rows."""
        moved = _placed(self.declared, self.fitted, sample, self.outcome)
        return replace(moved, population_rows=self.population_rows)

    def check_set(self) -> Statement:
        nearest = self.set.project(np.zeros(self.layout.size), self.layout.unit)
        distance = np.abs(nearest / self.layout.unit).max()
        if self.value is None and distance > (0 if self.set.is_native else _ROUNDING):
            raise SpecError(
                f"A Match's set is for the residual, model less sample, so it must contain 0, and "
                f"{self.within!r} does not. To state where a mean lies, use Expect."
            )
        return self

    def check_limited(self) -> None:
        """Under `Hidden` a row's variance stays as it is, so nothing can be stated of it."""
        if self.value is not None and any(
            getattr(f, "power", 1) == 2 for f in self.fitted.features
        ):
            raise SpecError("Hidden limits a number's means alone. Drop Response(2), or Hidden.")

    def term(self, centre: Floats) -> Term:
        return Term(self.name, self.set, centre, self.layout.unit, self.value is None)


def fit_statement(
    declared: Any, name: str, weighted: WeightedSamples, outcome: Outcome, overrides: bool = False
) -> Statement:
    """`declared` comes from `checked`. With `overrides`, an Expect gets its population's rows."""
    samples = weighted.samples
    population, sample, own_rows = _located(declared, name, weighted, overrides)
    seen = samples.unmarked() if isinstance(declared, Expect) else samples
    features = fit_feature(_features_of(declared, outcome), seen)
    values = [_checked_values(feature, sample, outcome) for feature in features]
    for feature, by_logit in zip(features, values, strict=True):
        if feature.from_user or not (feature.may_be_flat or is_standardised(declared.features)):
            _check_variation(feature, by_logit)
    widths = tuple(next(iter(by_logit.values())).width for by_logit in values)
    if not sum(widths):
        raise SpecError(
            f"{declared.features!r} gives no moments: its columns are constant, or were dropped. "
            "Name other columns, or add Intercept()."
        )
    groups, where, by = None, getattr(declared, "where", None), getattr(declared, "by", None)
    if isinstance(declared, Expect) or where is not None:
        groups = fit_groups(where, by, sample.table, samples, sample.name)
    fitted = FittedConstraint(name, features, widths, population, groups, None)
    return replace(_placed(declared, fitted, sample, outcome, values), population_rows=own_rows)


def _features_of(declared: Any, outcome: Outcome) -> BaseFeature:
    features = declared.features
    if not isinstance(declared, Expect):
        return features
    if declared.among is not None:
        outcome.classes_for("among=", "Select rows with where=.")
        return features * (among if isinstance(among := declared.among, Label) else Label(among))
    if has_bare_columns(features):
        outcome.check_bare_mean(repr(features))
    return features


def with_population(
    statement: Statement, over: Any, weighted: WeightedSamples, outcome: Outcome, overrides: bool
) -> Statement:
    """The same fitted features and groups, over another population."""
    declared = checked(edited(statement.declared, over=over))
    population, sample, own_rows = _located(declared, statement.name, weighted, overrides)
    fitted = replace(statement.fitted, population=population)
    return replace(_placed(declared, fitted, sample, outcome), population_rows=own_rows)


def _located(
    declared: Any, name: str, weighted: WeightedSamples, overrides: bool
) -> tuple[FittedPopulation, WeightedSample, Table | None]:
    """The population, the sample on which the constraint holds, and the population's own rows."""
    samples, sample, own_rows = weighted.samples, weighted.in_order[0], None
    population = fit_population(declared.over, samples, sample.ratio, weighted.estimator)
    if isinstance(declared, Expect) and population.is_target:
        sample = weighted.target
    _check_population(population, sample)
    if isinstance(declared, Expect) and not population.is_target:
        own_rows = population_rows(declared.over, samples, draw=overrides)
        if overrides and (isinstance(declared.over, Generalization) or weighted.source is None):
            sample = weighted.of_population(population, own_rows, name)
    return population, sample, own_rows


def _placed(
    declared: Any,
    fitted: FittedConstraint,
    sample: WeightedSample,
    outcome: Outcome,
    values: Sequence[ByLogit] | None = None,
) -> Statement:
    if excess := excess_in(fitted):  # its stated means may have changed
        fitted = replace(fitted, features=excess.parts, widths=excess.widths)
    if isinstance(declared, Expect) and fitted.groups is not None:
        fitted = replace(fitted, group_masses=_masses(fitted.groups, fitted.population, sample))
    layout = _layout(
        fitted, sample.chunks.example.columns(fitted, outcome, values).size, sample, outcome
    )
    within, value = numeric_set(declared.within, layout), _value(declared, layout)
    if value is not None and declared.among is not None:
        sample.forget(fitted)
        fitted, within = as_excess(fitted, within, value)
        layout = _layout(
            fitted, sample.chunks.example.columns(fitted, outcome).size, sample, outcome
        )
        value = np.zeros(layout.size)
    parts = layout, within, value, _describe(declared), outcome
    statement = Statement(declared, fitted, sample, *parts)
    return statement if value is not None else statement.check_set()


def unbounded(fitted: FittedConstraint, sample: WeightedSample, outcome: Outcome) -> Statement:
    """An earlier statement's means on other rows, as yet with no limit. An empty group's are 0."""
    assert fitted.groups is not None
    masses = sample.chunks.reduce(partial(_by_group, fitted.groups, fitted.population), np.add)
    fitted = replace(fitted, group_masses=np.where(masses > 0, masses, 1.0))
    layout = _layout(fitted, sample.chunks.example.columns(fitted, outcome).size, sample, outcome)
    within, value = numeric_set(Box(), layout), np.zeros(layout.size)
    return Statement(None, fitted, sample, layout, within, value, "", outcome)


def _value(declared: Match | Expect, layout: Layout) -> Floats | None:
    if not isinstance(declared, Expect):
        return None
    value = layout.per_entry(0.0 if declared.value is None else declared.value, "value")
    if np.isinf(value).any():
        raise SpecError("value must be finite. For an open bound, use Box(lower, None).")
    return value


def _describe(declared: Match | Expect) -> str:
    parts = {
        type(declared).__name__: declared.features,
        "among": getattr(declared, "among", None),
        "where": getattr(declared, "where", None),
        "within": declared.within,
        "over": declared.over,
    }
    return " ".join(f"{word} {describe(v)}" for word, v in parts.items() if v is not None)


def _check_population(population: FittedPopulation, rows: WeightedSample) -> None:
    ratio, prior = rows.ratio, rows.prior

    def evaluate(table: Table) -> Floats | None:
        return RatioTable(table, ratio, prior).rho(population)

    example = rows.chunks.example
    evaluate(example.table.take(slice(1)))  # a weighting for the source rows alone is refused here
    if population.from_user:
        check_row_by_row(evaluate, rows.table, example.rho(population), "The population")


def _checked_values(feature: FittedFeature, rows: WeightedSample, outcome: Outcome) -> ByLogit:
    def last(by_logit: ByLogit) -> Matrix:
        return list(by_logit.values())[-1].stored

    values, ratio, prior = (
        feature_values(feature, rows.chunks.example, outcome),
        rows.ratio,
        rows.prior,
    )
    if feature.from_user:
        check_row_by_row(
            lambda table: last(feature_values(feature, RatioTable(table, ratio, prior), outcome)),
            rows.table,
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


def _by_group(groups: Groups, population: FittedPopulation, rows: WeightedSample) -> Floats:
    rho, codes = rows.rho(population), groups.codes(rows.table)
    weights = rows.mass if rho is None else rows.mass * rho
    return np.bincount(codes + 1, weights, len(groups.names) + 1)[1:].astype(np.float64)


def _masses(groups: Groups, population: FittedPopulation, sample: WeightedSample) -> Floats:
    masses = sample.chunks.reduce(partial(_by_group, groups, population), np.add)
    if not masses.all():
        raise DataError(
            f"A group is empty: among the {sample.name} rows, it has no weight in this "
            "population. Widen it."
        )
    return masses


def _layout(
    fitted: FittedConstraint, size: int, sample: WeightedSample, outcome: Outcome
) -> Layout:
    unit, total = typical_sizes(fitted, sample, outcome)
    if not np.isfinite(unit).all():
        raise DataError("The features are too large to square. Rescale them.")
    masses, keys = fitted.group_masses, partial(fitted.keys, outcome)
    if masses is None or fitted.groups is None:
        errors = partial(standard_errors, fitted, sample, outcome)
        unit = np.where(unit > 0, unit, 1.0)
        return Layout(size, ("",), unit, errors, len(outcome.crossed), keys=keys)
    # A mean's size is its root mean square within the group, however small the group is.
    unit *= np.repeat(np.sqrt(masses / total), size // len(masses))
    unit = np.where(unit > 0, unit, 1.0)
    return Layout(size, fitted.groups.names, unit, None, ordered=fitted.groups.ordered, keys=keys)
