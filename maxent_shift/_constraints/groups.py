"""Which rows a statement is about (`where`), and how they are grouped (`by`).

Both are read into conditions: small records that say of any row whether it meets them, and so
serve new rows too. `Groups` holds the conditions that every row must meet, and one for each group.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from .._base.arrays import Bools, Floats, Ints, Name
from .._base.declaration import Declaration
from .._base.errors import DataError, SpecError, listed, warn
from .._base.records import UserObject, record
from .._data.column import Categories, is_missing, level_name, non_numbers
from .._data.table import Chunk, Table
from .._data.untidy import as_known
from .._samples.encoder import display_name
from .._samples.margins import ColumnUnits
from .._samples.samples import Samples
from .._user_code.calling import check_row_by_row, row_values

_MOST_GROUPS = 500


class Bins(Declaration):
    """Bands of a numeric column, for `by=`. k + 1 edges give k bands.

    A band includes its lower edge and excludes its upper one. Rows outside all bands, or missing
    in that column, are in no group.

    Args:
        column: A name or position.
        edges: Increasing numbers or dates. None, or an infinity, leaves an end open.

    Examples:
        >>> bands = ms.Bins("age", [None, 40, 60, None])
        >>> constraint = ms.Expect(ms.Label("sick"), value=[0.2, 0.4, 0.8], by=bands)
    """

    def __init__(self, column: Name, edges: Sequence[Any]) -> None:
        self.column = column
        self.edges = edges


Where: TypeAlias = Callable[[Any], Any] | Mapping[Any, Any] | None
By: TypeAlias = Name | Bins | Sequence[Name | Bins] | None


def _snapped(values: Floats, marks: Sequence[float]) -> Floats:
    """Read a float32 column's 0.7, which is 0.69999999, as the 0.7 that the user compares with."""
    for mark in marks:
        if 0 < abs(mark) < 1e6 and float(str(narrow := np.float32(mark))) == mark:
            values = np.where(values == float(narrow), mark, values)
    return values


@record("interval", eq=True)
class Interval:
    column: Name
    lower: float
    upper: float

    def holds(self, table: Table) -> Bools:
        values = _snapped(np.asarray(table.column(self.column)), (self.lower, self.upper))
        return (values >= self.lower) & (values < self.upper)


@record("one_of", eq=True)
class OneOf:
    column: Name
    values: tuple[Any, ...]

    def holds(self, table: Table) -> Bools:
        column = table.column(self.column)
        if isinstance(column, Categories):
            return column.recoded(self.values) >= 0
        return np.isin(_snapped(column, self.values), self.values)


@record("user_condition")
class UserCondition:
    function: UserObject

    def holds(self, table: Table) -> Bools:
        def decided(rows: Any) -> Any:
            answers = np.asarray(self.function.value(rows))
            if answers.dtype.kind == "O":  # a comparison with a missing cell has no answer
                return np.where(np.vectorize(is_missing, [bool])(answers), False, answers)
            return answers

        values = row_values(decided, table, "The where function")
        if values.shape[1] != 1 or not np.isin(values, (0, 1)).all():
            raise DataError("The where function must return one True or False for each row.")
        return values[:, 0] == 1


@record("all_of", eq=True)
class AllOf:
    parts: tuple[Any, ...]  # an `Interval` or a `OneOf` for each column

    def holds(self, table: Table) -> Bools:
        return np.all([part.holds(table) for part in self.parts], axis=0)


Condition = Interval | OneOf | AllOf | UserCondition


@record("groups")
class Groups:
    """The rows that meet every `where` condition, split by the `by` conditions if there are any."""

    where: tuple[Condition, ...]
    by: tuple[Condition, ...]
    names: tuple[str, ...]
    ordered: bool = True  # whether the groups have a natural order, as bands do

    def codes(self, table: Table) -> Ints:
        """Each row's group, or -1."""
        codes = np.full(table.n_rows, -1 if self.by else 0, dtype=np.intp)
        for index, condition in enumerate(self.by):
            codes[condition.holds(table)] = index
        for condition in self.where:
            codes[~condition.holds(table)] = -1
        return codes

    def keys(self) -> dict[Name, list[set[str]]]:
        """For each column of `by`, the keys for each group's level or band in a user's dict."""
        found: dict[Name, list[set[str]]] = {}
        for condition, name in zip(self.by, self.names, strict=False):
            parts: Any = condition.parts if isinstance(condition, AllOf) else (condition,)
            for part in parts:
                start = display_name(part.column)
                shown = {text for text in name.split(" & ") if text.startswith(start)}
                if isinstance(part, Interval):
                    own = {str((part.lower, part.upper))}
                else:
                    own = {level_name(part.values[0])}
                    if not isinstance(part.values[0], str):  # such as True, or a date
                        own |= {text.removeprefix(f"{start}=") for text in shown}
                found.setdefault(part.column, []).append(own | shown)
        return found


def fit_groups(where: Where, by: By, rows: Table, samples: Samples, whose: str) -> Groups:
    """Read `where` and `by`, and check that every group has some of these rows."""
    selected = Groups(_conditions(where, rows, samples), (), ("",))
    if not (total := rows.n_rows if where is None else _sizes(selected, rows)[0]):
        raise DataError(f"where= selects none of the {whose} rows, so it is empty. Widen it.")
    if by is None:
        return selected
    splits = [
        _bands(each, selected, rows)
        if isinstance(each, Bins)
        else _levels(each, selected, rows, samples)
        for each in (by if isinstance(by, list | tuple) and by else [by])
    ]
    groups = max(splits, key=lambda split: len(split.by))
    if len(splits) > 1 and len(groups.by) <= _MOST_GROUPS:
        groups = _combinations(splits, rows)
    if len(groups.by) > _MOST_GROUPS and not isinstance(by, Bins):
        raise SpecError(
            f"by={by!r} is past the limit of {_MOST_GROUPS} groups. Use Bins(column, edges), or "
            "fewer columns."
        )
    counts = _sizes(groups, rows)[: len(groups.by)]
    empty = [name for name, count in zip(groups.names, counts, strict=True) if not count]
    if empty or not groups.by:
        raise DataError(
            f"Group {listed(empty or [by])} is empty: none of the {whose} rows is in it. "
            "Merge it with a neighbour, or drop it."
        )
    if left := total - counts.sum():
        warn(
            f"by={by!r} leaves {left} of {total} {whose} rows in no group: they are "
            "missing in that column, or outside the edges. None as an edge leaves an end open."
        )
    return groups


def _combinations(splits: list[Groups], rows: Table) -> Groups:
    """Each combination of one group from each split that has a row. The last changes fastest."""

    def occurring(chunk: Chunk) -> set[tuple[int, ...]]:
        codes = np.column_stack([split.codes(chunk.table) for split in splits])
        return set(map(tuple, np.unique(codes[codes.min(axis=1) >= 0], axis=0).tolist()))

    conditions, names = [], []
    for codes in sorted(rows.whole().reduce(occurring, set.union)):
        chosen = list(zip(splits, codes, strict=True))
        conditions.append(AllOf(tuple(split.by[code] for split, code in chosen)))
        names.append(" & ".join(split.names[code] for split, code in chosen))
    return Groups(splits[0].where, tuple(conditions), tuple(names), ordered=False)


def _sizes(groups: Groups, rows: Table) -> Ints:
    def count(chunk: Chunk) -> Ints:
        return np.bincount(groups.codes(chunk.table) + 1, minlength=len(groups.names) + 1)[1:]

    return rows.whole().reduce(count, np.add)


def _conditions(where: Where, rows: Table, samples: Samples) -> tuple[Condition, ...]:
    if where is None:
        return ()
    if callable(where):
        condition = UserCondition(UserObject("where", where))
        check_row_by_row(condition.holds, rows, condition.holds(rows.example), "The where function")
        return (condition,)
    if not isinstance(where, Mapping):
        raise SpecError(
            'where must be a function of the rows, or a mapping such as {"age": (60, None)}, '
            f"not {type(where).__name__}. A mask would not serve new rows."
        )
    return tuple(_condition(key, wanted, rows, samples) for key, wanted in where.items())


def _condition(key: Any, wanted: Any, rows: Table, samples: Samples) -> Condition:
    name, is_range = rows.resolve(key, "where")[0], isinstance(wanted, tuple)
    many = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes)
    values = list(wanted) if many else [wanted]
    if is_range and len(values) != 2:
        raise SpecError(f"where[{name!r}]: a tuple is (lower, upper). Use a list for a choice.")
    if rows.is_categorical(name):
        return OneOf(name, tuple(_chosen_levels(name, values, is_range, samples)))
    units = ColumnUnits(rows, name)
    if is_range:
        return Interval(name, *_edges(name, values, units))
    return OneOf(name, tuple(map(units.number, values)))


def _chosen_levels(name: Name, values: list[Any], is_range: bool, samples: Samples) -> list[str]:
    known, ordered = _ordered_levels(name, samples)
    if is_range and not ordered:
        raise SpecError(
            f"where[{name!r}]: a tuple is a range, but this column's categories have no order. "
            "Use a list for a choice, or make the column an ordered categorical."
        )
    levels = [None if value is None and is_range else level_name(value) for value in values]
    levels = as_known(levels, known)
    if unknown := [level for level in levels if level is not None and level not in known]:
        raise DataError(
            f"where asks for {listed(unknown)} in column {name!r}, which no row has, so that "
            f"group is empty. Choose from {listed(known, 20)}."
        )
    if is_range:
        return known[slice(*(None if end is None else known.index(end) for end in levels))]
    return [level for level in known if level in levels]


def _ordered_levels(name: Name, samples: Samples) -> tuple[list[str], bool]:
    """A column's categories in order, and whether that order is more than the alphabet's."""
    columns = [table.tally(name).column for table, _ in reversed(samples.parts)]
    levels = sorted({level for column in columns for level in column.levels})
    # pandas sorts the categories that it infers, so only another order shows the user's intent.
    orders = [list(column.levels) for column in columns if column.declared]
    declared = [order for order in orders if order != sorted(order)]
    for order in declared:
        if set(order) >= {level for column in columns for level in column.present()}:
            return order, True
    if not non_numbers(levels):
        return sorted(levels, key=float), True
    if declared:
        raise DataError(
            f"Column {name!r} has ordered categories that differ between X and X_target. "
            "Give both the same categorical type."
        )
    return levels, any(column.storage == "ordered" for column in columns)


def _edges(name: Name, edges: Sequence[Any], units: ColumnUnits) -> list[float]:
    ends = {0: -math.inf, len(edges) - 1: math.inf}
    numbers = [
        ends[index] if edge is None and index in ends else units.number(edge)
        for index, edge in enumerate(edges)
    ]
    if len(numbers) < 2 or not all(a < b for a, b in pairwise(numbers)):
        raise SpecError(
            f"The edges for column {name!r} must be two or more increasing values, not {edges!r}: "
            "otherwise a group is empty."
        )
    return numbers


def _bands(bins: Bins, selected: Groups, rows: Table) -> Groups:
    """The selected rows, split into bands."""
    name = rows.resolve(bins.column, "Bins")[0]
    if rows.is_categorical(name):
        raise SpecError(f"Bins needs numbers, but column {name!r} is text. Use by={name!r}.")
    if np.ndim(bins.edges) != 1:
        raise SpecError(
            f"Bins takes a list of edges, such as [0, 40, 60, None], not {bins.edges!r}."
        )
    units, shown = ColumnUnits(rows, name), display_name(name)
    ends = list(pairwise(_edges(name, list(bins.edges), units)))
    names = tuple(f"{shown} in [{units.text(low)}, {units.text(high)})" for low, high in ends)
    return Groups(selected.where, tuple(Interval(name, *each) for each in ends), names)


def _levels(by: object, selected: Groups, rows: Table, samples: Samples) -> Groups:
    """The selected rows, split by the values that they have in one column."""
    if not isinstance(by, str | int | np.integer):
        raise SpecError(f"by takes a column's name, Bins(column, edges) or a list, not {by!r}.")
    name = rows.resolve(by if isinstance(by, str) else int(by), "by")[0]

    def occurring(chunk: Chunk) -> list[Any]:
        cells = chunk.table.column(name)[selected.codes(chunk.table) == 0]
        if isinstance(cells, Categories):
            return cells.present()[: _MOST_GROUPS + 1]
        return np.unique(cells[~np.isnan(cells)])[: _MOST_GROUPS + 1].tolist()

    values = rows.whole().reduce(occurring, lambda a, b: sorted({*a, *b})[: _MOST_GROUPS + 1])
    if rows.is_categorical(name):
        levels, ordered = _ordered_levels(name, samples)
        values = shown = [level for level in levels if level in values]
    else:
        shown, ordered = list(map(ColumnUnits(rows, name).text, values)), True
    if not values:
        raise DataError(f"Group {by!r} is empty: that column is blank in these rows. Drop it.")
    names = tuple(f"{display_name(name)}={text}" for text in shown)
    return Groups(selected.where, tuple(OneOf(name, (value,)) for value in values), names, ordered)
