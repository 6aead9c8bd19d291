"""The simplest features: the constant 1, and the columns as they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Name
from .._base.checks import check_flag
from .._base.records import record
from .._data.encoder import Encoder, blank_name
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._data.table import Table
from .base import BuiltInFeature, FittedFeature


@record("constant_column")
@dataclass(frozen=True)
class ConstantColumn(FittedFeature):
    def values(self, table: Table) -> Numeric:
        return Numeric.ones(table.n_rows)

    def names(self, width: int) -> Sequence[str]:
        return ("intercept",)


class Intercept(BuiltInFeature):
    """The constant 1. Its moment is the share of a class."""

    _by_chunks = True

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


@record("blank_columns")
@dataclass(frozen=True)
class BlankColumns(FittedFeature):
    columns: tuple[Name, ...]

    def values(self, table: Table) -> Numeric:
        return Numeric.plain(table.select(self.columns).gaps().astype(np.float64))

    def names(self, width: int) -> Sequence[str]:
        return tuple(map(blank_name, self.columns))


def blanks_of(columns: tuple[Name, ...]) -> list[FittedFeature]:
    """Indicators to go beside a feature that fills these columns' blanks."""
    return [BlankColumns(columns)] if columns else []


class Linear(BuiltInFeature):
    """Numeric columns as they are, and categories one-hot. Blanks get an indicator.

    Args:
        columns: Names or positions; None means all but those that only name a row or a sample.
        scale: Standardise numbers on the source and target rows together, and drop constant
            columns.
    """

    _by_chunks = True

    def __init__(self, columns: Sequence[Name] | Name | None = None, *, scale: bool = True) -> None:
        self.columns = columns
        self.scale = scale

    def _encoder(self, samples: Samples) -> Encoder:
        names = samples.columns(self.columns, type(self).__name__)
        return samples.encoder(names, scale=check_flag(self, "scale", self.scale))

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [EncodedColumns(self._encoder(samples))]

    def _is_standardised(self) -> bool:
        return check_flag(self, "scale", self.scale)
