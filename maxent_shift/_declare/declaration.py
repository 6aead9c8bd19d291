"""What all declarations share: scikit-learn's parameter protocol, and checks of arguments."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._base.errors import DataError, SpecError

MOST_CELLS = 500_000_000  # 4 GB of float64: the most that a feature may build


class Declaration(BaseEstimator):
    """Holds its constructor's arguments unchanged, so that `clone` and `set_params` work."""

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """The call that would build it, without the arguments left at their defaults."""
        try:
            values = self.get_params(deep=False)
        except (AttributeError, RuntimeError):  # a user's class that stores its arguments otherwise
            return f"{type(self).__name__}(...)"
        shown, by_position = [], True
        for name, parameter in _arguments(type(self).__init__):
            if name not in values:
                continue
            value = values[name]
            if parameter.default is not parameter.empty and repr(value) == repr(parameter.default):
                by_position = False
            elif by_position and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                shown.append(describe(value))
            else:
                shown.append(f"{name}={describe(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"


@cache
def _arguments(constructor: Any) -> list[tuple[str, inspect.Parameter]]:
    return list(inspect.signature(constructor).parameters.items())


def describe(value: Any) -> str:
    """A short form of an argument, without addresses or whole tables."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    if inspect.isroutine(value):
        return str(getattr(value, "__name__", "function"))
    if isinstance(value, np.ndarray) and value.ndim == 1:
        value = value.tolist()
    if isinstance(value, list):
        return f"[{', '.join(map(describe, value[:12]))}{', ...' if len(value) > 12 else ''}]"
    if hasattr(value, "shape"):
        return f"<{' x '.join(map(str, value.shape))} values>"
    text = " ".join(repr(value).split())
    return f"<{type(value).__name__}>" if " at 0x" in text else text


def check_number(
    owner: Any,
    name: str,
    value: Any,
    *,
    least: float = -math.inf,
    most: float = math.inf,
    exclusive: bool = False,
) -> float:
    """A finite number within limits, or an error that names the argument."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        if least < number < most or (not exclusive and number in (least, most)):
            return number
    limits = [
        f" {words[exclusive]} {limit:g}"
        for limit, words in ((least, ("at least", "above")), (most, ("at most", "below")))
        if math.isfinite(limit)
    ]
    who = owner if isinstance(owner, str) else type(owner).__name__
    raise SpecError(f"{who}: {name} must be a finite number{' and'.join(limits)}, not {value!r}.")


def check_count(owner: Any, name: str, value: Any, *, least: int = 1) -> int:
    """A whole number of at least `least`, or an error that names the argument."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and value >= least:
        return int(value)
    who = owner if isinstance(owner, str) else type(owner).__name__
    raise SpecError(f"{who}: {name} must be a whole number of at least {least}, not {value!r}.")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put a constraint's name in front of any error about it."""
    try:
        yield
    except (DataError, SpecError) as error:
        if not str(error).startswith("Constraint "):
            error.args = (f"Constraint {name!r}: {error}",)
        raise
