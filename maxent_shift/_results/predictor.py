"""Everything that a solution needs to predict, and nothing of the labelled rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._base.arrays import Floats, Name
from .._base.blocks import map_blocks, row_blocks
from .._base.checks import blaming
from .._base.errors import DataError
from .._base.records import record
from .._compile.fitted import FittedConstraint, RatioTable
from .._compile.stages import Compilation
from .._data.doubts import check_new_rows
from .._data.schema import Schema
from .._data.table import Table
from .._outcomes.classes import Classes
from .._program.design import lay_out
from .._weighting.ratio import Ratio
from .probes import Witness

_CELLS_AT_ONCE = 8_000_000


@record("predictor")
@dataclass(frozen=True, eq=False)
class Predictor:
    schema: Schema
    classes: np.ndarray
    ratio: Ratio
    constraints: tuple[FittedConstraint, ...]
    theta: Floats
    levels: tuple[tuple[Name, tuple[str, ...]], ...]  # the categories that were encoded
    witnesses: list[Witness] = field(default_factory=list, init=False)  # none once it is saved

    @classmethod
    def of(cls, compilation: Compilation, witness: Witness, theta: Floats) -> Predictor:
        samples, theta = compilation.samples, theta + 0.0
        theta.flags.writeable = False
        fitted = tuple(statement.fitted for statement in compilation.statements)
        ratio, classes = compilation.weighting.ratio, compilation.outcome.classes
        predictor = cls(samples.schema, classes, ratio, fitted, theta, compilation.levels)
        predictor.witnesses.append(witness)
        return predictor

    def read(self, rows: Any) -> Table:
        for witness in self.witnesses:
            witness.check()
        return check_new_rows(self.schema.read(rows, "X"), self.levels)

    @cached_property
    def outcome(self) -> Classes:
        return Classes(self.classes)

    def proba(self, table: Table, *, log: bool = False) -> Floats:
        """Class probabilities, or their logarithms, one stretch of rows at a time."""
        link = self.outcome.log_proba if log else self.outcome.means
        result = np.empty((table.n_rows, len(self.classes)))
        width = 100 if table.is_sparse else len(self.theta) + len(table.names)
        step = max(_CELLS_AT_ONCE // width, 1000)
        for start in range(0, table.n_rows, step):
            margins = self._margins(RatioTable(table.take(slice(start, start + step)), self.ratio))
            result[start : start + step] = link(margins).T
        if np.isnan(result.sum()):
            raise DataError(
                "Some rows are so extreme that their logits overflow. Check their units, or bound "
                "the ratio with clip=(lower, upper)."
            )
        return result

    def _margins(self, rows: RatioTable) -> Floats:
        built = []
        for constraint in self.constraints:
            with blaming(constraint.name):
                built.append(constraint.on(rows, self.outcome))
        design, wide = lay_out(built, self.outcome, rows.table.n_rows)
        coefficients = design.for_margins(self.theta)
        blocks = row_blocks(wide.n_rows, design.cells_per_row)
        return np.hstack(map_blocks(lambda block: wide.take(block).forward(coefficients), blocks))
