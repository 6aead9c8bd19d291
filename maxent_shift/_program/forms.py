"""The program as two cvxpy problems, each beside the step that reads theta back from it.

Both are multiplied by the number of rows, and measure each moment in its own unit.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats, Matrix
from .._base.checks import blaming
from .._base.conic import cp
from .._base.errors import SpecError
from .._data.chunks import not_by_chunks
from .._outcomes.row import RowForms
from .design import Design
from .program import Program
from .rows import Block

_MOST_CONES = 600_000
_MOST_CELLS = 20_000_000


class Primal:
    """Maximum entropy under the constraints."""

    def __init__(self, program: Program, row: RowForms) -> None:
        design, scale, self._unit = program.design, program.rows.n_rows, program.unit
        wide, weights, offset = _gathered(program)
        self.means, objective, constraints = row.primal(weights, offset)
        residuals = []
        for term in program.terms:
            free = cp.Variable(len(term.unit), name=f"residual[{term.name}]")
            residuals.append(cp.multiply(term.set.primal_unit(term.unit, scale), free))
            payment, limits = term.set.primal(residuals[-1], scale)
            objective, constraints = objective - payment, constraints + limits
        self.matching: Any = None
        if residuals:
            moments, links = moment_expression(design, wide, self.means, 1 / program.unit)
            size = scale / program.unit
            stacked = cp.multiply(size, cp.hstack(residuals))
            self.matching = moments - size * program.centre == stacked
            constraints = [self.matching, *constraints, *links]
        self.problem = cp.Problem(cp.Maximize(objective), constraints)

    def theta(self) -> Floats:
        return -self.matching.dual_value / self._unit if self._unit.size else np.zeros(0)


class Dual:
    """Penalised log loss in theta."""

    def __init__(self, program: Program, row: RowForms) -> None:
        design, scale, self._unit = program.design, program.rows.n_rows, program.unit
        wide, weights, offset = _gathered(program)
        self.scaled = scaled = cp.Variable(max(design.size, 1), name="theta_times_unit")
        logits, links = [], []
        for index in range(design.n_logits):
            mapping = design.to_logit(index) @ sp.diags_array(1 / program.unit)
            if mapping.nnz and design.is_sparse:  # multiplying out would fill in centred columns
                coefficients = cp.Variable(design.width)
                links.append(coefficients == sp.csc_array(mapping) @ scaled)
                logits.append(sp.csc_array(wide) @ coefficients)
            else:
                logits.append(sp.csc_array(wide @ mapping) @ scaled if mapping.nnz else 0.0)
        objective, constraints = row.dual(logits, weights, offset)
        if design.size:
            objective -= (scale * program.centre / program.unit) @ scaled
        else:  # cvxpy has no empty variable
            links.append(scaled == 0)
        for term, span in program.spans:
            with blaming(term.name):
                paid, domain = term.set.dual(cp.multiply(-1 / term.unit, scaled[span]), scale)
            objective, constraints = objective + paid, constraints + domain
        self.problem = cp.Problem(cp.Minimize(objective), constraints + links)

    def theta(self) -> Floats:
        return self.scaled.value[: self._unit.size] / self._unit


class Forms:
    """A program with its two cvxpy forms, each built on first use."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __reduce__(self) -> tuple[Any, ...]:
        return Forms, (self.program,)  # a solved cvxpy problem cannot be pickled

    def has_built(self, part: str) -> bool:
        return part in vars(self)

    @cached_property
    def primal(self) -> Primal:
        return Primal(self.program, self.program.whole_row())

    @cached_property
    def dual(self) -> Dual:
        return Dual(self.program, self.program.whole_row())

    @cached_property
    def moments(self) -> dict[str, Any]:
        """By name, in natural units, and in the primal's means alone: they need no constraint."""
        program, design = self.program, self.program.design
        wide = sp.csc_array(_gathered(program)[0].T) / program.rows.n_rows
        sums = cp.hstack([wide @ means for means in self.primal.means])
        mapping = sp.vstack([design.to_logit(k) for k in range(design.n_logits)], format="csc")
        return {term.name: sp.csc_array(mapping[:, span].T) @ sums for term, span in program.spans}


def fits_conic_solvers(program: Program) -> bool:
    cones = program.rows.n_rows * program.design.n_logits
    is_small = cones <= _MOST_CONES and cones * program.design.cells_per_row <= _MOST_CELLS
    return is_small and program.rows.in_memory


def _gathered(program: Program) -> tuple[sp.csr_array, Floats, Floats | None]:
    """The weighted wide matrix, its weights and the prior's offset, for all the rows."""
    design, scale = program.design, program.rows.n_rows
    if not program.rows.in_memory:
        raise not_by_chunks("A cvxpy form", "Call solve() without a form or a conic solver.")
    if not fits_conic_solvers(program):
        raise SpecError(
            f"A cvxpy form of {scale:,} rows, {design.n_logits} classes and "
            f"{design.cells_per_row:,} columns is too large: the limits are {_MOST_CONES:,} rows x "
            f"classes and {_MOST_CELLS:,} rows x classes x columns. Call solve() without a form, "
            'or with solver="NEWTON", or use fewer rows.'
        )

    def parts(block: Block) -> tuple[Any, ...]:
        weights = scale * block.mass
        return sp.csr_array(block.columns.matrix(weights)), weights, block.offset

    wide, weights, offsets = zip(*program.rows.gather(parts), strict=True)
    offset = None if offsets[0] is None else np.hstack(offsets)
    return sp.vstack(wide, format="csr"), np.hstack(weights), offset


def moment_expression(
    design: Design, wide: Matrix, means: Sequence[Any], scale: Floats
) -> tuple[Any, list[Any]]:
    """`scale` times the moments of these means on the rows of `wide`, and its constraints."""
    parts, constraints = [], []
    for index in range(design.n_logits)[design.used_logits]:
        mapping = design.to_logit(index) @ sp.diags_array(scale)
        if design.is_sparse:  # multiplying out would fill in the centred columns
            sums = cp.Variable(design.width)
            constraints.append(sp.csc_array(wide.T) @ means[index] == sums)
            parts.append(sp.csc_array(mapping.T) @ sums)
        else:
            parts.append(sp.csc_array((wide @ mapping).T) @ means[index])
    return sum(parts[1:], parts[0]), constraints
