"""What an estimate's default ratio and model read: the columns, their ranks, and the groups.

Where a fit on those leaves a step or a hump along a column, as at the age of retirement, that
column also gets bands, in which the fit can take any shape.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Ints, Name
from .._base.deadline import check_time
from .._constraints.groups import Groups
from .._data.table import Table
from .._features.base import fit_feature
from .._features.linear import Linear
from .._features.ranks import Ranks
from .._samples.numeric import Numeric
from .._samples.samples import Samples
from .._weighting.discriminator import Discriminator
from .._weighting.logistic import bent_ratio
from .._weighting.pooled import compared_columns, fit_row_features, side_by_side
from .._weighting.ratio import RatioModel

_LEAST_GROUP = 0.002  # of the source's weight, for a bias of its own in the ratio
_TRIED_EDGES, _KNOTS, _MOST_BANDED = 100, 12, 5
_EVIDENT = 3.5  # in standard errors, for the worst of one column's stretches


@dataclass(frozen=True, eq=False)
class _Bands:
    """A tent about each of a column's knots, and an indicator of its worst stretch."""

    column: Name
    knots: Floats
    stretch: Floats

    def values(self, table: Table) -> Numeric:
        cells = np.asarray(table.column(self.column))
        tents = [np.interp(cells, self.knots, heights) for heights in np.eye(len(self.knots))]
        inside = (self.stretch[0] <= cells) & (cells < self.stretch[1])
        return Numeric.plain(np.nan_to_num(np.transpose([*tents, inside])))


@dataclass(frozen=True, eq=False)
class Covariates:
    samples: Samples
    features: tuple[Any, ...]
    groups: Groups
    clusters: Ints  # of the source rows, and then of the target's
    marked: Ints  # the groups that have an indicator
    heights: Floats  # of those, which give a small group's the variance of a column
    _encoded: dict[Table, Numeric] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, samples: Samples, groups: Groups, clusters: Ints) -> Covariates:
        if samples.target is None:
            features = tuple(fit_feature(Linear() + Ranks(), samples))
        else:  # without the columns that are empty in one sample
            features = fit_row_features(Linear() + Ranks(), samples, "estimate_mean")
        shares = np.bincount(groups.codes(samples.source) + 1, samples.weights)[1:]
        shares = shares / samples.weights.sum()
        marked = np.flatnonzero((shares > _LEAST_GROUP) & (shares < 1 - _LEAST_GROUP))
        heights = np.minimum(0.5 / np.sqrt(shares[marked]), 4)
        return cls(samples, features, groups, clusters, marked, heights)

    def encode(self, table: Table) -> Numeric:
        if table not in self._encoded:
            inside = (self.groups.codes(table)[:, None] == self.marked) * self.heights
            parts = [feature.values(table) for feature in self.features]
            self._encoded[table] = side_by_side([*parts, Numeric.plain(inside)])
        return self._encoded[table]

    def banded(self, errors: Floats, variances: Floats) -> Covariates | None:
        """The same with bands for the columns along which a fit's errors pile up, if any do.

        The errors are those of the source rows, and may go on with the target's.
        """
        source, clusters, found = self.samples.source, self.clusters[: len(errors)], []
        for name in () if source.is_sparse else compared_columns(self.samples):
            if not source.is_categorical(name):
                check_time()
                cells = np.concatenate([t.column(name) for t, _ in self.samples.parts])
                found.append(
                    _worst_stretch(name, cells[: len(errors)], errors, variances, clusters)
                )
        found.sort(key=lambda each: -each[0])
        # The bar rises with the number of columns, so that false alarms do not.
        least = np.sqrt(_EVIDENT**2 + 2 * np.log(max(len(found), 1)))
        bands = [each for evidence, each in found[:_MOST_BANDED] if evidence > least]
        return replace(self, features=(*self.features, *bands)) if bands else None


def _worst_stretch(
    name: Name, cells: Floats, errors: Floats, variances: Floats, clusters: Ints
) -> tuple[Any, Any]:
    """How many standard errors from 0 the errors of some stretch add up to, and bands for that."""
    known = ~np.isnan(cells)
    ordered = np.sort(cells[known])
    edges = np.unique(ordered[np.arange(_TRIED_EDGES) * len(ordered) // _TRIED_EDGES])
    if len(edges) < 4:  # the products can take any shape already
        return 0.0, None
    places, edges = edges.searchsorted(cells[known], "right"), np.append(edges, np.inf)
    sums, spreads = (np.bincount(places, each[known]).cumsum() for each in (errors, variances))
    spreads = np.abs(spreads[:, None] - spreads)
    # The errors add up to 0, so a long stretch varies as little as the rest does.
    spreads *= 1.02 - spreads / max(spreads.max(), 1e-300)
    if np.bincount(clusters).max() > 1:
        spreads *= _design_effects(errors[known], clusters[known], places)
    evidence = np.triu(np.abs(sums[:, None] - sums) / np.sqrt(spreads + 1e-300))
    knots = np.unique(np.quantile(ordered, np.linspace(0.01, 0.99, _KNOTS)))
    return evidence.max(), _Bands(name, knots, edges[list(divmod(evidence.argmax(), len(sums)))])


def _design_effects(errors: Floats, clusters: Ints, places: Ints) -> Floats:
    """Between any two places, how many times more the errors' sum varies because of clusters."""
    sums = sp.csr_array((errors, (clusters, places)))
    products = (sums.T @ sums).toarray().cumsum(axis=0).cumsum(axis=1)
    together = products.diagonal()[:, None] + products.diagonal() - 2 * products
    alone = np.bincount(places, errors**2).cumsum()
    return np.maximum(together / (np.abs(alone[:, None] - alone) + 1e-9 * alone[-1] + 1e-300), 1)


class DefaultRatio(Discriminator):
    """The default discriminator, on these covariates."""

    def __init__(self, covariates: Covariates) -> None:
        super().__init__()
        self.covariates = covariates

    def _estimate(self, samples: Samples) -> RatioModel:
        ratio = bent_ratio(self.covariates, samples)
        ours = samples.weights * np.exp(-ratio.log_source_over_target(samples.source).clip(-30))
        theirs = samples.target_weights
        imbalance = np.append(ours / ours.sum(), -theirs / theirs.sum())
        # A stretch may lack one sample's rows by chance, so half its variance is the usual one.
        usual = np.abs(imbalance) / 2 * (imbalance @ imbalance)
        banded = self.covariates.banded(imbalance, (imbalance**2 + usual) / 2)
        return ratio if banded is None else bent_ratio(banded, samples)

    def __repr__(self, _: int = 0, /) -> str:
        return "The default weighting"
