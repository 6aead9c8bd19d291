"""The base of sets, as users declare them."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any, ClassVar

from .._base.checks import check_function
from .._base.declaration import Declaration, edited, shortcut
from .._base.errors import SpecError
from .._data.calling import call_user
from .conic import ConicSet, checked_cost, checked_limits
from .layout import Layout
from .numeric import NumericSet


class BaseSet(Declaration):
    """Base of the convex sets that a constraint's residual (moments less centre) must lie in.

    A set of your own implements `constraints`, `penalty` or both. Its dual term, and everything
    that the native solver needs, are derived from those. Test it with `check_declaration`.
    """

    _protocol, _shortcut = ("constraints", "penalty"), "_numeric"
    _takes_value: ClassVar[bool | None] = None  # whether an Expect must, or must not, give one
    _for_match_only: ClassVar[bool] = False
    _size: ClassVar[str | None] = None  # the argument that a number stands for in a path

    def constraints(self, residual: Any) -> list[Any]:
        """cvxpy constraints that hold exactly when the vector `residual` is in the set.

        Those that are inherited bring the penalty along, so that another set can reuse them.
        """
        if not (paid := self._paid(residual)):
            raise SpecError(
                f"{type(self).__name__} must implement constraints(residual), or return a cost "
                "from penalty(residual), to be a set."
            )
        return paid

    def penalty(self, residual: Any) -> Any:
        """What the primal pays for `residual`, in nats: a convex scalar in cvxpy, or None.

        If `constraints` calls it, it counts as a helper of theirs, and nothing is paid.
        """
        return None

    def _penalty_method(self) -> Any:
        """A set may use that name for an argument, or for a helper that takes no residual."""
        found = (vars(cls).get("penalty") for cls in type(self).__mro__)
        routines: Any = filter(inspect.isroutine, found)
        return next(each for each in routines if _takes_one(each.__get__(self)))

    def _paid(self, residual: Any) -> list[Any]:
        from .variables import Payment

        cost = call_user(self._penalty_method().__get__(self), repr(self), residual)
        return [] if cost is None else [checked_cost(cost, repr(self)) <= Payment(self)]

    def _numeric(self, layout: Layout) -> NumericSet:
        from .variables import Residual

        residual, watched, uses = Residual(layout), self, []
        if inspect.isroutine(own := self.penalty):

            def penalty(*arguments: Any, **options: Any) -> Any:
                uses.append(arguments)
                return own(*arguments, **options)

            watched = edited(self, penalty=penalty)
        found = checked_limits(call_user(watched.constraints, repr(self), residual), repr(self))
        # The penalty is paid once. A built-in's is part of the constraints that were overridden,
        # and one that the constraints call is only their helper.
        came_along = any(getattr(each.args[-1], "owner", None) is watched for each in found)
        if not (came_along or uses) and self._penalty_method() is not BuiltInSet.penalty:
            found += self._paid(residual)
        return ConicSet.of(found, repr(self), residual)

    def _loosened(self, factor: float) -> dict[str, Any]:
        """The arguments that change for a sample `factor` times smaller."""
        return {}


class BuiltInSet(BaseSet):
    """A set whose mathematics is written out in NumPy."""

    def constraints(self, residual: Any) -> list[Any]:
        return [*self._paid(residual), *self._native(Layout.of(residual)).constraints(residual)]

    def penalty(self, residual: Any) -> Any:
        payment, _ = self._native(Layout.of(residual)).primal(residual, 1.0)
        return None if isinstance(payment, float) else payment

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
        return check_function(self)(residual)


class Penalty(BaseSet):
    """No hard limit: the primal pays any convex function of the residual, in nats.

    `Penalty(lambda e: cp.sum_squares(e) / (2 * s))` is `Ridge(s)`. The dual pays the function's
    convex conjugate.

    Args:
        fn: `fn(residual)` returns a convex scalar cvxpy expression. In an `Expect` without a
            `value`, the residual is the vector of means, group by group.
    """

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.fn = fn

    def penalty(self, residual: Any) -> Any:
        return checked_cost(check_function(self)(residual), repr(self))


def _takes_one(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def numeric_set(within: BaseSet, layout: Layout) -> NumericSet:
    """The set as it is now. Later edits to the declaration do not reach it."""
    return shortcut(within)(layout)


def takes_value(within: BaseSet) -> bool | None:
    return within._takes_value


def for_match_only(within: BaseSet) -> bool:
    return within._for_match_only


def size_of(within: BaseSet) -> tuple[str, float] | None:
    """The name and value of the one number that says how wide the set is, if there is one."""
    name = within._size
    if name and isinstance(size := getattr(within, name), numbers.Real):
        return (name, float(size)) if _rebuilt(within, {name: 1.0}) else None
    return None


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
        if any(inspect.isroutine(vars(cls).get(name)) for name in within._protocol):
            break
    return None
