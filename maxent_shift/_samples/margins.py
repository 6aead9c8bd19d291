"""Published shares, counts and means, which stand in for target rows.

`Margins` is what the user states. Each `Margin` is one column of that, checked against the source
rows and in their units. `ColumnUnits` does the converting, since a user may state a date.
"""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.arrays import Floats, Name
from .._base.checks import check_number
from .._base.errors import DataError, SpecError, listed, warn
from .._base.records import record
from .._data.column import Categories, as_number, is_date, is_gap, level_name
from .._data.native import as_frame
from .._data.table import Table
from .._data.untidy import as_known
from .encoder import display_name

_ROUNDING = 0.02  # of published shares, together


class Margins:
    """What is published about the target population. Pass it as `X_target`.

    `EntropyBalance` rakes the source rows to it. Whatever needs target rows refuses it.

    Args:
        margins: For each column, its mean, or `{value: share}` for all its values. Counts or
            percentages serve as shares, and so does a pandas series. A band of numbers is written
            `(lower, upper)`: it includes its lower edge only, and None leaves an end open. A value
            that a series repeats is added up.

    Examples:
        >>> census = ms.Margins({"age": 55, "sex": {"f": 0.52, "m": 0.48}})
        >>> estimate = ms.estimate_mean(X, y, X_target=census, label="sick")
    """

    def __init__(self, margins: Mapping[Name, Any]) -> None:
        if not isinstance(margins, Mapping) or not margins:
            raise SpecError(
                'Margins takes a mapping of columns, such as {"sex": {"F": 0.52, "M": 0.48}, '
                f'"age": 44.1}}, not {margins!r}.'
            )
        self._stated, totals = dict(margins), {}
        for column, stated in margins.items():
            if hasattr(stated, "items"):
                self._stated[column], totals[column] = _shares(column, stated)
        _warn_if_unequal(totals)

    def __repr__(self) -> str:
        return f"Margins({self._stated!r})"


def _shares(column: Name, stated: Any) -> tuple[dict[Any, float], float]:
    """Each value's share, and the total of the stated sizes."""
    sizes: dict[Any, float] = {}
    for value, size in stated.items():
        size = check_number("Margins", f"the share of {value!r} in {column!r}", size, least=0)
        sizes[value] = sizes.get(value, 0) + size
    # Anything this small is shares, and scaling them would hide a value that was left out.
    if (total := sum(sizes.values())) < 1.5 and abs(total - 1) > _ROUNDING + 1e-9:
        raise SpecError(
            f"Margins: the shares of {column!r} add up to {total:g}. List every value, with "
            "shares that add up to 1, or with counts."
        )
    return {value: size / total for value, size in sizes.items()}, total


def _warn_if_unequal(totals: dict[Name, float]) -> None:
    largest = max(totals, key=totals.__getitem__, default="")
    for column, total in totals.items():
        # Shares and percentages may stand beside counts.
        if min(abs(total / whole - 1) for whole in (1, 100, totals[largest])) > _ROUNDING + 1e-9:
            warn(
                f"Margins: the total of {column!r} is {total:,.10g}, but that of {largest!r} is "
                f"{totals[largest]:,.10g}. Each is read as shares of its own total. Check that no "
                "value is left out and that both count one population, or give shares."
            )


@record("margin")
class Margin:
    """One column's stated mean, or the shares of its cells: levels, or (lower, upper) pairs."""

    column: Name
    cells: tuple[Any, ...]
    names: tuple[str, ...]
    goal: Floats

    def values(self, table: Table) -> Floats:
        """The column itself, or an indicator for each cell. A row in no cell has NaN."""
        column = table.column(self.column)
        if isinstance(column, Categories):
            inside = column.recoded(self.cells)[:, None] == np.arange(len(self.cells))
        elif self.cells:
            lower, upper = np.array(self.cells).T
            inside = (column[:, None] >= lower) & (column[:, None] < upper)
        else:
            return column[:, None]
        return np.where(inside.any(axis=1, keepdims=True), inside, np.nan)


def margin_gaps(margins: tuple[Margin, ...], table: Table) -> Floats:
    """Each row's distance from every stated figure. It is NaN where the row's cell is missing."""
    return np.hstack([margin.values(table) - margin.goal for margin in margins])


def margin_columns(margins: Margins, source: Table) -> tuple[Name, ...]:
    names = source.resolve(list(margins._stated), "Margins")
    if len(set(names)) < len(names):
        raise SpecError("Margins names a column twice, by name and by position. Drop one.")
    return names


def read_margins(margins: Margins, source: Table) -> tuple[Margin, ...]:
    """Check each margin against the source rows, which must be able to reach it."""
    pairs = zip(margin_columns(margins, source), margins._stated.values(), strict=True)
    return tuple(
        (_of_shares if isinstance(stated, dict) else _of_mean)(name, stated, source)
        for name, stated in pairs
    )


def _of_mean(name: Name, stated: Any, source: Table) -> Margin:
    if isinstance(column := source.column(name), Categories):
        raise SpecError(
            f"Margins: column {name!r} holds categories, so it has no mean. Give a share for each "
            f"of {listed(column.present())}."
        )
    units, known = ColumnUnits(source, name), column[~np.isnan(column)]
    mean = units.number(stated)
    if not len(known) or not known.min() <= mean <= known.max():
        span = (
            f"run from {units.text(known.min())} to {units.text(known.max())}"
            if len(known)
            else "have none"
        )
        raise DataError(
            f"No weights can reach the mean {stated!r} of {name!r}: the source rows {span}. Check "
            "its unit, or drop that margin."
        )
    return Margin(name, (), (display_name(name),), np.array([mean]))


def _of_shares(name: Name, shares: dict[Any, float], source: Table) -> Margin:
    column, cells = source.column(name), list[Any](map(level_name, shares))
    names = tuple(f"{display_name(name)}={cell}" for cell in cells)
    if isinstance(column, Categories):
        cells = as_known(cells, column.present())
        overlapping = len(set(cells)) < len(cells)
    else:
        units = ColumnUnits(source, name)
        cells = [_band(value, units) for value in shares]
        overlapping = bool((np.diff(np.ravel(sorted(cells))) < 0).any())
    if overlapping:
        raise SpecError(f"Margins: the values or bands of {name!r} overlap. List each one once.")
    margin = Margin(name, tuple(cells), names, np.array(list(shares.values())))
    values = margin.values(source)
    if (unlisted := np.isnan(values[:, 0]) & ~is_gap(column)).any():
        left = column[unlisted]
        found = left.present() if isinstance(left, Categories) else np.unique(left)
        raise DataError(
            f"The source rows have {listed(found)} in column {name!r}, which the margins lack. "
            "List every value, spelt as in the rows, or drop those rows."
        )
    if absent := [names[i] for i in np.flatnonzero((margin.goal > 0) & ~(values == 1).any(axis=0))]:
        raise DataError(
            f"No weights can reach the share of {listed(absent)}: no source row has that value. "
            "Merge it with another, in the rows and in the margins."
        )
    return margin


def _band(value: Any, units: ColumnUnits) -> tuple[float, ...]:
    if isinstance(value, tuple) and len(value) == 2:
        ends = zip(value, (-math.inf, math.inf), strict=True)
        return tuple(default if end is None else units.number(end) for end, default in ends)
    return (number := units.number(value)), math.nextafter(number, math.inf)


class ColumnUnits:
    """How one column was written, judged by its first cell that is not missing."""

    def __init__(self, table: Table, name: Name) -> None:
        self._name, self._cell = name, _first_cell(name, table.example)
        if self._cell is None and table.example.matrix is None:  # the example's may all be blank
            self._cell = table.whole().reduce(
                lambda chunk: _first_cell(name, chunk.table), lambda a, b: b if a is None else a
            )
        self._zone = getattr(self._cell, "tzinfo", None)

    def number(self, value: Any) -> float:
        """A user's value on the column's scale. A time without a zone is in the column's zone."""
        dated = is_date(self._cell)
        try:
            if dated and isinstance(value, str):
                value = dt.datetime.fromisoformat(value)
            if isinstance(value, float) and math.isinf(value):
                return value
            if isinstance(value, str) or (self._cell is not None and is_date(value) != dated):
                raise TypeError
            number = as_number(value)
        except (TypeError, ValueError):
            kind = "date" if dated else "number"
            raise SpecError(
                f"Column {self._name!r} holds {kind}s, so it cannot be compared with {value!r}. "
                f"Give a {kind}; a range is a tuple, (lower, upper)."
            ) from None
        if self._zone is None or getattr(value, "tzinfo", None) is not None:
            return number
        wall_clock = dt.datetime.fromtimestamp(number, dt.UTC).replace(tzinfo=None)
        if hasattr(self._zone, "localize"):  # a pytz zone, as older pandas has
            return as_number(self._zone.localize(wall_clock))
        return as_number(wall_clock.replace(tzinfo=self._zone))

    def text(self, number: float) -> str:
        if isinstance(self._cell, bool | np.bool_) and number in (0, 1):
            return str(bool(number))
        if not math.isfinite(number) or not is_date(self._cell):
            return level_name(float(f"{number:.15g}" if abs(number) >= 1e6 else f"{number:.7g}"))
        if isinstance(self._cell, dt.timedelta | np.timedelta64):
            return str(dt.timedelta(seconds=number))
        moment = dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(seconds=number)
        local = moment.astimezone(self._zone or dt.UTC).replace(tzinfo=None)
        return str(local).removesuffix(" 00:00:00")


def _first_cell(name: Name, table: Table) -> Any:
    """None for an empty column, and for a matrix, whose cells are plain numbers."""
    if table.matrix is not None or not len(known := np.flatnonzero(~is_gap(table.column(name)))):
        return None
    row, position, frame = int(known[0]), table.positions([name])[0], as_frame(table.native)
    return table.native[row, position] if frame is None else frame.item(row, position)
