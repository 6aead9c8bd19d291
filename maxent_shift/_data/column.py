"""One column of a table: numbers or categories, whatever it was stored as."""

from __future__ import annotations

import datetime as dt
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from .._base.arrays import Floats, Ints, Name
from .._base.errors import DataError

_DATES = (dt.date, dt.timedelta, np.datetime64, np.timedelta64)
_NUMBERS = (numbers.Real, Decimal, np.bool_, *_DATES)


@dataclass(frozen=True)
class Categories:
    """Row i holds `levels[codes[i]]`, or nothing where the code is -1."""

    codes: Ints
    levels: tuple[str, ...]
    declared: bool = False  # the levels are in the order of a categorical type; otherwise sorted

    def __getitem__(self, rows: Any) -> Categories:
        return Categories(self.codes[rows], self.levels, self.declared)

    def recoded(self, levels: Sequence[str], *, unknown: int = -1, missing: int = -1) -> Ints:
        """Each row's position among other levels."""
        position = {level: index for index, level in enumerate(levels)}
        lookup = [position.get(level, unknown) for level in self.levels]
        return np.array([*lookup, missing], dtype=np.intp)[self.codes]

    def present(self) -> list[str]:
        """The levels that occur."""
        return [self.levels[code] for code in np.unique(self.codes) if code >= 0]


Column: TypeAlias = Floats | Categories  # numbers are NaN where missing


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA."""
    if value is None or type(value).__name__ == "NAType":
        return True
    return isinstance(value, _NUMBERS) and bool(value != value)


def is_date(value: Any) -> bool:
    """Whether a cell is a date, a duration or one of pandas' periods."""
    return isinstance(value, _DATES) or type(value).__name__ == "Period"


def missing_count(column: Column) -> int:
    gaps = column.codes < 0 if isinstance(column, Categories) else np.isnan(column)
    return int(gaps.sum())


def level_name(value: Any) -> str:
    """A category's text. 1 and 1.0 agree, since one missing cell turns integers into floats."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def as_number(value: Any) -> float:
    """A number as a float; a date as seconds since 1970 (UTC), a duration as seconds."""
    if type(value).__name__ == "Period":
        value = value.to_timestamp()
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        return value.timestamp()
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, _DATES):
        stamp = np.datetime64(value) if isinstance(value, dt.date) else value
        return float(_seconds(np.array([stamp]))[0])
    return float(value)


def _seconds(values: np.ndarray) -> Floats:
    elapsed = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
    return np.asarray(elapsed / np.timedelta64(1, "s"), dtype=np.float64)


def read_column(values: np.ndarray, name: Name, what: str) -> Column:
    """Read a one-dimensional array of any type."""
    kind = values.dtype.kind
    if kind == "c":
        raise DataError(f"Complex data not supported: column {name!r} of {what}. Pass real parts.")
    if kind in "biuf":
        return np.asarray(values, dtype=np.float64)
    if kind in "mM":
        return _seconds(values)
    cells = values.tolist()
    if all(isinstance(cell, _NUMBERS) or is_missing(cell) or is_date(cell) for cell in cells):
        return np.array([np.nan if is_missing(cell) else as_number(cell) for cell in cells])
    return categories_of(cells)


def categories_of(cells: list[Any], order: Sequence[Any] | None = None) -> Categories:
    """Code the cells, with the levels in the given order, or sorted."""
    try:
        distinct = dict.fromkeys(cells)
    except TypeError:  # lists or dicts as cells
        cells = [cell if is_missing(cell) else str(cell) for cell in cells]
        distinct = dict.fromkeys(cells)
    names = {cell: level_name(cell) for cell in distinct if not is_missing(cell)}
    levels = sorted(set(names.values())) if order is None else [level_name(v) for v in order]
    position = {level: index for index, level in enumerate(levels)}
    lookup = {cell: position[names[cell]] if cell in names else -1 for cell in distinct}
    codes = np.fromiter(map(lookup.__getitem__, cells), dtype=np.intp, count=len(cells))
    return Categories(codes, tuple(levels), order is not None)


def non_numbers(levels: Sequence[str]) -> list[str]:
    """The levels that do not read as a number."""

    def reads(level: str) -> bool:
        try:
            float(level)
        except ValueError:
            return False
        return True

    return [level for level in levels if not reads(level)]
