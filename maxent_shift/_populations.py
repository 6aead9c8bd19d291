"""Populations: whose rows a constraint's statistics hold for.

A population has one method, `log_over_target`, which gives log(P_population / P_target). Four of
them depend on the density ratio alone, and `Generalization` is given by a density or a sample. A
built-in one writes a record that saves unaided, and inherits the method that evaluates it.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ._base.arrays import Floats, Name
from ._base.checks import check_number
from ._base.declaration import Declaration, inherits
from ._base.errors import DataError, SpecError
from ._base.records import UserObject, record
from ._data.native import as_frame
from ._data.reading import read_table
from ._data.schema import Schema
from ._data.table import Table
from ._samples.samples import Samples
from ._user_code.calling import call_user, one_value_a_row
from ._weighting.base import BaseWeighting, estimate_ratio
from ._weighting.known import Density, log_quotient
from ._weighting.ratio import LARGEST_LOG, Ratio

_DRAWN_ROWS = 5000
_SAMPLE = "Generalization's sample"


class FittedPopulation:
    """A record that gives log rho = log(P_population / P_target), which scales the logits."""

    from_user: ClassVar[bool] = False
    from_ratio: ClassVar[bool] = False  # whether it is defined by r, and so needs a source

    @property
    def is_source(self) -> bool:
        return False

    @property
    def is_target(self) -> bool:
        return False

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        raise NotImplementedError


class BasePopulation(Declaration):
    """Base of populations. One of your own implements `log_over_target`.

    Examples:
        >>> class HalfAndHalf(ms.BasePopulation):
        ...     def log_over_target(self, X, log_source_over_target):
        ...         return np.logaddexp(log_source_over_target, 0) - np.log(2)
    """

    _schema: Schema | None = None  # how to read X, for a record that looks at the rows

    def log_over_target(self, X: Any, log_source_over_target: Floats) -> Any:
        """log(P_population / P_target) for each row; `-np.inf` where it has no members.

        Returning `log_source_over_target` gives the source, and zeros give the target.
        """
        rows = X if self._schema is None else self._schema.read(X, "X")
        return self._record().log_over_target(rows, lambda: np.asarray(log_source_over_target))

    def _record(self) -> FittedPopulation:
        raise SpecError(
            f"{type(self).__name__} must implement log_over_target(X, log_source_over_target) "
            "to be a population."
        )


def fit_population(
    population: BasePopulation, samples: Samples, ratio: Ratio, estimator: BaseWeighting
) -> FittedPopulation:
    """The population's record. `estimator` can estimate a ratio between any two samples."""
    is_built_in = inherits(population, BasePopulation, "log_over_target")
    own = copy.copy(population) if is_built_in else copy.deepcopy(population)
    # A user's subclass of `Generalization` may have neither a density nor a sample.
    if isinstance(own, Generalization) and (own.density is None) != (own.sample is None):
        own._fitted, own._schema = own._fit(samples, ratio, estimator), samples.schema
    return own._record() if is_built_in else UserPopulation(UserObject("population", own))


@record("user_population")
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


@record("ratio_power", eq=True)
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


class Source(BasePopulation):
    """The statistics hold for the source only: the robust bias-aware classifier.

    Examples:
        >>> constraint = ms.Match(features, over=ms.Source())
    """

    def _record(self) -> FittedPopulation:
        return RatioPower(1.0)


class Target(BasePopulation):
    """The statistics generalize to the target: importance-weighted logistic regression.

    Examples:
        >>> constraint = ms.Match(features, over=ms.Target())
    """

    def _record(self) -> FittedPopulation:
        return RatioPower(0.0)


class Between(BasePopulation):
    """A dial from `Source()` at 0 to `Target()` at 1: rows count `r ** -fraction`.

    Examples:
        >>> constraint = ms.Match(features, over=ms.Between(0.5))
    """

    def __init__(self, fraction: float) -> None:
        self.fraction = fraction

    def _record(self) -> FittedPopulation:
        return RatioPower(1 - check_number(self, "fraction", self.fraction, least=0, most=1))


@record("capped_ratio", eq=True)
class CappedRatio(FittedPopulation):
    log_cap: float
    from_ratio = True

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        return np.minimum(log_ratio() + self.log_cap, 0.0)


class Overlap(BasePopulation):
    """Trust the source only where both populations live: rows count `min(1 / r, cap)`.

    Examples:
        >>> constraint = ms.Match(features, over=ms.Overlap())
    """

    def __init__(self, cap: float = 1) -> None:
        self.cap = cap

    def _record(self) -> FittedPopulation:
        return CappedRatio(math.log(check_number(self, "cap", self.cap, least=0, exclusive=True)))


@record("density_population")
class DensityPopulation(FittedPopulation):
    density: Density
    ratio: Ratio  # its model knows the target's density

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        model: Any = self.ratio.model
        raw = log_quotient(self.density.logpdf(table), model.log_target_density(table))
        return self.ratio.bounded(raw)


@record("sampled_population")
class SampledPopulation(FittedPopulation):
    columns: tuple[Name, ...]
    estimate: Ratio  # this population over the target, or else over the source
    over_source: bool
    ratio: Ratio

    def log_over_target(self, table: Table, log_ratio: Callable[[], Floats]) -> Floats:
        raw = self.estimate.raw(table.select(self.columns))
        return self.ratio.bounded(raw + self.ratio.raw(table) if self.over_source else raw)


class Generalization(BasePopulation):
    """The statistics hold for another population, between or beside source and target.

    Its ratio to the target is tempered and clipped as the weighting's is. With `KnownDensities`
    or `GaussianFit` it comes from the densities. Otherwise the weighting estimates it from a
    sample; for `NoShift` and `KnownRatio`, `Discriminator()` does.

    Args:
        density: An object with `logpdf`, and with `rvs` if a sample has to be drawn.
        sample: Or unlabelled rows of the population.
        columns: The columns that the density or sample is about; None means all. Given those,
            the population is taken to be like the target.

    Examples:
        >>> under_70 = ms.Generalization(sample=X_target.query("age < 70"))
        >>> constraint = ms.Match(features, over=under_70)
    """

    _fitted: FittedPopulation

    def __init__(
        self,
        density: Any = None,
        *,
        sample: Any = None,
        columns: Sequence[Name] | Name | None = None,
    ) -> None:
        self.density = density
        self.sample = sample
        self.columns = columns

    def _record(self) -> FittedPopulation:
        if (self.density is None) == (self.sample is None):
            raise SpecError("Generalization takes either a density or sample=rows. Give one.")
        if self._schema is None:
            raise SpecError(
                "A Generalization's ratio to the target depends on the samples and the weighting, "
                "so it is known only inside a compiled spec."
            )
        return self._fitted

    def _fit(self, samples: Samples, ratio: Ratio, estimator: BaseWeighting) -> FittedPopulation:
        """From the densities if the weighting knows the target's, and otherwise from rows."""
        first = samples.source.example.take(slice(1))
        ratio.raw(first)  # a scheme for the source rows alone is refused here
        columns = samples.source.resolve(self.columns, "Generalization")
        if self.density is not None:
            density = Density.of(self.density, "generalization_density")
            if columns == samples.source.names and hasattr(ratio.model, "log_target_density"):
                with contextlib.suppress(NotImplementedError):
                    ratio.model.log_target_density(first)  # type: ignore[union-attr]
                    return DensityPopulation(density, ratio)
        rows = (self._given if self.density is None else self._drawn)(samples, columns)
        if samples.target is not None:
            estimate = estimate_ratio(estimator, samples.with_source(rows))
            return SampledPopulation(columns, estimate, False, ratio)
        if columns != samples.source.names:
            samples.required_target("Generalization with columns=")
        # With no target rows, compare the population with the source. The source keeps its own
        # side, where its weights count, so the estimate has to be inverted.
        estimate = estimate_ratio(estimator, replace(samples, target=rows, labels=None))
        return SampledPopulation(columns, replace(estimate, model=Inverse(estimate)), True, ratio)

    def _given(self, samples: Samples, columns: tuple[Name, ...]) -> Table:
        by_name = samples.schema.named and as_frame(self.sample) is not None
        if not by_name and np.shape(self.sample)[1:] == (len(samples.source.names),):
            return samples.schema.read(self.sample, _SAMPLE).select(columns)
        return samples.schema.select(columns).read(self.sample, _SAMPLE)

    def _drawn(self, samples: Samples, columns: tuple[Name, ...]) -> Table:
        if not hasattr(self.density, "rvs"):
            raise SpecError(
                "This weighting knows no densities, so it needs rows of the population, and the "
                "density has no rvs method to draw them. Give Generalization(sample=rows)."
            )
        samples.source.example.take(slice(1)).select(columns).numbers()  # refuses categories
        what = "rvs of the generalization density"
        drawn = call_user(lambda: self.density.rvs(size=_DRAWN_ROWS, random_state=0), what)
        drawn = np.asarray(drawn).reshape(_DRAWN_ROWS, -1)
        if drawn.shape[1] != len(columns):
            raise DataError(
                f"The generalization density has {drawn.shape[1]} dimensions, but the rows have "
                f"{len(columns)} columns. Name the columns that it is about with columns=."
            )
        return samples.source.example.with_columns(
            dict(read_table(drawn, what, names=columns).items())
        )


def population_rows(population: object, samples: Samples, *, draw: bool) -> Table | None:
    """A population's own rows, if they have all the columns that a prediction needs.

    With `draw`, they are the rows that it is defined by: a density is drawn from, and a sample
    that stands for only some columns is passed over.
    """
    if not isinstance(population, Generalization):
        return None
    names = samples.source.names
    if draw and set(columns := samples.source.resolve(population.columns, "")) != set(names):
        return None
    if population.sample is not None:
        with contextlib.suppress(DataError):
            return samples.schema.read(population.sample, _SAMPLE)
    if draw and hasattr(population.density, "rvs"):
        return population._drawn(samples, columns).select(names)
    return None


@record("inverse_ratio")
class Inverse:
    """A ratio that was estimated with the two samples swapped."""

    ratio: Ratio

    def log_source_over_target(self, table: Table) -> Floats:
        return -self.ratio.raw(table)
