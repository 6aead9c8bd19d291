"""Between a numeric column's floats and the values that its user thinks in, such as dates."""

import datetime as dt
import math
from typing import Any

import numpy as np

from .._base.arrays import Name
from .._base.errors import SpecError
from .column import as_number, is_date, level_name
from .native import as_frame
from .table import Table


class ColumnUnits:
    """How one column was written, judged by its first cell that is not missing."""

    def __init__(self, table: Table, name: Name) -> None:
        self._name, self._cell = name, _first_cell(table, name)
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


def _first_cell(table: Table, name: Name) -> Any:
    """None for an empty column, and for a matrix, whose cells are plain numbers."""
    if table.matrix is not None:
        return None
    if len(known := np.flatnonzero(~np.isnan(np.asarray(table.column(name))))):
        row, position, frame = int(known[0]), table.positions([name])[0], as_frame(table.native)
        return table.native[row, position] if frame is None else frame.item(row, position)
    if not table.is_chunked:
        return None
    return table.whole().reduce(
        lambda chunk: _first_cell(chunk.table, name), lambda a, b: b if a is None else a
    )
