"""One time limit over a whole public call, which the loops inside it look at."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from .checks import check_number
from .errors import NotCertifiedError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_END: ContextVar[float] = ContextVar("end", default=math.inf)


class _OutOfTime(BaseException):
    """Not an `Exception`, or a fallback, ours or a search's, would go on with a lesser model."""


def takes_time_limit(
    remedy: str = "use fewer rows or features", *, restores: bool = False
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Enforce the keyword `time_limit` that a public call declares. Its body need not read it.

    With `restores`, a method that changes its object puts it back if time runs out.
    """

    def decorate(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @wraps(call)
        def limited(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
            if (time_limit := options.get("time_limit")) is None:
                return call(*arguments, **options)
            name, state = call.__name__, {}
            if restores:
                name, state = f"{type(arguments[0]).__name__}.{name}", vars(arguments[0])
            seconds = check_number(name, "time_limit", time_limit, least=0)
            outer, before = _END.get(), dict(state)
            end = min(time.perf_counter() + seconds, outer)
            token = _END.set(end)
            try:
                check_time()
                return call(*arguments, **options)
            except _OutOfTime:
                state.clear()
                state.update(before)
                if end == outer:  # a call around this one ran out, and reports it
                    raise
                raise NotCertifiedError(
                    f"{name} reached time_limit={time_limit} before it had a result. Raise the "
                    f"limit, or {remedy}."
                ) from None
            finally:
                _END.reset(token)

        return limited

    return decorate


def time_left() -> float | None:
    """Seconds, above 0, or None without a limit. If none are left, it ends the limited call."""
    return _left_until(_END.get())


def check_time() -> None:
    """Call between units of work. It ends the limited call if that is late."""
    _left_until(_END.get())


def checking_time(work: Callable[[Any], _Result]) -> Callable[[Any], _Result]:
    """`work` with a check before it, for a worker thread, which does not inherit the limit."""
    if (end := _END.get()) == math.inf:
        return work

    def checked(item: Any) -> _Result:
        _left_until(end)
        return work(item)

    return checked


def _left_until(end: float) -> float | None:
    if end == math.inf:
        return None
    if (left := end - time.perf_counter()) <= 0:
        raise _OutOfTime
    return left
