"""Numbers such as -999 that stand for a missing one. They are read as blank."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from .._base.arrays import Floats, Name
from .column import without_gaps
from .scope import joint_extremes, numeric_cells, some_rows
from .table import Table

Codes = tuple[tuple[Name, float], ...]

_USUAL = re.compile(r"-?(99+\d?|777+|888+)|(-|9|-9)99+\.\d+|-[789]")
_MOST_CODES = 4  # side by side, as 97, 98 and 99 are
_FAR, _VERY_FAR = 2, 10  # the gap before a usual code and before any other, in the rest's ranges
_LEAST_REPEATS, _LEAST_VALUES = 5, 10  # of an unusual code, and of the rest


def is_far_code(value: float) -> bool:
    """Whether a value that lies outside its column's range needs no other sign of being a code."""
    return (value >= 999 or value <= -99) and _is_usual(value)


def _is_usual(value: float) -> bool:
    return bool(_USUAL.fullmatch(f"{value:.7g}"))


def said_of(codes: Codes) -> str:
    found = ", ".join(f"{code:.7g} in {name!r}" for name, code in codes[:8])
    return f"Some numbers lie far from the rest of their column, and look like codes: {found}."


def find_codes(tables: Sequence[Table]) -> Codes:
    """Judged on some rows of each sample, together."""
    names = [name for name in tables[0].names if not tables[0].is_categorical(name)]
    if not names:
        return ()
    parts = [some_rows(table) for table in tables]
    least, most = joint_extremes([numeric_cells(part, names) for part in parts])
    # Only a column with a usual code at an end, or a round end and a wide range, need be sorted.
    is_wide = (most - least >= 99) & ((least % 1 == 0) | (most % 1 == 0))
    return tuple(
        (name, code)
        for name, low, high, wide in zip(names, least, most, is_wide, strict=True)
        if wide or _is_usual(low) or _is_usual(high)
        for code in _codes_among(np.concatenate([np.asarray(t.column(name)) for t in parts]))
    )


def _codes_among(cells: Floats) -> list[float]:
    values, counts = np.unique(without_gaps(cells), return_counts=True)
    # There may be codes at both ends, each of which widens the range that judges the other.
    for low, high in sorted(np.ndindex(_MOST_CODES + 1, _MOST_CODES + 1), key=sum, reverse=True):
        rest = values[low : max(len(values) - high, 0)]
        ends = [*range(low), *range(len(values) - high, len(values))]
        if len(rest) > 1 and all(_is_code(values[i], counts[i], len(cells), rest) for i in ends):
            return values[ends].tolist()
    return []


def _is_code(value: float, count: int, n_rows: int, rest: Floats) -> bool:
    gap = max(rest[0] - value, value - rest[-1]) / (rest[-1] - rest[0])
    if gap > _VERY_FAR and _LEAST_REPEATS <= count < n_rows / 2 and len(rest) >= _LEAST_VALUES:
        return True
    # Beside a few prices such as 9, 19 and 29, a 99 is one more.
    is_far = gap > (_FAR if len(rest) >= _LEAST_VALUES or value < 0 else _VERY_FAR)
    return (is_far or value <= -99 < 0 <= rest[0]) and _is_usual(value)


def blanked(table: Table, codes: Iterable[tuple[Name, float]]) -> Table:
    """The table without those cells. A user's function still sees them."""
    changed: dict[Name, Floats] = {}
    for name, code in codes:
        cells = changed.get(name, table.column(name) if name in table.names else None)
        if isinstance(cells, np.ndarray) and (found := np.isclose(cells, code, 0, 1e-4)).any():
            changed[name] = np.where(found, np.nan, cells)
    if not changed:
        return table
    if table.matrix is None:
        columns = dict(table.items()) | changed
        return Table(table.names, table.n_rows, lambda: table.native, columns=columns)
    matrix = table.matrix.astype(np.result_type(table.matrix.dtype, np.float32))
    for place, cells in zip(table.positions(list(changed)), changed.values(), strict=True):
        matrix[np.flatnonzero(np.isnan(cells)), place] = np.nan
    return Table(table.names, table.n_rows, lambda: table.native, matrix)
