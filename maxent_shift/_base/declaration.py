"""What all declarations share: scikit-learn's parameter protocol, and a short printed form."""

import copy
import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, clone


class Declaration(BaseEstimator):
    """Holds its constructor's arguments unchanged, so that `clone` and `set_params` work.

    Each base names its public methods in `_protocol`, and in `_shortcut` the private one through
    which the compiler reads it. See `shortcut`.
    """

    _protocol: ClassVar[tuple[str, ...]]
    _shortcut: ClassVar[str]
    _by_chunks: ClassVar[bool]  # see `runs_by_chunks`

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


def shortcut(declaration: Declaration) -> Callable[..., Any]:
    """The method through which the compiler reads a declaration.

    The base's calls the public protocol. A built-in has its own, which gives the same numbers
    faster and as plain arrays. That holds only for the methods that it was written beside, so
    whatever overrides one of them gets the base's back, as `__eq__` takes away a `__hash__`.
    """
    scopes = [vars(each) for each in (declaration, *type(declaration).__mro__)]
    owners = [index for index, scope in enumerate(scopes) if declaration._shortcut in scope]
    overridden = any(
        name in scope for scope in scopes[: owners[0]] for name in declaration._protocol
    )
    return partial(scopes[owners[-1 if overridden else 0]][declaration._shortcut], declaration)


def runs_by_chunks(declaration: Declaration) -> bool:
    """Whether it can be fitted to rows on Dask.

    A built-in says so, for its own class alone. Any other must learn nothing from the rows: the
    first method of its protocol, which would get them all, is still the base's.
    """
    learning = declaration._protocol[0]
    owners = [each for each in type(declaration).__mro__ if learning in vars(each)]
    is_plain = len(owners) == 1 or vars(type(declaration)).get("_by_chunks", False)
    return is_plain and learning not in vars(declaration)


@cache
def _arguments(constructor: Any) -> list[tuple[str, inspect.Parameter]]:
    return list(inspect.signature(constructor).parameters.items())


def describe(value: Any) -> str:
    """A short form of an argument, without addresses or whole tables."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    if inspect.isroutine(value) or inspect.isclass(value):
        return str(getattr(value, "__name__", "function"))
    if isinstance(value, np.ndarray) and value.ndim == 1:
        value = value.tolist()
    if isinstance(value, list):
        return f"[{', '.join(map(describe, value[:12]))}{', ...' if len(value) > 12 else ''}]"
    if hasattr(value, "shape"):
        return f"<{' x '.join(map(str, value.shape))} values>"
    text = " ".join(repr(value).split())
    return f"<{type(value).__name__}>" if " at 0x" in text else text


def edited(declaration: Any, **changes: Any) -> Any:
    """A copy with some arguments changed. It keeps its class, whatever that one's `__init__`."""
    changed = copy.copy(declaration)
    vars(changed).update(changes)
    return changed


def seeded_clone(estimator: Any, seed: int = 0) -> Any:
    """A clone in which every `random_state` left at None is set, so that fits repeat."""
    estimator = clone(estimator, safe=False)
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    unset = [k for k, v in parameters.items() if k.split("__")[-1] == "random_state" and v is None]
    return estimator.set_params(**dict.fromkeys(unset, seed)) if unset else estimator
