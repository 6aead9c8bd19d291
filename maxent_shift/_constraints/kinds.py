"""The kinds of constraint, `Match`, `Expect` and `Hidden`, and the checks that need no rows.

The first two say that a feature's moments, over some population, lie in a set. A `Match` centres
the set on the labelled sample's moments, and an `Expect` on a value that the user states. `Hidden`
limits each single row.
"""

import copy
from types import UnionType
from typing import Any, TypeAlias

from .._base.checks import blaming, check_number, require
from .._base.declaration import Declaration, edited
from .._base.errors import SpecError
from .._features.base import BaseFeature, is_standardised
from .._populations import BasePopulation, Source, Target
from .._sets.base import BaseSet, for_match_only, takes_value
from .._sets.box import Exact
from .groups import By, Where

LARGEST_GAMMA = 1e9  # beyond it, rounding spoils a row's limits


class Match(Declaration):
    """The model's moments match those of the labelled sample.

    Args:
        features: The statistics to match.
        within: The set for model less sample. It must contain 0. None means `Exact()`.
        over: The population for which they are trusted to hold. None means `Source()`.
        where: The rows that it is about, as for `Expect`. On any other row, new ones too, the
            features count as 0. Moments are still averaged over the whole sample.
        name: Its key in results and grid searches. By default `match0`, `match1`, by position.

    Examples:
        >>> constraint = ms.Match(features, within=ms.Ball(0.01), over=ms.Target(), name="clinic")
    """

    def __init__(
        self,
        features: BaseFeature,
        *,
        within: BaseSet | None = None,
        over: BasePopulation | None = None,
        where: Where = None,
        name: str | None = None,
    ) -> None:
        self.features = features
        self.within = within
        self.over = over
        self.where = where
        self.name = name


class Expect(Declaration):
    """An expert's statement about the mean of some features.

    Args:
        features: The statistics, in their own units. Standardised ones are refused. For classes,
            `Linear` and `Moments` need `among`, or `* Label(k)` for the mean of that product.
        value: The stated mean: one number, or one for each entry. A dict, Series or frame goes by
            its labels: the levels of `by`, the classes or the features' names. `Exact`, `Ball` and
            `Ridge` need it, and `Box` refuses it, since its bounds are the mean's own.
        within: The set for mean less value. None means `Exact()`.
        over: Whose mean it is. None means `Target()`, where it holds on the target rows. For any
            other population it holds on the reweighted source rows.
        where: The rows that it is about: a function of the rows, or a mapping from columns to a
            value, a list of values, or a range `(lower, upper)` that excludes its upper end.
        by: A column or `Bins`, for one mean in each group, or a list of them for each combination
            that occurs. Groups are in sorted order, or in a categorical type's own.
        among: A label, for the mean of features of x among the rows of that class. It takes a
            `value` or a `Box`.
        name: Its key in results and grid searches. By default `expect0`, `expect1`, by position.

    Examples:
        >>> constraint = ms.Expect(ms.Label("sick"), value=0.7, where={"age": (60, None)})
    """

    def __init__(
        self,
        features: BaseFeature,
        *,
        value: Any = None,
        within: BaseSet | None = None,
        over: BasePopulation | None = None,
        where: Where = None,
        by: By = None,
        among: Any = None,
        name: str | None = None,
    ) -> None:
        self.features = features
        self.value = value
        self.within = within
        self.over = over
        self.where = where
        self.by = by
        self.among = among
        self.name = name


class Hidden(Declaration):
    """Something unrecorded also decides who is labelled, so the target's rule may differ.

    On every row, each label's probability in the target is within a factor `gamma` of the
    source's: the solution of the spec's matches or, with none, its prior. Statements about the
    target must hold within that, and `bounds` and `tipping` show what else can.

    Args:
        gamma: At least 1, which means no hidden selection.
        name: Its key in results and grid searches. By default `hidden0`, `hidden1`, by position.

    Examples:
        >>> allowing = ms.Spec([ms.Match(features), ms.Hidden(1.5)])
        >>> bounds = allowing.compile(X, y, X_target=X_target).bounds(ms.Label("sick"))
    """

    def __init__(self, gamma: float, *, name: str | None = None) -> None:
        self.gamma = gamma
        self.name = name


Constraint: TypeAlias = Match | Expect | Hidden


def checked(constraint: Constraint) -> Any:
    """A copy with its defaults filled in. Refuses what can be seen to be wrong without rows."""
    if isinstance(constraint, Hidden):
        gamma = check_number("Hidden", "gamma", constraint.gamma, least=1, most=LARGEST_GAMMA)
        return edited(constraint, gamma=gamma)
    features, stated = constraint.features, isinstance(constraint, Expect)
    has_value = isinstance(constraint, Expect) and constraint.value is not None
    within = Exact() if constraint.within is None else constraint.within
    over = (Target() if stated else Source()) if constraint.over is None else constraint.over
    require(features, BaseFeature, "features", "a feature, such as Linear() or Feature(fn)")
    require(within, BaseSet, "within", "a set, such as Ball(0.05)")
    require(over, BasePopulation, "over", "a population, such as Target()")
    if stated and for_match_only(within):
        raise SpecError(
            f"{within!r} is for a Match. In an Expect, bound the mean on one side with "
            "within=Box(lower, None) or Box(None, upper)."
        )
    if stated and takes_value(within) is True and not has_value:
        raise SpecError(
            f"{within!r} needs the mean that you expect. Give value=, or bound the mean with "
            "within=Box(lower, upper)."
        )
    if has_value and takes_value(within) is False:
        raise SpecError(
            "A Box's bounds are the mean's own, so it takes no value. Drop value=, or use "
            "within=Ball(radius) around it."
        )
    if stated and is_standardised(features):
        raise SpecError(
            "A stated mean is in the columns' own units, but these features are standardised. "
            "Give them scale=False. For their mean within one class, add among=label."
        )
    parts = {"features": features, "within": within, "over": over}
    return edited(constraint, **{name: copy.copy(part) for name, part in parts.items()})


def as_list(constraints: Any) -> list[Any]:
    return list(constraints) if isinstance(constraints, list | tuple) else [constraints]


def _kind_of(constraint: Any) -> str:
    kinds = (kind for kind in (Expect, Hidden) if isinstance(constraint, kind))
    return next(kinds, Match).__name__.lower()


def names_of(constraints: Any) -> list[Any]:
    """Each one's own name, or else its kind and position. `by_name` checks them."""
    return [
        f"{_kind_of(constraint)}{position}"
        if getattr(constraint, "name", None) is None
        else constraint.name
        for position, constraint in enumerate(as_list(constraints))
    ]


def by_name(constraints: Any) -> dict[str, Constraint]:
    """The constraints under their names, each one `checked`."""
    named: dict[str, Constraint] = {}
    for name, constraint in zip(names_of(constraints), as_list(constraints), strict=True):
        require(
            constraint,
            Constraint,
            "Each constraint",
            "a Match(...), an Expect(...) or a Hidden(...)",
        )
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
    if sum(isinstance(each, Hidden) for each in named.values()) > 1:
        raise SpecError("A spec takes one Hidden. To try several gammas, use problem.path.")
    return named


def require_kind(named: dict[str, Constraint], kind: type | UnionType, reason: str) -> None:
    for name, constraint in named.items():
        if not isinstance(constraint, kind):
            raise SpecError(f"Constraint {name!r}: {reason}")
