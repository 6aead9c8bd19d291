"""Cut rows into blocks, and work through the blocks on several threads.

A block's temporary arrays stay in the processor's cache, and the input is never copied whole. The
time limit is checked before each block.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cached_property, partial, reduce
from itertools import pairwise, starmap
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from . import kernels
from .arrays import Floats, Matrix
from .deadline import check_time

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
BLOCK_CELLS = 500_000
_LEAST_ROWS = 256
_MOST_ROWS = 32_768
_RUNS = 16
_MOST_THREADS = 8
_open = threading.local()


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
    checked = partial(_checked, work)
    return reduce(combine, map_blocks(lambda run: reduce(combine, map(checked, run)), runs))


def map_blocks(work: Callable[[_Item], _Result], items: list[_Item]) -> list[_Result]:
    """Apply `work` to each item, in order, on as many threads as BLAS is allowed."""
    checked = partial(_checked, work)
    with own_threads() if len(items) > 1 else nullcontext(1) as count:
        if count < 2:
            return [checked(item) for item in items]
        with _pool(count) as pool:
            jobs = {}
            try:
                # Threads do not inherit the time limit, so each job gets a copy of the context.
                for item in items:
                    jobs[pool.submit(copy_context().run, checked, item)] = item
                # This thread takes back each job that has not begun. If it slept, two new threads
                # would often start on one core.
                done_here = {job: checked(item) for job, item in jobs.items() if job.cancel()}
                return [done_here[job] if job in done_here else job.result() for job in jobs]
            finally:
                wait([job for job in jobs if not job.cancel()])


@contextmanager
def _pool(count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads to work beside this one. They start when needed, and last for the outermost use."""
    if hasattr(_open, "pool"):
        yield _open.pool
        return
    with ThreadPoolExecutor(max(count - 1, 1)) as _open.pool:
        try:
            yield _open.pool
        finally:
            del _open.pool


def _checked(work: Callable[[_Item], _Result], item: _Item) -> _Result:
    check_time()
    return work(item)


class _OwnThreads:
    """While entered, BLAS runs on one thread and its share of the cores goes to blocks of rows.

    Threads over blocks also cover NumPy's element-wise work. And BLAS's own threads spin for a
    while after each call, which would take the cores from ours; so a whole solve holds this.
    That also lets its many passes share one pool of threads.
    """

    def __init__(self) -> None:
        self._allowed, self._owner = 1, threading.Lock()

    @cached_property
    def _blas(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def __call__(self) -> Iterator[int]:
        # Only the thread that set OpenBLAS's limit can lift it, so no other call touches it.
        if not self._owner.acquire(blocking=False):
            yield self._allowed
            return
        try:
            # Take the largest count, since SCS ships a BLAS of its own that always has one thread.
            most = max((library.num_threads for library in self._blas.lib_controllers), default=1)
            self._allowed = min(most, _MOST_THREADS)
            with self._blas.limit(limits=1), _pool(self._allowed):
                yield self._allowed
        finally:
            self._owner.release()


own_threads = _OwnThreads()
