"""New knowledge for a solved model: each revision is a fit with that model as its prior."""

from functools import partial
from typing import Any

import numpy as np

from .._base.errors import SpecError, warn
from .._compile.stages import Compilation, compile_constraints
from .._constraints.kinds import Expect, Match
from .._constraints.naming import by_name, require_kind
from .._data.one_sample import chunked_target, labelled_rows, unlabelled_rows
from .._data.partitions import is_dask
from .._data.samples import Samples
from .._data.weights import blank_rows, read_weights, unwrapped, warn_if_design_weights
from .._features.base import BaseFeature
from .._features.linear import Intercept
from .._learning.columns import PriorLogits, PriorMean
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
    labels = Labels(model.outcome, None)
    if is_dask(X_target := unwrapped(X_target, 1)):
        samples = chunked_target(X_target, weight, model.schema, labels, model.levels)
        model.checked(samples.source)
    else:
        samples = unlabelled_rows(model.read(X_target, "X_target"), model.schema, weight, labels)
    origin, _ = model.origin(samples.source)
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
    return compiled


def with_labels(model: Predictor, X: Any, y: Any, constraints: Any, weight: Any) -> Compilation:
    table = model.read(X)
    weights = read_weights(weight, table.n_rows, void=blank_rows(table, "X"))
    if weight is not None:
        warn_if_design_weights(weights[weights > 0])
    if normal := model.normal:
        samples = labelled_rows(table, model.schema, weights, lambda _: None)
        samples = with_numbers(samples, y, Gaussian(normal.mean, normal.scale))
    else:
        read_y = partial(read_labels, y, table.n_rows, known=model.classes)
        samples = labelled_rows(table, model.schema, weights, read_y)
    if constraints is None:
        constraints = [
            Match(feature, within=Ridge(1 / (weights.sum() * variance)), name=name)
            for name, feature, variance in _usual_moves(model, samples)
        ]
    named = by_name(constraints)
    require_kind(named, Match, "update takes Match constraints. For an Expect, use given.")
    compilation = compile_constraints(named, samples, NoShift(), EarlierSolution.of(model))
    compilation.weighted.in_order[0].name = "labelled target"
    return compilation


def _usual_moves(model: Predictor, samples: Samples) -> list[tuple[str, BaseFeature, float]]:
    """What an update moves, each with the variance that is expected of its multiplier."""
    if model.normal is None:
        # With more than two classes each has an intercept, and log odds take two of them.
        variance = _SHIFT / min(len(model.outcome.crossed), 2)
        return [("intercept", Intercept(), variance), ("slope", PriorLogits(), _SLOPE)]
    means = model.outcome.means(model.margins(samples.source))
    parts = [means[1], means[2] - means[1] ** 2, samples.labels.codes - means[1]]
    centre, noise, error = np.average(parts, axis=1, weights=samples.weights).tolist()
    # A number has no natural unit of change, so a larger error than expected is believed.
    return [
        ("intercept", PriorMean(), max(_SHIFT * noise, error**2)),
        ("slope", PriorMean(centre), _SLOPE),
        ("spread", PriorLogits(), _SLOPE),
    ]
