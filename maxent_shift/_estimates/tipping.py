"""An interval as a function of gamma, and the least gamma at which it holds a given value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy.optimize import brentq

from .._base.arrays import Floats, Ints
from .._base.errors import DataError, MaxentShiftError, SpecError, listed, unheard
from .._base.printing import Printable, Section

GAMMAS = 100.0 ** (np.linspace(0, 1, 41) ** 2)  # closest near 1, where most results tip
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Its functions read the rows, and only when asked. A pickle gets their answers instead.

    `ends(gamma, groups)` has a column for each of those groups. Its rows are the interval's lower
    end, the least estimate that gamma allows, the greatest, and the interval's upper end.
    """

    ends: Callable[[float, Ints], Floats]
    n_groups: int
    yardsticks: Callable[[], dict[str, float]]
    limits: tuple[float, float] = (-np.inf, np.inf)  # of any value

    @cached_property
    def curve(self) -> Floats:
        """All groups' ends at each of `GAMMAS`."""
        return np.array([self.ends(gamma, np.arange(self.n_groups)) for gamma in GAMMAS])

    def least_gamma(self, value: float, group: int) -> float:
        def outside(ends: Floats) -> float:
            # An end that is unknown, as that of a group with no labelled row, rules nothing out.
            return float(np.nan_to_num(max(ends[0] - value, value - ends[3])))

        holding = np.flatnonzero([outside(ends) <= 0 for ends in self.curve[:, :, group]])
        if not len(holding) or holding[0] == 0:
            return 1.0 if len(holding) else np.inf
        found = brentq(
            lambda gamma: outside(self.ends(gamma, np.array([group]))[:, 0]),
            *GAMMAS[holding[0] - 1 : holding[0] + 1],
            xtol=_TOLERANCE / 2,
        )
        return float(found + _TOLERANCE)  # on the side where the interval holds it

    def __deepcopy__(self, memo: dict[int, Any]) -> Sensitivity:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        ends: Callable[..., Any]
        sticks: Callable[..., Any]
        try:
            with unheard():
                ends, sticks = partial(_interpolated, self.curve), partial(dict, self.yardsticks())
        except MaxentShiftError as error:  # the estimate's own figures are still worth saving
            ends = sticks = partial(_refuse, str(error))
        return Sensitivity, (ends, self.n_groups, sticks, self.limits)


def _interpolated(curve: Floats, gamma: float, groups: Ints) -> Floats:
    above = int(GAMMAS.searchsorted(gamma))
    if GAMMAS[above] == gamma:
        return curve[above][:, groups]
    part = (gamma - GAMMAS[above - 1]) / (GAMMAS[above] - GAMMAS[above - 1])
    return ((1 - part) * curve[above - 1] + part * curve[above])[:, groups]


def _refuse(reason: str, *_: Any) -> NoReturn:
    raise DataError(reason)


@dataclass(frozen=True, repr=False, eq=False)
class Tipping(Printable, NDArrayOperatorsMixin):
    """How much hidden selection it would take to make a value plausible.

    In comparisons and arithmetic it stands for its `gamma`. With `by`, a group's name or position
    picks that group's. `ms.plot.tipping` draws it.

    Attributes:
        gamma: The least gamma at which the interval holds `value`, or infinity if none of `gammas`
            will do. With `by`, it is an array in the order of `names`.
        value: The value that was asked about.
        yardsticks: How strongly each recorded column selects rows, on the scale of gamma.
        names: The groups' names.
        subject: What was estimated, in words.
        gammas: Those at which the interval was traced.
        lower: Its lower end, with a row for each of `gammas` and a column for each group.
        upper: Its upper end.
    """

    gamma: Any
    value: float
    yardsticks: dict[str, float]
    names: tuple[str, ...]
    subject: str
    gammas: Floats
    lower: Floats
    upper: Floats

    def __float__(self) -> float:
        if np.size(self.gamma) > 1:
            raise SpecError(
                f"This has a tipping point for each of {listed(self.names)}. Take one, as in "
                f"tipping[{self.names[0]!r}], or all of them as tipping.gamma."
            )
        return float(self[0])

    def __round__(self, digits: int | None = None) -> Any:
        return (
            np.round(self.gamma, digits or 0) if np.ndim(self.gamma) else round(self.gamma, digits)
        )

    def __format__(self, form: str) -> str:
        return format(float(self), form) if form else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.gamma, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        numbers = (each.gamma if isinstance(each, Tipping) else each for each in inputs)
        return getattr(ufunc, method)(*numbers, **options)

    def __getitem__(self, group: Any) -> Any:
        if isinstance(group, str):
            if group not in self.names:
                raise SpecError(f"No group is {group!r}. Use {listed(self.names, 20)}.")
            group = self.names.index(group)
        return np.atleast_1d(self.gamma)[group]

    def _columns(self) -> dict[str, Any]:
        return {"name": self.names, "value": self.value, "gamma": self.gamma}

    def _sections(self) -> list[Section]:
        if np.ndim(self.gamma):
            rows = list(zip(self.names, map(self._shown, self.gamma), strict=True))
            note = (
                f"The least hidden selection at which the {self.subject} could be {self.value:g}. "
                "At 1 it takes none."
            )
            first = Section("Tipping points", ("", "gamma"), rows, [note])
        else:
            first = Section(f"Tipping point: gamma = {self._shown(self.gamma)}", notes=[self._said])
        if not self.yardsticks:
            return [first]
        rows = [(name, f"{factor:.2f}") for name, factor in self.yardsticks.items()]
        title = "Yardsticks: how strongly each recorded column selects"
        note = "They are a guide and no bound: what went unrecorded may be stronger than them all."
        return [first, Section(title, ("column", "gamma"), rows, [note])]

    def _shown(self, gamma: float) -> str:
        return f"{gamma:.2f}" if gamma < np.inf else f"over {self.gammas[-1]:g}"

    @property
    def _said(self) -> str:
        if self.gamma == 1:
            return f"The {self.subject} could be {self.value:g} with no hidden selection at all."
        said = (
            f"The interval for the {self.subject} holds {self.value:g} only if something "
            f"unrecorded can make some outcomes {self._shown(self.gamma)} times likelier or rarer "
            "in the target than among like rows of the source."
        )
        if not (count := len(self.yardsticks)):
            return said
        strong = sum(factor >= self.gamma for factor in self.yardsticks.values())
        return f"{said} Recorded columns that are as strong: {strong or 'none'} of {count}."
