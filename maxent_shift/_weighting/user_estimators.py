"""Hand rows and weights to a user's scikit-learn estimator."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import scipy.sparse as sp
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from .._base.arrays import Floats
from .._base.records import record
from .._data.encoder import Encoder
from .._data.table import Table

_DENSE_CELLS = 5_000_000


@record("row_form")
@dataclass(frozen=True, eq=False)
class EstimatorInput:
    """The form in which an estimator gets its rows: the same at fitting and ever after."""

    encoder: Encoder | None  # None for an estimator that picks its own columns from a frame
    sparse: bool

    @classmethod
    def of(cls, encoder: Encoder | None, table: Table, allow_sparse: bool) -> EstimatorInput:
        if encoder is None or not allow_sparse or table.n_rows * len(encoder.names) < _DENSE_CELLS:
            return cls(encoder, False)
        return cls(encoder, encoder.encode(table).is_sparse)

    def __call__(self, table: Table) -> Any:
        if self.encoder is None:
            return table.native
        if not self.sparse:
            return self.encoder.dense(table)
        matrix = sp.csr_matrix(self.encoder.encode(table).uncentred())
        # Built afresh, it takes the 32-bit indices that libsvm and the trees need.
        parts = (matrix.data, matrix.indices, matrix.indptr)
        return sp.csr_matrix(parts, shape=matrix.shape).sorted_indices()


def is_estimator(value: Any) -> bool:
    return hasattr(value, "__sklearn_tags__") and not isinstance(value, type)


def takes_sparse(estimator: Any) -> bool:
    return bool(get_tags(estimator).input_tags.sparse)


def contains(estimator: Any, kind: type) -> bool:
    """Whether the estimator, or one nested in it, is of this class."""
    return any(isinstance(part, kind) for part in (estimator, *estimator.get_params().values()))


def weight_argument(estimator: Any) -> str | None:
    """The name under which `fit` takes sample weights, or None if it takes none."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_argument(last)
        return inner and f"{name}__{inner}"
    if not hasattr(estimator, "fit"):
        return None
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    # A grid search hands its other arguments on to the estimator that it tunes.
    parameters = inspect.signature(estimator.fit).parameters.values()
    hands_on = hasattr(estimator, "cv") and any(p.kind is p.VAR_KEYWORD for p in parameters)
    return weight_argument(getattr(estimator, "estimator", None)) if hands_on else None


def fit_weighted(estimator: Any, rows: Any, y: Any, weights: Floats, **others: Any) -> Any:
    """Fit an estimator that has a `weight_argument`."""
    # These weights are ours, so the user has had no reason to route them.
    with config_context(enable_metadata_routing=False):
        estimator.fit(rows, y, **{str(weight_argument(estimator)): weights}, **others)
    return estimator
