"""A user's own code as a feature: a function, or a scikit-learn transformer.

The code gets rows in the type that the user passed. Its record holds it as a `UserObject`, since
code cannot be saved as arrays.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from .._base.arrays import Matrix, Name
from .._base.checks import check_function
from .._base.declaration import seeded_clone
from .._base.errors import SpecError, listed, warn
from .._base.records import UserObject, record
from .._data.column import as_floats, as_type, with_gaps_filled
from .._data.native import cell_types
from .._data.table import Table, stack
from .._samples.distinct import distinct_rows
from .._samples.encoder import Encoder
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .._user_code.calling import row_values
from .._user_code.routing import fit_routed
from .base import BuiltInFeature, FittedFeature, UserColumns, as_names, numbered
from .linear import blanks_of


class Feature(BuiltInFeature):
    """Any function of x, used as it is and crossed with the label.

    Args:
        fn: `fn(X)` gives shape (n,) or (n, k). It gets rows in the type that you passed.
        column_names: A name for each of its columns, for reports.

    Examples:
        >>> constraint = ms.Match(ms.Feature(lambda rows: rows["age"] >= 65))
    """

    def __init__(
        self, fn: Callable[..., Any], *, column_names: Sequence[str] | None = None
    ) -> None:
        self.fn = fn
        self.column_names = column_names

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        names = as_names(self.column_names)
        return [UserColumns(UserObject("feature", self.fn), _title(self), names)]


@record("joint_columns")
class JointColumns(FittedFeature):
    function: UserObject
    title: str
    column_names: tuple[str, ...] | None
    crossed = False
    from_user = True

    def values_by_class(self, table: Table, classes: np.ndarray) -> dict[int, Numeric]:
        def for_label(label: Any) -> Matrix:
            what = f"The joint feature {self.title!r}, for label {label!r},"
            return row_values(lambda rows: self.function.value(rows, label), table, what)

        return {k: Numeric.plain(for_label(label)) for k, label in enumerate(classes.tolist())}

    def names(self, width: int) -> Sequence[str]:
        return numbered(self.title, self.column_names, width)


class JointFeature(Feature):
    """Any function of x and the label, used as it is.

    Args:
        fn: `fn(X, label)` gives shape (n,) or (n, k). It is called once for each class.
        column_names: A name for each of its columns, for reports.

    Examples:
        >>> old_and_sick = ms.JointFeature(lambda X, label: (X["age"] >= 65) & (label == "sick"))
        >>> constraint = ms.Expect(old_and_sick, value=0.15)
    """

    _reads_label = True

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        if samples.labels is not None:
            samples.labels.classes_for("JointFeature", "Use Feature(fn), or Response with where=.")
        names = as_names(self.column_names)
        return [JointColumns(UserObject("joint_feature", self.fn), _title(self), names)]


def _title(feature: Feature) -> str:
    name = getattr(check_function(feature), "__name__", "")
    return name if name.isidentifier() else "feature"


def _filled(table: Table, columns: Sequence[Name], filler: Encoder) -> Table:
    """These columns with their blanks filled, since most transformers refuse blanks."""
    chosen = table.select(columns)
    if not (missing := chosen.missing_cells()):
        return chosen
    filled = dict(chosen.items())
    for name, levels, fill in zip(filler.columns, filler.levels, filler.fill, strict=True):
        if name in missing:
            filled[name] = with_gaps_filled(filled[name], levels[int(fill)] if levels else fill)
    return chosen.with_columns(filled, rounded=False)


def _filler(samples: Samples, columns: Sequence[Name]) -> Encoder:
    """What fills each column's blanks, in the column's own type: among integers, an integer."""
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

    Examples:
        >>> from sklearn.preprocessing import SplineTransformer
        >>> splines = ms.Transformed(SplineTransformer(), ["age"])
        >>> constraint = ms.Match(splines, within=ms.Ridge(0.01))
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
