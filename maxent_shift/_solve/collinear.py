"""Nearly collinear columns matter only under a set that is too tight to ignore what parts them."""

from typing import NamedTuple

import numpy as np

from .._base.arrays import Bools
from .._program.program import Program, Term
from .curvature import has_dense_hessian

_SLIGHT = 1e-10  # of a moment: more than a direction that is lost in rounding can move it
_SLIGHT_FOR_CVXPY = 1e-6  # the same for one that is lost in Clarabel's tolerance


class Collinear(NamedTuple):
    """Entries of theta, under such sets."""

    weak: Bools  # their columns are nearly collinear
    faint: Bools  # what little parts them was taken for rounding error
    lost: Bools  # no Newton step can see what parts them


def collinear_entries(program: Program) -> Collinear:
    none, dense = np.zeros(program.design.size, dtype=bool), has_dense_hessian(program)
    # With a Hessian the basis is known already. Without one, loose sets spare its cost.
    if dense and not (program.as_given or program.basis):
        return Collinear(none, none, none)
    tight = program.joined(lambda term, _: _is_tight(term, program.totals.mass)) > 0
    if not tight.any() or (basis := program.as_given or program.basis) is None:
        return Collinear(none, none, none)
    # Conjugate gradients and Clarabel both stop at a tolerance, which may hide a weak direction.
    by_cvxpy = program.joined(lambda term, _: not term.set.is_native) > 0
    hidden = (by_cvxpy & (basis.least < _SLIGHT_FOR_CVXPY)) | (not dense)
    lost = basis.lost | (basis.weak & hidden)
    return Collinear(basis.weak & tight, basis.faint & tight, lost & tight)


def _is_tight(term: Term, mass: float) -> bool:
    if not term.set.is_hard:
        return term.set.payment(_SLIGHT * term.unit) > mass
    slight = _SLIGHT if term.set.is_native else _SLIGHT_FOR_CVXPY
    return max(term.violation(sign * slight * term.unit) for sign in (-1, 1)) > slight / 10
