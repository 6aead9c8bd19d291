"""A scikit-learn transformer as a feature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from .._base.arrays import Name
from .._base.declaration import seeded_clone
from .._base.errors import SpecError
from .._base.records import UserObject, record
from .._data.calling import call_user, row_values
from .._data.distinct import distinct_rows
from .._data.encoder import Encoder
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table, stack
from .base import BaseFeature, FittedFeature, numbered


def _filled(table: Table, columns: Sequence[Name], filler: Encoder) -> Table:
    chosen = table.select(columns)
    if not chosen.missing_cells():
        return chosen
    return chosen.with_columns({**dict(chosen.items()), **filler.filled(chosen)})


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


class Transformed(BaseFeature):
    """The output of a scikit-learn transformer, such as splines or a Nystroem kernel map.

    A clone is fitted on the sorted distinct rows of source and target together, with their counts
    as `sample_weight` if it takes one. It sees the columns in their own units, with missing cells
    filled. A `random_state` of None becomes 0.

    Args:
        transformer: Any object with `fit` and `transform`.
        columns: Names or positions; None means all.
    """

    def __init__(self, transformer: Any, columns: Sequence[Name] | Name | None = None) -> None:
        self.transformer = transformer
        self.columns = columns

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        if not (hasattr(self.transformer, "fit") and hasattr(self.transformer, "transform")):
            raise SpecError(
                f"Transformed takes an object with fit and transform, not {self.transformer!r}. "
                "For a plain function, use Feature(fn)."
            )
        columns = samples.source.resolve(self.columns, "Transformed")
        filler = samples.encoder(columns, scale=False)
        pooled, weights = _filled(samples.source, columns, filler), samples.weights
        if samples.target is not None:
            pooled = stack(pooled, _filled(samples.target, columns, filler))
            weights = np.concatenate([weights, np.ones(samples.target.n_rows)])
        chosen, ranks = distinct_rows(pooled)
        transformer = seeded_clone(self.transformer)
        counts = {"sample_weight": np.bincount(ranks, weights)}
        options = counts if has_fit_parameter(transformer, "sample_weight") else {}
        what = f"{type(transformer).__name__}.fit"
        call_user(lambda: transformer.fit(pooled.take(chosen).native, **options), what)
        return [TransformedColumns(UserObject("transformer", transformer), columns, filler)]
