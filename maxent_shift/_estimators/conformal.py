"""Prediction sets, from held-out scores of the source rows under softened importance weights.

After Tibshirani, Barber, Candes and Ramdas, "Conformal Prediction Under Covariate Shift". Their
half split and full weights have a theorem, and give sets too large to use.
"""

import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._api.spec import Spec
from .._base.arrays import Bools, Floats
from .._base.errors import MaxentShiftError, unheard
from .._data.folds import MOST_DISTINCT, make_folds
from .._data.samples import Samples, read_samples
from .._data.table import Table, at_most
from .._outcomes.labels import read_labels
from .._weighting.base import FittedWeighting

_FOLDS = 5
_TEMPER = 0.5


class Calibration:
    """Copies of some rows of a fit. The spec is refitted on them when a set is first asked for."""

    def __init__(self, spec: Spec, samples: Samples, fitted: FittedWeighting, seed: int) -> None:
        self._spec, self._seed, self._classes = copy.deepcopy(spec), seed, samples.labels.classes
        ours, theirs = (
            at_most(MOST_DISTINCT, len(w)) for w in (samples.weights, samples.target_weights)
        )
        self._X, self._y = (
            samples.source.take(ours).native,
            self._classes[samples.labels.codes[ours]],
        )
        self._counts, self._target = samples.frequencies[ours], samples.margins
        self._survey: dict[str, Any] = {"design_weight": samples.weights[ours] / self._counts}
        if samples.target is not None:
            self._target = samples.target.take(theirs).native
            self._survey["target_weight"] = samples.target_weights[theirs]
        self._ratio, self._log_ratio = replace(fitted.ratio, temper=1.0), fitted.log_ratio[ours]

    def _importance(self, table: Table) -> Floats:
        return np.exp(-_TEMPER * self._ratio(table))

    @cached_property
    def _scores(self) -> tuple[Floats, Floats, float]:
        """The held-out log losses in order, their cumulated weight, and a typical importance."""
        read_y = partial(read_labels, known=self._classes)
        design = self._survey["design_weight"]
        samples = read_samples(self._X, self._y, self._counts, None, read_y, design_weight=design)
        source, codes = samples.source, samples.labels.codes
        importance = (
            np.exp(-_TEMPER * self._log_ratio)
            if self._ratio.model is None
            else self._importance(source)
        )
        folds = make_folds(_FOLDS, samples, source.select(samples.encoder().columns), self._seed)
        scores, weights = [], []
        for trained, held_out in zip(folds.trained, folds.held_out, strict=True):
            if trained.any() and len(rows := np.flatnonzero(held_out)):
                problem = self._spec.compile(
                    self._X,
                    self._y,
                    X_target=self._target,
                    sample_weight=self._counts * trained,
                    classes=self._classes,
                    **self._survey,
                )
                logs = problem.solve(strict=False).predict_log_proba(source.take(rows).native)
                scores.append(-logs[np.arange(len(rows)), codes[rows]])
                weights.append((samples.weights * importance * held_out)[rows])
        order, mass = np.argsort(losses := np.concatenate(scores)), np.concatenate(weights)
        return losses[order], mass[order].cumsum(), np.average(importance, weights=importance)

    def sets(self, table: Table, log_proba: Floats, level: float) -> Bools:
        try:
            with unheard():  # the fit itself has said whatever there is to say
                scores, cumulated, typical = self._scores
        except MaxentShiftError as error:
            error.args = (
                f"predict_set refits the spec on {_FOLDS} folds, and one failed. {error}",
            )
            raise
        own = (
            np.full(table.n_rows, typical) if self._ratio.model is None else self._importance(table)
        )
        # The row's own score is unknown, so its weight lies at infinity.
        places = cumulated.searchsorted(level * (cumulated[-1] + own) * (1 - 1e-12))
        threshold = np.append(scores, np.inf)[places, None]
        return (-log_proba <= threshold + 1e-9) | (log_proba == log_proba.max(axis=1)[:, None])
