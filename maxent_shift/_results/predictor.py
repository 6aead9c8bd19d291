"""Everything that a solution needs to predict, and nothing of the labelled rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats, Name
from .._base.checks import blaming
from .._base.errors import DataError
from .._base.records import record
from .._compile.compiler import Compilation
from .._compile.fitted import FittedConstraint, WeightedRows
from .._data.doubts import check_new_rows
from .._data.reading import Schema
from .._data.table import Table
from .._outcomes.softmax import softmax
from .._program.design import Design
from .._program.program import margins
from .._weighting.ratio import Ratio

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

    @classmethod
    def of(cls, compilation: Compilation, theta: Floats) -> Predictor:
        samples, theta = compilation.samples, theta + 0.0
        theta.flags.writeable = False
        fitted = tuple(statement.fitted for statement in compilation.statements)
        ratio, levels = compilation.setting.ratio, tuple(samples.encoded_levels().items())
        return cls(samples.schema, compilation.classes, ratio, fitted, theta, levels)

    def read(self, rows: Any) -> Table:
        table = self.schema.read(rows, "X")
        check_new_rows(table, self.levels)
        return table

    def proba(self, table: Table, link: Callable[[Floats], Floats] = softmax) -> Floats:
        """Class probabilities, or their logarithms, one stretch of rows at a time."""
        result = np.empty((table.n_rows, len(self.classes)))
        width = 100 if table.is_sparse else len(self.theta) + len(table.names)
        step = max(_CELLS_AT_ONCE // width, 1000)
        for start in range(0, table.n_rows, step):
            part = table.take(slice(start, start + step))
            rows, built = WeightedRows(part, self.ratio), []
            for constraint in self.constraints:
                with blaming(constraint.name):
                    built.append(constraint.on(rows, self.classes))
            design = Design(built, part.n_rows, len(self.classes))
            result[start : start + step] = link(margins(design, self.theta)).T
        if np.isnan(result.sum()):
            raise DataError(
                "Some rows are so extreme that their logits overflow. Check their units, or bound "
                "the ratio with clip=(lower, upper)."
            )
        return result
