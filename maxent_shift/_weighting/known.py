"""Ratios and densities that the user knows, and that need no estimate."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.stats import gaussian_kde

from .._base.arrays import Floats
from .._base.errors import DataError, SpecError
from .._base.records import UserObject, record
from .._data.table import Table
from .._samples.samples import Samples
from .._user_code.calling import call_user, one_value_a_row
from .base import DEFAULT_CLIP, BaseWeighting, Clip, on_samples
from .ratio import UnitRatio


class NoShift(BaseWeighting):
    """Source and target are one population: r = 1.

    Examples:
        >>> solution = ms.Spec([ms.Match(features)], weighting=ms.NoShift()).compile(X, y).solve()
    """

    needs_target = False

    @on_samples
    def estimate(self, samples: Samples) -> UnitRatio:
        return UnitRatio()


@record("density")
class Density:
    distribution: UserObject

    @classmethod
    def of(cls, distribution: Any, role: str) -> Self:
        if not hasattr(distribution, "logpdf"):
            raise SpecError(
                f"The {role.replace('_', ' ')} must have a logpdf method, as scipy.stats "
                f"distributions do; got {type(distribution).__name__}. For rows of a population, "
                "use Generalization(sample=rows) or X_target."
            )
        return cls(UserObject(role, distribution))

    def logpdf(self, table: Table) -> Floats:
        distribution = self.distribution.value
        what = f"logpdf of the {self.distribution.role.replace('_', ' ')}"
        if isinstance(distribution, gaussian_kde):
            rows = table.numbers().T  # it alone takes one column for each point
        elif type(distribution).__module__.startswith("scipy."):  # they share no public base
            rows = table.numbers()
        else:
            rows = table.native
        return one_value_a_row(call_user(distribution.logpdf, what, rows), table.n_rows, what)


def log_quotient(above: Floats, below: Floats) -> Floats:
    """The log of a ratio of densities. Where both vanish, the ratio is 0: no evidence."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isneginf(above), -np.inf, above - below)


@record("density_quotient")
class DensityQuotient:
    source: Density
    target: Density

    def log_source_over_target(self, table: Table) -> Floats:
        return log_quotient(self.source.logpdf(table), self.target.logpdf(table))

    def log_target_density(self, table: Table) -> Floats:
        return self.target.logpdf(table)


class KnownDensities(BaseWeighting):
    """The ratio of two known densities.

    Args:
        source: An object with `logpdf`, as scipy.stats distributions have.
        target: The same for the target population.

    Examples:
        >>> from scipy.stats import norm
        >>> weighting = ms.KnownDensities(source=norm(50, 12), target=norm(55, 12)).fit(X[["age"]])
    """

    needs_target = False
    _is_given = True

    def __init__(
        self, *, source: Any, target: Any, temper: float = 1.0, clip: Clip = DEFAULT_CLIP
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.source = source
        self.target = target

    @on_samples
    def estimate(self, samples: Samples) -> DensityQuotient:
        return DensityQuotient(
            Density.of(self.source, "source_density"), Density.of(self.target, "target_density")
        )


@record("function_ratio")
class FunctionRatio:
    function: UserObject
    inverted: bool  # the function gives target over source

    def log_source_over_target(self, table: Table) -> Floats:
        what = f"KnownRatio's {self.function.role}"
        result = call_user(self.function.value, what, table.native)
        values = one_value_a_row(result, table.n_rows, what)
        if values.min() < 0:
            raise DataError(
                f"{what} returned a negative ratio ({values.min():.3g}). Return the ratio "
                "itself, not its logarithm."
            )
        with np.errstate(divide="ignore"):
            return -np.log(values) if self.inverted else np.log(values)


class KnownRatio(BaseWeighting):
    """A known ratio, given in either direction as a function of the rows.

    Args:
        source_over_target: `fn(X)` gives P_source / P_target for each row.
        target_over_source: `fn(X)` gives P_target / P_source, the importance weight.

    Examples:
        >>> weighting = ms.KnownRatio(target_over_source=lambda X: np.exp((X["age"] - 52.5) / 30))
    """

    needs_target = False
    _is_given = True

    def __init__(
        self,
        *,
        source_over_target: Callable[[Any], Any] | None = None,
        target_over_source: Callable[[Any], Any] | None = None,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        # The argument shares its name with a method, so it is kept under another.
        self._function = source_over_target
        self.target_over_source = target_over_source

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep=False), "source_over_target": self._function}

    def set_params(self, **params: Any) -> Self:
        self._function = params.pop("source_over_target", self._function)
        return super().set_params(**params)

    @on_samples
    def estimate(self, samples: Samples) -> FunctionRatio:
        inverted = self._function is None
        function = self.target_over_source if inverted else self._function
        if inverted == (self.target_over_source is None) or not callable(function):
            raise SpecError(
                "KnownRatio takes one function of the rows: give either source_over_target=fn "
                "or target_over_source=fn. An array would not serve new rows."
            )
        role = "target_over_source" if inverted else "source_over_target"
        return FunctionRatio(UserObject(role, function), inverted)
