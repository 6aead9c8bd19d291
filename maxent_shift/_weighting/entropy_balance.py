"""Entropy balancing: the most even weights that give the source the target's feature means."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.optimize import root
from scipy.special import logsumexp, softmax

from .._base.arrays import Bools, Floats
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
from .base import DEFAULT_CLIP, BuiltInWeighting, Clip
from .collinear import separating_basis
from .gaps import compared_columns, emptied, observed_values
from .newton import SmallProblem
from .pooled import MOST_CELLS, Counts, Pooled
from .ratio import UnitRatio

_TOWARDS_EXACT = 10.0 ** np.arange(0, -11, -2)
_PENALTIES = 10.0 ** np.arange(1, -3.1, -0.5)
_BALANCED = 1e-6  # in standard deviations
_VISIBLE = 1e-3  # as a share of a typical row's distance from the target's mean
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
    features, and the weights average 1. Means are those of the observed cells. Tempering and
    clipping come after, and a warning says if they undo an exact balance.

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
        given = 0.0 if self.penalty is None else self.penalty
        penalty = check_number(self, "penalty", given, least=0)
        check_count(self, "max_iter", self.max_iter)
        pooled, features = Pooled(samples, self, every_column=True), self._fit_features(samples)
        first = samples.source.take(slice(1))
        names = [name for f in features for name in f.names(f.values(first).width)]
        values, counts = _checked_values(features, len(names), pooled), pooled.counts
        observed = None
        centre, spread = array_mean_and_deviation(values, counts.mixture)
        if pooled.table.missing_cells():
            observed = observed_values(partial(_values, features), pooled.table, values)
            spread *= (counts.source @ observed > 0) & (counts.target @ observed > 0)
        if not spread.any():
            return UnitRatio()
        spread[spread == 0] = np.inf  # a constant feature becomes 0
        values -= centre
        values /= spread
        offsets = np.hypot(centre / spread, _raw_offsets(features, names))
        basis = None if penalty else separating_basis(values, observed, offsets)
        dual = _Dual(self, values if basis is None else values @ basis, observed, counts)
        if not penalty and not dual.balance():
            # The features with the largest coefficients are the furthest from balance.
            sizes = np.abs(dual.point)
            hardest = np.argsort(-sizes, kind="stable")[: min((sizes > sizes.max() / 3).sum(), 3)]
            trouble = (
                "EntropyBalance: no weights give the source rows the target's means, above all "
                f"of {listed([names[i] for i in hardest])}."
            )
            if basis is not None:
                trouble += " Some features are nearly collinear, and their differences count too."
                dual, basis = _Dual(self, values, observed, counts), None
            if self.penalty is not None:
                raise DataError(f"{trouble} Use fewer features, or a penalty above 0.")
            penalty = self._best_penalty(values, observed, pooled)
            warn(f"{trouble} It balances them loosely, with penalty={penalty:.3g}.")
        if penalty:
            # From a weak penalty's own starting point, Newton's first steps can be far too long.
            for each in (*_TOWARDS_EXACT[penalty < _TOWARDS_EXACT], penalty):
                dual.move_to(each)
            dual.allow_for_filling()
        else:
            self._warn_if_undone(dual, names)
        point = dual.point if basis is None else basis @ dual.point
        return ExponentialTilt(features, centre, point / spread, dual.log_normaliser())

    def _fit_features(self, samples: Samples) -> tuple[FittedFeature, ...]:
        features = Linear() if self.features is None else self.features
        if not isinstance(features, BaseFeature):
            raise SpecError(
                "EntropyBalance: features must be a feature such as Linear(['age']) or Moments(2), "
                f"not {describe(features)}. Wrap a function in Feature(fn)."
            )
        if empty := set(samples.source.names) - set(compared_columns(samples)):
            target = emptied(samples.required_target("EntropyBalance"), empty)
            samples = replace(samples, source=emptied(samples.source, empty), target=target)
        fitted = fit_feature(features, samples)
        if not all(feature.crossed for feature in fitted):
            raise SpecError(
                "EntropyBalance: the target rows have no labels, so Label and JointFeature cannot "
                "be balanced. Use features of the rows alone."
            )
        return fitted

    def _warn_if_undone(self, dual: "_Dual", names: list[str]) -> None:
        exact = dual.log_weights()
        used = -self._unfitted_ratio().bounded(-exact)
        if (used != exact).any() and (off := dual.imbalance(used)).max() > _VISIBLE:
            cause = "clipping" if self.temper == 1 else "tempering"
            remedy = "widen clip" if self.temper == 1 else "set temper=1"
            warn(
                f"{self!r}: {cause} undoes the exact balance, above all of "
                f"{names[off.argmax()]!r}. Check it for extreme values, or {remedy}."
            )

    def _best_penalty(self, values: Floats, observed: Bools | None, pooled: Pooled) -> float:
        rows, counts = pooled.thinned(_TUNING_ROWS)
        values, losses = values[rows], np.zeros(len(_PENALTIES))
        for train, held, test in counts.folds(pooled.rng):
            dual = _Dual(self, values, None if observed is None else observed[rows], train)
            for index, penalty in enumerate(_PENALTIES):
                dual.move_to(penalty)
                log_ratio = dual.log_normaliser() - values[held] @ dual.point
                losses[index] += test.loss(log_ratio, counts)
        return float(_PENALTIES[np.argmin(losses.round(9))])


class _Dual(SmallProblem):
    """log E_source exp(point . (features - target means)), plus the penalty.

    A value that is not `observed` counts as no gap, so the minimum balances the observed ones.
    """

    def __init__(self, scheme: Any, values: Floats, observed: Bools | None, counts: Counts) -> None:
        (shares, self.target_shares), self.ours = counts.shares(), counts.source > 0
        self.scheme, self.values, self.log_shares = scheme, values, np.log(shares[self.ours])
        self.observed = np.broadcast_to(True if observed is None else observed, values.shape)
        self.goal = self.target_shares @ values
        if observed is not None:
            self.goal = _observed_mean(self.target_shares, values * observed, observed)
        self.filled = values[self.ours] - self.goal
        self.gaps = self.filled if observed is None else self.filled * observed[self.ours]
        self.point = np.zeros(values.shape[1])

    def move_to(self, penalty: float | Floats) -> None:
        self.penalty = penalty
        self.solve(self.scheme, "raise penalty")

    def balance(self) -> bool:
        """Move to exact balance, and say whether there is one."""
        for penalty in _TOWARDS_EXACT:
            self.move_to(penalty)
            if (self.gaps @ self.point).max() < -_BALANCED * np.linalg.norm(self.point):
                return False  # a plane has every source row on one side of the target's mean
        if penalty * np.abs(self.point).max() > _BALANCED:
            return False
        self.allow_for_filling()
        if self.imbalance(self.log_weights()).max() > _VISIBLE:
            # One wild cell can inflate a deviation until even the least penalty is strong.
            self.move_to(penalty * self.units**2)
            self.allow_for_filling()
        return bool(self.imbalance(self.log_weights()).max() <= _VISIBLE)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        logits = self.gaps @ point + self.log_shares
        masses = softmax(logits)
        value = logits.max() - np.log(masses.max()) + self.penalty * point @ point / 2
        return value, masses @ self.gaps + self.penalty * point

    def hessian(self) -> Floats:
        masses = softmax(self.gaps @ self.point + self.log_shares)
        rows = masses > 1e-100
        scaled = (self.gaps[rows] - masses @ self.gaps) * np.sqrt(masses[rows, None])
        return scaled.T @ scaled + self.penalty * np.eye(len(self.point))

    def allow_for_filling(self) -> None:
        """The ratio is a function of the filled rows. Make its weights meet the same conditions."""

        def conditions(point: Floats) -> tuple[Floats, Floats]:
            masses = softmax(self.filled @ point + self.log_shares)
            slopes = (self.gaps.T * masses) @ (self.filled - masses @ self.filled)
            ridge = self.penalty * np.eye(len(point))
            return masses @ self.gaps + ridge @ point, slopes + ridge

        if not self.observed[self.ours].all():
            self.point = root(conditions, self.point, jac=True, method="lm").x

    def log_normaliser(self) -> float:
        return float(logsumexp(self.filled @ self.point + self.log_shares) + self.goal @ self.point)

    def log_weights(self) -> Floats:
        return self.filled @ self.point + self.goal @ self.point - self.log_normaliser()

    @cached_property
    def units(self) -> Floats:
        """A typical weighted row's distance from each mean, which no wild cell can inflate."""
        theirs = self.target_shares @ (np.abs(self.values - self.goal) * self.observed)
        ours = softmax(self.gaps @ self.point + self.log_shares) @ np.abs(self.gaps)
        return np.where(theirs > 1e-12, np.maximum(theirs, ours), 1.0)

    def imbalance(self, log_weights: Floats) -> Floats:
        masses = softmax(log_weights + self.log_shares)
        return np.abs(_observed_mean(masses, self.gaps, self.observed[self.ours])) / self.units


def _observed_mean(shares: Floats, values: Floats, observed: Bools) -> Floats:
    return shares @ values / np.maximum(shares @ observed, 1e-300)


def _values(features: tuple[FittedFeature, ...], table: Table) -> Floats:
    return np.hstack([feature.values(table).dense() for feature in features])


def _raw_offsets(features: tuple[FittedFeature, ...], names: list[str]) -> list[float]:
    """The means that encoding took off, in deviations. A derived feature gets the largest."""
    found: dict[str, float] = {}
    for encoder in filter(None, (getattr(feature, "encoder", None) for feature in features)):
        offsets = np.abs(encoder.centre / encoder.spread)[encoder.origin]
        found.update(zip(encoder.names, offsets, strict=True))
    largest = max(found.values(), default=0.0)
    return [found.get(name, largest) for name in names]


def _checked_values(features: tuple[FittedFeature, ...], width: int, pooled: Pooled) -> Floats:
    """The features of the distinct rows."""
    if width > _MOST_FEATURES or width * pooled.table.n_rows > MOST_CELLS:
        raise DataError(
            f"EntropyBalance has a limit of {_MOST_FEATURES:,} features and {MOST_CELLS:,} cells; "
            f"got {pooled.table.n_rows:,} rows x {width:,}. Use fewer, or Discriminator()."
        )
    # A user's function must see the rows as they were passed, so the pooled table will not do.
    values, evaluate = np.empty((pooled.table.n_rows, width)), partial(_values, features)
    source, target = pooled.samples.source, pooled.samples.required_target("EntropyBalance")
    for table, rows in ((target, pooled.target_rows), (source, pooled.source_rows)):
        values[rows] = found = evaluate(table)
        if any(feature.from_user for feature in features):
            check_row_by_row(evaluate, table, found, "EntropyBalance's feature")
    return values
