"""Fit one declared constraint to the samples."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._base.arrays import Floats, Matrix
from .._base.checks import require
from .._base.declaration import describe
from .._base.errors import DataError, SpecError
from .._constraints.groups import fit_groups
from .._constraints.kinds import Constraint, Expect
from .._data.calling import check_row_by_row
from .._data.table import Table
from .._features.base import FittedFeature, fit_feature, is_standardised
from .._populations.base import FittedPopulation, Setting
from .._program.design import ConstraintRows
from .._sets.base import BaseSet, Layout
from .fitted import ByClass, FittedConstraint, WeightedRows, feature_values
from .sizes import nearly_constant_columns, standard_errors, typical_sizes

_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Support:
    """Rows that a program can stand on, with their masses."""

    rows: WeightedRows
    mass: Floats
    counts: Floats


@dataclass(frozen=True, eq=False)
class Statement:
    """A constraint fitted to its own rows: the target's for an Expect over the target."""

    declared: Constraint
    fitted: FittedConstraint
    rows: ConstraintRows
    layout: Layout
    region: BaseSet
    value: Floats | None  # a Match takes its centre from the labels
    description: str

    @property
    def name(self) -> str:
        return self.fitted.name

    @property
    def on_target(self) -> bool:
        return self.value is not None and self.fitted.population.is_target

    def with_set(self, within: BaseSet) -> Statement:
        """The same statement under another set, with no work on the rows."""
        parameters = {**self.declared.get_params(deep=False), "within": within}
        declared = type(self.declared)(**parameters)
        require(within, BaseSet, "within", "a set, such as Ball(0.05)")
        declared._check()
        region = _region(declared, self.layout)
        return replace(self, declared=declared, region=region, description=_describe(declared))


def fit_statement(
    declared: Constraint, name: str, setting: Setting, source: Support, target: Support | None
) -> Statement:
    samples = setting.samples
    assert samples.labels is not None
    classes = samples.labels.classes
    population = declared._population()._fit(setting)
    support = source
    if isinstance(declared, Expect) and population.is_target:
        if target is None:
            raise DataError(
                "A statement about the target holds on the target rows. Pass them as X_target=."
            )
        support = target
    _check_population(population, setting, support.rows)

    features = fit_feature(declared.features, samples)
    values = [_checked_values(feature, support.rows.table, classes) for feature in features]
    for feature, by_class in zip(features, values, strict=True):
        if feature.from_user or not is_standardised(declared.features):
            _check_variation(feature, by_class)
    widths = tuple(next(iter(by_class.values())).width for by_class in values)
    if not sum(widths):
        raise SpecError(
            f"{declared.features!r} gives no moments: its columns are constant, or were dropped. "
            "Name other columns, or add Intercept()."
        )
    fitted = FittedConstraint(name, features, widths, population, None, None)
    if isinstance(declared, Expect):
        fitted = _with_groups(fitted, declared, setting, support, support is target)
    rows = fitted.on(support.rows, classes, values)
    layout = _layout(fitted, rows, support, len(classes))
    value = None
    if isinstance(declared, Expect):
        value = layout.per_entry(0.0 if declared.value is None else declared.value, "value")
        if np.isinf(value).any():
            raise SpecError("value must be finite. For an open bound, use Box(lower, None).")
    region = _region(declared, layout)
    return Statement(copy.copy(declared), fitted, rows, layout, region, value, _describe(declared))


def _describe(declared: Constraint) -> str:
    parts = {
        type(declared).__name__: declared.features,
        "where": getattr(declared, "where", None),
        "within": declared._set(),
        "over": declared._population(),
    }
    return " ".join(f"{word} {describe(v)}" for word, v in parts.items() if v is not None)


def _check_population(population: FittedPopulation, setting: Setting, rows: WeightedRows) -> None:
    def evaluate(table: Table) -> Floats | None:
        return WeightedRows(table, setting.ratio).rho(population)

    evaluate(rows.table.take(slice(1)))  # a weighting for the source rows alone is refused here
    if population.from_user:
        check_row_by_row(evaluate, rows.table, rows.rho(population), "The population")


def _checked_values(feature: FittedFeature, table: Table, classes: np.ndarray) -> ByClass:
    def last(by_class: ByClass) -> Matrix:
        return list(by_class.values())[-1].stored

    values = feature_values(feature, table, classes)
    if feature.from_user:
        check_row_by_row(
            lambda rows: last(feature_values(feature, rows, classes)),
            table,
            last(values),
            "A feature function",
        )
    return values


def _check_variation(feature: FittedFeature, by_class: ByClass) -> None:
    for values in by_class.values():
        if len(lost := nearly_constant_columns(values)):
            raise DataError(
                f"The feature {feature.names(values.width)[lost[0]]!r} varies by less than 0.002% "
                "of its size, so rounding would hide its effect. Subtract a typical value from "
                "it, or use scale=True."
            )


def _with_groups(
    fitted: FittedConstraint, declared: Expect, setting: Setting, support: Support, on_target: bool
) -> FittedConstraint:
    table, whose = support.rows.table, "target" if on_target else "source"
    groups = fit_groups(declared.where, declared.by, table, setting.samples, whose)
    rho = support.rows.rho(fitted.population)
    weights = support.mass if rho is None else support.mass * rho
    masses = np.bincount(groups.codes(table) + 1, weights, minlength=len(groups.names) + 1)[1:]
    if not masses.all():
        raise DataError("A group is empty: its rows have no weight in this population. Widen it.")
    return replace(fitted, groups=groups, group_masses=masses.astype(np.float64))


def _layout(
    fitted: FittedConstraint, rows: ConstraintRows, support: Support, n_classes: int
) -> Layout:
    unit = typical_sizes(rows, support.mass)
    if not np.isfinite(unit).all():
        raise DataError("The features are too large to square. Rescale them.")
    masses = fitted.group_masses
    if masses is None or fitted.groups is None:
        errors = partial(standard_errors, rows, support.mass, support.counts, n_classes)
        return Layout(rows.size, ("",), np.where(unit > 0, unit, 1.0), errors)
    # A mean's size is its root mean square within the group, however small the group is.
    total = support.mass.sum() if rows.rho is None else support.mass @ rows.rho
    unit *= np.repeat(np.sqrt(masses / total), rows.size // len(masses))
    return Layout(rows.size, fitted.groups.names, np.where(unit > 0, unit, 1.0), None)


def _region(declared: Constraint, layout: Layout) -> BaseSet:
    region = declared._set()._resolve(layout)
    if not isinstance(declared, Expect):
        distance = np.abs(region._project(np.zeros(layout.size)) / layout.unit).max()
        if distance > (0 if region._is_native else _ROUNDING):
            raise SpecError(
                f"A Match's set is for the residual, model less sample, so it must contain 0, and "
                f"{declared._set()!r} does not. To state where a mean lies, use Expect."
            )
    return region
