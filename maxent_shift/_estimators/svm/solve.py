"""Solve a hinge problem: libsvm first, and Clarabel where that does not certify."""

from collections.abc import Iterator
from itertools import chain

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
from .hinge import Hinge, HingeAnswer, Tournament

_ROUGH, _FINE = 1e-5, 1e-8  # libsvm's own tolerance; after polishing, the first mostly suffices
_AT_BOUND = 1e-7
_MOST_POLISHED_ROWS = 1_500
_POLISHING_STEPS = 10
_MOST_CONIC_KERNEL_ROWS = 1_500
_TALL = 1_500, 100  # rows above and columns below which an interior point beats libsvm


def solve(tournament: Tournament, tol: float) -> Iterator[tuple[Hinge, HingeAnswer]]:
    """Each pair's problem, with the first answer within `tol`, or else the best."""
    shared = _rough(tournament)  # one call of libsvm serves all pairs, unless some are tall
    for (earlier, later), own in tournament.members.items():
        hinge = tournament.hinge((earlier, later))
        if shared is not None:
            start = shared[np.where(hinge.signs > 0, earlier, later - 1), own]
        else:
            start = np.zeros(len(own)) if (found := _rough(_alone(hinge))) is None else found[0]
        best = hinge.answer(start)
        for answer in chain([best], _further_answers(hinge)):
            best = min(best, answer, _polished(hinge, answer), key=lambda each: each.error)
            if best.error <= tol:
                break
        yield hinge, best


def _alone(hinge: Hinge) -> Tournament:
    return Tournament(hinge.rows, (hinge.signs > 0).astype(np.intp), hinge.costs, hinge.kernel)


def _rough(tournament: Tournament) -> Floats | None:
    """libsvm's first multipliers, or None where Clarabel is the faster."""
    n_rows = max(map(len, tournament.members.values()))
    if not tournament.kernel.is_linear or sp.issparse(tournament.rows):
        return _by_libsvm(tournament, _ROUGH, _patience(n_rows))
    if n_rows >= _TALL[0] and tournament.rows.shape[1] <= _TALL[1]:
        return None
    # On columns of unlike sizes libsvm can run for hours, so it gets a short turn.
    return _by_libsvm(tournament, _ROUGH, 20 * max(n_rows, 1000))


def _patience(n_rows: int) -> int:
    return max(1_000_000, 100 * n_rows)


def _further_answers(hinge: Hinge) -> Iterator[HingeAnswer]:
    kernel, n_rows = hinge.kernel, len(hinge.signs)
    if not kernel.is_linear or sp.issparse(hinge.rows):
        yield hinge.answer(_by_libsvm(_alone(hinge), _FINE, _patience(n_rows))[0])
    if kernel.is_linear or (n_rows <= _MOST_CONIC_KERNEL_ROWS and not kernel.is_indefinite):
        yield from _by_clarabel(hinge)


def _by_libsvm(tournament: Tournament, tol: float, max_iter: int) -> Floats:
    """Each row's multiplier against each class but its own, or zeros if the attempt fails."""
    codes, kernel = tournament.codes, tournament.kernel
    machine = SVC(
        kernel=kernel if callable(kernel.kernel) else kernel.kernel,
        gamma=kernel.gamma,
        degree=kernel.degree,
        coef0=kernel.coef0,
        tol=tol,
        max_iter=max_iter,
        random_state=0,  # unused, but None would draw from NumPy's global generator
    )
    multipliers = np.zeros((codes.max(), len(codes)))
    # scikit-learn takes many small classes for a numeric target, and warns of it.
    with quietly(ConvergenceWarning), quietly(UserWarning, "The number of unique classes"):
        try:
            found = abs(machine.fit(tournament.rows, codes, tournament.costs).dual_coef_)
            multipliers[:, machine.support_] = found.toarray() if sp.issparse(found) else found
        except MaxentShiftError:
            raise
        except (OverflowError, ValueError):  # the input is checked, so just an attempt that failed
            pass
    return multipliers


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
    candidates = [hinge.answer(multipliers)]
    if answer.slopes is not None:
        candidates.append(hinge.answer(multipliers, answer.slopes))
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
