"""Solve a hinge problem: by libsvm or an interior point, and by Clarabel where those fail."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lstsq
from scipy.sparse.linalg import LinearOperator, minres
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from ..._base.arrays import Floats, Ints
from ..._base.blocks import BLOCK_CELLS
from ..._base.conic import TIGHT_CLARABEL, attempts
from ..._base.deadline import check_time
from ..._base.errors import MaxentShiftError
from ..._base.optional import cp
from ..._base.process import quietly
from .forms import primal_form
from .hinge import Answers, Hinges, Tournament, marked_first
from .interior import by_interior_point
from .kernel import squares

# libsvm's own tolerances. The first mostly certifies once polished, and the second as it stands.
_ROUGH, _CLOSE, _FINE = 1e-4, 3e-7, 1e-8
_MOSTLY_ZERO = 0.2  # the share of filled cells below which libsvm is faster on sparse rows
_AT_BOUND = 1e-7
_MOST_POLISHED_ROWS = 1_500
_MOST_FACTORED_LINEAR_ROWS = 300
_POLISHING_STEPS = 10
_MOST_CONIC_KERNEL_ROWS = 1_500
_TALL = 1_500, 100  # rows above and columns below which an interior point beats libsvm


def solve(tournament: Tournament, tol: float) -> Answers:
    """For each pair, the first answer within `tol`, or else the best."""
    shared = _rough(tournament)  # one call of libsvm serves all pairs, unless they are tall
    found: list[Answers] = []
    for pairs in _batches(tournament, shared):
        check_time()
        hinges = tournament.hinges(pairs)
        if shared is None:
            found += _mended(hinges, _rough(_alone(hinges)), tol)
            continue
        earlier, later = tournament.classes[:, pairs, None]
        starts = shared[np.where(hinges.signs > 0, earlier, later - 1), hinges.members]
        left = np.arange(len(pairs))
        if not _is_dense_linear(tournament):
            found.append(hinges.answers(starts))
            left = left[found[-1].errors > tol]
        if len(left) > 1:
            hinges = hinges.take(left)
            found.append(hinges.answers(_polished(hinges, starts[left])))
            left = left[found[-1].errors > tol]
        for place in left:
            hinge = tournament.hinges([pairs[place]])
            found += _mended(hinge, starts[[place], : hinge.members.size], tol)
    return Answers.joined(found)


def _batches(tournament: Tournament, shared: Floats | None) -> Iterator[Ints]:
    """Pairs with like numbers of rows and of support vectors, so that little is padding."""
    if shared is None:
        yield from np.arange(tournament.n_pairs)[:, None]
        return
    sizes, rows, (earlier, later) = tournament.sizes, tournament.rows, tournament.classes
    used = np.add.reduceat(shared > 0, np.cumsum(sizes) - sizes, axis=1, dtype=np.intp)
    n_rows, n_used = sizes[earlier] + sizes[later], used[earlier, later] + used[later - 1, earlier]
    cells = n_rows * (n_used + rows.size / rows.shape[0]) + rows.shape[1]
    kinds = 100 * np.ceil(2 * np.log2(n_rows)) + np.ceil(2 * np.log2(n_used + 1))
    for kind in np.unique(kinds):
        pairs = np.flatnonzero(kinds == kind)
        yield from np.array_split(pairs, min(len(pairs), 1 + cells[pairs].sum() // BLOCK_CELLS))


def _mended(hinge: Hinges, start: Floats | None, tol: float) -> Iterator[Answers]:
    """One pair's answers from one solver after another, until one is within `tol`."""
    for multipliers, slopes in _proposals(hinge, start):
        polished = _polished(hinge, multipliers)
        found = [hinge.answers(polished)]
        if slopes is not None:
            found.append(hinge.answers(polished, slopes))
        if slopes is not None or found[0].errors[0] > tol:
            found.append(hinge.answers(multipliers, slopes))
        yield from found
        if min(each.errors[0] for each in found) <= tol:
            return


def _proposals(hinge: Hinges, start: Floats | None) -> Iterator[tuple[Floats, Floats | None]]:
    """A solver's multipliers and, if it has its own, its w."""
    kernel, n_rows = hinge.tournament.kernel, hinge.members.size
    if start is not None:
        yield start, None
    if not _is_dense_linear(hinge.tournament):
        yield _by_libsvm(_alone(hinge), _FINE, _patience(n_rows)), None
    elif hinge.rows.shape[1] <= max(n_rows, _TALL[1]):
        multipliers, slopes = by_interior_point(hinge.rows, hinge.signs[0], hinge.costs[0])
        yield multipliers[None], slopes[None]
    else:
        yield _by_libsvm(_alone(hinge), _FINE, 20 * max(n_rows, 1000)), None
    if kernel.is_linear or (n_rows <= _MOST_CONIC_KERNEL_ROWS and not kernel.is_indefinite):
        yield from _by_clarabel(hinge)


def _alone(hinge: Hinges) -> Tournament:
    codes = (hinge.signs[0] > 0).astype(np.intp)
    return Tournament(hinge.rows, codes, hinge.costs[0], hinge.tournament.kernel)


def _rough(tournament: Tournament) -> Floats | None:
    """libsvm's first multipliers, or None where an interior point is the faster."""
    sizes = tournament.sizes[tournament.classes].sum(axis=0)
    if not _is_dense_linear(tournament):
        return _by_libsvm(tournament, _CLOSE, _patience(sizes.max()))
    if np.mean(sizes**2) >= _TALL[0] ** 2 and tournament.rows.shape[1] <= _TALL[1]:
        return None
    # On columns of unlike sizes libsvm can run for hours, so it gets a short turn.
    return _by_libsvm(tournament, _ROUGH, 20 * max(sizes.max(), 1000))


def _is_dense_linear(tournament: Tournament) -> bool:
    return tournament.kernel.is_linear and not sp.issparse(tournament.rows)


def _patience(n_rows: int) -> int:
    return max(1_000_000, 100 * n_rows)


def _by_libsvm(tournament: Tournament, tol: float, max_iter: int) -> Floats:
    """Each row's multiplier against each class but its own, or zeros if the attempt fails."""
    rows, codes, kernel = tournament.rows, tournament.codes, tournament.kernel
    if tournament.is_stackable and np.count_nonzero(rows) < _MOSTLY_ZERO * rows.size:
        rows = sp.csr_matrix(rows)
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
            found = abs(machine.fit(rows, codes, tournament.costs).dual_coef_)
            multipliers[:, machine.support_] = found.toarray() if sp.issparse(found) else found
        except MaxentShiftError:
            raise
        except (OverflowError, ValueError):  # the input is checked, so just an attempt that failed
            pass
    return multipliers


def _by_clarabel(hinge: Hinges) -> Iterator[tuple[Floats, Floats]]:
    form = primal_form(hinge, sp.csr_array(hinge.tournament.kernel.factor(hinge.rows)))
    problem = cp.Problem(cp.Minimize(form.objective), form.constraints)
    wide_scaling = {"equilibrate_min_scaling": 1e-12, "equilibrate_max_scaling": 1e12}
    for attempt in attempts(problem, "CLARABEL", (TIGHT_CLARABEL, TIGHT_CLARABEL | wide_scaling)):
        if attempt.has_answer:
            yield form.constraints[0].dual_value[None], form.variable.value[None]


def _polished(hinges: Hinges, multipliers: Floats) -> Floats:
    """Put the rows with free multipliers exactly on the margin.

    libsvm keeps the kernel in single precision, which leaves gaps that this removes.
    """
    multipliers, costs = hinges.feasible(multipliers), hinges.costs
    largest = multipliers.max(axis=1, keepdims=True)
    multipliers[multipliers < _AT_BOUND * np.minimum(costs, largest)] = 0
    multipliers = np.where(multipliers > (1 - _AT_BOUND) * costs, costs, multipliers)
    unsettled = np.ones(len(costs), dtype=bool)
    is_one_linear = len(costs) == 1 and hinges.tournament.kernel.is_linear
    for _ in range(_POLISHING_STEPS):
        check_time()
        free = (multipliers > 0) & (multipliers < costs)
        counts = free.sum(axis=1)
        iterates = is_one_linear and counts[0] > _MOST_FACTORED_LINEAR_ROWS
        unsettled &= (counts > 0) & (iterates | (counts <= _MOST_POLISHED_ROWS))
        if not len(going := np.flatnonzero(unsettled)):
            break
        correct = _corrected_by_minres if iterates else _corrected
        moved = correct(hinges.take(going), multipliers[going], free[going])
        multipliers[going] = np.clip(moved, 0, costs[going])
        unsettled[going] = (multipliers[going] != moved).any(axis=1)
    return multipliers


def _corrected(hinges: Hinges, multipliers: Floats, free: np.ndarray) -> Floats:
    """The multipliers, with the free ones changed to meet the optimality conditions."""
    places = marked_first(free)
    members, signs = hinges.members[places], hinges.signs[places]
    grams = hinges.tournament.grams(members, members)
    sizes = np.maximum(abs(grams).max(axis=(1, 2)), 1e-300)[:, None]
    systems = np.ones(np.add(grams.shape, (0, 1, 1)))
    systems[:, :-1, :-1], systems[:, -1, -1] = grams / sizes[:, :, None], 0
    missed = (signs - hinges.scores(multipliers, members)) / sizes
    residuals = np.column_stack([missed, -(multipliers * hinges.signs).sum(axis=1)])
    # Padding gets the equation that its change is zero.
    pair, place = np.nonzero(~free[places])
    systems[pair, place] = systems[pair, :, place] = residuals[pair, place] = 0
    systems[pair, place, place] = 1
    moved = multipliers.copy()
    moved[places] += signs * _solutions(systems, residuals)[:, :-1]
    return moved


def _corrected_by_minres(hinge: Hinges, multipliers: Floats, free: np.ndarray) -> Floats:
    """The same for one pair under the linear kernel, without its kernel matrix."""
    rows, signs, signed = hinge.rows[free[0]], hinge.signs[free], (multipliers * hinge.signs)[0]
    columns, size = rows.T, max(squares(rows).mean(), 1e-300)

    def times(change: Floats) -> Floats:
        return np.append(rows @ (columns @ change[:-1]) / size + change[-1], change[:-1].sum())

    missed = signs - rows @ (signed @ hinge.rows)
    # The intercept takes up the mean, which would otherwise hide the rest from the tolerance.
    residual = np.append((missed - missed.mean()) / size, -signed.sum())
    system = LinearOperator((len(residual),) * 2, times, dtype=np.float64)
    moved = multipliers.copy()
    moved[free] += signs * minres(system, residual, rtol=1e-9, maxiter=2_000)[0][:-1]
    return moved


def _solutions(systems: Floats, residuals: Floats) -> Floats:
    """Only LU takes a stack. A pair that it spoils fails its certificate, and returns alone."""
    if len(systems) > 1:
        with suppress(np.linalg.LinAlgError):
            return np.asarray(np.linalg.solve(systems, residuals[:, :, None])[:, :, 0], np.float64)
    sides = zip(systems, residuals, strict=True)
    return np.array([lstsq(*each, cond=1e-14, lapack_driver="gelsy")[0] for each in sides])
