"""Keep a user's later edits to their rows from changing a compiled problem.

Input is copied where that is cheap. Copying a large array would double the memory, and would load
a memory map whole. So any array that we still share with the user is borrowed: we keep its
checksum, and refuse to go on if that changes.
"""

import copy
import zlib
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
import scipy.sparse as sp
from narwhals.stable.v2.dependencies import is_pandas_dataframe

from .._base import kernels
from .._base.arrays import Floats
from .._base.blocks import BLOCK_CELLS, map_blocks, row_blocks
from .._base.errors import DataError
from .native import as_frame


def detached(rows: Any, what: str) -> Any:
    """The rows, out of reach of the user's later edits as far as that is cheap."""
    if _is_copied(rows):
        return copy.copy(rows) if isinstance(rows, np.ndarray) else rows.copy()
    if is_pandas_dataframe(rows):
        return rows.assign()  # where pandas can, this puts off the copy until a write
    return rows if (frame := as_frame(rows, what)) is None else frame.clone().to_native()


def _is_copied(rows: Any) -> bool:
    if isinstance(rows, np.ndarray):
        return rows.size <= BLOCK_CELLS or rows.dtype.kind not in "biuf"
    return sp.issparse(rows) or (is_pandas_dataframe(rows) and rows.size <= BLOCK_CELLS)


class Borrowed:
    """Watches what `detached` left shared: a large array, or the arrays that a frame wraps."""

    def __init__(self, rows: Any, what: str, scans: Sequence[Floats] = ()) -> None:
        self._rows, self._what = None if _is_copied(rows) else rows, what
        self._checksums: list[int] | None = _checksums(self._rows, scans)

    def check(self) -> None:
        if _checksums(self._rows) != self._checksums:
            raise DataError(
                f"{self._what} was changed in place after compile, which does not copy large "
                f"input. Compile again, or pass a copy of {self._what}."
            )

    def __getstate__(self) -> dict[str, Any]:
        # An unpickled problem owns its rows, so it need only remember an edit made before now.
        is_intact = _checksums(self._rows) == self._checksums
        return {"_rows": None, "_what": self._what, "_checksums": [] if is_intact else None}


def scanned(rows: Any) -> list[Floats]:
    """For each block of a borrowed array: its columns' weighted sums, sums and sums of squares.

    So one pass serves the checksum, the search for infinite cells and standardising. The list is
    empty where the compiled kernels cannot read the rows.
    """
    if not isinstance(rows, np.ndarray) or _is_copied(rows):
        return []
    blocks = [rows[span] for span in row_blocks(*rows.shape)]
    scans = map_blocks(lambda b: kernels.column_scan(b, _random_weights(len(b))), blocks)
    return [scan for scan in scans if scan is not None]


def _checksums(rows: Any, scans: Sequence[Floats] = ()) -> list[int]:
    """One for each block of each array of numbers. `scans` spares a pass, if it is known."""
    if rows is None:
        return []
    if (frame := as_frame(rows)) is None:
        blocks = [rows[span] for span in row_blocks(*rows.shape)]
        pairs = list(zip_longest(blocks, scans or scanned(rows)))
        return map_blocks(lambda pair: _checksum(*pair), pairs)
    arrays = [each.to_numpy() for each in frame.iter_columns() if each.dtype.is_numeric()]
    spans = row_blocks(len(frame), 1)
    return map_blocks(
        lambda cells: hash(tuple(_checksum(cells[span]) for span in spans)),
        [cells for cells in arrays if cells.dtype != object],
    )


def _checksum(block: np.ndarray, scan: Floats | None = None) -> int:
    """Floats are first summed under random weights, which is thrice as fast as hashing them.

    Each row has its own weight, so swapping rows shows too. Only an edit as small as the sum's
    rounding error is missed.
    """
    if block.dtype != np.float64:
        return zlib.crc32(block.ravel(order="K").data)
    block = block.reshape(len(block), -1)
    sums = np.einsum("i,ij->j", _random_weights(len(block)), block) if scan is None else scan[0]
    # A NaN would hide any other edit to its column, so such a column is hashed cell by cell.
    is_finite = np.isfinite(sums)
    if is_finite.mean() < 0.7:  # picking so many out would take longer than hashing them all
        return zlib.crc32(block.ravel(order="K").data)
    return zlib.crc32(block[:, ~is_finite].tobytes(), zlib.crc32(sums[is_finite].tobytes()))


def _random_weights(count: int) -> Floats:
    return _drawn_weights(count.bit_length())[:count]


@cache
def _drawn_weights(bits: int) -> Floats:
    generator = np.random.default_rng(0)
    return generator.uniform(1, 2, 2**bits) * generator.choice([-1, 1], 2**bits)
