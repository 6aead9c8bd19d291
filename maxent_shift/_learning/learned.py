"""`Learned`: a model's predictions as a feature or a prior.

The model is cross-fitted: each labelled row gets its prediction from a fit that did not see it.
Otherwise the model would look better on those rows than it is, and the constraint would trust it
too much. The feature's value is the model's log probability of y. The features by which `update`
moves a prior are log probabilities too, so they are here as well.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from sklearn.utils import get_tags

from .._base.arrays import Floats
from .._base.blocks import own_threads
from .._base.checks import check_count, check_flag
from .._base.declaration import describe
from .._base.errors import SpecError
from .._base.records import record
from .._features.base import BaseFeature, BuiltInFeature, FittedFeature, Joined
from .._outcomes.base import Outcome
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .._user_code.estimators import is_estimator
from .boosting import BoostedTrees, boost
from .noise import fallback_variance, with_noise
from .regressions import fit_estimator, fit_linear
from .training import LearnedModel, Training

_LOWEST_PRIOR = -2000.0  # so that no usual slope brings back a class that the prior rules out
_LOWEST_LEARNED = -12.0  # so that no one model's certainty outvotes the others


class Learned(BuiltInFeature):
    """A model's log probability of the label, less the prior's. It can also be a spec's prior.

    The model is fitted once for each fold of the source rows, without importance weights and
    without rare categories. Folds keep rows that belong together whole. A source
    row gets its value from the fit that did not see it, and any other row the mean of all fits. At
    a multiplier of 1, a constraint over `Target()` predicts what the model does. For a number,
    that is a normal distribution with the model's held-out mean squared error as its variance.

    Args:
        model: A feature, for logistic or linear regression on it with a tuned ridge;
            `BoostedTrees()`; or an unfitted scikit-learn regressor or classifier with
            `predict_proba`, which gets the columns as `Linear` encodes them unless it has a
            `ColumnTransformer`.
        folds: How many.
        random_state: Seeds the folds, and a model that has no seed of its own.
        uneven_noise: For a `Gaussian` outcome, let that variance follow the model's prediction and
            the columns, as far as the held-out errors show that it does.

    Examples:
        >>> constraint = ms.Match(ms.Learned(ms.Moments(2)), over=ms.Target())
    """

    _reads_label = True

    def __init__(
        self, model: Any, *, folds: int = 5, random_state: int = 0, uneven_noise: bool = False
    ) -> None:
        self.model = model
        self.folds = folds
        self.random_state = random_state
        self.uneven_noise = uneven_noise

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [LearnedColumn(describe(self.model), cross_fit(self, samples).model)]


@dataclass(frozen=True, eq=False)
class CrossFit:
    declared: Any  # kept alive, since the cache of fits is keyed by its id()
    training: Training
    model: LearnedModel
    on_source: Floats  # natural parameters, out of fold

    @cached_property
    def on_target(self) -> Floats:
        """Natural parameters on `training.target`."""
        return self.model.eta(self.training.target[0], self.training.outcome)


def fallback_of(fits: Sequence[CrossFit]) -> Floats:
    """What the models predict on average, as the means of the outcome's statistics.

    The average is over the target rows, or without any over the source's, out of fold.
    """
    training = fits[0].training
    outcome, samples = training.outcome, training.samples
    eta, weights = [fit.on_source for fit in fits], samples.weights
    if samples.target is not None:
        eta, weights = [fit.on_target for fit in fits], training.target[1]
    each = np.array([outcome.means(one) for one in eta])
    means = outcome.tamed(each, training.labels, training.weights).mean(axis=0) @ weights
    means /= weights.sum()
    if outcome.has_noise:
        means[2] = means[1] ** 2 + fallback_variance([fit.model for fit in fits])
    return means


@own_threads()
def cross_fit(learned: Learned, samples: Samples, advance: Callable[[], object] = bool) -> CrossFit:
    """Each model is fitted to the samples once, whoever asks. `advance` is told of progress."""
    if samples.labels is None or samples.labels.codes is None:
        raise SpecError("Learned needs labelled rows. Put it in a Match, and pass X and y.")
    model, n_folds = learned.model, check_count(learned, "folds", learned.folds, least=2)
    seed = check_count(learned, "random_state", learned.random_state, least=0)
    uneven, outcome = (
        check_flag(learned, "uneven_noise", learned.uneven_noise),
        samples.labels.outcome,
    )
    if uneven and not outcome.has_noise:
        raise SpecError(
            f"Learned: uneven_noise is for a Gaussian outcome, but this spec is for "
            f"{outcome.kind}, and so has no noise to learn. Leave it out."
        )

    def fit() -> CrossFit:
        training = samples.once(
            ("folds", n_folds, seed), lambda: Training.of(samples, n_folds, seed)
        )
        if len(training.held_out) < 2:
            raise SpecError("Learned needs two labelled rows or more, to hold some out.")
        fitted, out_of_fold = _fit_model(model, training, advance)
        if outcome.has_noise:
            fitted, out_of_fold = with_noise(fitted, out_of_fold, training, uneven)
        samples.held_out[fitted] = training.on_source(fitted, out_of_fold)
        return CrossFit(model, training, fitted, samples.held_out[fitted])

    settings = repr(model.get_params()) if hasattr(model, "get_params") else ""
    return samples.once((id(model), settings, n_folds, seed, uneven), fit)


def _fit_model(
    model: Any, training: Training, advance: Callable[[], object]
) -> tuple[LearnedModel, Floats]:
    if isinstance(model, BaseFeature):
        return fit_linear(model, training)
    if isinstance(model, BoostedTrees):
        return boost(model, training, advance)
    kind, method = training.outcome.estimator_type, training.outcome.method
    if is_estimator(model) and get_tags(model).estimator_type == kind and hasattr(model, method):
        return fit_estimator(model, training)
    hint = " (CalibratedClassifierCV gives any classifier one)" * (method == "predict_proba")
    raise SpecError(
        f"For {training.outcome.kind}, Learned takes a feature, BoostedTrees(), or a "
        f"scikit-learn {kind} with {method}{hint}, not {describe(model)}."
    )


def learned_in(*features: BaseFeature) -> Iterator[Learned]:
    for feature in features:
        if isinstance(feature, Joined):
            yield from learned_in(feature.left, feature.right)
        elif isinstance(feature, Learned):
            yield feature


class PredictedRows(Protocol):
    def prior_logs(self, outcome: Outcome, lowest: float) -> Floats: ...

    def learned(self, model: LearnedModel, outcome: Outcome) -> Floats: ...


class LogProbaColumn(FittedFeature):
    """A feature whose value is a log probability.

    It asks the rows for the prior's natural parameters. A solution can be the next one's prior, so
    if this record stored the prior too, each `update` would double the size of the model.
    """

    crossed, may_be_flat = False, True

    def logs(self, rows: PredictedRows, outcome: Outcome) -> Floats:
        raise NotImplementedError

    def on(self, rows: PredictedRows, outcome: Outcome) -> dict[tuple[int, ...], Numeric]:
        logs = enumerate(self.logs(rows, outcome))
        return {(k,): Numeric.plain(column[:, None]) for k, column in logs}


@record("learned_logits")
class LearnedColumn(LogProbaColumn):
    title: str
    model: LearnedModel

    def logs(self, rows: PredictedRows, outcome: Outcome) -> Floats:
        own = outcome.log_density(rows.learned(self.model, outcome), _LOWEST_LEARNED)
        return own - rows.prior_logs(outcome, _LOWEST_LEARNED)

    def names(self, width: int) -> Sequence[str]:
        return (f"learned: {self.title}",)


@record("prior_logits", eq=True)
class PriorColumn(LogProbaColumn):
    lowest: float = -50.0  # as in files of formats 1 and 2

    def logs(self, rows: PredictedRows, outcome: Outcome) -> Floats:
        return rows.prior_logs(outcome, self.lowest)

    def names(self, width: int) -> Sequence[str]:
        return ("the prior's logits",)


@record("prior_mean", eq=True)
class PriorMeanColumn(LogProbaColumn):
    """Its multiplier adds to a number's mean: a constant, or a share of that mean less `centre`."""

    centre: float | None

    def logs(self, rows: PredictedRows, outcome: Outcome) -> Floats:
        _, a, b = rows.prior_logs(outcome, 0)
        return np.outer([0, 1, 0], -2 * b if self.centre is None else a + 2 * b * self.centre)

    def names(self, width: int) -> Sequence[str]:
        return ("a shift of the mean" if self.centre is None else "a stretch of the mean",)


class PriorMean(BuiltInFeature):
    """Moves every row's mean alike, where an intercept moves each by its variance."""

    _reads_label = True

    def __init__(self, centre: float | None = None) -> None:
        self.centre = centre

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [PriorMeanColumn(self.centre)]


class PriorLogits(BuiltInFeature):
    """Its multiplier sharpens or flattens the prior."""

    _reads_label = True

    def _fit_parts(self, samples: Samples) -> list[FittedFeature]:
        return [PriorColumn(_LOWEST_PRIOR)]
