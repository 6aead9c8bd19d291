"""Solve each pair of classes' hinge problem until its duality gap is within the tolerance.

One call of libsvm, through scikit-learn's `SVC`, starts all pairs, and one exact step polishes
them. A pair that still fails its certificate goes to an interior-point method, then to Clarabel.

libsvm alone would not do. Under the linear kernel its single precision often leaves too wide a gap,
it stalls on columns of unlike sizes, and on 10,000 rows it takes 15 times as long as the
interior-point method at the end of this file.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.sparse.linalg import LinearOperator, minres
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC
from sklearn.utils.extmath import row_norms

from .._base.arrays import Bools, Floats, Ints, Matrix
from .._base.blocks import BLOCK_CELLS
from .._base.conic import TIGHT_CLARABEL, attempts, cp
from .._base.deadline import check_time
from .._base.errors import MaxentShiftError, quietly
from .svm_problem import MOST_FACTORED_ROWS, Answers, Hinges, Tournament, marked_first, primal_form

_ROUGH, _CLOSE = 1e-4, 3e-7  # libsvm's tolerances for an answer to polish, and for one to use
_MOSTLY_ZERO = 0.2  # the share of filled cells below which libsvm is faster on sparse rows
_AT_BOUND = 1e-7  # a multiplier this near to 0 or to its cost, as a share, is taken to be there
_MOST_FACTORED_LINEAR_ROWS = 300  # on the margin; for more, MINRES is the faster
_POLISHING_STEPS = 10
_RIDGE = 1e-13  # as a share of the kernel's largest value
_MOST_CONIC_KERNEL_ROWS = 1_500
_TALL_ROWS, _TALL_COLUMNS = 1_500, 100  # with more rows and fewer columns, libsvm is the slower

# The interior-point method starts on about this many rows of a class, and at least every tenth.
_PILOT_ROWS, _WIDEST_STRIDE = 300, 10
_NEAR = 1.5  # rows with a smaller margin may become support vectors
_MOST_STEPS = 100
_GAP = 1e-10


def solve(tournament: Tournament, tol: float) -> Answers:
    """For each pair, the first answer within `tol`, or else the best."""
    found, left = [], np.arange(tournament.n_pairs)
    if not _is_tall(tournament):
        found = [Answers.joined(list(_from_libsvm(tournament, tol)))]
        left = left[found[0].errors > tol]
    for pair in left.tolist():
        for answer in _from_other_solvers(tournament.hinges([pair])):
            found.append(answer)
            if answer.errors[0] <= tol:
                break
    return Answers.joined(found)


def _is_tall(tournament: Tournament) -> bool:
    """Whether the interior-point method would be faster than libsvm."""
    sizes = tournament.sizes[tournament.classes].sum(axis=0)
    is_narrow = _is_dense_linear(tournament) and tournament.rows.shape[1] <= _TALL_COLUMNS
    return is_narrow and bool(np.mean(sizes**2) >= _TALL_ROWS**2)


def _is_dense_linear(tournament: Tournament) -> bool:
    return tournament.kernel.is_linear and not sp.issparse(tournament.rows)


def _from_libsvm(tournament: Tournament, tol: float) -> Iterator[Answers]:
    """Answers for all pairs, a batch at a time. Those that miss `tol` come again, polished."""
    is_rough = _is_dense_linear(tournament)  # there, polishing is cheaper than libsvm's last digits
    shared = _by_libsvm(tournament, _ROUGH if is_rough else _CLOSE)
    for pairs in _batches(tournament, shared):
        check_time()
        hinges = tournament.hinges(pairs)
        earlier, later = tournament.classes[:, pairs, None]
        # libsvm gives each row one multiplier against each other class, and skips its own.
        starts = shared[np.where(hinges.signs > 0, earlier, later - 1), hinges.members]
        if not is_rough:
            yield (answers := hinges.answers(starts))
            if not len(missed := np.flatnonzero(answers.errors > tol)):
                continue
            hinges, starts = hinges.take(missed), starts[missed]
        yield hinges.answers(_polished(hinges, starts))


def _batches(tournament: Tournament, shared: Floats) -> Iterator[Ints]:
    """Groups of pairs to stack. Like numbers of rows and support vectors need little padding."""
    sizes, rows, (earlier, later) = tournament.sizes, tournament.rows, tournament.classes
    used = np.add.reduceat(shared > 0, np.cumsum(sizes) - sizes, axis=1, dtype=np.intp)
    n_rows, n_used = sizes[earlier] + sizes[later], used[earlier, later] + used[later - 1, earlier]
    cells = n_rows * (n_used + rows.size / rows.shape[0]) + rows.shape[1]
    kinds = 100 * np.ceil(2 * np.log2(n_rows)) + np.ceil(2 * np.log2(n_used + 1))
    for kind in np.unique(kinds):
        pairs = np.flatnonzero(kinds == kind)
        yield from np.array_split(pairs, min(len(pairs), 1 + cells[pairs].sum() // BLOCK_CELLS))


def _from_other_solvers(hinge: Hinges) -> Iterator[Answers]:
    """Answers for one pair, from solvers that work on features and so find w too."""
    kernel, n_rows = hinge.tournament.kernel, hinge.members.size
    if kernel.is_indefinite or not (kernel.is_linear or n_rows <= MOST_FACTORED_ROWS):
        return
    features = kernel.factor(hinge.rows)
    if not sp.issparse(features):
        yield from _variants(hinge, *_by_interior_point(features, hinge.signs[0], hinge.costs[0]))
    if kernel.is_linear or n_rows <= _MOST_CONIC_KERNEL_ROWS:
        for multipliers, slopes in _by_clarabel(hinge, features):
            yield from _variants(hinge, multipliers, slopes)


def _variants(hinge: Hinges, multipliers: Floats, slopes: Floats) -> Iterator[Answers]:
    """Polishing can spoil an answer, and the w that multipliers imply can have too few digits."""
    yield hinge.answers(polished := _polished(hinge, multipliers[None]))
    yield hinge.answers(polished, slopes[None])
    yield hinge.answers(multipliers[None], slopes[None])


def _by_libsvm(tournament: Tournament, tol: float) -> Floats:
    """Each row's multiplier against each class but its own, or zeros if the attempt fails."""
    rows, codes, kernel = tournament.rows, tournament.codes, tournament.kernel
    n_rows = max(tournament.sizes[tournament.classes].sum(axis=0).max(), 1000)
    # On columns of unlike sizes libsvm can run for hours. Where another solver would be faster, it
    # gets a short turn.
    max_iter = 20 * n_rows if _is_dense_linear(tournament) else max(100 * n_rows, 1_000_000)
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
        except (OverflowError, ValueError):  # the input was checked, so libsvm has overflowed
            pass
    return multipliers


def _by_clarabel(hinge: Hinges, features: Matrix) -> Iterator[tuple[Floats, Floats]]:
    form = primal_form(hinge, sp.csr_array(features))
    problem = cp.Problem(cp.Minimize(form.objective), form.constraints)
    wide_scaling = {"equilibrate_min_scaling": 1e-12, "equilibrate_max_scaling": 1e12}
    for attempt in attempts(problem, "CLARABEL", (TIGHT_CLARABEL, TIGHT_CLARABEL | wide_scaling)):
        if attempt.has_answer:
            yield form.constraints[0].dual_value, form.variable.value


def _polished(hinges: Hinges, multipliers: Floats) -> Floats:
    """Remove the error that libsvm leaves by keeping the kernel in single precision.

    A multiplier is free if it lies strictly between 0 and its cost. At the optimum its row is
    exactly on the margin, which is a linear system in the free multipliers. If solving that takes
    some out of their range, they are clipped, and the others are solved for again.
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
        unsettled &= (counts > 0) & (iterates | (counts <= MOST_FACTORED_ROWS))
        if not len(going := np.flatnonzero(unsettled)):
            break
        correct = _corrected_by_minres if iterates else _corrected
        moved = correct(hinges.take(going), multipliers[going], free[going])
        multipliers[going] = np.clip(moved, 0, costs[going])
        unsettled[going] = (multipliers[going] != moved).any(axis=1)
    return multipliers


def _corrected(hinges: Hinges, multipliers: Floats, free: Bools) -> Floats:
    """The multipliers, with the free ones changed to meet the optimality conditions."""
    places = marked_first(free)
    members, signs = hinges.members[places], hinges.signs[places]
    grams = hinges.tournament.grams(members, members)
    sizes = np.maximum(abs(grams).max(axis=(1, 2)), 1e-300)[:, None]
    systems = np.ones(np.add(grams.shape, (0, 1, 1)))
    systems[:, :-1, :-1], systems[:, -1, -1] = grams / sizes[:, :, None], 0
    # A slight ridge makes the system regular where the free rows are linearly dependent.
    np.einsum("pii->pi", systems)[:, :-1] += _RIDGE
    missed = (signs - hinges.scores(multipliers, members)) / sizes
    residuals = np.column_stack([missed, -(multipliers * hinges.signs).sum(axis=1)])
    # Padding gets the equation that its change is zero.
    pair, place = np.nonzero(~free[places])
    systems[pair, place] = systems[pair, :, place] = residuals[pair, place] = 0
    systems[pair, place, place] = 1
    moved = multipliers.copy()
    with suppress(np.linalg.LinAlgError):  # the certificate then judges them as they are
        moved[places] += signs * np.linalg.solve(systems, residuals[:, :, None])[:, :-1, 0]
    return moved


def _corrected_by_minres(hinge: Hinges, multipliers: Floats, free: Bools) -> Floats:
    """The same for one pair under the linear kernel, without a kernel matrix, as text needs."""
    rows, signs, signed = hinge.rows[free[0]], hinge.signs[free], (multipliers * hinge.signs)[0]
    columns, size = rows.T, max(row_norms(rows, squared=True).mean(), 1e-300)

    def times(change: Floats) -> Floats:
        return np.append(rows @ (columns @ change[:-1]) / size + change[-1], change[:-1].sum())

    missed = signs - rows @ (signed @ hinge.rows)
    # The intercept takes up the mean, which would otherwise hide the rest from the tolerance.
    residual = np.append((missed - missed.mean()) / size, -signed.sum())
    system = LinearOperator((len(residual),) * 2, times, dtype=np.float64)
    moved = multipliers.copy()
    moved[free] += signs * minres(system, residual, rtol=1e-9, maxiter=2_000)[0][:-1]
    return moved


def _by_interior_point(rows: Floats, signs: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """The multipliers and w for these features, in a time that is linear in the rows.

    It fits a few rows first, and adds those near the margin until no row left out is inside it.
    """
    if rows.shape[1] > len(rows):  # w lies in the span of the rows, so work in a basis of that
        basis, upper = np.linalg.qr(rows.T)
        multipliers, slopes = _by_interior_point(upper.T, signs, costs)
        return multipliers, basis @ slopes
    signed = signs[:, None] * np.column_stack([rows, np.ones(len(rows))])
    kept = np.zeros(len(rows), dtype=bool)
    for side in (signs < 0, signs > 0):
        kept[np.flatnonzero(side)[:: min(1 + side.sum() // _PILOT_ROWS, _WIDEST_STRIDE)]] = True
    with np.errstate(all="ignore"):  # an overflow is an attempt that fails its certificate
        while True:
            found, plane = _follow_path(signed[kept], costs[kept])
            margins = signed @ plane
            if not (margins[~kept] < 1).any():
                break
            kept |= margins < _NEAR
    multipliers = np.zeros(len(rows))
    multipliers[kept] = found
    return multipliers, plane[:-1]


def _follow_path(signed: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """Mehrotra's predictor and corrector. The plane is w and then b.

    `duals` has each multiplier and what it leaves of its cost. At the optimum their products with
    `slacks`, the margin's excess over 1 and the hinge loss, are zero.
    """
    penalty, plane = np.append(np.ones(signed.shape[1] - 1), 0), np.zeros(signed.shape[1])
    duals, slacks = np.array([costs, costs]) / 2, np.ones((2, len(costs)))
    for _ in range(_MOST_STEPS):
        check_time()
        products = duals * slacks
        if not (gap := products.sum()) > _GAP * duals[0].sum():
            break
        ratios = slacks / duals
        weights = 1 / (ratios[0] + ratios[1])
        factor, failed = dpotrf((signed.T * weights) @ signed + np.diag(penalty))
        if failed:
            break
        shortfalls, aims = 1 - signed @ plane, np.zeros_like(duals)
        for is_predictor in (True, False):
            pulls = weights * (shortfalls + aims[0] - aims[1])
            move = dpotrs(factor, (duals[0] + pulls) @ signed - penalty * plane)[0]
            dual_moves = (pulls - weights * (signed @ move)) * [[1], [-1]]
            slack_moves = aims - slacks - ratios * dual_moves
            step = 0.99 / max(0.99, -(dual_moves / duals).min(), -(slack_moves / slacks).min())
            reached = duals + step * dual_moves, slacks + step * slack_moves
            if is_predictor:
                centre = (np.vdot(*reached) / gap) ** 3 * gap / duals.size
                aims = (centre - dual_moves * slack_moves) / duals
        plane, (duals, slacks) = plane + step * move, reached
    return duals[0], plane
