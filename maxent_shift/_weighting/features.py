"""The columns on which a weighting compares the two samples, and a log-linear ratio in them.

A column that is empty in one sample is left out, or it would pass for a shift. Features that are
nearly collinear can be recast, so that a solver sees every direction that they span.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr, solve_triangular

from .._base.arrays import Floats, Name
from .._base.blocks import row_blocks
from .._base.declaration import describe
from .._base.errors import SpecError
from .._base.records import record
from .._data.column import Categories
from .._data.table import Table
from .._features.base import BaseFeature, FittedFeature, fit_feature
from .._samples.numeric import Numeric, stack_numeric
from .._samples.samples import Samples
from .._user_code.calling import check_row_by_row
from .bounds import NO_LIMITS, Bounds

Features = tuple[FittedFeature, ...]
# How much of a feature the others leave unexplained, in standard deviations:
_WEAK = 1e-2
_NOTHING = 1e-13
_ROUNDING = 8 * np.finfo(float).eps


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


def fit_row_features(features: object, samples: Samples, asker: str) -> Features:
    """Fit features of x alone. A column that is empty in one sample counts as empty in both."""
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


def empty_columns(samples: Samples) -> set[Name]:
    """The columns that are wholly blank in one of the samples."""
    tables = [table for table, _ in samples.parts]
    return {name for t in tables for name, n in t.missing_cells().items() if n == t.total_rows}


def compared_columns(samples: Samples) -> list[Name]:
    empty = empty_columns(samples)
    return [name for name in samples.columns() if name not in empty]


def emptied(table: Table, names: Collection[Name]) -> Table:
    """The table with every cell of some columns missing. A user's function sees no change."""
    columns, size = dict(table.items()), table.n_rows
    for name in names:
        if isinstance(column := columns[name], Categories):
            columns[name] = replace(column, codes=np.full(size, -1))
        else:
            columns[name] = np.full(size, np.nan)
    return Table(table.names, size, lambda: table.native, columns=columns)


def separating_basis(values: Floats, offsets: Floats) -> Floats | None:
    """`values @ basis` has each nearly collinear feature replaced by its scaled residual.

    None if there is no such feature. `offsets` are the means that were taken off, which set the
    rounding error.
    """
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    if ((values @ axes[:, variances < _WEAK**2]).std(axis=0) < _NOTHING).all():
        return None  # well conditioned or exactly collinear, and so spared the QR
    root = np.linalg.qr(values - values.mean(axis=0), mode="r") / np.sqrt(len(values))
    upper, order = qr(root, mode="r", pivoting=True)
    left = np.abs(np.diag(upper))
    kept = order[: (count := int((left > _NOTHING).sum()))]
    residuals = solve_triangular(upper[:count, :count], np.eye(count))
    noise = _ROUNDING * np.hypot(1, offsets[kept]) @ np.abs(residuals)
    weak, basis = (left[:count] < _WEAK) & (noise < 1), np.eye(values.shape[1])
    basis[np.ix_(kept, kept[weak])] = residuals[:, weak]
    return basis if weak.any() else None
