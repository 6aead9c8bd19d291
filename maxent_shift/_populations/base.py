"""Populations: whose rows a constraint's statistics are taken over."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.declaration import Declaration
from .._base.errors import DataError, SpecError
from .._base.records import UserObject, record
from .._data.calling import call_user, one_value_a_row
from .._data.samples import Samples
from .._data.table import Table
from .._weighting.base import BaseWeighting
from .._weighting.ratio import LARGEST_LOG, Ratio


@dataclass(frozen=True)
class Setting:
    """What a population may need to fit itself."""

    samples: Samples
    ratio: Ratio
    estimator: BaseWeighting  # a scheme that can estimate a ratio between two samples


class FittedPopulation:
    """A record that gives log rho = log(P_population / P_target), which scales the logits."""

    from_user: ClassVar[bool] = False

    @property
    def is_target(self) -> bool:
        return False

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        raise NotImplementedError


class BasePopulation(Declaration):
    """Base of populations. One of your own implements `log_over_target`."""

    def log_over_target(self, X: Any, log_source_over_target: Floats) -> Any:
        """log(P_population / P_target) for each row; `-np.inf` where it has no members.

        Returning `log_source_over_target` gives the source, and zeros give the target.
        """
        raise SpecError(
            f"{type(self).__name__} must implement log_over_target(X, log_source_over_target) "
            "to be a population."
        )

    def _fit(self, setting: Setting) -> FittedPopulation:
        return UserPopulation(UserObject("population", copy.deepcopy(self)))

    def _own_rows(self, samples: Samples) -> Table | None:
        """A sample of this population with all the source's columns, if there is one."""
        return None


@record("user_population")
@dataclass(frozen=True, eq=False)
class UserPopulation(FittedPopulation):
    population: UserObject
    from_user = True

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        population = self.population.value
        what = f"{type(population).__name__}.log_over_target"
        result = call_user(population.log_over_target, what, table.native, log_ratio().copy())
        values = one_value_a_row(result, table.n_rows, what)
        if values.max() > LARGEST_LOG:
            raise DataError(f"{what} returned {values.max():.3g}. Return a bounded logarithm.")
        return values


@record("ratio_power")
@dataclass(frozen=True)
class RatioPower(FittedPopulation):
    exponent: float

    @property
    def is_target(self) -> bool:
        return self.exponent == 0

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        return np.zeros(table.n_rows) if self.is_target else self.exponent * log_ratio()


class Source(BasePopulation):
    """The statistics hold for the source only: the robust bias-aware classifier."""

    def _fit(self, setting: Setting) -> FittedPopulation:
        return RatioPower(1.0)


class Target(BasePopulation):
    """The statistics generalize to the target: importance-weighted logistic regression."""

    def _fit(self, setting: Setting) -> FittedPopulation:
        return RatioPower(0.0)


class Between(BasePopulation):
    """A dial from `Source()` at 0 to `Target()` at 1: rows count `r ** -fraction`."""

    def __init__(self, fraction: float) -> None:
        self.fraction = fraction

    def _fit(self, setting: Setting) -> FittedPopulation:
        return RatioPower(1 - check_number(self, "fraction", self.fraction, least=0, most=1))


@record("capped_ratio")
@dataclass(frozen=True)
class CappedRatio(FittedPopulation):
    log_cap: float

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        return np.minimum(log_ratio() + self.log_cap, 0.0)


class Overlap(BasePopulation):
    """Trust the source only where both populations live: rows count `min(1 / r, cap)`."""

    def __init__(self, cap: float = 1) -> None:
        self.cap = cap

    def _fit(self, setting: Setting) -> FittedPopulation:
        return CappedRatio(math.log(check_number(self, "cap", self.cap, least=0, exclusive=True)))
