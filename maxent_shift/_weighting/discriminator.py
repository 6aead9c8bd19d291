"""The ratio from a classifier that tells source rows from target rows.

If both samples weigh the same, the odds that a row is from the source are the density ratio. The
default classifier is in `logistic.py`. A user's own may give any score, so this file calibrates it.
"""

from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from .._base.arrays import Floats, Ints
from .._base.blocks import row_blocks
from .._base.checks import require
from .._base.deadline import check_time
from .._base.declaration import describe, seeded_clone
from .._base.errors import DataError, SpecError, warn
from .._base.records import UserObject, record
from .._data.table import Table
from .._data.weights import unwrapped
from .._features.base import BaseFeature
from .._samples.encoder import array_mean_and_deviation
from .._samples.margins import Margins
from .._samples.numeric import stack_numeric
from .._samples.samples import Samples
from .._user_code.calling import call_user, one_value_a_row
from .._user_code.estimators import (
    EstimatorInput,
    contains,
    copies,
    is_estimator,
    resampled,
    runs_own_code,
)
from .._user_code.routing import fit_weighted, takes_weights
from .base import DEFAULT_CLIP, BaseWeighting, Clip, on_samples
from .entropy_balance import EntropyBalance, ExponentialTilt
from .logistic import BothSamples, LogisticRatio, bent_ratio, logistic_regression
from .pooled import (
    N_FOLDS,
    Counts,
    Pooled,
    as_compared,
    compared_columns,
    fit_row_features,
    side_by_side,
)
from .ratio import RatioModel, UnitRatio

_WHAT = "Discriminator's classifier"
_LEAST_PROBABILITY = 1e-4  # trees answer exactly 0 and 1


class Discriminator(BaseWeighting):
    """The odds that a row is from the source, with the two samples given equal weight.

    Args:
        classifier: Any scikit-learn classifier, which is then calibrated on held-out folds. None
            is logistic regression at C = 1 on standardised numbers and one-hot categories.
            It adds squares and products of those where its estimated held-out loss falls.
        features: What that logistic regression reads instead, such as `Linear() + Ranks()`.
        random_state: Seeds the folds, and a classifier that has no seed of its own.

    Examples:
        >>> weighting = ms.Discriminator(features=ms.Linear() + ms.Ranks())
    """

    def __init__(
        self,
        classifier: Any = None,
        *,
        features: BaseFeature | None = None,
        random_state: int = 0,
        temper: float = 1.0,
        clip: Clip = DEFAULT_CLIP,
    ) -> None:
        super().__init__(temper=temper, clip=clip)
        self.classifier = classifier
        self.features = features
        self.random_state = random_state

    @on_samples
    def estimate(self, samples: Samples) -> RatioModel:
        if self.features is None and self.classifier is None:
            return self._estimate(samples)
        if self.features is None:
            return _fit_calibrated(self, samples)
        if self.classifier is not None:
            raise SpecError("Discriminator takes a classifier or features, not both. Drop one.")
        features = fit_row_features(self.features, samples, "Discriminator")
        tables = [table for table, _ in as_compared(samples).parts]
        values = side_by_side([stack_numeric(*map(each.values, tables)) for each in features])
        if not values.width:
            return UnitRatio()
        theta = logistic_regression(
            *BothSamples.of(values, samples.weights, samples.target_weights).laid_out([values])
        )
        return ExponentialTilt(features, np.zeros(values.width), -theta[1:], float(theta[0]))

    def _estimate(self, samples: Samples) -> RatioModel:
        """The default ratio, which is fitted once for all who ask it of these samples."""

        def fit() -> LogisticRatio:
            encoder = samples.pooling(labelled=False).encoder(compared_columns(samples))
            return bent_ratio(encoder, samples)

        samples.required_target("Discriminator")
        return samples.once(LogisticRatio, fit)


def chosen_weighting(weighting: object, X_target: Any = None) -> BaseWeighting:
    """The scheme that was passed. None means this one, or raking if the target is `Margins`."""
    if weighting is None:
        return EntropyBalance() if isinstance(unwrapped(X_target, 1), Margins) else Discriminator()
    return require(weighting, BaseWeighting, "weighting", "a scheme, such as Discriminator()")


@record("calibrated_ratio")
class CalibratedRatio:
    classifier: UserObject
    rows: EstimatorInput
    slope: float
    offset: float

    def log_source_over_target(self, table: Table) -> Floats:
        return self.slope * _scores(self.classifier.value, self.rows, table) + self.offset


def _fit_calibrated(scheme: Discriminator, samples: Samples) -> RatioModel:
    """Fit a copy of the classifier, and turn its scores into log ratios on held-out folds."""
    classifier = scheme.classifier
    if not is_estimator(classifier) or not is_classifier(classifier):
        raise SpecError(
            "Discriminator: classifier must be a scikit-learn classifier such as "
            f"HistGradientBoostingClassifier(), or None; got {describe(classifier)}."
        )
    picks_columns = contains(classifier, ColumnTransformer)
    pooled = Pooled(samples, scheme, every_column=picks_columns)
    template = seeded_clone(classifier, scheme.random_state)
    # A forest draws columns by position, so it gets them in an order that their content decides.
    columns = pooled.columns if runs_own_code(classifier) else pooled.order
    encoder = None if picks_columns else samples.encoder(columns)
    if encoder is not None and not encoder.columns:
        return UnitRatio()
    rows = EstimatorInput.for_estimator(template, encoder, pooled.table)
    if not (folds := pooled.counts.folds(pooled.rng)):
        raise DataError(
            f"Discriminator cannot calibrate a classifier on {N_FOLDS} folds of so few distinct "
            "rows. Pass more source and target rows, or use Discriminator() without a classifier."
        )
    held_out = []
    for train, held, test in folds:
        model = _train(clone(template), rows, pooled.table, train)
        where, is_source, counts = _examples(test)
        held_out.append((_scores(model, rows, pooled.table.take(held[where])), is_source, counts))
    scores, is_source, counts = map(np.concatenate, zip(*held_out, strict=True))

    model = _train(template, rows, pooled.table, pooled.counts)
    where, seen_is_source, seen_counts = _examples(pooled.counts)
    seen_scores = _scores(model, rows, pooled.table)[where]
    seen = roc_auc_score(seen_is_source, seen_scores, sample_weight=seen_counts)
    unseen = roc_auc_score(is_source, scores, sample_weight=counts)
    gain = seen - max(unseen, 0.5)
    if gain > 0.15 or (gain > 0.02 and 1 - seen < (1 - unseen) / 2):
        warn(
            f"{_WHAT}, {type(classifier).__name__}, has memorised the rows: its AUC is {seen:.2f} "
            f"on those it was trained on and {unseen:.2f} on held-out rows. The source rows' "
            "weights will be too low. Regularise it, as with a larger min_samples_leaf."
        )
    line = _calibrate(scores, is_source, counts)
    return CalibratedRatio(UserObject("classifier", model), rows, *line)


def _examples(rows: Counts) -> tuple[Ints, Ints, Floats]:
    """Row, class (1 for the source) and count of every example."""
    counts = np.column_stack([rows.target, rows.source])
    where, is_source = np.nonzero(counts)
    return where, is_source, counts[where, is_source]


def _balanced(is_source: Ints, counts: Floats) -> Floats:
    """Weights that give both samples one total, so that the odds are the ratio of densities."""
    totals = np.bincount(is_source, counts, minlength=2)
    return counts * (totals.mean() / totals)[is_source]


def _train(model: Any, rows: EstimatorInput, table: Table, train: Counts) -> Any:
    check_time()
    where, is_source, counts = _examples(train)
    if takes_weights(model, everywhere=True):
        repeats = copies(model, counts)
        weights = np.repeat(_balanced(is_source, counts) / repeats, repeats)
        repeated = rows(table.take(np.repeat(where, repeats)))
        return fit_weighted(model, _WHAT, repeated, np.repeat(is_source, repeats), weights)
    # Repeats stand in for the weights. Calibration then removes the effect of the sample sizes.
    repeats = np.zeros(len(where), dtype=np.intp)
    for side in (is_source == 0, is_source == 1):
        repeats[side] = resampled(counts[side])
    repeated = rows(table.take(np.repeat(where, repeats)))
    call_user(model.fit, _WHAT, repeated, np.repeat(is_source, repeats))
    return model


def _scores(classifier: Any, rows: EstimatorInput, table: Table) -> Floats:
    """Higher for rows that look more like the source's."""
    parts = []
    for block in map(table.take, row_blocks(table.n_rows, len(table.names))):
        found = call_user(_best_output, _WHAT, classifier, rows(block))
        parts.append(one_value_a_row(found, block.n_rows, _WHAT))
    return np.concatenate(parts)


def _best_output(classifier: Any, rows: Any) -> Any:
    if hasattr(classifier, "decision_function"):
        return classifier.decision_function(rows)
    if hasattr(classifier, "predict_proba"):
        chance = classifier.predict_proba(rows)[:, 1]
        return logit(np.clip(chance, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    return classifier.predict(rows)


def _calibrate(scores: Floats, is_source: Ints, counts: Floats) -> tuple[float, float]:
    """Slope and offset of Platt's scaling, with both samples weighted alike."""
    weights = _balanced(is_source, counts)
    (centre,), (spread,) = array_mean_and_deviation(scores[:, None], weights)
    if not spread > 1e-12 * abs(centre):
        return 0.0, 0.0
    # A slight penalty keeps the slope finite where the samples do not overlap. Heavier weights
    # make it slight, since scikit-learn's versions name its strength differently.
    line = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    line.fit(((scores - centre) / spread)[:, None], is_source, sample_weight=100 * weights)
    slope = float(line.coef_[0, 0] / spread)
    if slope <= 0:  # worse than chance on new rows, so it has found no shift
        return 0.0, 0.0
    return slope, float(line.intercept_[0] - slope * centre)
