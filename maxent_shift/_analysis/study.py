"""The samples, their groups and their weights: all that estimates of any outcome share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints
from .._base.deadline import check_time
from .._base.errors import DataError, SpecError, listed, warn
from .._constraints.groups import Groups, fit_groups
from .._data.margins import margin_gaps, read_margins
from .._data.numeric import Numeric, stack_numeric
from .._data.samples import Samples
from .._data.table import Table
from .._features.linear import Linear
from .._features.ranks import Ranks
from .._weighting.base import fit_weighting
from .._weighting.discriminator import Discriminator, bent_ratio, chosen_weighting
from .._weighting.features import Features, compared_columns, fit_row_features, side_by_side
from .._weighting.ratio import RatioModel
from .estimate import Estimate
from .intervals import Estimation, Figures, Side, unexplained_by_margins
from .outcome_model import default_model, own_model
from .sampling import Sampling
from .unmatched import unmatched_part

_MANY_GROUPS = 20
_LEAST_GROUP = 0.002  # of the source rows, for a bias of its own in the ratio


@dataclass(frozen=True, eq=False)
class _Columns:
    """What the default ratio and model read: the columns, their ranks, and the groups."""

    features: Features
    groups: Groups
    marked: Ints  # the groups that have an indicator
    heights: Floats  # of those, which give a small group's the variance of a column
    known: dict[Table, Numeric]

    @classmethod
    def of(cls, samples: Samples, groups: Groups) -> _Columns:
        features = fit_row_features(Linear() + Ranks(), samples, "estimate_mean")
        shares = np.bincount(groups.codes(samples.source) + 1, samples.weights)[1:]
        shares = shares / samples.weights.sum()
        marked = np.flatnonzero((shares > _LEAST_GROUP) & (shares < 1 - _LEAST_GROUP))
        return cls(features, groups, marked, np.minimum(0.5 / np.sqrt(shares[marked]), 4), {})

    def encode(self, table: Table) -> Numeric:
        if table not in self.known:
            inside = (self.groups.codes(table)[:, None] == self.marked) * self.heights
            parts = [feature.values(table) for feature in self.features]
            self.known[table] = side_by_side([*parts, Numeric.plain(inside)])
        return self.known[table]


class _DefaultRatio(Discriminator):
    def __init__(self, columns: _Columns) -> None:
        super().__init__()
        self.columns = columns

    def _estimate(self, samples: Samples) -> RatioModel:
        return bent_ratio(self.columns, samples)

    def __repr__(self, _: int = 0, /) -> str:
        return "The default weighting"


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
        self.is_split, self.is_clustered = by is not None, clusters is not None
        self.samples = samples = replace(
            samples, groups=ours.clusters if self.is_clustered else None
        )
        asked = (source, samples, "source") if target is None else (target, samples, "target")
        self.groups = fit_groups(where, by, *asked)
        if weighting is None and samples.margins is None:
            samples.required_target("estimate_mean")
            weighting = _DefaultRatio(self._columns)
        fitted = fit_weighting(chosen_weighting(weighting, samples.margins), samples, y)
        self.is_tempered, importance = fitted.ratio.temper < 1, np.exp(-fitted.log_ratio)
        self.source = Side(
            samples.weights * importance, importance, self.groups.codes(source), ours
        )
        self.target: Side | None = None
        self._unexplained: Any = np.asarray
        if target is not None:
            known = np.exp(-fitted.ratio(target)) if fitted.ratio.model else np.zeros(target.n_rows)
            counted = samples.target_counted
            theirs = Sampling.read(
                target_clusters, None, len(counted), counted.nonzero()[0], "X_target"
            )
            self.target = Side(samples.target_weights, known, self.groups.codes(target), theirs)
        if samples.margins is not None:
            gaps = margin_gaps(read_margins(samples.margins, source), source)
            design = None if strata is None else samples.weights
            self._unexplained = unexplained_by_margins(gaps, self.source.weights, design)

    @cached_property
    def _columns(self) -> _Columns:
        return _Columns.of(self.samples, self.groups)

    def figures(self, y: Floats, model: Any, level: float, seed: int) -> list[Figures]:
        """Each group's mean of y."""
        is_share, samples = bool(np.isin(y, (0, 1)).all()), self.samples
        clusters, predicted = self.source.sampling.clusters, (np.zeros(len(y)), np.zeros(0))
        if self.target is None and model is not None:
            raise SpecError("A model needs target rows to predict. Pass some, or no model.")
        if model is not None:
            predicted = own_model(model, samples, y, is_share, clusters, seed)
        elif self.target is not None:
            values = stack_numeric(*(self._columns.encode(table) for table, _ in samples.parts))
            groups = np.append(self.source.groups, self.target.groups)
            predicted = default_model(values, groups, samples, y, is_share, clusters, seed)
        estimation = Estimation(
            y, is_share, self.source, self.target, *predicted, self._unexplained
        )
        return [estimation.figures(group, level) for group in range(len(self.groups.names))]

    def estimate(
        self, found: Sequence[Figures], subject: str, level: float, asker: str
    ) -> Estimate:
        """The figures as a result, with a note and a warning for each doubt."""
        names, notes = tuple(name or "all" for name in self.groups.names), []
        if self.is_tempered:
            notes.append("Tempered weights make the interval too narrow. Leave temper at 1.")
        parts = list(map(self._unmatched, range(len(names))))
        if named := [f"{n}: " * self.is_split + p for n, p in zip(names, parts, strict=True) if p]:
            notes.append(
                f"No labelled row is like this part of the target, so the model guesses it: "
                f"{'; '.join(named[:5])}."
            )
        found = [f._replace(poor=f.poor or bool(p)) for f, p in zip(found, parts, strict=True)]
        if poor := [name for name, figures in zip(names, found, strict=True) if figures.poor]:
            whose = f" of {listed(poor)}" * self.is_split
            notes.append(
                f"Overlap is too poor to trust the interval{whose}: "
                f"few {'clusters' if self.is_clustered else 'rows'} stand for much of the target, "
                "so the truth may well lie outside it. Narrow the question with where=, merge "
                "groups, or get more rows."
                + " For a column of numbers, use by=Bins(...)."
                * (len(poor) > _MANY_GROUPS)
            )
        if notes:
            warn(f"{asker}: {' '.join(notes)}")
        columns = list(zip(*found, strict=True))
        fields: list[Any] = [np.array(each) if self.is_split else each[0] for each in columns[:7]]
        fields += [names, level, subject, tuple(notes), _correlation(sp.vstack(columns[7]))]
        return Estimate(*fields)

    def _unmatched(self, group: int) -> str | None:
        check_time()
        if self.target is None or (target := self.samples.target) is None:
            return None
        ours, theirs = (np.flatnonzero(side.groups == group) for side in (self.source, self.target))
        names = self.samples.once("compared", lambda: compared_columns(self.samples))
        tables = self.samples.source.select(names).take(ours), target.select(names).take(theirs)
        return unmatched_part(*tables, self.target.weights[theirs])


def _correlation(deviations: Any) -> Floats:
    products = (deviations @ deviations.T).toarray()
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-300))
    return np.where(np.eye(len(lengths)), 1.0, products / lengths / lengths[:, None])
