"""Prediction sets, from an importance-weighted quantile of the source rows' held-out losses.

After Tibshirani, Barber, Candes and Ramdas, "Conformal Prediction Under Covariate Shift". Their
theorem needs a half split, and a new row's whole weight at an infinite loss. That gives sets too
large to use, so here folds replace the split, and that weight is tempered.
"""

import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import log_softmax

from .._api.spec import Spec
from .._base.arrays import Bools, Floats, Ints
from .._base.declaration import edited
from .._base.errors import MaxentShiftError, unheard
from .._compile.stages import Compilation
from .._constraints.kinds import Match
from .._data.folds import MOST_DISTINCT, make_folds
from .._data.samples import read_samples
from .._data.table import Table, at_most
from .._outcomes.labels import read_labels
from .._results.fit import Fit
from .._results.solution import Solution
from .._solve.driver import Options

_FOLDS = 5
_OWN_TEMPER = 1 / 3


class Calibration:
    """Copies of some rows of a fit. The spec is refitted on them when a set is first asked for."""

    _revised: Solution | None = None

    def __init__(self, spec: Spec, solution: Solution, compilation: Compilation, seed: int) -> None:
        samples, fitted, self._first = compilation.samples, compilation.weighting, solution
        self._spec, self._seed, self._classes = copy.deepcopy(spec), seed, samples.labels.classes
        matches = [s for s in compilation.statements if s.value is None]
        if 0 < len(matches) < len(compilation.statements):  # statements count as a revision
            self._spec.constraints = [c for c in self._spec.constraints if isinstance(c, Match)]
            with unheard():
                self._first = Fit(compilation.variant(matches)).solve(Options(), strict=False)[0]
            self._revised = solution
        ours = at_most(MOST_DISTINCT, samples.source.n_rows)
        self._X = samples.source.take(ours).native
        self._y, self._counts = self._classes[samples.labels.codes[ours]], samples.frequencies[ours]
        self._design = samples.weights[ours] / self._counts
        self._target: dict[str, Any] = {"X_target": samples.margins}
        if samples.target is not None:
            theirs = at_most(MOST_DISTINCT, samples.target.n_rows)
            self._target["X_target"] = samples.target.take(theirs).native
            self._target["target_weight"] = samples.target_weights[theirs]
        self._ratio, self._log_ratio = replace(fitted.ratio, temper=1.0), fitted.log_ratio[ours]

    def revised(self, solution: Solution) -> "Calibration":
        """That of a solution which `given` or `update` made from this fit's."""
        revised = edited(self, _revised=solution)
        vars(revised).pop("_scores", None)
        return revised

    @cached_property
    def _held_out(self) -> tuple[Ints, Floats, Floats]:
        """Rows, held-out log probabilities, and the counts, design weights and importance."""
        read_y, design = partial(read_labels, known=self._classes), self._design
        given = self._X, self._y, self._counts, self._target["X_target"]
        samples = read_samples(*given, read_y, design_weight=design)
        source, found = samples.source, []
        importance = np.exp(-(self._ratio(source) if self._ratio.model else self._log_ratio))
        telling = source.select(samples.encoder().columns)
        folds = make_folds(_FOLDS, samples, telling, self._seed, by_subject=True)
        options = {"design_weight": design, "classes": self._classes, **self._target}
        for trained, held_out in zip(folds.trained, folds.held_out, strict=True):
            if trained.any() and len(rows := np.flatnonzero(held_out)):
                counts = self._counts * trained
                problem = self._spec.compile(self._X, self._y, sample_weight=counts, **options)
                logs = problem.solve(strict=False).predict_log_proba(source.take(rows).native)
                weights = [samples.weights * held_out, np.ones(len(design)) * samples.design]
                found.append((rows, logs, np.column_stack([*weights, importance])[rows]))
        rows, logs, columns = map(np.concatenate, zip(*found, strict=True))
        return rows, logs, columns.T

    @cached_property
    def _scores(self) -> Floats:
        """The losses in order, and below them those three."""
        rows, logs, (counts, design, importance) = self._held_out
        own = np.arange(len(rows)), np.searchsorted(self._classes, self._y)[rows]
        if self._revised is not None:
            # A revision says that the target's labels follow another rule, so it reweights them.
            new, old = (each.predict_log_proba(self._X) for each in (self._revised, self._first))
            before, logs = logs, log_softmax(logs + (new - old)[rows], axis=1)
            importance = importance * np.exp(logs[own] - before[own])
        return np.array([-logs[own], counts, design, importance])[:, np.argsort(-logs[own])]

    def sets(self, table: Table, log_proba: Floats, level: float) -> Bools:
        try:
            losses, counts, design, importance = self._scores
        except MaxentShiftError as error:
            error.args = (f"predict_set refits the spec on folds, and one failed. {error}",)
            raise
        shares, size = counts * importance / (counts @ importance), counts.sum()
        own = np.exp(-self._ratio(table)) if self._ratio.model else shares @ importance
        own = own**_OWN_TEMPER / (counts @ importance**_OWN_TEMPER) + np.zeros(table.n_rows)
        # Uneven weights make the quantile noisy, so it is raised by half the error that they add.
        added = shares @ (design * importance) / (counts @ importance) - 1 / size
        level += np.sqrt(level * (1 - level) * max(added, 0)) / 2
        places = shares.cumsum().searchsorted(level * (1 + own) - 1e-8)
        threshold = np.append(losses, np.inf)[places, None]
        return (-log_proba <= threshold + 1e-9) | (log_proba == log_proba.max(axis=1)[:, None])
