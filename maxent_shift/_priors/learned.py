"""Priors that are learned from the source labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import SpecError
from .._base.records import record
from .._data.samples import Samples
from .._data.table import Table
from .._learning.learned import Learned, cross_fit, learned_in
from .._learning.training import LearnedModel
from .._outcomes.base import Outcome
from .base import FittedPrior
from .stated import constant_prior


@record("learned_prior")
@dataclass(frozen=True, eq=False)
class LearnedPrior(FittedPrior):
    name: str
    model: LearnedModel

    def margins(self, table: Table, outcome: Outcome) -> Floats:
        return self.model.margins(table, outcome)


def learned_prior(prior: Any, features: Iterable[Any], samples: Samples) -> FittedPrior | None:
    """None for a prior of another kind. `features` are those of the spec's constraints."""
    if isinstance(prior, Learned) or (isinstance(prior, str) and prior == "learned"):
        samples.require_memory("A learned prior")
    if isinstance(prior, Learned):
        return LearnedPrior(repr(prior), cross_fit(prior, samples).model)
    if not (isinstance(prior, str) and prior == "learned"):
        return None
    if not (fits := [cross_fit(learned, samples) for learned in learned_in(*features)]):
        raise SpecError(
            'prior="learned" is the mean prediction of the spec\'s Learned features, and it has '
            'none. Add Match(Learned(...)), or use prior="source" or prior=Learned(...).'
        )
    outcome = samples.labels.outcome
    means = np.mean([fit.mean_prediction() for fit in fits], axis=0)
    title = f"the learned models' {{}} in the {'target' if samples.target else 'source'}"
    if not samples.labels.are_classes:
        means[2] = means[1] ** 2 + 1  # the base's variance
        title = title.format("mean") + ", with Gaussian's scale"
    return constant_prior(title, means, outcome)
