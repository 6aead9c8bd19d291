"""New knowledge for a solved model: `given` adds statements, and `update` adds labelled rows.

Each is an ordinary fit that has the model as its prior, and so changes it as little as it can. The
source rows are gone by then, so earlier statements are carried over from the model's reports.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import SpecError, warn
from .._compile.fitted import FittedConstraint
from .._compile.stages import Compilation, Stage, compile_constraints
from .._compile.statements import Statement, unbounded
from .._constraints.kinds import Expect, Hidden, Match, by_name, require_kind
from .._data.chunks import is_dask
from .._data.weights import read_source_weights, unwrapped
from .._features.base import BaseFeature
from .._features.linear import Intercept
from .._learning.learned import PriorLogits, PriorMean
from .._outcomes.base import Labels, Move
from .._outcomes.reading import values_of_y
from .._samples.reading import chunked_target, labelled_rows, unlabelled_rows
from .._sets.box import NumericBox
from .._sets.ridge import Ridge
from .._weighting.known import NoShift
from .predictor import EarlierSolution, Predictor
from .report import ConstraintReport

_ROUNDING = 1e-6  # of a moment's typical size


def with_statements(
    model: Predictor,
    reports: Mapping[str, ConstraintReport],
    statements: Any,
    X_target: Any,
    weight: Any,
) -> Compilation:
    named = by_name(statements)
    require_kind(
        named,
        Expect | Hidden,
        "given takes Expect statements and Hidden. For labelled rows, use update.",
    )
    if X_target is None:
        raise SpecError("given needs the rows on which the statements hold. Pass X_target=.")
    labels = Labels(model.outcome, None)
    if is_dask(X_target := unwrapped(X_target, 1)):
        samples = chunked_target(X_target, weight, model.schema, labels, model.levels)
        model.checked(samples.source)
    else:
        samples = unlabelled_rows(model.read(X_target, "X_target"), model.schema, weight, labels)
    origin, _ = model.origin(samples.source.example)
    ratio = origin.ratio if origin.has_source and origin.schema == model.schema else None
    compiled = compile_constraints(
        named, samples, NoShift(), EarlierSolution.of(model), True, ratio
    )
    for statement in compiled.statements:
        if statement.fitted.population.from_ratio and not statement.fitted.population.is_target:
            warn(
                f"{statement.name!r} holds on these rows as the fit's tempered ratio reweights "
                f"them, which can be far from {statement.declared.over!r}. To state a mean of "
                "other rows, use over=Generalization(sample=rows)."
            )
    replaced, kept = {each.name for each in named.values()}, list[Statement]()
    for fitted in model.constraints:
        report, name = reports[fitted.name], fitted.name
        if name in named:  # default names start again in each call
            names = (f"earlier {name}" + f" ({n})" * (n > 1) for n in count(1))
            name = next(each for each in names if each not in reports)
        if fitted.group_masses is None or not report._hard or {name, fitted.name} & replaced:
            continue  # it is a Match, or only a charge, or a new statement takes its place
        if fitted.population.is_target:
            kept.append(_kept(replace(fitted, name=name), report, compiled))
        elif not fitted.population.from_ratio:
            raise SpecError(
                f"New statements could undo {fitted.name!r}, and a model does not keep the rows of "
                f"that population. Pass it again in this call, with name={fitted.name!r}."
            )
    compiled = compiled.variant([*compiled.statements, *kept])
    if model.hidden is None:
        return compiled
    hidden = replace(compiled.hidden or model.hidden, is_inherited=True)
    if compiled.hidden is None and hidden.name in named:
        hidden = replace(hidden, name=f"earlier {hidden.name}")
    return compiled.hiding(hidden)


def _kept(fitted: FittedConstraint, report: ConstraintReport, compiled: Compilation) -> Statement:
    """An earlier statement. These may be other rows, so it need hold no better than it does."""
    free = unbounded(fitted, compiled.weighted.target, compiled.outcome)
    program, unit = Stage(free.sample, (free,), free.outcome).program(), free.layout.unit
    means, within = program.evaluate(program.anchor).residual, report._set

    def snapped(point: Floats, to: Floats) -> Floats:
        return np.where(np.abs(point - to) > _ROUNDING * unit, point, to)

    if within is not None:
        centre = snapped(means - within.project(means - report.centre, unit), report.centre)
    else:  # of a set that is no box, only the point that the model chose is known
        known = snapped(report.moments, report.centre)
        lower, upper = (known if end is None else end for end in (report.lower, report.upper))
        lower = np.minimum(lower, snapped(means, lower))
        upper = np.maximum(upper, snapped(means, upper))
        centre, within = report.centre, NumericBox(lower - report.centre, upper - report.centre)
    return replace(free, set=within, value=centre, description=report.description)


def with_labels(model: Predictor, X: Any, y: Any, constraints: Any, weight: Any) -> Compilation:
    table = model.read(X)
    weights, design = read_source_weights(table, weight, None)
    samples = labelled_rows(table, model.schema, weights, lambda _: None, design)
    labels = model.outcome.read(values_of_y(y, table.n_rows, samples.kept))
    model.outcome.check_sample(labels.codes)
    samples = replace(samples, labels=labels)
    if constraints is None:
        eta = model.eta(samples.source)
        moves = model.outcome.usual_moves(eta, labels.codes, samples.weights)
        constraints = [
            Match(_moving(move), within=Ridge(1 / (weights.sum() * move.variance)), name=name)
            for name, move in moves.items()
        ]
    named = by_name(constraints)
    require_kind(named, Match, "update takes Match constraints. For an Expect, use given.")
    compilation = compile_constraints(named, samples, NoShift(), EarlierSolution.of(model))
    compilation.weighted.in_order[0].name = "labelled target"
    return compilation


def _moving(move: Move) -> BaseFeature:
    if move.of == "prior's mean":
        return PriorMean(move.centre)
    return Intercept() if move.of == "intercept" else PriorLogits()
