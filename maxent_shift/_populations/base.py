"""How a population is declared and fitted, and the four that depend on the density ratio alone.

A population says whose rows a constraint's statistics hold for. Its protocol is one method,
`log_over_target`. A user's population becomes a record that calls it. A built-in one writes its own
record, and `BuiltInPopulation` derives the method from that.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.declaration import Declaration, inherits
from .._base.errors import DataError, SpecError
from .._base.records import record
from .._base.user_objects import UserObject
from .._data.schema import Schema
from .._data.table import Table
from .._samples.samples import Samples
from .._user_code.calling import call_user, one_value_a_row
from .._weighting.base import BaseWeighting
from .._weighting.ratio import LARGEST_LOG, Ratio


class FittedPopulation:
    """A record that gives log rho = log(P_population / P_target), which scales the logits."""

    from_user: ClassVar[bool] = False
    from_ratio: ClassVar[bool] = False  # so it has no meaning without a source

    @property
    def is_source(self) -> bool:
        return False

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


class BuiltInPopulation(BasePopulation):
    """A population that implements `_record`, and `_learn` if that depends on the samples."""

    _schema: Schema | None = None  # set by `_learn`, where the record reads the rows

    def log_over_target(self, X: Any, log_source_over_target: Floats) -> Floats:
        rows = X if self._schema is None else self._schema.read(X, "X")
        return self._record().log_over_target(rows, lambda: np.asarray(log_source_over_target))

    def _learn(self, samples: Samples, ratio: Ratio, estimator: BaseWeighting) -> None:
        """Keep whatever `_record` needs. It is called on a copy."""

    def _record(self) -> FittedPopulation:
        raise NotImplementedError


def fit_population(
    population: BasePopulation, samples: Samples, ratio: Ratio, estimator: BaseWeighting
) -> FittedPopulation:
    """The population's record. `estimator` can estimate a ratio between any two samples."""
    if inherits(population, BuiltInPopulation, "log_over_target"):
        built_in = copy.copy(population)
        built_in._learn(samples, ratio, estimator)
        return built_in._record()
    own = copy.deepcopy(population)
    if isinstance(own, BuiltInPopulation):  # its override may call `super()`
        own._learn(samples, ratio, estimator)
    return UserPopulation(UserObject("population", own))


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
    from_ratio = True

    @property
    def is_source(self) -> bool:
        return self.exponent == 1

    @property
    def is_target(self) -> bool:
        return self.exponent == 0

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        return self.exponent * log_ratio()


class Source(BuiltInPopulation):
    """The statistics hold for the source only: the robust bias-aware classifier."""

    def _record(self) -> FittedPopulation:
        return RatioPower(1.0)


class Target(BuiltInPopulation):
    """The statistics generalize to the target: importance-weighted logistic regression."""

    def _record(self) -> FittedPopulation:
        return RatioPower(0.0)


class Between(BuiltInPopulation):
    """A dial from `Source()` at 0 to `Target()` at 1: rows count `r ** -fraction`."""

    def __init__(self, fraction: float) -> None:
        self.fraction = fraction

    def _record(self) -> FittedPopulation:
        return RatioPower(1 - check_number(self, "fraction", self.fraction, least=0, most=1))


@record("capped_ratio")
@dataclass(frozen=True)
class CappedRatio(FittedPopulation):
    log_cap: float
    from_ratio = True

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        return np.minimum(log_ratio() + self.log_cap, 0.0)


class Overlap(BuiltInPopulation):
    """Trust the source only where both populations live: rows count `min(1 / r, cap)`."""

    def __init__(self, cap: float = 1) -> None:
        self.cap = cap

    def _record(self) -> FittedPopulation:
        return CappedRatio(math.log(check_number(self, "cap", self.cap, least=0, exclusive=True)))
