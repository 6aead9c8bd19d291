"""A user's scikit-learn estimator: what it is, and the form in which it gets rows.

Most get the encoded columns, dense or sparse. One that picks its own columns gets the user's frame.
One with an option that refers to columns gets each in its own place, with text as integer codes.
"""

import re
from collections.abc import Iterator
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import get_tags

from .._base.arrays import Bools, Floats, Ints
from .._base.records import record
from .._data.native import as_frame
from .._data.table import Table
from .._samples.encoder import Encoder

_DENSE_CELLS = 5_000_000
_MOST_COPIES = 100_000
# Those of scikit-learn, LightGBM, XGBoost and CatBoost.
_COLUMN_OPTIONS = re.compile(
    "(_cst|(monotone|interaction)_constraints|cat(egorical)?_features?|feature_(types|weights))$"
)


@record("row_form")
class EstimatorInput:
    """The form in which an estimator gets its rows: the same at fitting and ever after."""

    encoder: Encoder | None  # None for an estimator that picks its own columns from a frame
    sparse: bool
    in_place: bool = False  # each column keeps its position and name, and text becomes codes

    @classmethod
    def for_estimator(cls, estimator: BaseEstimator, encoder: Encoder | None, table: Table) -> Self:
        sparse = takes_sparse(estimator)
        if encoder is None or not _names_columns(estimator):
            return cls.of(encoder, table, sparse)
        return cls(None if sparse and table.is_sparse else encoder, False, in_place=True)

    @classmethod
    def of(cls, encoder: Encoder | None, table: Table, allow_sparse: bool) -> Self:
        if encoder is None or not allow_sparse or table.n_rows * len(encoder.names) < _DENSE_CELLS:
            return cls(encoder, False)
        return cls(encoder, encoder.encode(table).is_sparse)

    def __call__(self, table: Table) -> Any:
        if self.encoder is None:
            return table.native
        if self.in_place:
            return _in_place(self.encoder, table)
        if not self.sparse:
            return self.encoder.dense(table)
        matrix = sp.csr_matrix(self.encoder.encode(table).uncentred())
        # Built afresh, it takes the 32-bit indices that libsvm and the trees need.
        parts = (matrix.data, matrix.indices, matrix.indptr)
        return sp.csr_matrix(parts, shape=matrix.shape).sorted_indices()


def _in_place(encoder: Encoder, table: Table) -> Any:
    """Gaps and new levels are NaN. A column that the encoder leaves out is all 0."""
    cells = np.zeros((len(table.names), table.n_rows))
    places = table.positions(encoder.columns)
    for place, name, levels in zip(places, encoder.columns, encoder.levels, strict=True):
        if levels is None:
            cells[place] = np.asarray(table.column(name))
        else:
            codes = table.categories(name).recoded(levels)
            cells[place] = np.where(codes < 0, np.nan, codes)
    if (frame := as_frame(table.native)) is None:
        return cells.T
    columns = dict(zip(frame.columns, cells, strict=True))
    return nw.from_dict(columns, backend=frame.implementation).to_native()


def is_estimator(value: Any) -> bool:
    return hasattr(value, "__sklearn_tags__") and not isinstance(value, type)


def is_predictor(value: Any) -> bool:
    return is_estimator(value) and (is_classifier(value) or is_regressor(value))


def takes_sparse(estimator: BaseEstimator) -> bool:
    return bool(get_tags(estimator).input_tags.sparse)


def contains(estimator: BaseEstimator, kind: type) -> bool:
    """Whether the estimator, or one nested in it, is of this class."""
    return any(isinstance(part, kind) for part in (estimator, *estimator.get_params().values()))


def _options(estimator: BaseEstimator) -> Iterator[tuple[str, Any]]:
    """Its options at any depth, with those that a search will try."""
    for key, value in estimator.get_params().items():
        yield key, value
        if key.endswith(("param_grid", "param_distributions")):
            for grid in [value] if isinstance(value, dict) else value:
                yield from grid.items()


def _names_columns(estimator: BaseEstimator) -> bool:
    """Whether an option such as `monotonic_cst` refers to columns, by position or by name."""
    values = [value for key, value in _options(estimator) if _COLUMN_OPTIONS.search(key)]
    return any(value is not None and str(value) not in ("auto", "from_dtype") for value in values)


def runs_own_code(estimator: BaseEstimator) -> bool:
    """Whether it holds code from outside scikit-learn, which may rely on the columns' order."""
    options = estimator.get_params()
    parts = filter(is_estimator, [estimator, *options.values()])
    foreign = any(not type(part).__module__.startswith("sklearn.") for part in parts)
    return foreign or any(callable(v) for key, v in options.items() if key.endswith("func"))


def copies(estimator: BaseEstimator, counts: Floats) -> Ints:
    """How many rows each merged row becomes for an estimator that takes weights.

    Options such as `min_samples_leaf` count rows, so it gets whole copies. But one that holds out
    rows of its own would be tested on copies of its training rows, and so never stop early. It gets
    copies only of common rows, which new data will repeat as well.
    """

    def holds_out(part: BaseEstimator) -> bool:
        stops = getattr(part, "early_stopping", getattr(part, "n_iter_no_change", None))
        return hasattr(part, "cv") or (counts.sum() > 10_000 if stops == "auto" else bool(stops))

    repeats = np.maximum(counts * min(_MOST_COPIES / counts.sum(), 1), 1).round().astype(np.intp)
    if any(map(holds_out, filter(is_estimator, [estimator, *estimator.get_params().values()]))):
        return np.where(is_common(counts), repeats, 1)
    return repeats


def resampled(counts: Floats) -> Ints:
    """Whole numbers of rows in proportion to the counts, for an estimator that takes no weights."""
    size = np.clip(counts.sum(), len(counts), max(_MOST_COPIES, len(counts)))
    running = np.cumsum(counts) * (size / counts.sum())
    return np.diff(np.round(running), prepend=0).astype(np.intp)


def is_common(counts: Floats) -> Bools:
    """Which distinct rows are values of discrete data, and no chance repeats."""
    return (counts >= 5) & (counts > 0.01 * counts.sum())
