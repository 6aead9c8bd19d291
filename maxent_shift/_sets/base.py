"""The base of sets, as users declare them."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from .._base.declaration import Declaration, shortcut
from .._base.errors import SpecError
from .conic import ConicSet, Payment
from .layout import Layout, Residual
from .numeric import NumericSet


class BaseSet(Declaration):
    """Base of the convex sets that a constraint's residual (moments less centre) must lie in.

    A set of your own implements `constraints` alone. Its dual term, and everything that the
    native solver needs, are derived from that. Test it with `check_declaration`.
    """

    _protocol, _shortcut = ("constraints",), "_numeric"
    _takes_value: ClassVar[bool | None] = None  # whether an Expect must, or must not, give one
    _size: ClassVar[str | None] = None  # the argument that a number stands for in a path

    def constraints(self, residual: Any) -> list[Any]:
        """cvxpy constraints that hold exactly when the vector `residual` is in the set."""
        raise SpecError(f"{type(self).__name__} must implement constraints(residual) to be a set.")

    def _numeric(self, layout: Layout) -> NumericSet:
        return ConicSet.of(self.constraints, repr(self), layout)

    def _loosened(self, factor: float) -> dict[str, Any]:
        """The arguments that change for a sample `factor` times smaller."""
        return {}


class BuiltInSet(BaseSet):
    """A set whose mathematics is written out in NumPy."""

    def constraints(self, residual: Any) -> list[Any]:
        layouts = [v.layout for v in residual.variables() if isinstance(v, Residual)]
        whole = layouts and layouts[0].size == residual.size
        layout = layouts[0] if whole else Layout.plain(residual.size)
        payment, constraints = self._native(layout).primal(residual, 1.0)
        return constraints if isinstance(payment, float) else [payment <= Payment(), *constraints]

    def _numeric(self, layout: Layout) -> NumericSet:
        return self._native(layout)

    def _native(self, layout: Layout) -> NumericSet:
        """Check the arguments, and give the set at the constraint's size."""
        raise NotImplementedError


class Convex(BaseSet):
    """Any convex condition.

    Args:
        fn: `fn(residual)` returns a list of cvxpy constraints. In an `Expect` without a `value`,
            the residual is the vector of means, group by group.
    """

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.fn = fn

    def constraints(self, residual: Any) -> list[Any]:
        return self.fn(residual)


def numeric_set(within: BaseSet, layout: Layout) -> NumericSet:
    """The set as it is now. Later edits to the declaration do not reach it."""
    return shortcut(within)(layout)


def takes_value(within: BaseSet) -> bool | None:
    return within._takes_value


def size_of(within: BaseSet) -> tuple[str, float] | None:
    """The name and value of the one number that says how wide the set is, if there is one."""
    name = within._size
    return (name, getattr(within, name)) if name and _rebuilt(within, {name: 1.0}) else None


def resized(within: BaseSet, size: float) -> BaseSet:
    changed = within._size and _rebuilt(within, {within._size: size})
    if not changed:
        raise SpecError(f"{within!r} has no radius or strength for a number to replace. Pass sets.")
    return changed


def loosened(within: BaseSet, factor: float) -> BaseSet | None:
    """The set for a sample `factor` times smaller, or None if it has no width to change."""
    changes = within._loosened(factor)
    return _rebuilt(within, changes) if changes else None


def _rebuilt(within: BaseSet, changes: dict[str, Any]) -> BaseSet | None:
    """Through the nearest constructor that takes these arguments, unless an override is lost."""
    for cls in type(within).__mro__:
        names = inspect.signature(cls).parameters.keys()
        if changes.keys() <= names and all(hasattr(within, name) for name in names):
            return cls(**{name: getattr(within, name) for name in names} | changes)
        if "constraints" in vars(cls):
            break
    return None
