"""A user's features in a weighting, and a ratio whose logarithm is linear in them."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats
from .._base.blocks import row_blocks
from .._base.declaration import describe
from .._base.errors import SpecError
from .._base.records import record
from .._data.calling import check_row_by_row
from .._data.numeric import Numeric, stack_numeric
from .._data.samples import Samples
from .._data.table import Table
from .._features.base import BaseFeature, FittedFeature, fit_feature
from .bounds import NO_LIMITS, Bounds
from .gaps import emptied, empty_columns

Features = tuple[FittedFeature, ...]


@record("exponential_tilt")
@dataclass(frozen=True, eq=False)
class ExponentialTilt:
    """The log weight is `(features - centre) @ coefficients - offset`, within `limits`."""

    features: tuple[FittedFeature, ...]
    centre: Floats
    coefficients: Floats
    offset: float
    limits: Bounds = NO_LIMITS

    def log_source_over_target(self, table: Table) -> Floats:
        parts = [
            (dense_values(self.features, table.take(rows)) - self.centre) @ self.coefficients
            for rows in row_blocks(table.n_rows, len(self.centre))
        ]
        return -np.clip(np.concatenate(parts) - self.offset, *self.limits)


def fit_row_features(features: Any, samples: Samples, asker: str) -> Features:
    """A column that is empty in one sample counts as empty in both."""
    if not isinstance(features, BaseFeature):
        raise SpecError(
            f"{asker}: features must be a feature such as Linear(['age']) or Moments(2), "
            f"not {describe(features)}. Wrap a function in Feature(fn)."
        )
    seen = samples
    if empty := empty_columns(samples):
        target = emptied(samples.required_target(asker), empty)
        seen = replace(samples, source=emptied(samples.source, empty), target=target)
    fitted = fit_feature(features, seen)
    if not all(feature.crossed for feature in fitted):
        raise SpecError(
            f"{asker}: the target rows have no labels, so Label and JointFeature cannot "
            "be balanced. Use features of the rows alone."
        )
    if any(feature.from_user for feature in fitted):
        evaluate = partial(dense_values, fitted)
        for table, _ in samples.parts:
            check_row_by_row(evaluate, table, evaluate(table), f"{asker}'s feature")
    return fitted


def dense_values(features: Features, table: Table) -> Floats:
    return np.hstack([feature.values(table).dense() for feature in features])


def pooled_values(features: Features, samples: Samples) -> Numeric:
    """The features of the source rows and then the target's. Sparse ones stay sparse."""
    return side_by_side(
        [reduce(stack_numeric, (f.values(t) for t, _ in samples.parts)) for f in features]
    )


def side_by_side(parts: list[Numeric]) -> Numeric:
    if not any(part.is_sparse for part in parts):
        return Numeric.plain(np.hstack([part.dense() for part in parts]))
    stored = sp.hstack([sp.csr_array(part.uncentred()) for part in parts], "csr")
    return replace(Numeric.plain(stored), offset=np.concatenate([part.offset for part in parts]))
