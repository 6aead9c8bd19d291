"""Work on blocks of rows, so that temporaries stay in the cache and inputs are never copied."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from .arrays import Floats, Matrix

_Result = TypeVar("_Result")
BLOCK_CELLS = 500_000
_LEAST_ROWS = 256
_MOST_ROWS = 32_768
_MOST_THREADS = 8


def row_blocks(n_rows: int, width: int) -> list[slice]:
    """Slices that cover the rows, each with about `BLOCK_CELLS` cells."""
    size = min(max(BLOCK_CELLS // max(width, 1), _LEAST_ROWS), _MOST_ROWS)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


class _OwnThreads(ContextDecorator):
    """While entered, BLAS runs on one thread and its share of the cores goes to blocks of rows.

    Threads over blocks also cover NumPy's element-wise work. And BLAS's own threads spin for a
    while after each call, which would take the cores from ours; so a whole solve holds this.
    """

    def __init__(self) -> None:
        self.allowed, self._depth, self._lock = 1, 0, threading.Lock()

    @cached_property
    def _blas(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> int:
        with self._lock:  # counted, so that solves in several threads restore the limit once
            if self._depth == 0:
                # The most, since SCS ships a BLAS of its own that never has threads.
                self.allowed = max((p.num_threads for p in self._blas.lib_controllers), default=1)
                self._limit = self._blas.limit(limits=1)
            self._depth += 1
            return min(self.allowed, _MOST_THREADS)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self._limit.restore_original_limits()


own_threads = _OwnThreads()


def weighted_rows(weights: Floats, block: Matrix) -> Floats:
    """`weights @ block`. For a result this small, only `dot` lets other threads run meanwhile."""
    contiguous = isinstance(block, np.ndarray) and block.flags.c_contiguous  # or dot would copy it
    return np.dot(weights, block) if contiguous else weights @ block


def sum_blocks(work: Callable[[slice], tuple[Any, ...]], blocks: list[slice]) -> tuple[Any, ...]:
    """Add up, place by place, the tuples that `work` gives for the blocks."""

    def add(parts: Any) -> tuple[Any, ...]:
        total = next(parts)
        for part in parts:
            total = tuple(a + b for a, b in zip(total, part, strict=True))
        return total

    # A fixed number of runs bounds the partial sums in memory, and keeps the order of additions
    # the same for any number of threads.
    length = -(-len(blocks) // (2 * _MOST_THREADS))
    runs = [blocks[start : start + length] for start in range(0, len(blocks), length)]
    return add(iter(map_blocks(lambda run: add(map(work, run)), runs)))


def map_blocks(work: Callable[[Any], _Result], items: list[Any]) -> list[_Result]:
    """Apply `work` to each item, in order, on as many threads as BLAS is allowed."""
    with own_threads as count:
        if count < 2 or len(items) < 2:
            return [work(item) for item in items]
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(work, items))
