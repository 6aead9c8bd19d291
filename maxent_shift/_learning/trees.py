"""A sum of small, complete trees, kept as plain arrays."""

from dataclasses import dataclass

import numpy as np

from .._base.arrays import Bools, Floats, Ints
from .._base.blocks import map_blocks, row_blocks
from .._base.records import record
from .._data.encoder import Encoder
from .._data.table import Table
from .._outcomes.base import Outcome
from .training import LearnedModel


@record("trees")
@dataclass(frozen=True, eq=False)
class Trees(LearnedModel):
    """Test k asks whether encoded column `columns[k]` lies above `cuts[k]`."""

    encoder: Encoder
    columns: Ints
    cuts: Floats
    tests: Ints  # for each tree, each node's test: level by level, with "no" before "yes"
    values: Floats  # for each margin and tree, what each leaf adds
    start: Floats

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        used, columns = np.unique(self.columns, return_inverse=True)
        encoded, n_trees = self.encoder.encode(table).select(used), len(self.tests)
        firsts = np.arange(n_trees)[:, None] * self.values.shape[2]

        def sums(rows: slice) -> Floats:
            cells = np.ascontiguousarray(encoded.dense(rows).T)
            places = firsts + leaves(cells[columns] > self.cuts[:, None], self.tests)
            return np.array([values.take(places).sum(axis=0) for values in self.values])

        if not n_trees:
            return np.repeat(self.start[:, None], table.n_rows, axis=1)
        blocks = row_blocks(table.n_rows, max(n_trees, len(self.cuts)) // 2 + 1)
        return self.start[:, None] + np.hstack(map_blocks(sums, blocks))


def leaves(answers: Bools, tests: Ints) -> np.ndarray:
    """Each tree's leaf for each row, given each test's answers.

    Answers are packed as bits, so a few logical steps route all rows through a level at once.
    """
    bits, n_rows = np.packbits(answers, axis=1), answers.shape[1]
    turns: list[np.ndarray] = []
    found = np.zeros((len(tests), n_rows), dtype=np.uint8)
    while (width := 2 ** len(turns)) <= tests.shape[1]:
        level = bits[tests[:, width - 1 : 2 * width - 1]]
        for turn in turns:
            half = level.shape[1] // 2
            level = level[:, :half] & ~turn | level[:, half:] & turn
        turns.append(level)
        found += found + np.unpackbits(level[:, 0], axis=1, count=n_rows)
    return found
