"""A constraint's entries as a set sees them, and how a user's numbers are spread over them.

A bound or a value may be one number, a list in the entries' order, or a dict, Series or frame. The
last three go by label: an entry has `Keys` that name it, such as its group's level and its class.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._base.arrays import Floats
from .._base.conic import cp
from .._base.errors import SpecError, listed
from .._data.column import as_number, is_date, level_name

ROUNDED_SHARES = 0.0101  # published shares such as 0.33, 0.33 and 0.33
Axis = Sequence[set[str]]  # for each moment, the spellings of one of its labels
Cells = list[tuple[tuple[Any, ...], Any]]  # each value, after the labels that lead to it


@dataclass(frozen=True)
class Keys:
    """What a constraint's moments can be called by."""

    names: Sequence[str] = ()
    by: Mapping[Any, Axis] = field(default_factory=dict)
    others: Sequence[Axis] = ()  # the class, the feature and the whole name
    classes: Sequence[str] = ()
    implied: str | None = None  # the first of two classes, where it has no moments of its own


@dataclass(frozen=True)
class Layout:
    """A constraint's entries, which run group by group."""

    size: int
    groups: tuple[str, ...]  # their names; without `by` there is one
    unit: Floats  # the typical size of each entry
    standard_error: Callable[[], Floats] | None  # an upper bound; only a Match has one
    copies: int = 1  # how many entries a feature of x has in a group, once crossed with the label
    ordered: bool = True  # whether the groups' sequence means something
    keys: Callable[[], Keys] | None = None

    def residual(self) -> cp.Expression:
        """A cvxpy variable for a user's set. A built-in that gets it finds the layout there."""
        variable = cp.Variable(self.size, name="residual")
        variable.layout = self
        return variable

    @classmethod
    def of(cls, residual: cp.Expression) -> Layout:
        """That of the constraint whose whole residual this expression is, or else a plain one."""
        for variable in residual.variables():
            if hasattr(variable, "layout") and variable.size == residual.size:
                return variable.layout
        return cls(residual.size, ("",), np.ones(residual.size), None)

    def per_entry(self, values: Any, what: str, missing: float = math.nan) -> Floats:
        """One number, or one for each entry, as a vector. None stands for `missing`."""
        if is_labelled(values):
            values = by_label(values, self.keys() if self.keys else Keys(), what)
        try:
            cells = np.array(values, dtype=object)
            array = np.array([missing if v is None else v for v in cells.flat], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise SpecError(f"{what} must be a number or an array of numbers: {error}") from error
        if np.isnan(array).any():
            raise SpecError(f"{what} holds NaN or None. Give numbers.")
        if len(array) not in (1, self.size):
            raise SpecError(
                f"{what} has {len(array)} entries, but the constraint has {self.size} moments. "
                "Give one number, or one for each."
            )
        if len(self.groups) > 1 and cells.squeeze().ndim > 1 and len(cells) != len(self.groups):
            raise SpecError(f"{what} has shape {cells.shape}. Give one row for each group.")
        return np.broadcast_to(array, self.size).copy()


def is_labelled(values: Any) -> bool:
    is_frame = not np.isscalar(values) and nw.dependencies.is_into_dataframe(values)  # a slow test
    return is_frame or hasattr(values, "keys")


def by_label(values: Any, keys: Keys, what: str) -> list[Any]:
    """One value for each moment. Labels of other groups, classes or features are passed over."""
    cells, axes = list(_cells(values, keys)), [*keys.by.values(), *keys.others]
    labels = [path for path, _ in cells]
    if len(set(labels)) < len(labels):
        raise SpecError(f"{what} repeats a label. Give each one once.")
    # Two columns can have the same levels. Then an index's names decide, or else the order of by.
    named = [keys.by.get(name) for name in getattr(getattr(values, "index", 0), "names", ())]
    depths = set(map(len, labels))
    for chosen in permutations(axes, depths.pop()) if len(depths) == 1 else ():
        fits = all(own is None or own is axis for own, axis in zip(named, chosen, strict=False))
        if fits and (found := _read(dict(cells), chosen, len(keys.names))) is not None:
            for place, axis in enumerate(chosen):
                if axis is keys.others[0] and keys.implied is not None:
                    _check_implied(cells, place, keys.implied, what)
            return found
    shown = [path[0] if len(path) == 1 else path for path in labels]
    raise SpecError(
        f"{what} has the keys {listed(shown)}, which do not name each of {listed(keys.names)}. "
        "Use the groups' levels, the classes or the features' names as keys, or give a list in "
        "that order."
    )


def _cells(values: Any, keys: Keys) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if not is_labelled(values):
        yield (), values
        return
    is_frame = nw.dependencies.is_into_dataframe(values)
    for key, inner in _rows(values, keys) if is_frame else values.items():
        for path, value in _cells(inner, keys):
            yield (*key, *path) if isinstance(key, tuple) else (key, *path), value


def _rows(frame: Any, keys: Keys) -> Iterator[tuple[Any, Any]]:
    """A frame's rows are labelled by its copies of the `by` columns, or else by its index."""
    columns = nw.from_native(frame, eager_only=True).to_dict(as_series=False)
    if keys.by and keys.by.keys() <= columns.keys():
        labels: Any = zip(*map(columns.pop, keys.by), strict=True)
    elif len(frame) == 1 and not keys.by and not _is_title(columns, keys):
        labels = [()]
    else:
        labels = getattr(frame, "index", [None] * len(frame))
    for label, *row in zip(labels, *columns.values(), strict=True):
        yield label, row[0] if _is_title(columns, keys) else dict(zip(columns, row, strict=True))


def _is_title(columns: dict[Any, Any], keys: Keys) -> bool:
    """Whether there is one column, whose name is no label but a title such as "rate"."""
    return len(columns) == 1 and level_name(next(iter(columns))) not in keys.classes


def _spellings(key: Any) -> list[str]:
    if hasattr(key, "mid"):  # an interval of pd.cut, whose outer edges may stand for open ends
        low, high = as_number(key.left), as_number(key.right)
        return [str(edges) for edges in ((low, high), (-math.inf, high), (low, math.inf))]
    is_number = isinstance(key, numbers.Real | np.bool_) or is_date(key)
    return [level_name(key), *([level_name(as_number(key))] if is_number else [])]


def _read(cells: dict[Any, Any], axes: Sequence[Axis], size: int) -> list[Any] | None:
    """None unless these axes give each moment a value of its own. Several can share a list."""
    known = [{s: path[i] for path in cells for s in _spellings(path[i])} for i in range(len(axes))]
    sharing: dict[Any, list[int]] = {}
    for moment in range(size):
        pairs = zip(known, axes, strict=True)
        path = tuple(next((own[s] for s in sorted(a[moment]) if s in own), ()) for own, a in pairs)
        sharing.setdefault(path, []).append(moment)
    if not size or any(p not in cells or np.size(cells[p]) != len(m) for p, m in sharing.items()):
        return None
    found = np.empty(size, dtype=object)
    for path, moments in sharing.items():
        found[moments] = np.ravel(np.array(cells[path], dtype=object))
    return found.tolist()


def _check_implied(cells: Cells, place: int, implied: str, what: str) -> None:
    """A number for the class without a moment can be passed over only if it says nothing new."""
    if not any(implied in _spellings(path[place]) for path, _ in cells):
        return
    totals: dict[Any, Any] = {}
    for path, value in cells:
        totals.setdefault(path[:place] + path[place + 1 :], []).append(value)
    sums = (sum(float(v) for v in pair if isinstance(v, numbers.Real)) for pair in totals.values())
    if what != "value" or any(abs(total - 1) > ROUNDED_SHARES for total in sums):
        raise SpecError(
            f"{what} names the class {implied!r}, which has no moment of its own here. Give a "
            "value of shares with a sum of 1, or name each class that you mean with Label(...)."
        )


def scaled(values: Any, factor: float) -> Any:
    """Every number times the factor, under the same labels."""
    if is_labelled(values):
        return {path: scaled(value, factor) for path, value in _cells(values, Keys())}
    if np.ndim(values):
        return [scaled(value, factor) for value in values]
    return None if values is None else float(values) * factor
