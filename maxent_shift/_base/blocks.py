"""Work on blocks of rows, so that temporaries stay in the cache and inputs are never copied."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

_Result = TypeVar("_Result")
BLOCK_CELLS = 500000
_LEAST_ROWS = 256
_MOST_ROWS = 32_768
_MOST_THREADS = 8


def row_blocks(n_rows: int, width: int) -> list[slice]:
    """Slices that cover the rows, each with about `BLOCK_CELLS` cells."""
    size = min(max(BLOCK_CELLS // max(width, 1), _LEAST_ROWS), _MOST_ROWS)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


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
    if len(items) < 2:
        return [work(item) for item in items]
    allowed = min((pool.num_threads for pool in _blas().lib_controllers), default=1)
    if allowed < 2:
        return [work(item) for item in items]
    # Threads over blocks also cover NumPy's element-wise work, which BLAS's own threads do not.
    with _blas().limit(limits=1), ThreadPoolExecutor(min(allowed, _MOST_THREADS)) as pool:
        return list(pool.map(work, items))
