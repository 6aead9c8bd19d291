"""Log probabilities as a feature: a learned model's, or the prior's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._base.arrays import Floats
from .._base.records import record
from .._features.base import BuiltInFeature, FittedFeature
from .._outcomes.base import Outcome
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .training import LearnedModel

_LOWEST_PRIOR = -2000.0  # so that no usual slope brings back a class that the prior rules out
_LOWEST_LEARNED = -12.0  # so that no one model's certainty outvotes the others


class PredictedRows(Protocol):
    def offset(self, outcome: Outcome) -> Floats | None: ...

    def learned(self, model: LearnedModel, outcome: Outcome) -> Floats: ...


class LogProbaColumn(FittedFeature):
    """A feature whose value is a log probability.

    It asks the rows for the prior's margins. A solution can be the next one's prior, so if this
    record stored the prior too, each `update` would double the size of the model.
    """

    crossed, may_be_flat = False, True

    def logs(self, rows: PredictedRows, outcome: Outcome) -> Floats:
        raise NotImplementedError

    def on(self, rows: PredictedRows, outcome: Outcome) -> dict[tuple[int, ...], Numeric]:
        logs = enumerate(self.logs(rows, outcome))
        return {(k,): Numeric.plain(column[:, None]) for k, column in logs}


@record("learned_logits")
@dataclass(frozen=True, eq=False)
class LearnedColumn(LogProbaColumn):
    title: str
    model: LearnedModel

    def logs(self, rows: PredictedRows, outcome: Outcome) -> Floats:
        own = outcome.log_density(rows.learned(self.model, outcome), _LOWEST_LEARNED)
        return own - outcome.log_density(rows.offset(outcome), _LOWEST_LEARNED)

    def names(self, width: int) -> Sequence[str]:
        return (f"learned: {self.title}",)


@record("prior_logits")
@dataclass(frozen=True)
class PriorColumn(LogProbaColumn):
    lowest: float = -50.0  # as in files of formats 1 and 2

    def logs(self, rows: PredictedRows, outcome: Outcome) -> Floats:
        return outcome.log_density(rows.offset(outcome), self.lowest)

    def names(self, width: int) -> Sequence[str]:
        return ("the prior's logits",)


@record("prior_mean")
@dataclass(frozen=True)
class PriorMeanColumn(LogProbaColumn):
    """Its multiplier adds to a number's mean: a constant, or a share of that mean less `centre`."""

    centre: float | None

    def logs(self, rows: PredictedRows, outcome: Outcome) -> Floats:
        _, a, b = outcome.log_density(rows.offset(outcome), 0)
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
