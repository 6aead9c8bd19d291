"""A list of constraints, each under its name."""

from typing import Any

from .._base.checks import blaming, require
from .._base.errors import SpecError
from .kinds import Expect, Match, checked


def as_list(constraints: Any) -> list[Any]:
    return list(constraints) if isinstance(constraints, list | tuple) else [constraints]


def names_of(constraints: Any) -> list[Any]:
    return [
        f"{'expect' if isinstance(constraint, Expect) else 'match'}{position}"
        if getattr(constraint, "name", None) is None
        else constraint.name
        for position, constraint in enumerate(as_list(constraints))
    ]


def by_name(constraints: Any) -> dict[str, Match | Expect]:
    """Each one `checked`."""
    named: dict[str, Match | Expect] = {}
    for name, constraint in zip(names_of(constraints), as_list(constraints), strict=True):
        require(constraint, Match | Expect, "Each constraint", "a Match(...) or an Expect(...)")
        if not isinstance(name, str) or "__" in name or name in ("", "constraints", "weighting"):
            raise SpecError(
                f"{name!r} cannot name a constraint, since a grid search could not reach it. "
                'Use text without "__", other than "constraints" and "weighting".'
            )
        if name in named:
            raise SpecError(f"The name {name!r} is repeated. Give each constraint its own.")
        with blaming(name):
            named[name] = checked(constraint)
    if not named:
        raise SpecError("A fit needs a constraint, such as Match(Linear()) or an Expect(...).")
    return named


def require_kind(named: dict[str, Match | Expect], kind: type, reason: str) -> None:
    for name, constraint in named.items():
        if not isinstance(constraint, kind):
            raise SpecError(f"Constraint {name!r}: {reason}")
