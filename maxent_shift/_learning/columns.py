"""Log probabilities as a feature: a learned model's, or the prior's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._base.arrays import Floats
from .._base.records import record
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._features.base import FittedFeature
from .._features.built_in import LabelledFeature
from .._outcomes.classes import Classes
from .training import LearnedModel

_LOWEST_PRIOR = -50.0  # so that a slope cannot bring back a class that the prior rules out
_LOWEST_LEARNED = -12.0  # so that no one model's certainty outvotes the others


class PredictedRows(Protocol):
    def offset(self, outcome: Classes) -> Floats | None: ...

    def learned(self, model: LearnedModel, outcome: Classes) -> Floats: ...


class LogProbaColumn(FittedFeature):
    """It reads the prior from the rows. If it held one, a chain would double at every link."""

    crossed = False

    def logs(self, rows: PredictedRows, outcome: Classes) -> Floats:
        raise NotImplementedError

    def on(self, rows: PredictedRows, outcome: Classes) -> dict[tuple[int, ...], Numeric]:
        logs = self.logs(rows, outcome)
        centred = logs - logs.mean(axis=0)
        return {(k,): Numeric.plain(column[:, None]) for k, column in enumerate(centred)}


def _floored(margins: Floats | None, outcome: Classes, lowest: float) -> Floats:
    return np.zeros(1) if margins is None else np.maximum(outcome.log_proba(margins), lowest)


@record("learned_logits")
@dataclass(frozen=True, eq=False)
class LearnedColumn(LogProbaColumn):
    title: str
    model: LearnedModel

    def logs(self, rows: PredictedRows, outcome: Classes) -> Floats:
        own = _floored(rows.learned(self.model, outcome), outcome, _LOWEST_LEARNED)
        return own - _floored(rows.offset(outcome), outcome, _LOWEST_LEARNED)

    def names(self, width: int) -> Sequence[str]:
        return (f"learned: {self.title}",)


@record("prior_logits")
@dataclass(frozen=True)
class PriorColumn(LogProbaColumn):
    def logs(self, rows: PredictedRows, outcome: Classes) -> Floats:
        return _floored(rows.offset(outcome), outcome, _LOWEST_PRIOR)

    def names(self, width: int) -> Sequence[str]:
        return ("the prior's logits",)


class PriorLogits(LabelledFeature):
    """Its multiplier sharpens or flattens the prior."""

    def _fit(self, samples: Samples) -> list[FittedFeature]:
        return [PriorColumn()]
