"""A user's scikit-learn estimator: what it is, and the form in which it gets rows."""

from dataclasses import dataclass
from typing import Any, Self

import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from .._base.records import record
from .encoder import Encoder
from .table import Table

_DENSE_CELLS = 5_000_000


@record("row_form")
@dataclass(frozen=True, eq=False)
class EstimatorInput:
    """The form in which an estimator gets its rows: the same at fitting and ever after."""

    encoder: Encoder | None  # None for an estimator that picks its own columns from a frame
    sparse: bool

    @classmethod
    def of(cls, encoder: Encoder | None, table: Table, allow_sparse: bool) -> Self:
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


def is_predictor(value: Any) -> bool:
    return is_estimator(value) and (is_classifier(value) or is_regressor(value))


def takes_sparse(estimator: Any) -> bool:
    return bool(get_tags(estimator).input_tags.sparse)


def contains(estimator: Any, kind: type) -> bool:
    """Whether the estimator, or one nested in it, is of this class."""
    return any(isinstance(part, kind) for part in (estimator, *estimator.get_params().values()))


def may_know_columns(classifier: Any) -> bool:
    """Whether it holds a user's code, or an option such as `monotonic_cst` that lists columns."""
    options = classifier.get_params()
    parts = filter(is_estimator, [classifier, *options.values()])
    listing = [
        v for k, v in options.items() if k.endswith(("_cst", "categorical_features", "func"))
    ]
    foreign = any(not type(part).__module__.startswith("sklearn.") for part in parts)
    return foreign or any(not isinstance(value, str | None) for value in listing)
