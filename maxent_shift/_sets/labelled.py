"""Numbers in a dict, Series or frame go to the moments that their labels name."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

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


def is_labelled(values: Any) -> bool:
    return hasattr(values, "keys") or nw.dependencies.is_into_dataframe(values)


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
