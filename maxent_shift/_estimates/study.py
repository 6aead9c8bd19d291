"""What all estimates about two samples share: their groups, their design and their weights.

A `Study` fits the weights once. For any values of the source rows, `figures(modelled(values))` then
gives each group's mean in the target, and `estimate` makes a result of such figures. Their
`deviations` give the covariance of any two means, and so the variance of a function of several.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Name
from .._base.checks import check_count, check_number
from .._base.deadline import check_time
from .._base.errors import DataError, SpecError, listed, warn
from .._constraints.groups import fit_groups
from .._dask.draw import Draw
from .._samples.margins import margin_gaps, read_margins
from .._samples.samples import Samples
from .._weighting.base import fit_weighting
from .._weighting.discriminator import chosen_weighting
from .._weighting.pooled import compared_columns
from .covariates import Covariates, DefaultRatio
from .estimate import Estimate
from .intervals import Figures, Modelled, Sampling, Side, group_figures, unexplained_by_margins
from .models import FoldModels
from .request import Request
from .unmatched import unmatched_part

_MANY_GROUPS = 20
_MUCH_CAPPED = 0.1  # of the weight


class Study:
    """`asker` names the call in messages. The rest is what `Request.read` gives."""

    def __init__(self, asker: str, asked: Request, samples: Samples, draw: Draw) -> None:
        self.asker, self.is_split, self.draw = asker, asked.by is not None, draw
        self.level = check_number(asker, "level", asked.level, least=0, most=1, exclusive=True)
        self.seed = check_count(asker, "random_state", asked.random_state, least=0)
        clusters, strata, target_clusters = asked.clusters, asked.strata, asked.target_clusters
        source, target = samples.source, samples.target
        if source.n_rows < 2:
            raise DataError("X has only one row of positive weight. An interval needs two or more.")
        if target is None and target_clusters is not None:
            raise DataError("target_clusters names the rows of X_target. Pass those rows as well.")
        ours = Sampling.read(clusters, strata, samples.given.n_rows, samples.kept_rows, "X")
        self._clusters = ours.clusters  # of the source rows, and then of the target's
        if target is not None:
            n_rows, kept = len(samples.target_counted), np.flatnonzero(samples.target_counted)
            theirs = Sampling.read(target_clusters, None, n_rows, kept, "X_target")
            self._clusters = np.append(ours.clusters, theirs.clusters + source.n_rows)
        self._units = "rows" if clusters is None and target_clusters is None else "clusters"
        samples = replace(samples, groups=None if clusters is None else ours.clusters)
        rows = (source, samples, "source") if target is None else (target, samples, "target")
        self.samples, self.groups = samples, fit_groups(asked.where, asked.by, *rows)
        self.names = tuple(name or "all" for name in self.groups.names)
        if (weighting := asked.weighting) is None and samples.margins is None:
            samples.required_target(asker)
            weighting = DefaultRatio(self._covariates)
        fitted = fit_weighting(chosen_weighting(weighting, samples.margins), samples, asked.y)
        importance = np.exp(-fitted.log_ratio)
        weights = samples.weights * importance
        plain = 1 / self.draw.chances.get("X", np.ones(samples.given.n_rows))[samples.kept_rows]
        self.source = Side(weights, importance, self.groups.codes(source), ours, plain=plain)
        self.target: Side | None = None
        if target is not None:
            known = np.exp(-fitted.ratio(target)) if fitted.ratio.model else np.zeros(target.n_rows)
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
        if samples.margins is not None:
            gaps = margin_gaps(read_margins(samples.margins, source), source)
            # A weight at a bound cannot answer to a change in the margins.
            fitting = weights * ~(is_least | is_most) if strata is None else samples.weights
            unexplained = unexplained_by_margins(gaps, weights, fitting, strata is None)
            self.source = self.source._replace(unexplained=unexplained)

    @cached_property
    def _covariates(self) -> Covariates:
        return Covariates.of(self.samples, self.groups, self._clusters)

    def release(self) -> None:
        """Free the encoded rows, which outweigh the input. They are made again if needed."""
        vars(self).pop("_covariates", None)

    def predict(self, y: Floats, model: Any = None) -> Floats:
        """What a cross-fitted model expects of the source rows, and then of the target's."""
        fit = FoldModels(self.samples, y, self.source.sampling.clusters, self.seed)
        return fit.by_default(self._covariates) if model is None else fit.by_own_model(model)

    def modelled(self, y: Floats, model: Any = None) -> Modelled:
        """Without target rows no model can help, and a mean is just the weighted one."""
        if self.target is None and model is not None:
            raise SpecError("A model needs target rows to predict. Pass some, or no model.")
        return Modelled.of(y, np.zeros(len(y)) if self.target is None else self.predict(y, model))

    def figures(self, rows: Modelled) -> list[Figures]:
        """Each group's mean of y."""
        groups = range(len(self.names))
        return [group_figures(rows, self.source, self.target, each, self.level) for each in groups]

    def estimate(self, found: list[Figures], subject: str) -> Estimate:
        """The figures as a result, with a note and a warning for each doubt."""
        fields: Any = dict(zip(Figures._fields, zip(*found, strict=True), strict=True))
        correlation = _correlation(sp.vstack(fields.pop("deviations")))
        fields["poor_overlap"] = [
            own.poor_overlap or name in self._unmatched
            for name, own in zip(self.names, found, strict=True)
        ]
        if notes := self._doubts(list(compress(self.names, fields["poor_overlap"]))):
            warn(f"{self.asker}: {' '.join(notes)}")
        fields = {name: np.array(own) if self.is_split else own[0] for name, own in fields.items()}
        subject += " in the subgroup" * bool(self.groups.where)
        fields |= {"_subject": subject, "_correlation": correlation}
        fields["_notes"] = (*self.draw.notes, *notes)
        return Estimate(**fields, names=self.names, level=self.level)

    def _doubts(self, poor: list[str]) -> list[str]:
        notes = list(self._notes)
        if self._unmatched:
            parts = [f"{name}: " * self.is_split + part for name, part in self._unmatched.items()]
            listing = "; ".join(parts[:5])
            notes.append(f"No labelled row is like this part of the target: {listing}.")
        if poor:
            whose = f" of {listed(poor)}" if self.is_split else ""
            hint = " For a column of numbers, use by=Bins(...)." if len(poor) > _MANY_GROUPS else ""
            notes.append(
                f"Overlap is too poor to trust the interval{whose}: few {self._units} stand for "
                "much of the target, so the truth may well lie outside it. Narrow the question "
                f"with where=, merge groups, or get more {self._units}.{hint}"
            )
        return notes

    def _matched_columns(self) -> list[Name]:
        return compared_columns(self.samples)

    @cached_property
    def _unmatched(self) -> dict[str, str]:
        """By a group's name, words for the part of it that no source row resembles."""
        if self.target is None:
            return {}
        columns, sides, found = self._matched_columns(), (self.source, self.target), {}
        source, target = (table.select(columns) for table, _ in self.samples.parts)
        for group, name in enumerate(self.names):
            check_time()
            ours, theirs = (np.flatnonzero(side.groups == group) for side in sides)
            clusters = (side.sampling.clusters[side.groups == group] for side in sides)
            tables = source.take(ours), target.take(theirs)
            found[name] = unmatched_part(*tables, self.target.weights[theirs], *clusters)
        return {name: part for name, part in found.items() if part}


def _correlation(deviations: sp.csr_array) -> Floats:
    products = (deviations @ deviations.T).toarray()
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-300))
    return np.where(np.eye(len(lengths)), 1.0, products / lengths / lengths[:, None])
