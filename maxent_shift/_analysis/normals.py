"""Whether any means and variances of a program's rows meet its constraints."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats
from .._base.conic import cp, solve_small
from .._program.forms import fits_conic_solvers, moment_expression
from .._program.program import Program
from .linear import unsolved, within_sets


class NormalSets:
    """What the search for conflicts asks of `LabelSets`, for a number."""

    def __init__(self, program: Program) -> None:
        if not fits_conic_solvers(program):
            raise unsolved()
        parts = program.rows.gather(lambda block: sp.csr_array(block.columns.matrix(block.mass)))
        self._program, self._wide = program, sp.vstack(parts, format="csr")

    def smallest_move(
        self, names: Sequence[str], steps: Mapping[str, Floats], enough: float = np.inf
    ) -> float:
        program, count = self._program, self._program.rows.n_rows
        means, possible = program.design.outcome.reachable(count)
        residual, move = cp.Variable(program.design.size), cp.Variable(nonneg=True)
        scale = count / program.unit
        moments, constraints = moment_expression(program.design, self._wide, means, scale)
        constraints += [moments - program.centre * scale == residual, *possible]
        constraints += within_sets(program, cp.multiply(1 / scale, residual), names, steps, move)
        if not solve_small(cp.Problem(cp.Minimize(count * move), constraints)):
            raise unsolved()
        return float(move.value or 0.0)
