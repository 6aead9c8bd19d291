"""Borrow and restore what the whole process shares: BLAS's threads and the warning filters.

Calls may overlap in a user's threads, so a plain save and restore would put back the wrong value.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from functools import cached_property
from typing import Any

from threadpoolctl import ThreadpoolController

_MOST_THREADS = 8
_FILTERS = threading.Lock()


class _OwnThreads:
    """While entered, BLAS runs on one thread and its share of the cores goes to blocks of rows.

    Threads over blocks also cover NumPy's element-wise work. And BLAS's own threads spin for a
    while after each call, which would take the cores from ours; so a whole solve holds this.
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
            with self._blas.limit(limits=1):
                yield self._allowed
        finally:
            self._owner.release()


class _NoTrace(ContextDecorator):
    """For public entries: puts the warning filters back after calls that overlapped in threads.

    scikit-learn and others use `catch_warnings`, and two threads in it restore each other's.
    """

    def __init__(self) -> None:
        self._callers: list[int] = []

    def __enter__(self) -> None:
        with _FILTERS:
            if not self._callers:
                self._filters: Any = warnings.filters
                self._before, self._overlapped = list(warnings.filters), False
            self._callers.append(threading.get_ident())
            self._overlapped |= len(set(self._callers)) > 1

    def __exit__(self, *error: object) -> None:
        with _FILTERS:
            self._callers.remove(threading.get_ident())
            if self._overlapped and not self._callers:
                self._filters[:] = self._before
                warnings.filters = self._filters


own_threads = _OwnThreads()
leaving_no_trace = _NoTrace()


@contextmanager
def quietly(category: type[Warning] = Warning, message: str = "") -> Iterator[None]:
    """Ignore some warnings during a brief call. It affects all threads, so name them narrowly."""
    with leaving_no_trace, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message, category)
        yield
