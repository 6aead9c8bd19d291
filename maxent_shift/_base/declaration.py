"""The base of everything that a user declares: features, sets, populations, weightings, specs.

A declaration only holds its arguments, as a scikit-learn estimator does before `fit`. So it can be
cloned, searched over and printed as the call that built it.

They must not become dataclasses. Dask tells those apart by their fields alone, so it would confuse
two fitted weightings. And a user's own dataclass could not extend one freely.
"""

import copy
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeGuard, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone

_Owner = TypeVar("_Owner")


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


def inherits(declaration: Declaration, owner: type[_Owner], *methods: str) -> TypeGuard[_Owner]:
    """Whether it gets these methods from `owner`, with no override in between."""
    return isinstance(declaration, owner) and all(
        inspect.getattr_static(declaration, name) is getattr(owner, name) for name in methods
    )


@cache
def _arguments(constructor: Callable[..., None]) -> list[tuple[str, inspect.Parameter]]:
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
