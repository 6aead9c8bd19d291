"""The rows that a stage can stand on: the source, the target, or a third population's sample.

Every sum in a program is meant to be over the target. So each row gets a mass, which for the target
is its share of the sample, and for any other sample is that times its importance weight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import add, methodcaller
from typing import Any

import numpy as np
from joblib import hash as content_hash

from .._base.arrays import Floats
from .._base.errors import DataError
from .._data.chunks import Chunks
from .._data.table import Chunk, Table
from .._outcomes.base import Outcome
from .._outcomes.limited import Limited
from .._populations import FittedPopulation
from .._priors import FittedPrior
from .._program.design import Design, lay_out, rows_for
from .._program.program import Totals
from .._program.rows import Block, ChunkedRows, Rows
from .._samples.samples import Samples
from .._weighting.base import BaseWeighting, FittedWeighting
from .._weighting.discriminator import Discriminator
from .._weighting.ratio import Ratio
from .fitted import FittedConstraint, RatioTable

LaidOut = tuple[Design, Rows, Totals]
Offset = Callable[[RatioTable], Floats | None]


class WeightedSample(RatioTable):
    """Rows whose masses make them stand for the target. Work on them is kept for reuse."""

    def __init__(
        self,
        name: str,
        rows: RatioTable,
        counts: Floats,
        log_rho: Floats | None = None,  # their population over the target, if that is another
        labels: Any = None,
        design: Floats | float = 1.0,  # the part of each count that is a survey weight
        total: float | None = None,  # of the counts, where these rows are a chunk of the sample
    ) -> None:
        super().__init__(rows.table, rows.ratio, rows.prior, None if labels is None else log_rho)
        self.name, self.counts, self.labels, self.design = name, counts, labels, design
        self._log_rho, self._total = log_rho, total
        self._laid_out: dict[tuple[FittedConstraint, ...], LaidOut] = {}

    @cached_property
    def mass(self) -> Floats:
        mass = self.counts / (self._total or self.counts.sum())
        return mass if self._log_rho is None else mass * np.exp(-self._log_rho)

    @property
    def chunks(self) -> Chunks[WeightedSample]:
        """All the rows. On Dask they can be reached in no other way."""
        return self._on_dask if self.table.is_chunked else Chunks(self)

    @cached_property
    def _on_dask(self) -> Chunks[WeightedSample]:
        total = self.table.total_weight(self.counts)
        return self.table.whole().map(partial(_weighted, self.name, self.ratio, self.prior, total))

    def laid_out(self, constraints: tuple[FittedConstraint, ...], outcome: Outcome) -> LaidOut:
        """What a program of these constraints needs of the rows, whatever its sets."""
        if constraints not in self._laid_out:
            design, rows = self.under(methodcaller("offset", outcome), constraints, outcome)
            self._laid_out[constraints] = design, rows, Totals.of(design, rows)
        return self._laid_out[constraints]

    def under(
        self,
        offset: Offset,
        constraints: Sequence[FittedConstraint],
        outcome: Outcome,
        limits: Callable[[RatioTable], Limited] | None = None,
    ) -> tuple[Design, Rows]:
        """The design and the rows, under a prior of these natural parameters."""
        lay = partial(_lay_out, offset, constraints, outcome, limits, not self.table.is_chunked)
        design, rows = lay(self.chunks.example)
        if not self.table.is_chunked:
            return design, rows
        chunks = self.chunks.map(lambda chunk: rows_for(design, *lay(chunk)))
        return design, ChunkedRows([chunks], self.table.n_rows)

    def forget(self, fitted: FittedConstraint) -> None:
        """Free the columns of a constraint that was wanted once."""
        self._columns.pop(fitted, None)
        self._laid_out = {key: kept for key, kept in self._laid_out.items() if fitted not in key}


def _weighted(
    name: str, ratio: Ratio, prior: FittedPrior | None, total: float, chunk: Chunk
) -> WeightedSample:
    rows = RatioTable(chunk.table, ratio, prior)
    log_rho = None if chunk.labels is None else ratio.on_source(ratio.raw(chunk.table))
    return WeightedSample(name, rows, chunk.weights, log_rho, chunk.labels, chunk.design, total)


def _lay_out(
    offset_of: Offset,
    constraints: Sequence[FittedConstraint],
    outcome: Outcome,
    limits: Callable[[RatioTable], Limited] | None,
    share: bool,
    sample: WeightedSample,
) -> tuple[Design, Rows]:
    count, offset = sample.table.n_rows, offset_of(sample)
    columns = [sample.columns(constraint, outcome) for constraint in constraints]
    design, wide = lay_out(columns, outcome, count, share=share)
    labels = outcome.likeliest(offset, count) if sample.labels is None else sample.labels
    limited = limits(sample) if limits else None
    block = Block(wide, sample.mass, sample.counts, labels, offset, limited)
    return design, design.in_memory(block)


@dataclass(frozen=True, eq=False)
class WeightedSamples:
    samples: Samples
    in_order: tuple[WeightedSample, ...]  # the source and the target, or the one that there is
    estimator: BaseWeighting  # a scheme that can estimate a ratio between two samples
    _others: dict[str, WeightedSample] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        samples: Samples,
        weighting: BaseWeighting,
        fitted: FittedWeighting,
        prior: FittedPrior | None,
    ) -> WeightedSamples:
        found = []
        if (codes := samples.labels.codes) is not None:
            rows = RatioTable(samples.source, fitted.ratio, prior)
            counts, design = samples.weights, samples.design
            found.append(WeightedSample("source", rows, counts, fitted.log_ratio, codes, design))
            found[0].held_out = samples.held_out
        if samples.target is not None:
            rows = RatioTable(samples.target, fitted.ratio, prior)
            found.append(WeightedSample("target", rows, samples.target_weights))
        return cls(samples, tuple(found), weighting if weighting.needs_target else Discriminator())

    @property
    def source(self) -> WeightedSample | None:
        return None if self.in_order[0].labels is None else self.in_order[0]

    @property
    def target(self) -> WeightedSample:
        if self.samples.margins is not None:
            self.samples.required_target("A statement about the target")
        if self.samples.target is None:
            raise DataError(
                "A statement about the target holds on the target rows. Pass them as X_target=."
            )
        return self.in_order[-1]

    def apart(self) -> WeightedSamples:
        """A copy whose new populations these samples neither keep nor are named after."""
        return replace(self, _others=dict(self._others))

    def of_population(
        self, population: FittedPopulation, table: Table | None, asker: str
    ) -> WeightedSample:
        """A third population's own rows, or else the target's. Equal populations share them."""
        rows = self.target if table is None else self.in_order[0].like(table)
        rho = None if table is None else rows.rho(population)
        if rho is not None and not rho.all():
            raise DataError(
                "The population has a density of 0 on some of its own rows. Bound its ratio with "
                "the weighting's clip=(lower, upper)."
            )
        # By content, since a clone of the spec gives each statement its own copy of a sample.
        if table is None:
            key = self.target.chunks.reduce(lambda chunk: content_hash(chunk.rho(population)), add)
        else:
            key = content_hash((rho, table.matrix, dict(table.columns)))
        if key not in self._others:
            name = f"{asker!r} population's"
            self._others[key] = (
                WeightedSample(f"{name} reweighted target", rows, self.target.counts)
                if table is None or rho is None
                else WeightedSample(f"{name} own", rows, np.ones(table.n_rows), np.log(rho))
            )
        return self._others[key]
