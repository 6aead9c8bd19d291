"""Solve a hinge problem: libsvm first, and Clarabel where that does not certify."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lstsq
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from ..._base.arrays import Floats
from ..._base.conic import TIGHT_CLARABEL, attempts
from ..._base.errors import MaxentShiftError
from ..._base.optional import cp
from ..._base.process import quietly
from .forms import primal_form
from .hinge import Hinge, HingeAnswer

_ROUGH, _FINE = 1e-5, 1e-8  # libsvm's own tolerance; after polishing, the first mostly suffices
_AT_BOUND = 1e-7
_MOST_POLISHED_ROWS = 1_500
_POLISHING_STEPS = 10
_MOST_CONIC_KERNEL_ROWS = 1_500
_TALL = 1_500, 100  # rows above and columns below which an interior point beats libsvm


def solve(hinge: Hinge, tol: float) -> HingeAnswer:
    """The first answer within `tol`, or else the best."""
    best = hinge.answer(np.zeros(len(hinge.signs)))
    for answer in _answers(hinge):
        best = min(best, answer, _polished(hinge, answer), key=lambda found: found.error)
        if best.error <= tol:
            break
    return best


def _answers(hinge: Hinge) -> Iterator[HingeAnswer]:
    n_rows, width = hinge.rows.shape
    if hinge.kernel.is_linear and not sp.issparse(hinge.rows):
        # On columns of unlike sizes libsvm can run for hours, so it gets a short turn.
        if n_rows < _TALL[0] or width > _TALL[1]:
            yield _by_libsvm(hinge, _ROUGH, 20 * n_rows)
        yield from _by_clarabel(hinge)
        return
    for tol in (_ROUGH, _FINE):
        yield _by_libsvm(hinge, tol, max(1_000_000, 100 * n_rows))
    small = n_rows <= _MOST_CONIC_KERNEL_ROWS and not hinge.kernel.is_indefinite
    if hinge.kernel.is_linear or small:
        yield from _by_clarabel(hinge)


def _by_libsvm(hinge: Hinge, tol: float, max_iter: int) -> HingeAnswer:
    kernel = hinge.kernel
    machine = SVC(
        kernel=kernel if callable(kernel.kernel) else kernel.kernel,
        gamma=kernel.gamma,
        degree=kernel.degree,
        coef0=kernel.coef0,
        tol=tol,
        max_iter=max_iter,
        random_state=0,  # unused, but None would draw from NumPy's global generator
    )
    multipliers = np.zeros(len(hinge.signs))
    with quietly(ConvergenceWarning):
        try:
            machine.fit(hinge.rows, hinge.signs, sample_weight=hinge.costs)
        except MaxentShiftError:
            raise
        except (OverflowError, ValueError):  # the input is checked, so just an attempt that failed
            return hinge.answer(multipliers)
    signed = machine.dual_coef_
    multipliers[machine.support_] = np.abs(signed.toarray() if sp.issparse(signed) else signed)[0]
    return hinge.answer(multipliers)


def _by_clarabel(hinge: Hinge) -> Iterator[HingeAnswer]:
    form = primal_form(hinge, sp.csr_array(hinge.kernel.factor(hinge.rows)))
    problem = cp.Problem(cp.Minimize(form.objective), form.constraints)
    wide_scaling = {"equilibrate_min_scaling": 1e-12, "equilibrate_max_scaling": 1e12}
    for attempt in attempts(problem, "CLARABEL", (TIGHT_CLARABEL, TIGHT_CLARABEL | wide_scaling)):
        if attempt.has_answer:
            yield hinge.answer(form.constraints[0].dual_value, form.variable.value)


def _polished(hinge: Hinge, answer: HingeAnswer) -> HingeAnswer:
    """Put the rows with free multipliers exactly on the margin.

    libsvm keeps the kernel in single precision, which leaves gaps that this removes.
    """
    multipliers, costs, signs = answer.multipliers.copy(), hinge.costs, hinge.signs
    multipliers[multipliers < _AT_BOUND * np.minimum(costs, multipliers.max())] = 0
    multipliers = np.where(multipliers > (1 - _AT_BOUND) * costs, costs, multipliers)
    for _ in range(_POLISHING_STEPS):
        free = np.flatnonzero((multipliers > 0) & (multipliers < costs))
        if not 0 < len(free) <= _MOST_POLISHED_ROWS:
            break
        moved = multipliers[free] + signs[free] * _correction(hinge, multipliers, free)
        multipliers[free] = np.clip(moved, 0, costs[free])
        if (multipliers[free] == moved).all():
            break
    candidates = hinge.answer(multipliers), hinge.answer(multipliers, answer.slopes)
    return min(candidates, key=lambda found: found.error)


def _correction(hinge: Hinge, multipliers: Floats, free: np.ndarray) -> Floats:
    """The change in the free rows' signed multipliers that meets the optimality conditions."""
    gram = hinge.kernel(hinge.rows[free], hinge.rows[free])
    size = max(np.abs(gram).max(), 1e-300)
    system = np.pad(gram / size, (0, 1), constant_values=1.0)
    system[-1, -1] = 0
    missed = (hinge.signs - hinge.scores(multipliers))[free] / size
    residual = np.append(missed, -multipliers @ hinge.signs)
    return lstsq(system, residual, cond=1e-14, lapack_driver="gelsy")[0][:-1]
