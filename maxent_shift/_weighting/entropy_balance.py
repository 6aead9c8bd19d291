"""Entropy balancing: the most even weights that give the source the target's means.

The means are those of features on the target rows, or published `Margins`, in which case it is
known as raking. Either way the problem is posed as a `Tilt`.
"""

from dataclasses import replace

import numpy as np

from .._base.arrays import Bools, Floats, Name
from .._base.blocks import row_blocks
from .._base.checks import check_count, check_number
from .._base.errors import DataError, SpecError, listed, warn
from .._base.records import record
from .._data.column import is_gap
from .._data.table import Table
from .._features.base import BaseFeature, FittedFeature
from .._features.linear import Linear, blanks_of
from .._samples.distinct import distinct_rows
from .._samples.encoder import array_mean_and_deviation, often_blank
from .._samples.margins import Margin, Margins, margin_columns, margin_gaps, read_margins
from .._samples.samples import Samples
from .base import DEFAULT_CLIP, BaseWeighting, Clip, on_samples
from .pooled import (
    MOST_DENSE_CELLS,
    Counts,
    Features,
    Pooled,
    as_compared,
    dense_values,
    emptied,
    fit_row_features,
    side_by_side,
)
from .ratio import Ratio, RatioModel, UnitRatio
from .tilt import NO_LIMITS, OPEN, VISIBLE, Ends, Tilt, separating_basis

_PENALTIES = 10.0 ** np.arange(1, -3.1, -0.5)
_TUNING_ROWS = 5_000
_MOST_FEATURES = 2_000


@record("exponential_tilt")
class ExponentialTilt:
    """The log weight is `(features - centre) @ coefficients - offset`, within `limits`."""

    features: tuple[FittedFeature, ...]
    centre: Floats
    coefficients: Floats
    offset: float
    limits: Ends = NO_LIMITS

    def log_source_over_target(self, table: Table) -> Floats:
        parts = []
        # Blocks go by the table's width, since the indicators of many levels are sparse.
        width = min(len(self.centre), max(len(table.names), 100))
        for rows in map(table.take, row_blocks(table.n_rows, width)):
            values = side_by_side([feature.values(rows) for feature in self.features])
            if values.is_sparse:
                parts.append(values.times(self.coefficients) - self.centre @ self.coefficients)
            else:  # centred first, since nearly collinear features have huge coefficients
                parts.append((values.stored - self.centre) @ self.coefficients)
        return -np.clip(np.concatenate(parts) - self.offset, *self.limits)


@record("raked_ratio")
class RakedRatio:
    """The log importance weight is `gaps @ coefficients - offset`, within `limits`.

    A blank cell has no gap, and adds its margin's term of `at_blank`.
    """

    margins: tuple[Margin, ...]
    coefficients: Floats
    offset: float
    at_blank: Floats | float = 0.0
    limits: Ends = NO_LIMITS

    def log_source_over_target(self, table: Table) -> Floats:
        parts = []
        for rows in row_blocks(table.n_rows, len(self.coefficients)):
            gaps, blanks = _gaps_and_blanks(self.margins, table.take(rows))
            parts.append(gaps @ self.coefficients + (blanks * self.at_blank).sum(axis=1))
        return -np.clip(np.concatenate(parts) - self.offset, *self.limits)


class EntropyBalance(BaseWeighting):
    """The weights of highest entropy under which the source has the target's feature means.

    After Hainmueller, "Entropy Balancing for Causal Effects". The log weight is linear in the
    features, and the weights average 1. A column's means are those of its observed cells. Its share
    of blanks is balanced too, if the source has three or more (under a lower bound, if each sample
    has). Tempering and clipping come after, and a warning says if they undo an exact balance. Given
    `Margins` as `X_target`, it is raking, and margins that no weights can reach are a `DataError`.

    Args:
        features: Features of the rows alone, such as `Moments(2)`. None means `Linear()`.
        bounds: `(lower, upper)` for each importance weight, also on new rows; None leaves an end
            open. They are part of the program, so the balance stays exact, and they take the place
            of the default `clip`. If they are too tight, a `DataError` names some that would do.
        penalty: A ridge penalty on the standardised features' coefficients, which loosens the
            balance. 0 demands exact balance. None balances exactly where that can be done, and
            otherwise warns and chooses a penalty on held-out rows.
        max_iter: The most Newton steps. `NotCertifiedError` is raised if they do not suffice.
        random_state: Seeds the folds.

    Examples:
        >>> weighting = ms.EntropyBalance(ms.Moments(2))  # equal means and variances
    """

    _rakes = True

    def __init__(
        self,
        features: BaseFeature | None = None,
        *,
        bounds: tuple[float | None, float | None] | None = None,
        penalty: float | None = None,
        max_iter: int = 200,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.features = features
        self.bounds = bounds
        self.penalty = penalty
        self.max_iter = max_iter
        self.random_state = random_state

    def _unfitted_ratio(self) -> Ratio:
        ratio = super()._unfitted_ratio()
        if self.bounds is None:
            return ratio
        if ratio.temper > 1:
            raise SpecError("EntropyBalance: a temper above 1 would break the bounds. Lower it.")
        is_default = tuple(self.clip or ()) == DEFAULT_CLIP  # which could only undo the balance
        return replace(ratio, log_lower=None, log_upper=None) if is_default else ratio

    @on_samples
    def estimate(self, samples: Samples) -> RatioModel:
        given = 0.0 if self.penalty is None else self.penalty
        penalty = check_number(self, "penalty", given, least=0)
        check_count(self, "max_iter", self.max_iter)
        bounds = _read_bounds(self.bounds)
        if samples.margins is not None:
            if self.features is not None:
                raise SpecError("EntropyBalance: the Margins say what to balance. Drop features.")
            raked, dual = _rake(self, samples.margins, samples, penalty, bounds)
            if not penalty:
                names = [name for margin in raked.margins for name in margin.names]
                self._warn_if_undone(dual, names + [f"{m.column}=(blank)" for m in raked.margins])
            return raked
        pooled, declared = Pooled(samples, self, every_column=True), self.features
        features = fit_row_features(
            Linear() if declared is None else declared, samples, pooled.asker
        )
        first = samples.source.take(slice(1))
        names = [name for f in features for name in f.names(f.values(first).width)]
        _check_size(pooled.table.n_rows, len(names))
        values, counts = np.empty((pooled.table.n_rows, len(names))), pooled.counts
        # A user's function must see the rows as they were passed, so the pooled table will not do.
        places = pooled.source_rows, pooled.target_rows
        for rows, (table, _) in zip(places, as_compared(samples).parts, strict=True):
            values[rows] = dense_values(features, table)
        moves = _fill_rare_blanks(features, values, pooled, bounds)
        centre, spread = array_mean_and_deviation(values, counts.mixture)
        if not spread.any():
            return UnitRatio()
        spread[spread == 0] = np.inf  # a constant feature becomes 0
        values -= centre
        values /= spread
        offsets = np.hypot(centre / spread, _raw_offsets(features, names))
        basis = None if penalty else separating_basis(values, offsets)
        dual = Tilt(self, values if basis is None else values @ basis, counts, bounds)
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
                dual, basis = Tilt(self, values, counts, bounds), None
            if self.penalty is not None:
                raise DataError(f"{trouble} Use fewer features, or a penalty above 0.")
            penalty = self._best_penalty(values, pooled, bounds)
            warn(f"{trouble} It balances them loosely, with penalty={penalty:.3g}.")
        if penalty:
            dual.loosen(penalty)
        else:
            self._warn_if_undone(dual, names)
        slopes = (dual.point if basis is None else basis @ dual.point) / spread
        # A prediction fills blanks otherwise than this fit did. An indicator cancels that.
        return ExponentialTilt(
            (*features, *blanks_of(tuple(moves))),
            np.append(centre, np.zeros(len(moves))),
            np.append(slopes, [move @ slopes for move in moves.values()]),
            dual.log_normaliser(),
            dual.limits,
        )

    def _warn_if_undone(self, dual: Tilt, names: list[str]) -> None:
        """Tempering and clipping come after the balance, and can spoil it."""
        exact = dual.log_weights()
        used = -self._unfitted_ratio().bounded(-exact)
        if (used != exact).any() and (off := dual.imbalance(used)).max() > VISIBLE:
            cause = "clipping" if self.temper == 1 else "tempering"
            remedy = "widen clip" if self.temper == 1 else "set temper=1"
            warn(
                f"{self!r}: {cause} undoes the exact balance, above all of "
                f"{names[off.argmax()]!r}. Check it for extreme values, or {remedy}."
            )

    def _best_penalty(self, values: Floats, pooled: Pooled, bounds: Ends | None) -> float:
        rows, counts = pooled.thinned(_TUNING_ROWS)
        values, losses = values[rows], np.zeros(len(_PENALTIES))
        for train, held, test in counts.folds(pooled.rng):
            dual = Tilt(self, values, train, bounds)
            for index, penalty in enumerate(_PENALTIES):
                dual.move_to(penalty)
                log_weights = values[held] @ dual.point - dual.log_normaliser()
                losses[index] += test.loss(-log_weights.clip(*dual.limits), counts)
        return float(_PENALTIES[np.argmin(losses.round(9))])


def _fill_rare_blanks(
    features: Features, values: Floats, pooled: Pooled, bounds: Ends | None
) -> dict[Name, Floats]:
    """Where the source has too few blanks to match their share, let them count for nothing.

    In `values`, such a column's own features take the target's observed means wherever it is blank.
    Gives, for each of those columns, how much that adds to every feature.
    """
    table, moves = pooled.table, {}
    ours, theirs = (often_blank([part]) for part in pooled.samples.parts)
    # Under a lower bound, the source's blank rows cannot lose all their weight either.
    rare = table.missing_cells().keys() - (ours & theirs if bounds and bounds[0] else ours)
    if not rare:
        return {}
    # These rows hold each feature's extremes. A feature is a column's own if it turns constant
    # on them once that column is blank.
    ends = table.take(np.unique([values.argmin(axis=0), values.argmax(axis=0)]))
    for name in filter(rare.__contains__, table.names):
        filled = dense_values(features, emptied(ends, [name]))
        is_own = (np.ptp(filled, axis=0) == 0) & (np.ptp(values, axis=0) > 0)
        is_blank = is_gap(table.column(name))
        if is_own.any() and (observed := pooled.counts.target * ~is_blank).any():
            means = observed @ values / observed.sum()
            values[np.ix_(is_blank, is_own)] = means[is_own]
            moves[name] = (means - filled[0]) * is_own
    return moves


def _raw_offsets(features: Features, names: list[str]) -> list[float]:
    """How far each feature's raw mean is from 0, in deviations, which sets its rounding error.

    A feature that is derived from the columns gets the largest of theirs.
    """
    found: dict[str, float] = {}
    for encoder in filter(None, (getattr(feature, "encoder", None) for feature in features)):
        offsets = np.abs(encoder.centre / encoder.spread)[encoder.origin]
        found.update(zip(encoder.names, offsets, strict=True))
    largest = max(found.values(), default=0.0)
    return [found.get(name, largest) for name in names]


def _gaps_and_blanks(margins: tuple[Margin, ...], table: Table) -> tuple[Floats, Bools]:
    gaps = margin_gaps(margins, table)
    blanks = np.isnan(gaps[:, np.cumsum([len(margin.names) for margin in margins]) - 1])
    return np.nan_to_num(gaps, copy=False), blanks


def _rake(
    scheme: EntropyBalance, stated: Margins, samples: Samples, penalty: float, bounds: Ends | None
) -> tuple[RakedRatio, Tilt]:
    """The ratio, and the solved problem behind it."""
    first, ranks = distinct_rows(samples.source, margin_columns(stated, samples.source))
    rows, counts = samples.source.take(first), np.bincount(ranks, samples.weights)
    margins = read_margins(stated, rows)
    _check_size(rows.n_rows, sum(len(margin.names) for margin in margins))

    def posed(some: tuple[Margin, ...], bounds: Ends | None = None) -> tuple[Tilt, Floats]:
        gaps, blanks = _gaps_and_blanks(some, rows)
        # The target is one more row, which has no gap and is blank as often as the source.
        goal = np.append(np.zeros(gaps.shape[1]), counts @ blanks / counts.sum())
        values = np.block([[gaps, blanks], [goal]])
        both = Counts(np.append(counts, 0), np.append(0 * counts, 1))
        spread = array_mean_and_deviation(values, both.source)[1]
        spread[spread == 0] = np.inf
        return Tilt(scheme, values / spread, both, bounds), spread

    tilt, spread = posed(margins, bounds)
    if penalty:
        tilt.loosen(penalty)
    elif not tilt.balance():
        for margin in margins:  # drop each one that the conflict does not need
            others = tuple(each for each in margins if each is not margin)
            margins = others if others and not posed(others)[0].balance() else margins
        gapped = _gaps_and_blanks(margins, rows)[1].any()
        hint = " Blank rows keep their share of the weight, so filling them may help." * int(gapped)
        raise DataError(
            f"No weights can reach the margins of {listed([m.column for m in margins])} together: "
            "the source rows lack the combinations that they call for. Merge rare values, drop "
            f"one of those margins, or rake loosely with EntropyBalance(penalty=0.01).{hint}"
        )
    coefficients, at_blank = np.split(tilt.point / spread, [-len(margins)])
    return RakedRatio(margins, coefficients, tilt.log_normaliser(), at_blank, tilt.limits), tilt


def _check_size(n_rows: int, width: int) -> None:
    if width > _MOST_FEATURES or width * n_rows > MOST_DENSE_CELLS:
        raise DataError(
            f"EntropyBalance has a limit of {_MOST_FEATURES:,} features and {MOST_DENSE_CELLS:,} "
            f"cells; got {n_rows:,} rows x {width:,}. Use fewer, or Discriminator()."
        )


def _read_bounds(bounds: object) -> Ends | None:
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise SpecError(f"EntropyBalance: bounds must be (lower, upper) or None, not {bounds!r}.")
    lower, upper = (
        far
        if end is None or (isinstance(end, float) and end == far)
        else check_number("EntropyBalance", "each end of bounds", end, least=0)
        for end, far in zip(bounds, OPEN, strict=True)
    )
    if not lower < 1 < upper:
        raise SpecError(
            f"EntropyBalance: bounds={bounds!r} must have its lower end below 1 and its upper end "
            "above 1, since importance weights average 1. For example, bounds=(0.3, 3)."
        )
    return lower, upper
