"""What the two cvxpy forms share. Both are multiplied by the number of rows, for the solvers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import scipy.sparse as sp

from .._base.arrays import Floats
from .._base.errors import SpecError
from .design import Design

_MOST_CONES = 600_000
_MOST_CELLS = 20_000_000


@dataclass(frozen=True, eq=False)
class ConicForm:
    problem: Any
    theta: Callable[[], Floats | None]  # reads theta from the latest solve


def fits_conic_solvers(design: Design) -> bool:
    cones = design.n_rows * design.n_classes
    return cones <= _MOST_CONES and cones * design.cells_per_row <= _MOST_CELLS


def check_conic_size(design: Design) -> None:
    if not fits_conic_solvers(design):
        raise SpecError(
            f"A cvxpy form of {design.n_rows:,} rows, {design.n_classes} classes and "
            f"{design.cells_per_row:,} columns is too large: the limits are {_MOST_CONES:,} rows x "
            f"classes and {_MOST_CELLS:,} rows x classes x columns. Call solve() without a form, "
            'or with solver="NEWTON", or use fewer rows.'
        )


def wide_matrix(design: Design, weights: Floats) -> sp.csr_array:
    """The design's stored columns, each row times its weight."""
    blocks = [sp.csr_array(design.chunk(rows).matrix(weights[rows])) for rows in design.blocks]
    return sp.vstack(blocks, format="csr")


def moment_expression(
    design: Design, wide: Any, proba: Sequence[Any], scale: Floats
) -> tuple[Any, list[Any]]:
    """`scale` times the moments of probabilities on the rows of `wide`, and its constraints."""
    parts, constraints = [], []
    for label in range(design.first_class, design.n_classes):
        lift = design.class_lift(label) @ sp.diags_array(scale)
        if design.is_sparse:  # multiplying the lift out would fill in the centred columns
            sums = cp.Variable(design.width)
            constraints.append(sp.csc_array(wide.T) @ proba[label] == sums)
            parts.append(sp.csc_array(lift.T) @ sums)
        else:
            parts.append(sp.csc_array((wide @ lift).T) @ proba[label])
    return sum(parts[1:], parts[0]), constraints
