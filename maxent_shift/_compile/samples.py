"""Named, weighted samples: the rows that a stage can stand on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.checks import blaming
from .._data.samples import Samples
from .._data.table import Table
from .._outcomes.base import Outcome
from .._program.design import ConstraintColumns, Design, lay_out
from .._program.program import Totals
from .._program.rows import Block, Rows
from .._weighting.base import BaseWeighting, FittedWeighting
from .._weighting.discriminator import Discriminator
from .._weighting.ratio import Ratio
from .fitted import ByLogit, FittedConstraint, RatioTable


class WeightedSample(RatioTable):
    """Rows whose masses make them stand for the target. Work on them is kept for reuse."""

    def __init__(
        self,
        name: str,
        table: Table,
        ratio: Ratio,
        counts: Floats,
        log_ratio: Floats | None = None,  # given for rows that are not the target's own
        labels: Any = None,
    ) -> None:
        super().__init__(table, ratio, log_ratio)
        self.name, self.counts, self.labels = name, counts, labels
        self.mass = counts / counts.sum()
        if log_ratio is not None:
            self.mass *= np.exp(-log_ratio)
        self._columns: dict[FittedConstraint, ConstraintColumns] = {}
        self._laid_out: dict[tuple[FittedConstraint, ...], tuple[Design, Rows, Totals]] = {}

    def columns(
        self, fitted: FittedConstraint, outcome: Outcome, values: Sequence[ByLogit] | None = None
    ) -> ConstraintColumns:
        if fitted not in self._columns:
            with blaming(fitted.name):
                self._columns[fitted] = fitted.on(self, outcome, values)
        return self._columns[fitted]

    def laid_out(
        self, constraints: tuple[FittedConstraint, ...], outcome: Outcome
    ) -> tuple[Design, Rows, Totals]:
        """What a program of these constraints needs of the rows, whatever its sets."""
        if constraints not in self._laid_out:
            count = self.table.n_rows
            design, wide = lay_out([self.columns(c, outcome) for c in constraints], outcome, count)
            labels = np.zeros(count, dtype=np.intp) if self.labels is None else self.labels
            rows = design.in_memory(Block(wide, self.mass, self.counts, labels))
            self._laid_out[constraints] = design, rows, Totals.of(design, rows)
        return self._laid_out[constraints]

    def forget(self, fitted: FittedConstraint) -> None:
        """Free the columns of a constraint that was wanted once."""
        del self._columns[fitted], self._laid_out[fitted,]


@dataclass(frozen=True, eq=False)
class WeightedSamples:
    samples: Samples
    source: WeightedSample
    target: WeightedSample | None
    estimator: BaseWeighting  # a scheme that can estimate a ratio between two samples

    @classmethod
    def of(
        cls, samples: Samples, weighting: BaseWeighting, fitted: FittedWeighting
    ) -> WeightedSamples:
        assert samples.labels is not None
        ratio, codes, target = fitted.ratio, samples.labels.codes, None
        source = WeightedSample(
            "source", samples.source, ratio, samples.weights, fitted.log_ratio, codes
        )
        if samples.target is not None:
            target = WeightedSample("target", samples.target, ratio, samples.target_weights)
        return cls(
            samples, source, target, weighting if weighting.needs_target else Discriminator()
        )

    @property
    def in_order(self) -> list[WeightedSample]:
        """As stages take them."""
        return [sample for sample in (self.source, self.target) if sample is not None]
