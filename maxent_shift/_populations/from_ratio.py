"""Populations that are a function of the ratio between source and target alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._base.records import record
from .._data.samples import Samples
from .._data.table import Table
from .._weighting.base import BaseWeighting
from .._weighting.ratio import Ratio
from .base import BasePopulation, FittedPopulation


class _FromRatio(BasePopulation):
    def log_over_target(self, X: Any, log_source_over_target: Floats) -> Floats:
        return self._record().log_over_target(X, lambda: np.asarray(log_source_over_target))

    def _fit(self, samples: Samples, ratio: Ratio, estimator: BaseWeighting) -> FittedPopulation:
        return self._record()

    def _record(self) -> FittedPopulation:
        raise NotImplementedError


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


class Source(_FromRatio):
    """The statistics hold for the source only: the robust bias-aware classifier."""

    def _record(self) -> FittedPopulation:
        return RatioPower(1.0)


class Target(_FromRatio):
    """The statistics generalize to the target: importance-weighted logistic regression."""

    def _record(self) -> FittedPopulation:
        return RatioPower(0.0)


class Between(_FromRatio):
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


class Overlap(_FromRatio):
    """Trust the source only where both populations live: rows count `min(1 / r, cap)`."""

    def __init__(self, cap: float = 1) -> None:
        self.cap = cap

    def _record(self) -> FittedPopulation:
        return CappedRatio(math.log(check_number(self, "cap", self.cap, least=0, exclusive=True)))
