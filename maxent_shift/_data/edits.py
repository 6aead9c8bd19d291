"""Keep the user's later edits to their rows from changing a compiled problem.

Small input is copied. Copying a large array would double the memory, and would load a memory map
whole, so that is borrowed instead: we keep its checksum, and refuse to go on if it changes.
"""

import copy
import zlib
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from narwhals.stable.v2.dependencies import is_pandas_dataframe

from .._base import kernels
from .._base.arrays import Floats
from .._base.blocks import (
    BLOCK_CELLS,
    map_blocks,
    matrix_blocks,
    row_blocks,
    sum_blocks,
    weighted_rows,
)
from .._base.errors import DataError
from .native import as_frame
from .statistics import column_sums, side_by_side
from .table import Table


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
    """Watches what `detached` leaves shared: a large array, or those that a frame wraps."""

    def __init__(self, table: Table, what: str) -> None:
        self._rows, self._what = None if _is_copied(table.native) else table.native, what
        scanned = None if self._rows is None else table.checksum
        self._checksum = _checksum(self._rows) if scanned is None else scanned

    def __getstate__(self) -> dict[str, Any]:
        # An unpickled problem owns its rows, so it need only remember an edit made before now.
        # The checksum of None is 0, so a 1 makes every later check fail.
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
        arrays = (s.to_numpy() for s in frame.iter_columns() if s.dtype.is_numeric())
        columns, spans = [a for a in arrays if a.dtype != object], row_blocks(len(frame), 1)
        each = map_blocks(lambda cells: tuple(block_checksum(cells[s], s) for s in spans), columns)
        return hash(tuple(each))
    if rows is None:
        return 0

    def of_block(span: slice) -> tuple[int]:
        return scan_block(rows[span], span, summed=False)[:1]

    return int(sum_blocks(of_block, matrix_blocks(rows, rows.shape[1]))[0])


def scan_block(rows: np.ndarray, span: slice, *, summed: bool) -> tuple[int, Any]:
    """Some rows' checksum, and if asked their `column_sums`."""
    if (found := kernels.column_scan(rows, _random_weights(len(rows)))) is not None:
        checksum = block_checksum(rows, span, found[0])
        return checksum, np.vstack([np.full(rows.shape[1], len(rows)), found[1:]])
    block = side_by_side(rows)
    sums = column_sums(block).reshape(3, -1, rows.shape[1]).sum(axis=1) if summed else None
    return block_checksum(block, span), sums


def block_checksum(block: Floats, span: slice, sums: Floats | None = None) -> int:
    """A hash of each column's sum under random weights, several times faster than of the bytes.

    Each row has its own weight, so swapping rows shows too. Only an edit as small as the sum's
    rounding error is missed.
    """
    weights, gaps = _random_weights(len(block)), 0
    with np.errstate(invalid="ignore", over="ignore"):
        sums = weighted_rows(weights, block) if sums is None else sums
        if np.isnan(sums).any():  # a NaN sum would hide any other edit to its column
            missing = np.isnan(block)
            sums = weighted_rows(weights, np.where(missing, 0.0, block))
            gaps = zlib.crc32(np.packbits(missing.ravel(order="K")).data)
    telling = sums if np.isfinite(sums).all() else block  # on overflow, hash the cells themselves
    return hash((span.start, gaps, zlib.crc32(telling.ravel(order="K").data)))


def _random_weights(count: int) -> Floats:
    return _drawn_weights(count.bit_length())[:count]


@cache
def _drawn_weights(bits: int) -> Floats:
    generator = np.random.default_rng(0)
    return generator.uniform(1, 2, 2**bits) * generator.choice([-1, 1], 2**bits)
