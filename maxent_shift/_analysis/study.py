"""The samples, their groups and their weights: all that estimates of any outcome share."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats
from .._base.deadline import check_time
from .._base.errors import DataError, SpecError, listed, warn
from .._constraints.groups import fit_groups
from .._data.margins import margin_gaps, read_margins
from .._data.samples import Samples
from .._weighting.base import fit_weighting
from .._weighting.discriminator import chosen_weighting
from .._weighting.features import compared_columns
from .basis import Basis, DefaultRatio
from .estimate import Estimate
from .intervals import Estimation, Figures, Side
from .outcome_model import default_model, own_model
from .sampling import Sampling, unexplained_by_margins
from .unmatched import unmatched_part

_MANY_GROUPS = 20
_MUCH_CAPPED = 0.1  # of the weight


class Study:
    """It fits the weights once, and then estimates the target's mean of any values of the rows."""

    def __init__(
        self,
        samples: Samples,
        y: Any,
        weighting: Any,
        where: Any,
        by: Any,
        clusters: Any,
        strata: Any,
        target_clusters: Any,
    ) -> None:
        source, target = samples.source, samples.target
        if source.n_rows < 2:
            raise DataError("X has only one row of positive weight. An interval needs two or more.")
        if target is None and target_clusters is not None:
            raise DataError("target_clusters names the rows of X_target. Pass those rows as well.")
        ours = Sampling.read(clusters, strata, samples.given.n_rows, samples.kept_rows, "X")
        self._is_split = by is not None
        self._units = "rows" if clusters is None and target_clusters is None else "clusters"
        samples = replace(samples, groups=None if clusters is None else ours.clusters)
        self.samples = samples
        asked = (source, samples, "source") if target is None else (target, samples, "target")
        self.groups = fit_groups(where, by, *asked)
        if weighting is None and samples.margins is None:
            samples.required_target("estimate_mean")
            weighting = DefaultRatio(self._basis)
        fitted = fit_weighting(chosen_weighting(weighting, samples.margins), samples, y)
        importance = np.exp(-fitted.log_ratio)
        weights = samples.weights * importance
        self.source = Side(weights, importance, self.groups.codes(source), ours)
        self.target: Side | None = None
        if target is not None:
            known = np.exp(-fitted.ratio(target)) if fitted.ratio.model else np.zeros(target.n_rows)
            n_rows, kept = len(samples.target_counted), np.flatnonzero(samples.target_counted)
            theirs = Sampling.read(target_clusters, None, n_rows, kept, "X_target")
            self.target = Side(samples.target_weights, known, self.groups.codes(target), theirs)

        self._notes = []
        if fitted.ratio.temper < 1:
            self._notes.append("Tempered weights make the interval too narrow. Leave temper at 1.")
        ends = getattr(weighting, "bounds", None) or (None, None)
        is_least, is_most = (np.isclose(importance, np.nan if e is None else e) for e in ends)
        if (capped := np.average(is_most, weights=weights)) > _MUCH_CAPPED:
            self._notes.append(
                f"{capped:.0%} of the weight is at its upper bound. That trades variance for a "
                "bias, which the interval leaves out. Compare the estimate without bounds."
            )
        self._unexplained = None
        if samples.margins is not None:
            gaps = margin_gaps(read_margins(samples.margins, source), source)
            # A weight at a bound cannot answer to a change in the margins.
            fitting = weights * ~(is_least | is_most) if strata is None else samples.weights
            self._unexplained = unexplained_by_margins(gaps, weights, fitting, strata is None)

    @cached_property
    def _basis(self) -> Basis:
        return Basis.of(self.samples, self.groups)

    def figures(self, y: Floats, model: Any, level: float, seed: int) -> list[Figures]:
        """Each group's mean of y."""
        is_share, samples = bool(np.isin(y, (0, 1)).all()), self.samples
        fitting = samples, y, is_share, self.source.sampling.clusters, seed
        if self.target is None:
            if model is not None:
                raise SpecError("A model needs target rows to predict. Pass some, or no model.")
            predicted = np.zeros(len(y)), np.zeros(0)
        elif model is None:
            groups = np.append(self.source.groups, self.target.groups)
            predicted = default_model(self._basis, groups, *fitting)
        else:
            predicted = own_model(model, *fitting)
        sides = self.source, self.target
        estimation = Estimation(y, is_share, *sides, *predicted, self._unexplained)
        return [estimation.figures(group, level) for group in range(len(self.groups.names))]

    def estimate(self, found: list[Figures], subject: str, level: float, asker: str) -> Estimate:
        """The figures as a result, with a note and a warning for each doubt."""
        names, guessed = tuple(name or "all" for name in self.groups.names), []
        for group, name in enumerate(names):
            if part := self._unmatched(group):
                guessed.append(f"{name}: {part}" if self._is_split else part)
                found[group] = replace(found[group], poor_overlap=True)
        notes = list(self._notes)
        if guessed:
            parts = "; ".join(guessed[:5])
            notes.append(f"No labelled row is like this part of the target: {parts}.")
        if poor := [name for name, own in zip(names, found, strict=True) if own.poor_overlap]:
            whose = f" of {listed(poor)}" if self._is_split else ""
            hint = " For a column of numbers, use by=Bins(...)." if len(poor) > _MANY_GROUPS else ""
            notes.append(
                f"Overlap is too poor to trust the interval{whose}: few {self._units} stand for "
                "much of the target, so the truth may well lie outside it. Narrow the question "
                f"with where=, merge groups, or get more {self._units}.{hint}"
            )
        if notes:
            warn(f"{asker}: {' '.join(notes)}")
        columns = {name: [getattr(own, name) for own in found] for name in vars(found[0])}
        correlation = _correlation(sp.vstack(columns.pop("deviations")))
        fields: Any = {k: np.array(v) if self._is_split else v[0] for k, v in columns.items()}
        fields |= {"_subject": subject, "_notes": tuple(notes), "_correlation": correlation}
        return Estimate(**fields, names=names, level=level)

    def _unmatched(self, group: int) -> str | None:
        check_time()
        if self.target is None or (target := self.samples.target) is None:
            return None
        ours, theirs = (np.flatnonzero(side.groups == group) for side in (self.source, self.target))
        if not len(ours):
            return "all of it"
        names = self.samples.once("compared", lambda: compared_columns(self.samples))
        tables = self.samples.source.select(names).take(ours), target.select(names).take(theirs)
        drawn = self.source.sampling.clusters[ours], self.target.sampling.clusters[theirs]
        return unmatched_part(*tables, self.target.weights[theirs], *(len(set(d)) for d in drawn))


def _correlation(deviations: Any) -> Floats:
    products = (deviations @ deviations.T).toarray()
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-300))
    return np.where(np.eye(len(lengths)), 1.0, products / lengths / lengths[:, None])
