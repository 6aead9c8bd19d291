"""The constant, and the columns as they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._base.arrays import Name
from .._base.checks import check_flag
from .._base.records import record
from .._data.encoder import Encoder
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table
from .base import FittedFeature
from .built_in import BuiltInFeature


@record("constant_column")
@dataclass(frozen=True)
class ConstantColumn(FittedFeature):
    def values(self, table: Table) -> Numeric:
        return Numeric.ones(table.n_rows)

    def names(self, width: int) -> Sequence[str]:
        return ("intercept",)


class Intercept(BuiltInFeature):
    """The constant 1. Its moment is the share of a class."""

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [ConstantColumn()]


@record("encoded_columns")
@dataclass(frozen=True, eq=False)
class EncodedColumns(FittedFeature):
    encoder: Encoder

    def values(self, table: Table) -> Numeric:
        return self.encoder.encode(table)

    def names(self, width: int) -> Sequence[str]:
        return self.encoder.names


class Linear(BuiltInFeature):
    """Numeric columns as they are, and categories one-hot. Missing cells are filled.

    Args:
        columns: Names or positions; None means all.
        scale: Standardise numbers on the source and target rows together, and drop constant
            columns.
    """

    def __init__(self, columns: Sequence[Name] | Name | None = None, *, scale: bool = True) -> None:
        self.columns = columns
        self.scale = scale

    def _encoder(self, samples: Samples) -> Encoder:
        names = samples.source.resolve(self.columns, type(self).__name__)
        return samples.encoder(names, scale=check_flag(self, "scale", self.scale))

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [EncodedColumns(self._encoder(samples))]

    def _is_standardised(self) -> bool:
        return check_flag(self, "scale", self.scale)
