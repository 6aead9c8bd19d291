"""Cut rows into blocks, and work through the blocks on several threads.

A block's temporary arrays stay in the processor's cache, and the input is never copied whole. The
time limit is checked before each block.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import reduce
from itertools import pairwise, starmap
from typing import Any, TypeVar

import numpy as np

from . import kernels
from .arrays import Floats, Matrix
from .deadline import check_time
from .process import own_threads

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
BLOCK_CELLS = 500_000
_LEAST_ROWS = 256
_MOST_ROWS = 32_768
_RUNS = 16


def row_blocks(n_rows: int, width: int) -> list[slice]:
    """Slices that cover the rows, each with about `BLOCK_CELLS` cells."""
    check_time()
    size = min(max(BLOCK_CELLS // max(width, 1), _LEAST_ROWS), _MOST_ROWS)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def matrix_blocks(cells: Matrix, width: int) -> list[slice]:
    """`row_blocks` for a pass over this matrix, but larger if the compiled kernels can read it.

    They keep to the cache by themselves. An even number of equal blocks keeps two threads busy
    until the end.
    """
    n_rows = cells.shape[0]
    if len(blocks := row_blocks(n_rows, width)) < 2 or not kernels.serves_grams(cells):
        return blocks
    count = 2 * max(-(-len(blocks) // 10), -(-n_rows // (4 * _MOST_ROWS)))
    return list(starmap(slice, pairwise(n_rows * i // count for i in range(count + 1))))


def weighted_rows(weights: Floats, block: Matrix) -> Floats:
    """`weights @ block`. It uses `dot`, since `@` holds the GIL for a result this small."""
    if weights.ndim == 2 and (found := kernels.products(weights, block, forward=False)) is not None:
        return found
    contiguous = isinstance(block, np.ndarray) and block.flags.c_contiguous  # or dot would copy it
    return np.dot(weights, block) if contiguous else weights @ block


def row_products(coefficients: Floats, block: Matrix) -> Floats:
    """`coefficients @ block.T`."""
    found = kernels.products(coefficients, block, forward=True)
    return coefficients @ block.T if found is None else found


def add_up(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Two tuples' sum, place by place."""
    return tuple(a + b for a, b in zip(first, second, strict=True))


def sum_blocks(
    work: Callable[[_Item], Any], blocks: list[_Item], combine: Callable[[Any, Any], Any] = add_up
) -> Any:
    """Combine what `work` gives for each of the blocks, in their order."""
    # A fixed number of runs bounds the partial sums in memory, and keeps the order of additions
    # the same for any number of threads.
    length = -(-len(blocks) // _RUNS)
    runs = [blocks[start : start + length] for start in range(0, len(blocks), length)]
    return reduce(combine, map_blocks(lambda run: reduce(combine, _in_turn(work, run)), runs))


def map_blocks(work: Callable[[_Item], _Result], items: list[_Item]) -> list[_Result]:
    """Apply `work` to each item, in order, on as many threads as BLAS is allowed."""
    if len(items) < 2:
        return list(_in_turn(work, items))
    with own_threads() as count:
        if count < 2:
            return list(_in_turn(work, items))
        pending, results = deque(enumerate(items)), {}

        def drain() -> None:
            try:
                while (taken := _popped(pending)) is not None:
                    check_time()
                    results[taken[0]] = work(taken[1])
            finally:
                pending.clear()  # an error stops the other threads too

        # This thread works as well. If it slept, two new ones would often start on one core.
        with ThreadPoolExecutor(count - 1) as pool:
            # A new thread does not inherit the time limit, so each gets a copy of this context.
            helpers = [pool.submit(copy_context().run, drain) for _ in items[1:count]]
            drain()
        for helper in helpers:
            helper.result()
        return [results[index] for index in range(len(items))]


def _in_turn(work: Callable[[_Item], _Result], items: list[_Item]) -> Iterator[_Result]:
    for item in items:
        check_time()
        yield work(item)


def _popped(queue: deque[_Item]) -> _Item | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
