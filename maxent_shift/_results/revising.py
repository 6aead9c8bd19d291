"""New knowledge for a solved model: each revision is a fit with that model as its prior."""

from functools import partial
from typing import Any

import numpy as np

from .._base.errors import SpecError
from .._compile.stages import Compilation, compile_constraints
from .._constraints.kinds import Expect, Match
from .._constraints.naming import by_name, require_kind
from .._data.one_sample import labelled_rows, unlabelled_rows
from .._data.weights import read_weights, unwrapped
from .._features.linear import Intercept
from .._learning.columns import PriorLogits
from .._outcomes.gaussian import Gaussian, with_numbers
from .._outcomes.labels import Labels, read_labels
from .._sets.ridge import Ridge
from .._weighting.known import NoShift
from .predictor import EarlierSolution, Predictor

# How far an update is expected to move the model, as variances.
_SHIFT = 1 / 2  # of the log odds, or of a mean in its deviations
_SLOPE = 1 / 10


def with_statements(model: Predictor, statements: Any, X_target: Any, weight: Any) -> Compilation:
    named = by_name(statements)
    require_kind(named, Expect, "given takes Expect statements. For labelled rows, use update.")
    if X_target is None:
        raise SpecError("given needs the rows on which the statements hold. Pass X_target=.")
    table = model.read(unwrapped(X_target, 1), "X_target")
    samples = unlabelled_rows(table, model.schema, weight, Labels(model.outcome, None))
    origin, _ = model.origin(table)
    ratio = origin.ratio if origin.has_source and origin.schema == model.schema else None
    return compile_constraints(named, samples, NoShift(), EarlierSolution.of(model), True, ratio)


def with_labels(model: Predictor, X: Any, y: Any, constraints: Any, weight: Any) -> Compilation:
    table = model.read(X)
    weights = read_weights(weight, table.n_rows)
    if normal := model.normal:
        samples = labelled_rows(table, model.schema, weights, lambda _: None)
        samples = with_numbers(samples, y, Gaussian(normal.mean, normal.scale))
        # An intercept moves a mean by its row's variance.
        deviations = model.normals(samples.source, "update")[1] / normal.scale
        variance = _SHIFT / float(np.average(deviations**2, weights=samples.weights))
    else:
        read_y = partial(read_labels, y, table.n_rows, known=model.classes)
        samples = labelled_rows(table, model.schema, weights, read_y)
        # With more than two classes each has an intercept, and log odds take two of them.
        variance = _SHIFT / min(len(model.outcome.crossed), 2)
    if constraints is None:
        size = float(weights.sum())
        constraints = [
            Match(Intercept(), within=Ridge(1 / (size * variance)), name="intercept"),
            Match(PriorLogits(), within=Ridge(1 / (size * _SLOPE)), name="slope"),
        ]
    named = by_name(constraints)
    require_kind(named, Match, "update takes Match constraints. For an Expect, use given.")
    compilation = compile_constraints(named, samples, NoShift(), EarlierSolution.of(model))
    compilation.weighted.in_order[0].name = "labelled target"
    return compilation
