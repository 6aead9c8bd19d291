"""The time limit.

Inside `with deadline.enforced():`, the first `check_time()` after the deadline abandons the block.
Every pass over rows and every cvxpy solve makes that check, so no function hands a limit on. Most
public calls then raise, through `takes_time_limit`. `solve` enforces its deadline around the search
alone, and goes on to report the point that it had reached.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from .checks import check_number
from .errors import NotCertifiedError, leaving_no_trace

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_END: ContextVar[float] = ContextVar("end", default=math.inf)  # of the earliest enforced deadline


class _OutOfTime(BaseException):
    """Not an `Exception`, which a grid search would catch, and go on with another candidate."""


class Deadline:
    """The moment that is `seconds` from now. With None, it never comes."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds
        self._end = math.inf if seconds is None else time.perf_counter() + seconds

    def seconds_left(self) -> float:
        """Until this deadline, or until an enforced one if that is earlier."""
        return _seconds_until(min(self._end, _END.get()))

    def has_passed(self) -> bool:
        return _seconds_until(self._end) <= 0

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Once the deadline has passed, skip from the next `check_time()` to the block's end."""
        outer = _END.get()
        token = _END.set(min(self._end, outer))
        try:
            yield
        except _OutOfTime:
            if outer <= self._end:  # it was the deadline of a block around this one
                raise
        finally:
            _END.reset(token)


NEVER = Deadline()


def check_time() -> None:
    """Call between units of work, in a long loop that makes no pass over rows."""
    time_left()


def time_left() -> float:
    """The same check, which also gives the seconds left. Without a limit they are infinite."""
    if (left := _seconds_until(_END.get())) <= 0:
        raise _OutOfTime
    return left


def _seconds_until(end: float) -> float:
    return math.inf if end == math.inf else end - time.perf_counter()


def takes_time_limit(
    remedy: str = "use fewer rows or features", *, restores: bool = False
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Enforce the keyword `time_limit` that a public call declares. Its body need not read it.

    The call is also made `leaving_no_trace`. With `restores`, a method that changes its object puts
    it back if time runs out.
    """

    def decorate(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @wraps(call)
        @leaving_no_trace
        def limited(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
            if (time_limit := options.get("time_limit")) is None:
                return call(*arguments, **options)
            name, state = call.__name__, {}
            if restores:
                name, state = f"{type(arguments[0]).__name__}.{name}", vars(arguments[0])
            before = dict(state)
            with Deadline(check_number(name, "time_limit", time_limit, least=0)).enforced():
                try:
                    check_time()
                    return call(*arguments, **options)
                except _OutOfTime:
                    state.clear()
                    state.update(before)
                    raise
            raise NotCertifiedError(
                f"{name} reached time_limit={time_limit} before it had a result. Raise the "
                f"limit, or {remedy}."
            )

        return limited

    return decorate
