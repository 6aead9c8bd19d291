"""Rows that stay in the user's memory, with a checksum that shows any later edit."""

from __future__ import annotations

import math
import zlib
from functools import cache
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import row_blocks, sum_blocks, weighted_rows
from .._base.errors import DataError
from .table import Table, as_frame


class Borrowed:
    """Watches a table's cells. A large array is not copied, and a frame may wrap one."""

    def __init__(self, table: Table, what: str) -> None:
        self._rows, self._what = table.native, what
        self._checksum = _checksum(self._rows) if table.checksum is None else table.checksum

    def __getstate__(self) -> dict[str, Any]:
        # A pickled copy is its own, and may round otherwise. Only an earlier edit still counts.
        edited = _checksum(self._rows) != self._checksum
        return {"_rows": None, "_what": self._what, "_checksum": int(edited)}

    def check(self) -> None:
        if _checksum(self._rows) != self._checksum:
            raise DataError(
                f"{self._what} was changed in place after compile, which does not copy large "
                f"input. Compile again, or pass a copy of {self._what}."
            )


def _checksum(rows: Any) -> int:
    if (frame := as_frame(rows)) is not None:
        numeric = (s.to_numpy() for s in frame.iter_columns() if s.dtype.is_numeric())
        return hash(tuple(_checksum(cells[:, None]) for cells in numeric))
    if not isinstance(rows, np.ndarray) or rows.dtype.kind not in "biuf":
        return 0  # reading made a copy

    def of_block(span: slice) -> tuple[int]:
        return (block_checksum(side_by_side(rows[span]), span),)

    return int(sum_blocks(of_block, row_blocks(*rows.shape))[0])


def side_by_side(block: np.ndarray) -> Floats:
    """Several short rows as one, which halves the time of a sum down the columns."""
    block = np.asarray(block, dtype=np.float64)
    joined = math.gcd(len(block), 80) if block.flags.c_contiguous and block.shape[1] < 500 else 1
    return block.reshape(len(block) // joined, -1)


def block_checksum(block: Floats, span: slice) -> int:
    """A hash of each column's sum under random weights, several times faster than of the bytes.

    No two rows have one weight, so only an edit below the sum's rounding leaves it as it was.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        sums = weighted_rows(_random_weights(len(block).bit_length())[: len(block)], block)
    telling = sums if np.isfinite(sums).all() else block  # a NaN would hide its column
    return hash((span.start, zlib.crc32(telling.ravel(order="K").data)))


@cache
def _random_weights(bits: int) -> Floats:
    generator = np.random.default_rng(0)
    return generator.uniform(1, 2, 2**bits) * generator.choice([-1, 1], 2**bits)
