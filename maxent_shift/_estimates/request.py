"""The arguments that every estimate and audit share, and how their rows are read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.checks import check_number
from .._base.errors import unheard
from .._constraints.groups import By, Where, fit_groups
from .._constraints.kinds import LARGEST_GAMMA
from .._dask.draw import Draw, GroupOf, drawn
from .._dask.reading import read_chunked
from .._data.chunks import is_dask
from .._data.untidy import respelled
from .._data.weights import unwrapped
from .._samples.reading import read_samples, read_source, source_levels, with_target
from .._samples.samples import Samples
from .._weighting.base import BaseWeighting
from .tipping import Tipping


@dataclass(frozen=True, eq=False)
class Request:
    """Each field is as `estimate_mean` describes it."""

    X: Any
    y: Any
    X_target: Any
    where: Where
    by: By
    level: float
    design_weight: Any
    target_weight: Any
    clusters: Any
    strata: Any
    target_clusters: Any
    weighting: BaseWeighting | None
    random_state: int

    def read(self) -> tuple[Request, Samples, Draw]:
        """The request with all its rows in memory, and their samples. Dask's rows give a draw."""
        group_of = _group_of(self.X, self.X_target, self.where, self.by)
        draw = drawn(vars(self), self.random_state, group_of)
        own = replace(self, **draw.arguments)
        survey = {"design_weight": own.design_weight, "target_weight": own.target_weight}
        return own, read_samples(own.X, None, None, own.X_target, None, **survey), draw


@unheard()  # the drawn rows are read again, and give the same warnings
def _group_of(X: Any, X_target: Any, where: Where, by: By) -> GroupOf | None:
    """The groups of all the rows on Dask, so that a draw can keep the rare ones."""
    if (where is None and by is None) or not (is_dask(X) or is_dask(unwrapped(X_target, 1))):
        return None
    if is_dask(X):
        rows, schema, _ = read_chunked(X, "X")
        samples = Samples(rows.table, rows.weights, None, None, schema, rows.table, None)
    else:
        samples = read_source(X, None, None, None, None)
    samples = with_target(samples, X_target, None)
    whose = "source" if samples.target is None else "target"
    groups, schema = fit_groups(where, by, samples.parts[-1][0], samples, whose), samples.schema
    levels = source_levels(samples)
    return lambda rows: groups.codes(respelled(schema.read(rows, "X"), levels))


def read_gamma(asker: str, gamma: float | Tipping) -> float:
    gamma = float(gamma) if isinstance(gamma, Tipping) and not np.ndim(gamma) else gamma
    name = "gamma (1 is no hidden selection)"
    return check_number(asker, name, gamma, least=1, most=LARGEST_GAMMA)
