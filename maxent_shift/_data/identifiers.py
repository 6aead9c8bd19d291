"""Columns and levels that name a person or a sample, and so say nothing that carries over.

A model would learn them by heart, a ratio would find no overlap, and a file would give them away.
So such a column is dropped, and a learned model leaves out any level that few rows have.
"""

import re
import zlib
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from .._base.arrays import Ints, Name
from .._base.errors import warn
from .column import Tally, without_gaps
from .native import cell_types
from .table import Table, some_rows

_NEARLY_ALL = 0.9
_LEAST_JUDGED = 10  # rows of a sample, or identifiers among them
_FEW_VALUES = 5  # of a number that may stand for a wave or a site
_LEAST_SERIALS = 100  # consecutive numbers; fewer could be ages
_CODE_NAME = re.compile(r"(^|[\W_])(?i:id|no|nr|key)$|[a-z](Id|ID)$")
_PERSON_NAME = re.compile(
    r"(?i)(patient|person|subject|respondent|customer|client|member|user|mrn|e-?mail|name)"
    r"([\W_]?(id|no|nr|number|code|name))?"
)
_TURNOVER = 0.25  # the share of target rows with new levels, beyond which those may be people
_RARE, _BUCKETS = "(rare) ", 64
_MANY_LEVELS = 20
_LEAST_ROWS, _LEAST_ROWS_OF_PEOPLE = 3, 10  # of a level that is not rare
IDENTIFIER, _NEW = "looks like an identifier", "has nearly only new values in X_target"


def naming_text(tables: Sequence[Table]) -> dict[Name, str]:
    """The text columns that only name rows or samples, each with why. The source comes first."""
    text = tables[0].categorical
    found = {name: _text_fault(name, *(table.tally(name) for table in tables)) for name in text}
    return {name: fault for name, fault in found.items() if fault}


def warn_of_dropped(name: Name, fault: str) -> None:
    warn(
        f"Column {name!r} {fault}, so nothing learned from it would carry over, and it "
        "is dropped. Check its coding, or remove it from the rows to silence this."
    )


def is_identifier(tally: Tally) -> bool:
    """Whether nearly every row has a value of its own."""
    return len(tally.rows) >= _LEAST_JUDGED and len(tally.rows) > _NEARLY_ALL * tally.rows.sum()


def _text_fault(name: Name, source: Tally, target: Tally | None = None) -> str:
    levels = source.column.present()
    is_personal = _PERSON_NAME.fullmatch(str(name)) or all("@" in level for level in levels)
    if is_identifier(source) or (is_personal and len(levels) >= _LEAST_JUDGED):
        return IDENTIFIER
    if _new_share(source, target) < _NEARLY_ALL:
        return ""
    return IDENTIFIER if len(levels) >= _LEAST_JUDGED else _NEW


def _new_share(source: Tally, target: Tally | None) -> float:
    """That of the target's rows whose level the source lacks, or 0 if rows are too few to tell."""
    if target is None or not len(source.rows) or target.rows.sum() < _LEAST_JUDGED:
        return 0.0
    return np.average(target.column.recoded(source.column.present()) < 0, weights=target.rows)


def naming_numbers(source: Table, target: Table) -> dict[Name, str]:
    """The same for numbers. A measurement's values are all new too, so it takes other signs."""
    if source.is_sparse or target.is_sparse or min(source.n_rows, target.n_rows) < _LEAST_JUDGED:
        return {}
    names = [name for name in source.names if not source.is_categorical(name)]
    ours, theirs = (
        some_rows(t, n).select(names).numbers() for t, n in ((source, 500), (target, 20))
    )
    # A few rows rule out nearly every column, so that large tables are not sorted.
    suspect = ~(ours % 1 > 0).any(axis=0) | ~(np.fmax.reduce(ours) > np.fmin.reduce(ours))
    suspect |= np.fmin.reduce(theirs) > np.fmax.reduce(ours)
    suspect |= np.fmin.reduce(theirs) == np.fmax.reduce(theirs)
    found = {
        names[i]: _number_fault(names[i], source, target)
        for i in np.flatnonzero(suspect).tolist()
        if np.isin(theirs[:, i], ours[:, i]).mean() < 0.5 or _PERSON_NAME.fullmatch(str(names[i]))
    }
    return {name: fault for name, fault in found.items() if fault}


def _number_fault(name: Name, source: Table, target: Table) -> str:
    ours, theirs = (without_gaps(np.asarray(table.column(name))) for table in (source, target))
    if not (len(ours) and len(theirs)):
        return ""
    (values, counts), others = np.unique(ours, return_counts=True), np.unique(theirs)
    steps = np.diff(np.union1d(values, others))
    if _PERSON_NAME.fullmatch(str(name)) and len(values) >= _LEAST_JUDGED and not (steps % 1).any():
        return IDENTIFIER
    if max(np.isin(ours, others).mean(), np.isin(theirs, values).mean()) > 1 - _NEARLY_ALL:
        return ""
    are_few = max(len(values), len(others)) <= min(_FEW_VALUES, len(ours) / _LEAST_JUDGED)
    # One value in the target is this year, or a 0 that stands for not measured.
    if are_few or (len(others) == 1 and len(theirs) >= _LEAST_JUDGED):
        return "" if ((values[0] < others) & (others < values[-1])).all() else _NEW
    are_years = values[0] >= 1900 and others[-1] <= 2100 and not (steps % 1).any()
    if are_years or cell_types(source.native, source.positions([name]))[0].kind == "M":
        return _NEW if np.mean(theirs > values[-1]) >= _NEARLY_ALL else ""
    # Serial numbers have equally many rows each, which a measurement's values have not.
    is_even = np.mean(counts == np.median(counts)) >= _NEARLY_ALL
    is_serial = len(values) >= _LEAST_SERIALS and np.mean(steps == 1) >= _NEARLY_ALL and is_even
    is_coded = _CODE_NAME.search(str(name)) and not (steps % 1).any()
    return IDENTIFIER if is_serial or is_coded else ""


def safe_levels(
    name: Name, source: Tally, target: Tally | None, personal: set[str], *, labelled: bool
) -> set[str]:
    """The levels that a model may keep, since none of them can point to one person.

    `personal` are the `levels_of_one_group`. A model of the labels counts only `labelled` rows.
    """
    if 2 * len(personal) > len(source.rows):
        return set()  # the column names the groups, so its levels in the target are people too
    # Levels may be people if they come and go between the samples, or the name is that of a code.
    turnover = _new_share(source, target) - np.sum(source.rows == 1) / max(source.rows.sum(), 1)
    wary = turnover > _TURNOVER or bool(_CODE_NAME.search(str(name)))
    usual = set() if target is None else common_levels(target, wary)
    common = common_levels(source, wary, usual) | (set() if labelled else usual)
    if wary and target is not None and len(source.rows) > _MANY_LEVELS:
        common &= set(source.column.present()) & set(target.column.present())
    return common - personal


def warn_if_mostly_rare(name: Name, tally: Tally, kept: Sequence[str]) -> None:
    if (
        len(tally.rows) > 10
        and 2 * tally.rows[tally.column.recoded(kept) >= 0].sum() < tally.rows.sum()
    ):
        warn(
            f"Column {name!r}: most categories are so rare that they could point to "
            "one person, and learned models leave them out. Merge them to use them."
        )


def common_levels(tally: Tally, wary: bool, usual: Collection[str] = ()) -> set[str]:
    """The levels that so many rows have that none is one person's.

    That takes more rows if we are `wary` that the column's many levels are people. Among few
    levels, two rows will do for one that is `usual` in another sample.
    """
    sizes, is_many = np.maximum(tally.rows, tally.weights) + 1e-9, len(tally.rows) > _MANY_LEVELS
    is_common = sizes >= (_LEAST_ROWS_OF_PEOPLE if wary and is_many else _LEAST_ROWS)
    if not is_many:
        is_common |= (sizes >= 2) & (tally.column.recoded(list(usual)) >= 0)
    elif wary and 2 * tally.rows[is_common].sum() < tally.rows.sum():
        return set()  # the few common ones are only the busiest people
    return set(tally.column[is_common].present())


def stand_ins(rare: Collection[str]) -> set[str]:
    """What a model keeps of the levels that it left out: a hash of each, into a few buckets.

    That is enough to warn of most misspelt levels in new rows, and too little to name anyone.
    """
    buckets = range(_BUCKETS) if len(rare) > _MANY_LEVELS else map(_bucket, rare)
    return {f"{_RARE}{bucket}" for bucket in buckets}


def unseen_levels(levels: Iterable[str], known: Collection[str]) -> list[str]:
    """Those that are neither known, nor like one that was left out as rare."""
    if not (new := set(levels).difference(known)):
        return []
    known = set(known)
    return sorted(each for each in new if f"{_RARE}{_bucket(each)}" not in known)


def is_stand_in(level: str) -> bool:
    return level.startswith(_RARE)


def _bucket(level: str) -> int:
    return zlib.crc32(level.encode(errors="replace")) % _BUCKETS


def levels_of_one_group(table: Table, name: Name, groups: Ints | None) -> set[str]:
    """The levels that occur in a single group, if groups are so many as to be people."""
    if groups is None or groups.max() < _LEAST_JUDGED:
        return set()
    column = table.categories(name)
    codes = np.unique(column.codes * (groups.max() + 1) + groups) // (groups.max() + 1)
    alone = np.flatnonzero(np.bincount(codes + 1)[1:] == 1)
    return {column.levels[code] for code in alone}
