"""Checks of arguments, whose errors name the argument and its owner."""

import importlib
import math
import numbers
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .errors import DataError, SpecError


def require_package(module: str, asker: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{asker} needs {package}, which cannot be imported. Run: pip install {package}"
        ) from error


def require(value: Any, base: Any, argument: str, example: str) -> Any:
    """The value, if it is a declaration of the right kind."""
    if not isinstance(value, base):
        hint = " Call it to make one." if isinstance(value, type) else ""
        raise SpecError(f"{argument} must be {example}, not {value!r}.{hint}")
    return value


def check_number(
    owner: object,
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
    wanted = f"a finite number{' and'.join(limits)}"
    raise SpecError(f"{_named(owner)}: {name} must be {wanted}, not {value!r}.")


def check_count(owner: object, name: str, value: Any, *, least: int = 1) -> int:
    """A whole number of at least `least`, or an error that names the argument."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and value >= least:
        return int(value)
    wanted = f"a whole number of at least {least}"
    raise SpecError(f"{_named(owner)}: {name} must be {wanted}, not {value!r}.")


def check_flag(owner: object, name: str, value: Any) -> bool:
    """The value's truth, or an error that names the argument if it has none, as an array."""
    try:
        return bool(value)
    except (TypeError, ValueError):
        raise SpecError(f"{_named(owner)}: {name} must be True or False, not {value!r}.") from None


def check_function(owner: Any) -> Callable[..., Any]:
    """The declaration's `fn`, if that can be called."""
    if not callable(fn := owner.fn):
        raise SpecError(f"{type(owner).__name__} takes a function, not {type(fn).__name__}.")
    return fn


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put a constraint's name in front of any error about it."""
    try:
        yield
    except (DataError, SpecError) as error:
        if not re.match(r"(In partition \d+: )?Constraint ", str(error)):
            error.args = (f"Constraint {name!r}: {error}",)
        raise


def _named(owner: object) -> str:
    return owner if isinstance(owner, str) else type(owner).__name__
