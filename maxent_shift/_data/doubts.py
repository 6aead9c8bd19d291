"""Text columns that are probably not what their user meant."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .._base.arrays import Name
from .._base.errors import listed, warn
from .column import Categories, non_numbers
from .reading import kind_mismatch
from .table import Table

_MISSING_MARKS = {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "null", "none", "missing"}
_MANY_LEVELS = 15


def check_text(source: Table, target: Table | None, names: Sequence[Name]) -> None:
    for name in names:
        columns: list[Any] = [table.column(name) for table in (source, target) if table is not None]
        if not any(column.declared for column in columns):
            _check_not_numbers(name, columns)
        if len(columns) == 2:
            _warn_of_spellings(name, *columns)


def _check_not_numbers(name: Name, columns: Sequence[Categories]) -> None:
    """One stray mark makes a reader take a whole column of numbers for text."""
    present = [column.present() for column in columns]
    levels = sorted(set().union(*present))
    stray = non_numbers([level.replace(",", ".") for level in levels])
    marks_only = (
        0 < len(stray) < len(levels) and {s.strip().lower() for s in stray} <= _MISSING_MARKS
    )
    if marks_only and len(present) == 2 and present[0] and not non_numbers(present[0]):
        raise kind_mismatch(name, columns[1], "X_target")
    if marks_only or (len(levels) >= _MANY_LEVELS and len(stray) <= 0.2 * len(levels)):
        example = f" (beside {listed(stray, 3)})" if stray else ""
        warn(
            f"Column {name!r} looks like numbers stored as text{example}, and is read as "
            f"{len(levels)} categories. Convert it to numbers, or else to a categorical type."
        )


def _warn_of_spellings(name: Name, source: Categories, target: Categories) -> None:
    def plain(level: str) -> str:
        return "".join(level.split()).casefold()

    known = set(source.present())
    spelled = {plain(level): level for level in sorted(known)}
    pairs = [
        f"{spelled[plain(level)]!r} and {level!r}"
        for level in target.present()
        if level not in known and plain(level) in spelled
    ]
    if pairs:
        warn(
            f"Column {name!r} has categories that differ only by case or spaces between X and "
            f"X_target: {'; '.join(pairs[:5])}. They count as different. Spell them alike."
        )


def check_new_rows(table: Table, fitted: Iterable[tuple[Name, Sequence[str]]]) -> None:
    """Name the categories of new rows that are not among each column's fitted levels."""
    for name, known in fitted:
        column = table.column(name)
        assert isinstance(column, Categories)
        if unseen := sorted(set(column.present()) - set(known)):
            warn(
                f"Column {name!r} has categories that were not seen in fitting: "
                f"{listed(unseen)}. They add nothing to a prediction. Check their spelling, "
                "or include such rows in X_target."
            )
