"""Cells that can be read, but probably do not mean what they say.

Two kinds are mended: a level that is spelt a little unlike a known one, and a number such as -999
that stands for a missing one. The others draw a warning: numbers or dates stored as text, and a
column that is far emptier in one sample.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.arrays import Floats, Name
from .._base.errors import DataError, listed, warn
from .column import Categories, kind_mismatch, non_numbers, without_gaps
from .identifiers import unseen_levels
from .table import Table, some_rows, widest

Levels = Collection[tuple[Name, Sequence[str]]]  # for some columns, the levels that are known
Codes = tuple[tuple[Name, float], ...]  # the numbers that stand for a blank, by column

_MISSING_MARKS = {"?", "-", "--", ".", "na", "n/a", "#n/a", "null", "none", "missing"}
# Text is judged by where its digits stand, and never parsed. Each pattern comes with the number of
# distinct values that a column needs before we warn: more, where the text could well be a code.
# Digits on the end of a word ("B12") and bands ("18-25") are names.
_MONTH = r"(?i:\b(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)(|t|e|y|ch|il|ust|r?uary|\w*ber))"
_QUANTITIES = {
    re.compile(rf"(?<!\w)\d+\D+\d|^{_MONTH}\W*\d|\d\W{_MONTH}$"): 3,  # "4 500", "Mar-21"
    re.compile(r"^\W*\d+(?!st|nd|rd|th)( \S{1,6}|[^\dA-Z]{1,3})$|[$€£¥₹] ?\d"): 8,  # "3 kg"
    re.compile(r"^\W*\d|(?<!\w)\d+\D+\d|\s\d{4}$"): 15,
    re.compile(r"^([A-Z]{3} ?|[A-Za-z]{2}\.? )-?\d"): 25,  # "EUR12", "kr 12"
}
_BAND = re.compile(
    r"(?!\d{4}-\d\d$)(\W*|\w+ )[\d.,]+\w? ?([-\u2013]|to|and)\W*[\d.,]+\D*|[(\[].*, .*"
)
_MUCH_EMPTIER = 0.15  # of the rows
_USUAL = re.compile(r"-?(99+\d?|777+|888+)|(-|9|-9)99+\.\d+|-[789]")
_BESIDE_99 = (77, 88, 96, 97, 98)  # usual codes only where 99 is one, and judged as that
_MOST_CODES = 4  # side by side, as 97, 98 and 99 are
_FAR, _VERY_FAR = 2, 10  # the gap before a usual code and before any other, in the rest's ranges
_LEAST_REPEATS, _LEAST_VALUES = 5, 10  # of an unusual code, and of the rest


def check_text(name: Name, columns: Sequence[Categories]) -> None:
    """Look at a column of the source, and at the target's if there is one."""
    present = [column.present() for column in columns]
    levels = sorted(set().union(*present))
    if not any(column.storage for column in columns):
        # One stray mark makes a reader take a whole column of numbers for text.
        stray = non_numbers([level.replace(",", ".") for level in levels])
        marks = {text.strip().lower() for text in stray}
        marked = 0 < len(stray) < len(levels) and marks <= _MISSING_MARKS
        if marked and len(present) == 2 and present[0] and not non_numbers(present[0]):
            raise kind_mismatch(name, columns[1], "X_target")
        _warn_of_quantities(name, levels, marked)
    _warn_of_spellings(name, levels)


def _warn_of_quantities(name: Name, levels: list[str], marked: bool) -> None:
    tried = levels[:: len(levels) // 500 + 1]
    for pattern, least in _QUANTITIES.items():
        found = [text for text in tried if pattern.search(text) and not _BAND.fullmatch(text)]
        if marked or (len(levels) >= least and len(found) >= 0.8 * len(tried)):
            stray = [text for text in levels if not re.search(r"\d", text)]
            warn(
                f"Column {name!r} looks like numbers stored as text, or like dates "
                f"({listed((found or levels)[:2] + stray[:2])}), and is read as {len(levels)} "
                "categories. Remove any units and separators, and convert it with pd.to_numeric or "
                "pd.to_datetime (in polars, .cast(pl.Float64) or .str.to_datetime()). If they are "
                "categories, give it a categorical type."
            )
            return


def _warn_of_spellings(name: Name, levels: Sequence[str]) -> None:
    found = spellings(levels).values()
    if alike := [" and ".join(map(repr, each)) for each in found if len(each) > 1]:
        warn(
            f"Column {name!r} has categories that differ only by case, spaces or Unicode form: "
            f"{'; '.join(alike[:5])}. They count as different. Spell them alike."
        )


def check_gaps(parts: Sequence[tuple[Table, Floats]]) -> None:
    """A shift in who is blank is a shift, but may as well be a fault in reading one sample."""
    tables = [table for table, _ in parts]
    if len(tables) < 2 or all(table.complete for table in tables):
        return
    ours, theirs = (table.missing_shares(weights).round(9) for table, weights in parts)
    both = (ours + theirs) / 2
    chance = 3 * np.sqrt(both * (1 - both) * sum(1 / table.n_rows for table in tables))
    far_apart = np.abs(ours - theirs) > np.maximum(chance, _MUCH_EMPTIER)
    found = [
        f"{tables[0].names[i]!r} ({ours[i]:.0%} of X, {theirs[i]:.0%} of X_target)"
        for i in np.flatnonzero(far_apart | ((ours == 1) != (theirs == 1))).tolist()
    ]
    if found:
        warn(
            f"Far more cells are missing in one sample than in the other, in column "
            f"{', '.join(found[:8])}{', ...' * (len(found) > 8)}. That counts as a shift, unless "
            "one sample has no cell there at all. Check how the column was read, or drop it."
        )


def _plain(level: str) -> str:
    """Without letter case, spaces (also those of no width) or differences of Unicode form."""
    text = "".join(unicodedata.normalize("NFKC", level).casefold().split())
    return text.replace("\u200b", "").replace("\ufeff", "")


def spellings(levels: Iterable[str]) -> dict[str, list[str]]:
    """The levels, gathered by their plain form."""
    found = defaultdict(list)
    for level in levels:
        found[_plain(level)].append(level)
    return found


def as_known(levels: Sequence[Any], known: Sequence[str]) -> list[Any]:
    """The levels. One that is not known, but is like exactly one that is, becomes that."""
    if not (new := set(levels).difference([None], known)):
        return list(levels)
    alike = spellings(known)
    right = {level: found[0] for level in new if len(found := alike[_plain(level)]) == 1}
    return [right.get(level, level) for level in levels]


def respelled(table: Table, known: Levels) -> Table:
    """The table with its categories spelt as the known ones are, also for a user's function."""
    if table.is_chunked:  # its chunks were respelt as they were read
        return table
    columns, changed = dict(table.columns), False
    for name, levels in known:
        column = columns.get(name)
        if not isinstance(column, Categories):
            continue
        if (renamed := as_known(column.levels, levels)) != list(column.levels):
            distinct = tuple(dict.fromkeys(renamed) if column.declared else sorted(set(renamed)))
            codes = Categories(column.codes, tuple(renamed)).recoded(distinct)
            columns[name], changed = replace(column, codes=codes, levels=distinct), True
    if not changed:
        return table
    return replace(table.with_columns(columns, rounded=False), complete=table.complete)


def check_new_rows(table: Table, fitted: Levels) -> Table:
    """The rows, spelt as the fitted levels are. It warns of the categories that are still new."""
    table = respelled(table, fitted)
    for name, known in fitted:
        if unseen := unseen_levels(table.tally(name).column.present(), known):
            warn(
                f"Column {name!r} has categories that were not seen in fitting: "
                f"{listed(unseen)}. They add nothing to a prediction. Check their spelling, "
                "or include such rows in X_target."
            )
    return table


def is_far_code(value: float) -> bool:
    """Whether a value that lies outside its column's range needs no other sign of being a code."""
    return (value >= 999 or value <= -99) and _is_usual(value)


def _is_usual(value: float) -> bool:
    return bool(_USUAL.fullmatch(f"{value:.7g}"))


def said_of(codes: Codes) -> str:
    found = ", ".join(f"{code:.7g} in {name!r}" for name, code in codes[:8])
    return f"Some numbers lie far from the rest of their column, and look like codes: {found}."


def find_codes(tables: Sequence[Table]) -> Codes:
    """The codes in each column, judged on some rows of all the samples together."""
    names, parts = tables[0].names, [some_rows(table) for table in tables]
    least, most = widest([part.extremes for part in parts])
    # Only a column with a usual code at an end, or a round end and a wide range, need be sorted.
    is_wide = (most - least >= 99) & ((least % 1 == 0) | (most % 1 == 0))
    return tuple(
        (name, code)
        for name, low, high, wide in zip(names, least, most, is_wide, strict=True)
        if wide or _is_usual(low) or _is_usual(high)
        for code in _codes_among(np.concatenate([np.asarray(t.column(name)) for t in parts]))
    )


def check_no_code_in_y(y: Floats) -> None:
    """Stricter signs than for a column, since y may have a long tail, a cap, or a few prices."""
    if not (len(y) and (_is_usual(y.min()) or _is_usual(y.max()))):
        return
    codes = _codes_among(y)
    rest = np.setdiff1d(y, codes)
    is_scale = len(rest) >= _LEAST_VALUES or (np.diff(rest).round(6) == 1).all()
    for code in filter(_is_usual, codes):
        if (is_scale or code < 0) and (np.isin(y, codes).sum() > 1 or is_far_code(code)):
            count = np.count_nonzero(y == code)
            raise DataError(
                f"y is {code:.7g} in {count:,} of {len(y):,} rows. That lies far from the rest, "
                "and looks like a code for a missing value. Drop those rows or, if the value is "
                "real, change it slightly."
            )


def _codes_among(cells: Floats) -> list[float]:
    values, counts = np.unique(without_gaps(cells), return_counts=True)
    seen = np.where(np.isin(values, _BESIDE_99) & (99 in values), 99, values)
    # There may be codes at both ends, each of which widens the range that judges the other.
    for low, high in sorted(np.ndindex(_MOST_CODES + 1, _MOST_CODES + 1), key=sum, reverse=True):
        if len(rest := values[low : max(len(values) - high, 0)]) < 2:
            continue
        ends = [*range(low), *range(len(values) - high, len(values))]
        codes = [i for i in ends if _is_code(seen[i], counts[i], len(cells), rest)]
        # One stray cell, such as a typo, must not hide a usual code that many rows have.
        strays = sum(counts[i] for i in ends if i not in codes)
        if strays <= any(counts[i] >= _LEAST_REPEATS and is_far_code(seen[i]) for i in codes):
            return values[codes].tolist()
    return []


def _is_code(value: float, count: int, n_rows: int, rest: Floats) -> bool:
    """`count` rows have the value, and `rest` are the column's other values, sorted."""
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
