"""The prior's own logits as a feature, whose multiplier sharpens or flattens the prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.records import record
from .._data.numeric import Numeric
from .._data.samples import Samples
from .._features.base import FittedFeature
from .._features.built_in import LabelledFeature
from .._outcomes.classes import Classes

_LOWEST = -50.0  # so that a slope cannot bring back a class that the prior rules out


@record("prior_logits")
@dataclass(frozen=True)
class PriorColumn(FittedFeature):
    """It holds no prior of its own, or a chain of updates would double at every link."""

    crossed = False

    def under(self, margins: Floats, outcome: Classes) -> dict[tuple[int, ...], Numeric]:
        logs = np.maximum(outcome.log_proba(margins), _LOWEST)
        logs -= logs.mean(axis=0)
        return {(k,): Numeric.plain(column[:, None]) for k, column in enumerate(logs)}

    def names(self, width: int) -> Sequence[str]:
        return ("the prior's logits",)


class PriorLogits(LabelledFeature):
    def _fit(self, samples: Samples) -> list[FittedFeature]:
        return [PriorColumn()]
