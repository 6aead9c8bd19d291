"""Entropy balancing: the most even weights that give the source the target's feature means."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from .._base.arrays import Floats
from .._base.blocks import row_blocks
from .._base.checks import check_count, check_number
from .._base.declaration import describe
from .._base.errors import DataError, SpecError, listed, warn
from .._base.records import record
from .._data.calling import check_row_by_row
from .._data.samples import Samples
from .._data.statistics import array_mean_and_deviation
from .._data.table import Table
from .._features.base import BaseFeature, FittedFeature, fit_feature
from .._features.linear import Linear
from .base import DEFAULT_CLIP, Clip
from .builtin import BuiltInWeighting
from .newton import SmallProblem
from .pooled import MOST_CELLS, Counts, Pooled
from .ratio import UnitRatio

_TOWARDS_EXACT = 10.0 ** np.arange(0, -11, -2)
_PENALTIES = 10.0 ** np.arange(1, -3.1, -0.5)
_BALANCED = 1e-6  # in standard deviations
_TUNING_ROWS = 5_000
_MOST_FEATURES = 2_000


@record("exponential_tilt")
@dataclass(frozen=True, eq=False)
class ExponentialTilt:
    """The log importance weight is `(features - centre) @ coefficients - offset`."""

    features: tuple[FittedFeature, ...]
    centre: Floats
    coefficients: Floats
    offset: float

    def log_source_over_target(self, table: Table) -> Floats:
        parts = [
            (_values(self.features, table.take(rows)) - self.centre) @ self.coefficients
            for rows in row_blocks(table.n_rows, len(self.centre))
        ]
        return self.offset - np.concatenate(parts)


class EntropyBalance(BuiltInWeighting):
    """The weights of highest entropy under which the source has the target's feature means.

    After Hainmueller, "Entropy Balancing for Causal Effects". The log weight is linear in the
    features, and the weights average 1. Tempering and clipping come after, and undo the balance.

    Args:
        features: Features of the rows alone, such as `Moments(2)`. None means `Linear()`.
        penalty: A ridge penalty on the standardised features' coefficients, which loosens the
            balance. 0 demands exact balance. None balances exactly where that can be done, and
            otherwise warns and chooses a penalty on held-out rows.
        max_iter: The most Newton steps. `NotCertifiedError` is raised if they do not suffice.
        random_state: Seeds the folds.
    """

    def __init__(
        self,
        features: BaseFeature | None = None,
        *,
        penalty: float | None = None,
        max_iter: int = 200,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.features = features
        self.penalty = penalty
        self.max_iter = max_iter
        self.random_state = random_state

    def _estimate(self, samples: Samples) -> ExponentialTilt | UnitRatio:
        penalty = (
            0.0 if self.penalty is None else check_number(self, "penalty", self.penalty, least=0)
        )
        check_count(self, "max_iter", self.max_iter)
        pooled, features = Pooled(samples, self), self._fit_features(samples)
        values, counts = _checked_values(features, pooled), pooled.counts
        centre, spread = array_mean_and_deviation(values, counts.mixture)
        if not spread.any():
            return UnitRatio()
        spread[spread == 0] = np.inf  # a constant feature becomes 0
        values -= centre
        values /= spread
        dual = _Dual(values, counts)
        point = self._solve(dual, penalty) if penalty else self._balance(dual)
        if point is None:
            names = _names(features, samples.source)
            trouble = (
                "EntropyBalance: no weights give the source rows the target's means, above all "
                f"of {listed([names[i] for i in dual.hardest()])}."
            )
            if self.penalty is not None:
                raise DataError(f"{trouble} Use fewer features, or a penalty above 0.")
            penalty = self._best_penalty(values, counts, pooled.rng)
            warn(f"{trouble} It balances them loosely, with penalty={penalty:.3g}.")
            point = self._solve(dual, penalty)
        return ExponentialTilt(features, centre, point / spread, dual.log_normaliser())

    def _fit_features(self, samples: Samples) -> tuple[FittedFeature, ...]:
        features = Linear() if self.features is None else self.features
        if not isinstance(features, BaseFeature):
            raise SpecError(
                "EntropyBalance: features must be a feature such as Linear(['age']) or Moments(2), "
                f"not {describe(features)}. Wrap a function in Feature(fn)."
            )
        fitted = fit_feature(features, samples)
        if not all(feature.crossed for feature in fitted):
            raise SpecError(
                "EntropyBalance: the target rows have no labels, so Label and JointFeature cannot "
                "be balanced. Use features of the rows alone."
            )
        return fitted

    def _solve(self, dual: _Dual, penalty: float) -> Floats:
        # From a weak penalty's own starting point, Newton's first steps can be far too long.
        for stronger in _TOWARDS_EXACT[penalty < _TOWARDS_EXACT]:
            self._step(dual, stronger)
        return self._step(dual, penalty)

    def _step(self, dual: _Dual, penalty: float) -> Floats:
        dual.penalty = penalty
        dual.solve(self, "raise penalty")
        return dual.point

    def _balance(self, dual: _Dual) -> Floats | None:
        """The coefficients of exact balance, or None if there are none."""
        for penalty in _TOWARDS_EXACT:
            point = self._step(dual, penalty)
            if dual.is_out_of_reach():
                return None
        return point if penalty * np.abs(point).max() <= _BALANCED else None

    def _best_penalty(self, values: Floats, counts: Counts, rng: np.random.Generator) -> float:
        rows, counts = counts.thinned(_TUNING_ROWS, rng)
        values, losses = values[rows], np.zeros(len(_PENALTIES))
        for train, test in counts.folds(rng):
            dual = _Dual(values, train)
            for index, penalty in enumerate(_PENALTIES):
                point = self._step(dual, penalty)
                losses[index] += test.loss(dual.log_normaliser() - values @ point, counts)
        return float(_PENALTIES[np.argmin(losses.round(9))])


class _Dual(SmallProblem):
    """log E_source exp(point . (features - target means)), plus the penalty."""

    def __init__(self, values: Floats, counts: Counts) -> None:
        shares = counts.shares()
        self.goal = shares.target @ values
        self.gaps = values[shares.source > 0] - self.goal
        self.log_shares = np.log(shares.source[shares.source > 0])
        self.point, self.penalty = np.zeros(values.shape[1]), 0.0

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        logits = self.gaps @ point + self.log_shares
        value = logsumexp(logits) + self.penalty * point @ point / 2
        return value, softmax(logits) @ self.gaps + self.penalty * point

    def hessian(self) -> Floats:
        masses = softmax(self.gaps @ self.point + self.log_shares)
        rows = masses > 1e-100
        scaled = (self.gaps[rows] - masses @ self.gaps) * np.sqrt(masses[rows, None])
        return scaled.T @ scaled + self.penalty * np.eye(len(self.point))

    def log_normaliser(self) -> float:
        return float(logsumexp(self.gaps @ self.point + self.log_shares) + self.goal @ self.point)

    def is_out_of_reach(self) -> bool:
        """Whether `point` gives a plane with every source row on one side of the target's mean."""
        return bool((self.gaps @ self.point).max() < -_BALANCED * np.linalg.norm(self.point))

    def hardest(self) -> np.ndarray:
        """The features with the largest coefficients, which are the furthest from balance."""
        sizes = np.abs(self.point)
        return np.argsort(-sizes, kind="stable")[: min((sizes > sizes.max() / 3).sum(), 3)]


def _values(features: tuple[FittedFeature, ...], table: Table) -> Floats:
    return np.hstack([feature.values(table).dense() for feature in features])


def _names(features: tuple[FittedFeature, ...], table: Table) -> list[str]:
    first = table.take(slice(1))
    return [name for f in features for name in f.names(f.values(first).width)]


def _checked_values(features: tuple[FittedFeature, ...], pooled: Pooled) -> Floats:
    """The features of the distinct rows."""
    samples = pooled.samples
    width = len(_names(features, samples.source))
    if width > _MOST_FEATURES or width * pooled.table.n_rows > MOST_CELLS:
        raise DataError(
            f"EntropyBalance has a limit of {_MOST_FEATURES:,} features and {MOST_CELLS:,} cells; "
            f"got {pooled.table.n_rows:,} rows x {width:,}. Use fewer, or Discriminator()."
        )
    # A user's function must see the rows as they were passed, so the pooled table will not do.
    values = np.empty((pooled.table.n_rows, width))
    target = samples.required_target("EntropyBalance")
    for table, rows in ((target, pooled.target_rows), (samples.source, pooled.source_rows)):
        values[rows] = found = _values(features, table)
        if any(feature.from_user for feature in features):
            check_row_by_row(
                lambda t: _values(features, t), table, found, "EntropyBalance's feature"
            )
    return values
