"""What every population offers, and the route for a user's own."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from .._base.arrays import Floats
from .._base.declaration import Declaration, shortcut
from .._base.errors import DataError, SpecError
from .._base.records import record
from .._base.user_objects import UserObject
from .._data.calling import call_user, one_value_a_row
from .._data.samples import Samples
from .._data.table import Table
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

    _protocol, _shortcut = ("log_over_target",), "_fit"

    def log_over_target(self, X: Any, log_source_over_target: Floats) -> Any:
        """log(P_population / P_target) for each row; `-np.inf` where it has no members.

        Returning `log_source_over_target` gives the source, and zeros give the target.
        """
        raise SpecError(
            f"{type(self).__name__} must implement log_over_target(X, log_source_over_target) "
            "to be a population."
        )

    def _fit(self, samples: Samples, ratio: Ratio, estimator: BaseWeighting) -> FittedPopulation:
        population = copy.deepcopy(self)
        population._learn(samples, ratio, estimator)
        return UserPopulation(UserObject("population", population))

    def _learn(self, samples: Samples, ratio: Ratio, estimator: BaseWeighting) -> None:
        """Keep what a built-in's `log_over_target` needs, for a subclass that calls it."""


def fit_population(
    population: Any, samples: Samples, ratio: Ratio, estimator: BaseWeighting
) -> FittedPopulation:
    """`estimator` is a scheme that can estimate a ratio between two samples."""
    return shortcut(population)(samples, ratio, estimator)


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
