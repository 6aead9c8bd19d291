"""One column of a table. Whatever it was stored as, it is read as numbers or as categories.

Numbers are floats, with NaN for a blank, and dates count as numbers. Categories are integer codes
into a tuple of levels, which are always text, so that those of two samples can be compared.
"""

from __future__ import annotations

import datetime as dt
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import compress
from typing import Any, Literal, TypeAlias

import numpy as np
from narwhals.stable.v2.dependencies import get_pandas

from .._base.arrays import Bools, Floats, Ints, Name
from .._base.errors import DataError, listed

_DATES = (dt.date, dt.timedelta, np.datetime64, np.timedelta64)
_NUMBERS = (numbers.Real, Decimal, np.bool_, *_DATES)
_MOST_LEVELS = 100_000
_EPOCH = np.datetime64(0, "s")
# Plain cells, or a categorical type: one that takes any level, lists them, or also ranks them.
Storage: TypeAlias = Literal["", "open", "listed", "ordered"]


@dataclass(frozen=True)
class Categories:
    """Row i holds `levels[codes[i]]`, or nothing where the code is -1."""

    codes: Ints
    levels: tuple[str, ...]
    storage: Storage = ""
    values: Mapping[str, Any] = field(default_factory=dict)  # the levels that were not text

    def __getitem__(self, rows: Any) -> Categories:
        return replace(self, codes=self.codes[rows])

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def declared(self) -> bool:
        """Whether the levels are those of a categorical type, in its order."""
        return self.storage in ("listed", "ordered")

    def own(self) -> list[Any]:
        """The levels as the user's own values."""
        return [self.values.get(level, level) for level in self.levels]

    def cells(self) -> np.ndarray:
        return np.fromiter([*self.own(), None], dtype=object)[self.codes]

    def followed_by(self, other: Categories) -> Categories:
        """These rows and then the other's, whose new levels come last."""
        levels = tuple(dict.fromkeys(self.levels + other.levels))
        codes = np.concatenate([self.codes, other.recoded(levels)])
        new = {level: other.values[level] for level in other.values.keys() - set(self.levels)}
        return Categories(codes, levels, self.storage, {**self.values, **new})

    def recoded(
        self, levels: Sequence[str] | dict[str, int], *, unknown: int = -1, missing: int = -1
    ) -> Ints:
        """Each row's position among other levels. Those used often can come as `positions_in`."""
        position = levels if isinstance(levels, dict) else positions_in(levels)
        if len(self.codes) < len(self.levels):  # a categorical type may list far more than occur
            cells = (None if code < 0 else self.levels[code] for code in self.codes.tolist())
            return np.array(
                [missing if c is None else position.get(c, unknown) for c in cells], np.intp
            )
        lookup = [position.get(level, unknown) for level in self.levels]
        return np.array([*lookup, missing], dtype=np.intp)[self.codes]

    def totals(self, weights: Floats | None = None) -> np.ndarray:
        """The number of rows of each level, or their weight."""
        return np.bincount(self.codes + 1, weights, len(self.levels) + 1)[1:]

    def present(self) -> list[str]:
        """The levels that occur."""
        return list(map(self.levels.__getitem__, np.flatnonzero(self.totals()).tolist()))

    def counts(self, weights: Floats | None = None) -> dict[str, float]:
        """The weight of each level that has some."""
        pairs = zip(self.levels, self.totals(weights).tolist(), strict=True)
        return {level: total for level, total in pairs if total}


@dataclass(frozen=True, eq=False)
class Tally:
    """How many rows, and how much weight, each of a column's levels has."""

    column: Categories  # each level that occurs, once
    rows: Ints
    weights: Floats

    @classmethod
    def of(cls, column: Categories, weights: Floats | None) -> Tally:
        own = np.flatnonzero(rows := column.totals())
        totals = rows if weights is None else column.totals(weights)
        return cls(replace(column, codes=own), rows[own], totals[own])

    def __add__(self, other: Tally) -> Tally:
        both = self.column.followed_by(other.column)
        if self.column.levels != other.column.levels:  # then neither lists all, nor their order
            levels = tuple(sorted(both.levels))
            both = Categories(both.recoded(levels), levels, both.storage and "open", both.values)
        rows = both.totals(np.append(self.rows, other.rows)).astype(np.intp)
        weights, own = both.totals(np.append(self.weights, other.weights)), np.flatnonzero(rows)
        return Tally(replace(both, codes=own), rows[own], weights[own])


Column: TypeAlias = Floats | Categories  # numbers are NaN where missing


def positions_in(levels: Sequence[str]) -> dict[str, int]:
    return {level: index for index, level in enumerate(levels)}


def check_levels(name: Name, count: int) -> None:
    if count > _MOST_LEVELS:
        raise DataError(
            f"Column {name!r} has over {_MOST_LEVELS:,} different values, which is the limit. If "
            "it is an identifier, drop it. Otherwise merge the rare ones."
        )


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA."""
    if value is None or value is getattr(get_pandas(), "NA", None):
        return True
    return isinstance(value, _NUMBERS) and bool(value != value)


def is_blank(cell: Any) -> bool:
    """Whether a cell of a table is missing, or is text with nothing in it."""
    return not cell.strip() if isinstance(cell, str) else is_missing(cell)


def is_date(value: Any) -> bool:
    """Whether a cell is a date, a duration or one of pandas' periods."""
    return isinstance(value, (*_DATES, getattr(get_pandas(), "Period", ())))


def is_gap(column: Column) -> Bools:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


def without_gaps(cells: Floats) -> Floats:
    return cells[~np.isnan(cells)]


def with_gaps_filled(column: Column, fill: Any) -> Column:
    """`fill` is a number or a level."""
    if not isinstance(column, Categories):
        return np.where(np.isnan(column), fill, column)
    levels = tuple(dict.fromkeys([*column.levels, fill]))
    return replace(column, codes=column.recoded(levels, missing=levels.index(fill)), levels=levels)


def level_name(value: Any) -> str:
    """A category's text. 1 and 1.0 agree, since one missing cell turns integers into floats."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def as_number(value: Any) -> float:
    """A number as a float; a date as seconds since 1970 (UTC), a duration as seconds."""
    if is_date(value) and not isinstance(value, _DATES):  # a period
        value = value.to_timestamp()
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        return value.timestamp()
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, _DATES):
        stamp = np.datetime64(value) if isinstance(value, dt.date) else value
        return float(as_floats(np.array([stamp]))[0])
    return float(value)


def as_floats(values: np.ndarray) -> Floats:
    """`as_number` for a typed array."""
    values = values - _EPOCH if values.dtype.kind == "M" else values
    values = values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values
    return np.asarray(values, dtype=np.float64)


def as_type(values: Floats, dtype: np.dtype) -> np.ndarray:
    """The way back, to the nearest values of a type. With gaps, whole numbers stay floats."""
    if dtype.kind in "mM":
        elapsed = (values * 1e6).round().astype("m8[us]")
        return (elapsed + _EPOCH if dtype.kind == "M" else elapsed).astype(dtype)
    if dtype.kind == "f":
        return values.astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    whole = values.round().clip(least, np.nextafter(most + 1.0, 0)) // 1
    return whole if np.isnan(values).any() else whole.astype(dtype)


def read_column(values: np.ndarray, name: Name, what: str) -> Column:
    """Read a one-dimensional array of any type."""
    kind = values.dtype.kind
    if kind == "c":
        raise DataError(f"Complex data not supported: column {name!r} of {what}. Pass real parts.")
    if kind in "biufmM":
        return as_floats(values)
    cells = values.tolist()
    if all(isinstance(cell, _NUMBERS) or is_blank(cell) or is_date(cell) for cell in cells):
        return np.array([np.nan if is_blank(cell) else as_number(cell) for cell in cells])
    return categories_of(cells)


def categories_of(cells: list[Any], storage: Storage = "") -> Categories:
    """Code the cells, with the levels sorted."""
    try:
        keys, distinct = cells, {cell: cell for cell in dict.fromkeys(cells)}
    except TypeError:  # lists or dicts as cells
        keys = [cell if is_missing(cell) else str(cell) for cell in cells]
        distinct = dict(zip(keys, cells, strict=True))
    code_of = positions_in(list(distinct)).__getitem__
    codes = np.fromiter(map(code_of, keys), dtype=np.intp, count=len(keys))
    return from_codes(codes, list(distinct.values()), storage)


def from_codes(codes: np.ndarray, values: list[Any], storage: Storage = "") -> Categories:
    """Row i holds `values[codes[i]]`. Levels are sorted, unless the column's type lists them."""
    if set(map(type, values)) == {str}:  # the usual case, in which no loop need run in Python
        names, real, own = values, list(map(bool, map(str.strip, values))), {}
    else:
        names, real = list(map(level_name, values)), [not is_blank(value) for value in values]
        pairs = compress(zip(names, values, strict=True), real)
        own = {name: value for name, value in pairs if not isinstance(value, str)}
    is_listed = storage in ("listed", "ordered")
    levels = tuple(dict.fromkeys(names) if is_listed else sorted(set(compress(names, real))))
    places = np.arange(len(names))
    if levels != tuple(names):
        places = Categories(places, tuple(names)).recoded(levels)
    return Categories(np.append(np.where(real, places, -1), -1)[codes], levels, storage, own)


def non_numbers(levels: Sequence[str]) -> list[str]:
    """The levels that do not read as a number."""
    found = []
    for level in levels:
        try:
            float(level)
        except ValueError:
            found.append(level)
    return found


def holds_codes(column: Categories) -> bool:
    """Whether it is of a categorical type whose levels are numbers or booleans."""
    return bool(column.storage) and set(non_numbers(column.levels)) <= {"False", "True"}


def kind_mismatch(name: Name, column: Column, what: str, other: str = "the source") -> DataError:
    """The error for a column that is numbers on one side and text on the other."""
    if isinstance(column, Categories):
        examples = listed(non_numbers(column.present()) or column.present(), 3)
        found = f"text in {what} (such as {examples}) but numbers in {other}"
    else:
        found = f"numbers in {what} but text in {other}"
    return DataError(
        f"Column {name!r} is {found}. Give it one type on both sides: read marks such as '?' as "
        "missing (na_values= in pandas, null_values= in polars), and check the decimal separator."
    )
