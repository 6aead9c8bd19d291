"""A scikit-learn transformer as a feature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._base.arrays import Name
from .._base.declaration import seeded_clone
from .._base.errors import SpecError, listed, warn
from .._base.records import UserObject, record
from .._data.calling import call_user, row_values
from .._data.column import as_floats, as_type, with_gaps_filled
from .._data.distinct import distinct_rows
from .._data.encoder import Encoder
from .._data.native import cell_type, native_columns
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table, stack
from .base import FittedFeature, numbered
from .built_in import BuiltInFeature

# These learn no more than which values occur.
NEED_NO_WEIGHTS = (
    preprocessing.FunctionTransformer,
    preprocessing.MinMaxScaler,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PolynomialFeatures,
)


def _filled(table: Table, columns: Sequence[Name], filler: Encoder) -> Table:
    chosen = table.select(columns)
    if not (missing := chosen.missing_cells()):
        return chosen
    filled = dict(chosen.items())
    for name, levels, fill in zip(filler.columns, filler.levels, filler.fill, strict=True):
        if name in missing:
            filled[name] = with_gaps_filled(filled[name], levels[int(fill)] if levels else fill)
    return chosen.with_columns(filled, rounded=False)


def _filler(samples: Samples, columns: Sequence[Name]) -> Encoder:
    """Fills of the columns' own types: a gap among integers gets a whole number."""
    filler = samples.encoder(columns, scale=False)
    if samples.source.is_sparse:
        return filler
    tables = [native_columns(t.native) for t in (samples.source, samples.target) if t is not None]
    fill = filler.fill.copy()
    for index, position in enumerate(samples.source.positions(filler.columns)):
        if filler.levels[index] is None:
            first, *others = (cell_type(table[position]) for table in tables)
            if all(other.kind == first.kind for other in others):
                fill[index] = as_floats(as_type(fill[index, None], first))[0]
    return replace(filler, fill=fill)


@record("transformed_columns")
@dataclass(frozen=True, eq=False)
class TransformedColumns(FittedFeature):
    transformer: UserObject
    columns: tuple[Name, ...]
    filler: Encoder
    from_user = True

    def values(self, table: Table) -> Numeric:
        transformer, rows = self.transformer.value, _filled(table, self.columns, self.filler)
        what = f"{type(transformer).__name__}.transform"
        return Numeric.plain(row_values(transformer.transform, rows, what))

    def names(self, width: int) -> Sequence[str]:
        try:
            return tuple(map(str, self.transformer.value.get_feature_names_out()))
        except (AttributeError, TypeError, ValueError):
            return numbered(type(self.transformer.value).__name__, None, width)


class Transformed(BuiltInFeature):
    """The output of a scikit-learn transformer, such as splines or a Nystroem kernel map.

    A clone is fitted on the sorted distinct rows of source and target together, with their counts
    as `sample_weight` for each step that takes one. It sees the columns in their own units and
    types, with missing cells filled. A `random_state` of None becomes 0.

    Args:
        transformer: Any object with `fit` and `transform`.
        columns: Names or positions; None means all.
    """

    def __init__(self, transformer: Any, columns: Sequence[Name] | Name | None = None) -> None:
        self.transformer = transformer
        self.columns = columns

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        if not (hasattr(self.transformer, "fit") and hasattr(self.transformer, "transform")):
            raise SpecError(
                f"Transformed takes an object with fit and transform, not {self.transformer!r}. "
                "For a plain function, use Feature(fn)."
            )
        columns = samples.source.resolve(self.columns, "Transformed")
        filler = _filler(samples, columns)
        pooled, weights = _filled(samples.source, columns, filler), samples.weights
        if samples.target is not None:
            pooled = stack(pooled, _filled(samples.target, columns, filler))
            weights = np.concatenate([weights, samples.target_weights])
        chosen, ranks = distinct_rows(pooled)
        transformer = seeded_clone(self.transformer)
        _fit_counted(transformer, pooled.take(chosen).native, np.bincount(ranks, weights))
        if np.ptp(weights) > 0:
            _warn_of_unweighted(transformer)
        return [TransformedColumns(UserObject("transformer", transformer), columns, filler)]


def _steps(transformer: Any) -> list[Any]:
    """The transformers that do the work, inside any of scikit-learn's containers."""
    if not isinstance(transformer, Pipeline | ColumnTransformer | FeatureUnion):
        return [transformer] if hasattr(transformer, "fit") else []
    inner = (part for name, part in transformer.get_params().items() if "__" not in name)
    return [step for part in inner for step in _steps(part)]


def _weighted_steps(transformer: Any) -> list[Any]:
    """Those that weights can reach: a container hands them only to a step that can ask."""
    return [
        step
        for step in _steps(transformer)
        if has_fit_parameter(step, "sample_weight")
        and (step is transformer or hasattr(step, "set_fit_request"))
    ]


def _fit_counted(transformer: Any, rows: Any, counts: np.ndarray) -> None:
    steps = _weighted_steps(transformer)
    alone = any(step is transformer for step in steps)
    routed = bool(steps) and not alone and bool((counts != 1).any())
    options = {"sample_weight": counts} if alone or routed else {}
    with config_context(enable_metadata_routing=routed):
        for step in steps if routed else ():
            step.set_fit_request(sample_weight=True)
        call_user(lambda: transformer.fit(rows, **options), f"{type(transformer).__name__}.fit")


def _warn_of_unweighted(transformer: Any) -> None:
    reached = _weighted_steps(transformer)
    missed = [s for s in _steps(transformer) if s not in reached and type(s) not in NEED_NO_WEIGHTS]
    if missed:
        warn(
            f"Transformed: {listed([type(step).__name__ for step in missed])} takes no "
            "sample_weight, so it is fitted as if all rows weighed the same. The constraints "
            "still use the weights. Choose a transformer that takes them, if that matters."
        )
