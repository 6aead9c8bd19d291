"""Features that are polynomials in the columns: `Intercept`, `Linear` and `Moments`.

An `Encoder` turns the columns into numbers: it standardises them, makes categories one-hot, and
fills blanks. `Linear` is those numbers, and `Moments` adds their powers and products.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations, combinations_with_replacement, starmap

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Name
from .._base.checks import check_count, check_flag
from .._base.errors import DataError, SpecError
from .._base.records import record
from .._data.table import Table
from .._samples.encoder import Encoder, blank_name
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .base import MOST_CELLS, BaseFeature, BuiltInFeature, FittedFeature, terms_of

_MOST_PRODUCTS = 200_000


@record("constant_column", eq=True)
class ConstantColumn(FittedFeature):
    def values(self, table: Table) -> Numeric:
        return Numeric.ones(table.n_rows)

    def names(self, width: int) -> Sequence[str]:
        return ("intercept",)


class Intercept(BuiltInFeature):
    """The constant 1. Its moment is the share of a class.

    Examples:
        >>> constraint = ms.Match(ms.Intercept())
    """

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [ConstantColumn()]


@record("encoded_columns")
class EncodedColumns(FittedFeature):
    encoder: Encoder

    def values(self, table: Table) -> Numeric:
        return self.encoder.encode(table)

    def names(self, width: int) -> Sequence[str]:
        return self.encoder.names


@record("blank_columns", eq=True)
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
        columns: Names or positions; None means all but identifiers, such as a patient number.
        scale: Standardise numbers on the source and target rows together, and drop constant
            columns.

    Examples:
        >>> constraint = ms.Match(ms.Intercept() + ms.Linear(["age", "sex"]))
    """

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


@record("products")
class Products(FittedFeature):
    """Monomials of one degree: row j of `factors` lists the encoded columns to multiply."""

    encoder: Encoder
    factors: Ints

    def values(self, table: Table) -> Numeric:
        base = self.encoder.encode(table)
        if base.is_sparse and (self.factors == self.factors[:, :1]).all():
            return self._sparse_powers(base)
        if base.is_sparse and not base.offset.any():
            columns = base.uncentred().tocsc()
            product = math.prod(columns[:, index] for index in self.factors.T)
            return Numeric.plain(sp.csr_array(product))
        _check_size(table.n_rows * len(self.factors), MOST_CELLS, "cells")
        columns = np.asfortranarray(base.dense())
        product = np.empty((table.n_rows, len(self.factors)), order="F")
        with np.errstate(over="ignore", invalid="ignore"):  # in place, since it may fill memory
            for out, (first, *others) in zip(product.T, self.factors, strict=True):
                out[:] = columns[:, first]
                for index in others:
                    out *= columns[:, index]
        return Numeric.plain(_finite(product))

    def _sparse_powers(self, base: Numeric) -> Numeric:
        # (stored + offset) ** k is offset ** k wherever nothing is stored, so it stays sparse.
        chosen, degree = self.factors[:, 0], self.factors.shape[1]
        cells, offset = sp.csr_array(base.uncentred()[:, chosen]), base.offset[chosen]
        shift = offset[cells.indices]
        cells.data = _finite((cells.data + shift) ** degree - shift**degree)
        return replace(Numeric.plain(cells), offset=offset**degree)

    def names(self, width: int) -> Sequence[str]:
        names = self.encoder.names
        return tuple(
            "*".join(names[i] + (f"^{n}" if n > 1 else "") for i, n in Counter(row).items())
            for row in self.factors.tolist()
        )


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise DataError("Moments overflowed. Use scale=True, or a lower order.")
    return values


def _check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise SpecError(
            f"Moments would be too large to build: {count:,} {what}, where the limit is {most:,}. "
            "Lower the order, name fewer columns, or use Transformed(Nystroem())."
        )


class Moments(Linear):
    """Powers 1 to `order` of the columns, with no constant. Categories enter one-hot, once.

    Args:
        order: The highest degree.
        mixed: Add the products of different columns, up to that degree.
        columns: Names or positions; None means all.
        scale: Standardise numbers before taking powers.

    Examples:
        >>> constraint = ms.Match(ms.Intercept() + ms.Moments(2, columns=["age"]))
    """

    def __init__(
        self,
        order: int,
        *,
        mixed: bool = False,
        columns: Sequence[Name] | Name | None = None,
        scale: bool = True,
    ) -> None:
        super().__init__(columns, scale=scale)
        self.order = order
        self.mixed = mixed

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        order, encoder = check_count(self, "order", self.order), self._encoder(samples)
        mixed = check_flag(self, "mixed", self.mixed)
        width, indicator, origin = len(encoder.names), encoder.is_indicator, encoder.origin
        count = math.comb(width + order, order) - 1 if mixed else width * order
        _check_size(count, _MOST_PRODUCTS, "features")
        if not samples.source.is_sparse and not indicator.any():
            _check_size(count * samples.source.example.n_rows, MOST_CELLS, "cells")

        def redundant(a: int, b: int) -> bool:
            """An indicator times anything from the same column is a multiple of the indicator."""
            return indicator[b] and origin[a] == origin[b]

        fitted: list[FittedFeature] = [EncodedColumns(encoder)]
        for degree in range(2, order + 1):
            candidates: Iterable[tuple[int, ...]] = ((i,) * degree for i in range(width))
            if mixed:
                candidates = combinations_with_replacement(range(width), degree)
            factors = [r for r in candidates if not any(starmap(redundant, combinations(r, 2)))]
            if factors:
                fitted.append(Products(encoder, np.array(factors, dtype=np.intp)))
        return fitted


def has_bare_columns(feature: BaseFeature) -> bool:
    """Whether it has a `Linear` or `Moments` term that is not multiplied by a `Label`."""
    return any(isinstance(term, Linear) for term in terms_of(feature))
