"""Categories that differ only by letter case, spaces or Unicode form."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._base.arrays import Name
from .column import Categories
from .table import Table

Levels = Collection[tuple[Name, Sequence[str]]]  # for some columns, the levels that are known


def _plain(level: str) -> str:
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", level).casefold())


def spellings(levels: Iterable[str]) -> dict[str, list[str]]:
    """The levels, gathered by their plain form."""
    found = defaultdict(list)
    for level in levels:
        found[_plain(level)].append(level)
    return found


def as_known(levels: Sequence[Any], known: Sequence[str]) -> list[Any]:
    """The levels. One that is not known, but is like exactly one that is, becomes that."""
    if not (new := set(levels) - {None, *known}):
        return list(levels)
    alike = spellings(known)
    right = {level: found[0] for level in new if len(found := alike[_plain(level)]) == 1}
    return [right.get(level, level) for level in levels]


def respelled(table: Table, known: Levels) -> Table:
    """The table with its categories spelt as the known ones are, also for a user's function."""
    columns, changed = dict(table.columns), False
    for name, levels in known:
        column = columns.get(name)
        if not isinstance(column, Categories):
            continue
        if (renamed := as_known(column.levels, levels)) != list(column.levels):
            distinct = tuple(dict.fromkeys(renamed) if column.declared else sorted(set(renamed)))
            codes = Categories(column.codes, tuple(renamed)).recoded(distinct)
            columns[name], changed = replace(column, codes=codes, levels=distinct), True
    if not changed or table.is_chunked:  # whose chunks were respelt as they were read
        return table
    return replace(table.with_columns(columns, rounded=False), complete=table.complete)
