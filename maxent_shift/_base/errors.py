"""The package's errors and warnings, and thread-safe ways to silence a warning."""

import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ContextDecorator, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any

_UNHEARD = ContextVar("unheard", default=False)
_FILTERS = threading.Lock()
_WRAPPERS = ("contextlib", "functools")
_PACKAGE = str(Path(__file__).parents[1])


class MaxentShiftError(Exception):
    """Base of every error that this package raises.

    Examples:
        >>> issubclass(ms.InfeasibleError, ms.MaxentShiftError)
        True
    """


class DataError(MaxentShiftError, ValueError):
    """The rows, labels, weights or a saved file cannot be used as given.

    Examples:
        >>> spec.compile(X, y[:10], X_target=X_target)
        Traceback (most recent call last):
        DataError: X has 400 rows but y has 10. Pass one value a row.
    """


class SpecError(MaxentShiftError, ValueError):
    """A declaration or an option cannot be used as given.

    Examples:
        >>> problem.path("town", [0.01, 0.1])
        Traceback (most recent call last):
        SpecError: No constraint is named 'town'. Choose from 'clinic'.
    """


class InfeasibleError(MaxentShiftError):
    """No label distribution meets all the constraints.

    Attributes:
        conflict: Names of a smallest set of constraints that cannot hold together.
        moves: For each of them, how far its means would have to move, in their own units, to
            end that conflict alone. A name is absent if its figure could not be computed.
        gamma: If `Hidden` stands in the way, the least gamma that would do. Otherwise None.

    Examples:
        >>> solution.given(ms.Expect(ms.Label("sick"), value=1.5, name="town"), X_target=X_target)
        Traceback (most recent call last):
        InfeasibleError: Constraint 'town' cannot hold for any labels. Move or widen 'town' ...
    """

    def __init__(
        self,
        message: str,
        conflict: Sequence[str] = (),
        moves: Mapping[str, float] | None = None,
        gamma: float | None = None,
    ) -> None:
        super().__init__(message)
        self.conflict = tuple(conflict)
        self.moves = dict(moves or {})
        self.gamma = gamma


class NotCertifiedError(MaxentShiftError):
    """A solve ended without a result that passes the certificate and is fit to predict with.

    Attributes:
        solution: The refused result, where there is one.

    Examples:
        >>> problem.solve(max_iter=1)
        Traceback (most recent call last):
        NotCertifiedError: The result of NEWTON is not certified (it reached max_iter=1): ...
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution


class ShiftWarning(UserWarning):
    """Base of every warning that this package gives.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", ms.ShiftWarning)  # stop at the first one
    """


@contextmanager
def unheard() -> Iterator[None]:
    """Drop this thread's `ShiftWarning`s. A filter would drop those of other threads too."""
    token = _UNHEARD.set(True)
    try:
        yield
    finally:
        _UNHEARD.reset(token)


def warn(message: str) -> None:
    """Give a `ShiftWarning` that points at the user's own line."""
    if _UNHEARD.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__") in _WRAPPERS
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ShiftWarning, stacklevel=level)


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


leaving_no_trace = _NoTrace()


@contextmanager
def quietly(category: type[Warning] = Warning, message: str = "") -> Iterator[None]:
    """Ignore some warnings during a brief call. It affects all threads, so name them narrowly."""
    with leaving_no_trace, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message, category)
        yield


def listed(values: Any, most: int = 8) -> str:
    """Quote the first few values for a message."""
    shown = ", ".join(repr(v.item() if hasattr(v, "item") else v) for v in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most} more"
