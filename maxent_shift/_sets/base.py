"""How a set is declared, and how a declaration becomes the `NumericSet` that solvers use.

A set says how far a constraint's moments may stray. Its protocol is two methods in cvxpy:
`constraints` for hard limits and `penalty` for a cost. A built-in set writes its mathematics once,
as a `NumericSet`, and `BuiltInSet` derives the two methods from that. Either kind of new set is one
file here, and one export.
"""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable
from typing import Any, ClassVar

from .._base.checks import check_function
from .._base.conic import cp
from .._base.declaration import Declaration, edited, inherits
from .._base.errors import SpecError
from .._user_code.calling import call_user
from .conic import ConicSet, as_payment, checked_cost, checked_limits, payer_of
from .layout import Layout
from .numeric import NumericSet

_METHODS = ("constraints", "penalty")


class BaseSet(Declaration):
    """Base of the convex sets that a constraint's residual (moments less centre) must lie in.

    A set of your own implements `constraints`, `penalty` or both. Its dual term, and everything
    that the native solver needs, are derived from those. Test it with `check_declaration`.

    Examples:
        >>> class NeverBelow(ms.BaseSet):
        ...     def constraints(self, residual):
        ...         return [residual >= 0]
    """

    _takes_value: ClassVar[bool | None] = None  # whether an Expect must, or must not, give one
    _for_match_only: ClassVar[bool] = False
    _size: ClassVar[str | None] = None  # the argument that a number stands for in a path

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        """cvxpy constraints that hold exactly when the vector `residual` is in the set.

        Those that are inherited bring the penalty along, so that another set can reuse them.
        """
        if not (paid := self._paid(residual)):
            raise SpecError(
                f"{type(self).__name__} must implement constraints(residual), or return a cost "
                "from penalty(residual), to be a set."
            )
        return paid

    def penalty(self, residual: cp.Expression) -> cp.Expression | None:
        """What the primal pays for `residual`, in nats: a convex scalar in cvxpy, or None.

        If `constraints` calls it, it counts as a helper of theirs, and nothing is paid.
        """
        return None

    def _paid(self, residual: cp.Expression) -> list[cp.Constraint]:
        """The penalty, as a constraint that marks it to be paid. Empty if there is none."""
        # Ask the class, since the instance may keep an argument under the name `penalty`.
        method = inspect.getattr_static(type(self), "penalty")
        cost = call_user(lambda: method.__get__(self)(residual), repr(self))
        return [] if cost is None else [as_payment(checked_cost(cost, repr(self)), self)]

    def _loosened(self, factor: float) -> dict[str, Any]:
        """The arguments that change for a sample `factor` times smaller."""
        return {}


class BuiltInSet(BaseSet):
    """A set that implements `_native`: its mathematics in NumPy, which needs no cvxpy to solve."""

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        return [*self._paid(residual), *self._native(Layout.of(residual)).constraints(residual)]

    def penalty(self, residual: cp.Expression) -> cp.Expression | None:
        payment, _ = self._native(Layout.of(residual)).primal(residual, 1.0)
        return None if isinstance(payment, float) else payment

    def _native(self, layout: Layout) -> NumericSet:
        """Check the arguments, and give the set at the constraint's size."""
        raise NotImplementedError

    def _check_constraint(self, layout: Layout) -> None:
        """Refuse a constraint that this set makes no sense for, unless another set wraps it."""


class Convex(BaseSet):
    """Any convex condition.

    Args:
        fn: `fn(residual)` returns a list of cvxpy constraints. In an `Expect` without a `value`,
            the residual is the vector of means, group by group.

    Examples:
        >>> higher_in_men = ms.Convex(lambda means: [means[1] >= 1.2 * means[0]])
        >>> constraint = ms.Expect(ms.Label("sick"), within=higher_in_men, by="sex")
    """

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.fn = fn

    def constraints(self, residual: cp.Expression) -> list[cp.Constraint]:
        return check_function(self)(residual)


class Penalty(BaseSet):
    """No hard limit: the primal pays any convex function of the residual, in nats.

    `Penalty(lambda e: cp.sum_squares(e) / (2 * s))` is `Ridge(s)`. The dual pays the function's
    convex conjugate.

    Args:
        fn: `fn(residual)` returns a convex scalar cvxpy expression. In an `Expect` without a
            `value`, the residual is the vector of means, group by group.

    Examples:
        >>> import cvxpy as cp
        >>> huber = ms.Penalty(lambda residual: 50 * cp.sum(cp.huber(residual, 0.1)))
        >>> constraint = ms.Match(features, within=huber)
    """

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.fn = fn

    def penalty(self, residual: cp.Expression) -> cp.Expression | None:
        return checked_cost(check_function(self)(residual), repr(self))


def numeric_set(within: BaseSet, layout: Layout) -> NumericSet:
    """The set as it is now. Later edits to the declaration do not reach it."""
    if inherits(within, BuiltInSet, *_METHODS):
        within._check_constraint(layout)
        return within._native(layout)
    return _from_cvxpy(within, layout)


def _from_cvxpy(within: BaseSet, layout: Layout) -> ConicSet:
    """Call the set's own methods, and see to it that its penalty is paid exactly once."""
    residual, title, watched = layout.residual(), repr(within), within
    is_helper = False  # whether `constraints` calls `penalty` for purposes of its own

    def penalty(*arguments: Any, **options: Any) -> Any:
        nonlocal is_helper
        is_helper = True
        return within.penalty(*arguments, **options)

    if inspect.isroutine(within.penalty):
        watched = edited(within, penalty=penalty)
    found = checked_limits(call_user(watched.constraints, title, residual), title)
    # `super().constraints` brings the payment along. An override of a built-in's constraints
    # that does not call it has replaced that built-in's penalty too.
    is_paid = any(payer_of(each) is watched for each in found)
    is_replaced = type(within).penalty is BuiltInSet.penalty
    if not (is_paid or is_helper or is_replaced):
        found += within._paid(residual)
    return ConicSet.of(found, title, residual)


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
    """The set with some arguments changed, or None if it cannot be built.

    A subclass's constructor may not take those arguments. Then a parent's is used, unless that
    would lose the subclass's own `constraints` or `penalty`.
    """
    for cls in type(within).__mro__:
        names = inspect.signature(cls).parameters.keys()
        if changes.keys() <= names and all(hasattr(within, name) for name in names):
            return cls(**{name: getattr(within, name) for name in names} | changes)
        if any(inspect.isroutine(vars(cls).get(name)) for name in _METHODS):
            break
    return None
