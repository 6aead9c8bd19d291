"""What boosting descends. The trees add to the logits that a feature is crossed with.

Scores run by output, fold and row.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy.special import softmax

from .._base.arrays import Floats
from .training import Training


class Loss(ABC):
    start: Floats  # the scores before any tree, by output and fold
    unit = 1.0  # of the scores, in which the latest slopes were measured

    def __init__(self, training: Training) -> None:
        outcome, weights = training.outcome, training.weights
        self._outputs, self._truth = list(outcome.crossed), outcome.statistics(training.labels)
        self._trained = (1 - training.held_out) * weights
        self._held_out = training.held_out * weights / weights.sum()
        self.to_margins = outcome.contrast[:, self._outputs]
        self.start = self._start(self._truth @ self._trained.T)

    @abstractmethod
    def _start(self, sums: Floats) -> Floats:
        """From each statistic's sum over each fold's training rows."""

    @abstractmethod
    def at(self, scores: Floats) -> tuple[float, Floats]:
        """The held-out loss, and each output's downhill slope and then curvature in training."""


class LogLoss(Loss):
    def _start(self, sums: Floats) -> Floats:
        logits = np.log(sums + 0.5)
        return logits[1:] - logits[0] if len(self._outputs) == 1 else logits

    def at(self, scores: Floats) -> tuple[float, Floats]:
        if len(scores) == 1:
            proba = 1 / (1 + np.exp(-scores))
            own = np.abs(self._truth[0] - proba[0])
        else:
            proba = softmax(scores, axis=0)
            own = np.einsum("kfn,kn->fn", proba, self._truth)
        slopes = np.vstack([self._truth[self._outputs, None] - proba, proba * (1 - proba)])
        slopes *= self._trained
        return -float(np.vdot(self._held_out, np.log(own + 1e-15))), slopes


class SquaredLoss(Loss):
    def _start(self, sums: Floats) -> Floats:
        return sums[1:2] / sums[0]

    def at(self, scores: Floats) -> tuple[float, Floats]:
        errors = self._truth[1] - scores[0]
        self.unit = math.sqrt(np.vdot(self._held_out, errors**2) + 1e-12)
        return math.log(self.unit), np.array([errors / self.unit * self._trained, self._trained])
