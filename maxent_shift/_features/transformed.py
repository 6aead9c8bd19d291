"""A scikit-learn transformer as a feature."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from .._base.arrays import Name
from .._base.declaration import seeded_clone
from .._base.errors import SpecError, listed, warn
from .._base.records import record
from .._base.user_objects import UserObject
from .._data.calling import row_values
from .._data.column import as_floats, as_type, with_gaps_filled
from .._data.distinct import distinct_rows
from .._data.encoder import Encoder
from .._data.native import cell_types
from .._data.numeric import Numeric
from .._data.routing import fit_routed
from .._data.samples import Samples
from .._data.table import Table, stack
from .base import BuiltInFeature, FittedFeature, numbered
from .linear import blanks_of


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
    fill, numeric = filler.fill.copy(), [i for i, levels in enumerate(filler.levels) if not levels]
    positions = samples.source.positions([filler.columns[index] for index in numeric])
    types = [cell_types(table.native, positions) for table, _ in samples.parts]
    for index, ours, theirs in zip(numeric, types[0], types[-1], strict=True):
        if ours.kind == theirs.kind:
            fill[index] = as_floats(as_type(fill[index, None], ours))[0]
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
    types, with blanks filled, whose indicators follow its output. A `random_state` of None is 0.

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
        columns = samples.columns(self.columns, "Transformed")
        filler = _filler(samples, columns)
        pooled = reduce(stack, (_filled(table, columns, filler) for table, _ in samples.parts))
        weights = np.concatenate([weights for _, weights in samples.parts])
        chosen, ranks = distinct_rows(pooled)
        transformer = seeded_clone(self.transformer)
        what, rows = f"{type(transformer).__name__}.fit", pooled.take(chosen).native
        missed = fit_routed(transformer, what, (rows,), None, np.bincount(ranks, weights))
        if missed and np.ptp(weights) > 0:
            warn(
                f"Transformed: {listed(missed)} takes no sample_weight, so it is fitted as if all "
                "rows weighed the same. The constraints still use the weights. Choose a "
                "transformer that takes them, if that matters."
            )
        fitted = TransformedColumns(UserObject("transformer", transformer), columns, filler)
        return [fitted, *blanks_of(filler.marked)]
