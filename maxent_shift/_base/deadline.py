"""One time limit over a whole public call, which the loops inside it look at."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from .checks import check_number
from .errors import NotCertifiedError

_Result = TypeVar("_Result")
_END: ContextVar[float | None] = ContextVar("end", default=None)


class _OutOfTime(BaseException):
    """Not an `Exception`, or a fallback, ours or a search's, would go on with a lesser model."""


@contextmanager
def time_limited(
    call: str,
    time_limit: float | None,
    remedy: str = "use fewer rows or features",
    *,
    restoring: Any = None,
) -> Iterator[None]:
    """Turn running out of time into this call's error, and give `restoring` its attributes back.

    Where limited calls are nested, the one whose limit ends first reports it.
    """
    end = outer = _END.get()
    if time_limit is not None:
        end = time.perf_counter() + check_number(call, "time_limit", time_limit, least=0)
        end = end if outer is None else min(end, outer)
    state = {} if restoring is None else vars(restoring)
    before, token = dict(state), _END.set(end)
    try:
        check_time()
        yield
    except _OutOfTime:
        state.clear()
        state.update(before)
        if end == outer:
            raise
        raise NotCertifiedError(
            f"{call} reached time_limit={time_limit} before it had a result. Raise the limit, "
            f"or {remedy}."
        ) from None
    finally:
        _END.reset(token)


def time_left() -> float | None:
    """Seconds, above 0, or None without a limit. If none are left, it ends the limited call."""
    return _left_until(_END.get())


def check_time() -> None:
    """Call between units of work. It ends the limited call if that is late."""
    _left_until(_END.get())


def checking_time(work: Callable[[Any], _Result]) -> Callable[[Any], _Result]:
    """`work` with a check before it, for a worker thread, which does not inherit the limit."""
    if (end := _END.get()) is None:
        return work

    def checked(item: Any) -> _Result:
        _left_until(end)
        return work(item)

    return checked


def _left_until(end: float | None) -> float | None:
    if end is None:
        return None
    if (left := end - time.perf_counter()) <= 0:
        raise _OutOfTime
    return left
