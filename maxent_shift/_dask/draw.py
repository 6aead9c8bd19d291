"""Bring a random draw of Dask's rows to this process, for the calls that need rows in memory.

One pass adds up the weights, and a second draws each row with a chance in proportion to its weight.
A rare class, stratum or group gets a higher chance. A drawn row's weight over its chance is then a
survey weight, so the rest of the package treats the draw as it would any survey.

A row's luck depends on the seed and its position alone, and so not on where partitions end.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from operator import add
from typing import Any

import numpy as np

from .._base.arrays import Floats, Ints
from .._base.errors import DataError
from .._data.chunks import is_dask
from .._data.column import categories_of, from_codes
from .._data.reading import read_vector
from .._data.weights import checked_weights, unwrapped
from .partitions import is_scalar, joined, partitions, taken
from .table import DaskChunks

MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 200_000, 10_000, 20_000_000  # of each sample
_MOST_OF_A_KIND, _LEAST_OF_A_KIND = 2_000, 20  # the rows that a rare class or group is owed
_MOST_KINDS = 10_000  # a vector with more values than this is a measurement
# The arguments that have a value for each row of a sample. Its survey weight is the first.
_VECTORS = {
    "X": ("design_weight", "sample_weight", "y", "groups", "clusters", "strata"),
    "X_target": ("target_weight", "target_clusters"),
}
GroupOf = Callable[[Any], Ints]


@dataclass(frozen=True, eq=False)
class Draw:
    """A call's arguments, all in memory. The rest is only for samples that lost some rows."""

    arguments: dict[str, Any]
    positions: dict[str, Ints] = field(default_factory=dict)  # of the drawn rows, among all
    chances: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def drawn(arguments: dict[str, Any], seed: Any, group_of: GroupOf | None = None) -> Draw:
    """`arguments` go by their public names. `group_of` numbers the groups of a partition's rows."""
    draw = Draw(arguments | {"X_target": unwrapped(arguments["X_target"], 1)})
    seed = int(seed) if isinstance(seed, Integral) and int(seed) >= 0 else 0
    for stream, what in enumerate(_VECTORS):
        if is_dask(draw.arguments[what]):
            _bring(draw, _Sampler(what, (seed, stream), group_of))
    return draw


def _bring(draw: Draw, sampler: _Sampler) -> None:
    what, given = sampler.what, draw.arguments
    vectors = {name: unwrapped(given[name], 0) for name in _VECTORS[what] if name in given}
    parts = DaskChunks.of(partitions(given[what], vectors, what))
    lengths, totals = parts.reduce(sampler.count, _added)
    if not totals[""]:
        raise DataError(f"{what} has no rows of positive weight. Pass at least one.")
    width, n_rows = given[what].shape[1], sum(lengths)
    size = min(max(_MOST_CELLS // max(width, 1), _LEAST_ROWS), MOST_ROWS)
    picking = partial(sampler.pick, np.cumsum([0, *lengths]), totals, size if n_rows > size else 0)
    found = parts.reduce(picking, add)
    rows, values, positions, chances, weights = zip(*found, strict=True)
    given[what] = joined(rows)
    given |= {name: joined([each[name] for each in values]) for name in values[0]}
    if n_rows <= size:
        return
    draw.positions[what], draw.chances[what] = joined(positions), joined(chances)
    # Frequencies too become survey weights, since a row's repeats are drawn or missed together.
    given |= {"sample_weight": None} if "sample_weight" in vectors else {}
    given[_VECTORS[what][0]] = joined(weights)
    draw.notes.append(
        f"This rests on a random draw of {len(draw.chances[what]):,} of the {n_rows:,} rows of "
        f"{what} on Dask{', weighted to stand for all' * bool(np.ptp(draw.chances[what]))}."
    )


def _added(first: Any, second: Any) -> Any:
    totals = {name: own + second[1][name] for name, own in first[1].items() if name in second[1]}
    return first[0] + second[0], _few(totals)


def _few(totals: dict[str, Counter[Any]]) -> dict[str, Counter[Any]]:
    return {name: own for name, own in totals.items() if len(own) <= _MOST_KINDS}


@dataclass(frozen=True)
class _Sampler:
    """The work of the two passes on one partition."""

    what: str
    seed: tuple[int, int]
    group_of: GroupOf | None

    def _read(self, rows: Any, vectors: dict[str, Any]) -> tuple[Floats, dict[str, Any]]:
        """The rows' weights, and for each way to sort them into kinds, their codes and kinds."""
        n_rows, weights = rows.shape[0], np.ones(rows.shape[0])
        for name in (name for name in vectors if name.endswith("_weight")):
            weights *= checked_weights(vectors[name], n_rows, name, self.what, None)
        sorts = {
            name: vectors[name] for name in ("y", "strata") if not is_scalar(vectors.get(name))
        }
        sorts |= {"group": self.group_of(rows)} if self.group_of else {}
        kinds: dict[str, Any] = {"": (np.zeros(n_rows, np.intp), [None])}
        for name, values in sorts.items():
            values = read_vector(values, n_rows, name, self.what)
            if values.dtype == object:
                column = categories_of(values.tolist())
            elif len((found := np.unique(values, return_inverse=True))[0]) <= _MOST_KINDS:
                column = from_codes(found[1], found[0].tolist())
            else:
                continue
            # A blank is a kind too, so that the checks of the draw meet it.
            kinds[name] = column.codes + 1, [None, *column.levels]
        return weights, kinds

    def count(self, part: tuple[int, Any]) -> tuple[list[int], dict[str, Counter[Any]]]:
        """Its length, and each kind's weight. Under "" all the rows are of one kind."""
        rows, vectors = part[1]
        if not rows.shape[0]:
            return [0], {name: Counter() for name in ("", "y", "strata", "group")}
        weights, kinds = self._read(rows, vectors)
        totals = {
            name: +Counter(dict(zip(levels, np.bincount(codes, weights), strict=False)))
            for name, (codes, levels) in kinds.items()
        }
        return [len(weights)], _few(totals)

    def pick(
        self, starts: Ints, totals: dict[str, Any], size: int, part: tuple[int, Any]
    ) -> list[Any]:
        """Its share of a draw of about `size` rows. With a size of 0, all its rows."""
        start, (rows, vectors) = int(starts[part[0]]), part[1]
        if not rows.shape[0]:
            return []
        weights, kinds = self._read(rows, vectors)
        chances = np.full(len(weights), 0.0 if size else 1.0)
        for name, own in totals.items():
            owed = np.clip(size // len(own), _LEAST_OF_A_KIND, _MOST_OF_A_KIND) if name else size
            codes, levels = kinds[name]
            rates = np.array([owed / (own[level] or np.inf) for level in levels])
            chances = np.clip(weights * rates[codes], chances, 1)
        luck = np.random.Generator(np.random.PCG64(self.seed).advance(start)).random(len(weights))
        at = np.flatnonzero(luck < chances)
        values = {name: taken(own, at) for name, own in vectors.items() if not is_scalar(own)}
        return [(taken(rows, at), values, start + at, chances[at], weights[at] / chances[at])]
