"""Which directions of theta the columns span, down to their own rounding error.

A Hessian squares its columns, so it loses a direction that is 1e-8 of them. A square root of it,
taken from the rows by QR, does not. That costs more, so it is kept for the programs that need it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, qr, solve_triangular

from .._base.arrays import Bools, Floats, Ints, Matrix
from .design import Design
from .rows import Block, Rows

# How much of a column the others leave unexplained, as a share of its size:
_WEAK = 1e-4  # a Hessian has lost half of its digits
_BARE = 1e-7  # a further column of the same family may be lost altogether
FAINT = 1e-12  # too little to fit
_ROUNDING = 1e-14
_MOST_GRAIN = 1e12  # with more, a column would pass for its own rounding error
_MOST_COLUMNS, _MOST_OF_MANY = 2500, 1000


@dataclass(frozen=True, eq=False)
class Basis:
    """Coordinates in which some entries' columns are orthonormal."""

    entries: Ints
    root: Floats  # from those entries of theta to the coordinates
    least: float  # the least share of a column that the others leave, if any is left
    flat: Bools  # the entries whose columns the others explain
    mixing: Matrix  # replaces each of those by that explanation, which drops its rounding error
    weak: Bools  # the entries whose columns are nearly collinear
    faint: Bools  # those that are so nearly collinear that they count as exactly so
    lost: Bools  # those where rounding may have wiped out a real direction


def even_weights(block: Block) -> Floats:
    """Weights that make every row count alike, whatever its ratio."""
    return block.counts / block.columns.largest_rho() ** 2


def root_of(
    design: Design, rows: Rows, entries: Ints, weigh: Callable[[Block, Floats], Floats]
) -> Floats:
    """The square R of a QR decomposition of some entries' columns, as `weigh` changes them."""
    coefficients = design.for_eta(_unit_vectors(design, entries))

    def root(block: Block) -> Floats:
        eta = block.columns.forward(coefficients).reshape(len(entries), design.order, -1)
        return _triangle(weigh(block, eta).reshape(len(entries), -1).T)

    return rows.reduce(root, _triangle)


def _unit_vectors(design: Design, entries: Ints) -> Floats:
    return (np.arange(design.size)[:, None] == entries).astype(np.float64)


def _triangle(*parts: Floats) -> Floats:
    upper = np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))
    return np.vstack([upper, np.zeros((upper.shape[1] - len(upper), upper.shape[1]))])


def find_basis(design: Design, rows: Rows, some: Rows | None, entries: Ints) -> Basis | None:
    """None, unless these entries' columns are nearly collinear without being exactly so.

    `some` are a part of the rows. What they span well, all the rows do.
    """
    if max(design.width, len(entries)) > _MOST_COLUMNS:
        # Powers and near copies are dense, so look among the fullest columns.
        (filled,) = rows.reduce(lambda b: ((b.columns.matrix(b.mass) != 0).sum(axis=0),))
        fullest = np.argsort(-design.fullness(filled)[entries], kind="stable")
        count = min(_MOST_OF_MANY, 10 + 10**7 // design.width)
        return _basis(design, rows, entries[fullest[:count]])
    most = _pivoted(design.repeated(np.eye(design.width))[np.ix_(entries, entries)])[2]
    for part in filter(None, (some, rows)):
        (wide,) = part.reduce(lambda b: (b.columns.gram([(0, 0, 1.0)], even_weights(b), 1),))
        sizes = design.magnitudes(np.sqrt(wide.diagonal()))[entries]
        sizes[sizes == 0] = 1
        gram = design.repeated(wide)[np.ix_(entries, entries)]
        upper, order, rank = _pivoted(gram, sizes)
        if rank >= most:
            return None
    if _are_exact(design, rows, entries[order], sizes[order], upper[:rank]):
        return None
    return _basis(design, rows, entries, sizes)


def _pivoted(gram: Floats, sizes: Floats | None = None) -> tuple[Floats, Ints, int]:
    sizes = np.sqrt(np.maximum(gram.diagonal(), 1e-300)) if sizes is None else sizes
    upper, order, rank, _ = lapack.dpstrf(gram / np.outer(sizes, sizes), _WEAK**2)
    return np.triu(upper), order - 1, rank


def _are_exact(design: Design, rows: Rows, entries: Ints, sizes: Floats, upper: Floats) -> bool:
    """Whether the first columns explain the others to the last digit, as with one-hot levels."""
    rank = len(upper)
    strong, fit = upper[:, :rank], solve_triangular(upper[:, :rank], upper[:, rank:])

    def sums(coefficients: Floats, block: Block) -> tuple[Floats, Floats]:
        left, weights = block.columns.forward(coefficients), even_weights(block)
        return left**2 @ weights, block.columns.backward(left * weights)

    # The Gram matrix gave the fit to half its digits, and a second pass has the rest.
    for _ in range(2):
        directions = np.zeros((design.size, fit.shape[1]))
        directions[entries] = np.vstack([-fit, np.eye(fit.shape[1])]) / sizes[:, None]
        squares, products = rows.reduce(partial(sums, design.for_eta(directions)))
        if squares.max() < _ROUNDING**2:
            return True
        pull = design.gradients(products)[entries] / sizes[:, None]
        fit += lapack.dpotrs(strong, pull[:rank])[0]
    return False


def _basis(design: Design, rows: Rows, entries: Ints, sizes: Floats | None = None) -> Basis | None:
    root = root_of(design, rows, entries, lambda b, eta: eta * np.sqrt(even_weights(b)))
    if sizes is None:
        sizes = np.maximum(np.linalg.norm(root, axis=0), 1e-300)
    # A column that was far from 0, or in single precision, has fewer true digits than it shows.
    grain = np.minimum(design.grain[entries], _MOST_GRAIN)
    coarse = np.maximum(grain * _ROUNDING / FAINT, 1)
    upper, order = qr(root / (sizes * coarse), mode="r", pivoting=True)
    rank = int((np.abs(upper.diagonal()) > FAINT).sum())
    entries, grain, upper = entries[order], grain[order], upper * coarse[order]
    left, sizes = np.abs(upper.diagonal()), sizes[order]
    if not ((left < _WEAK) & (left > _ROUNDING)).any():
        return None
    flat, weak, faint, lost = np.zeros((4, design.size), dtype=bool)
    mixing = sp.lil_array(sp.eye_array(design.size))
    for index in np.flatnonzero(left < _WEAK):
        count, is_inexact = min(index, rank), left[index] > _ROUNDING
        shares = solve_triangular(upper[:count, :count], upper[:count, index])
        others = np.flatnonzero(np.abs(shares) > 1e-3 * np.abs(shares).max(initial=0))
        family = entries[[*others, index]]
        weak[family] |= is_inexact
        if index < rank or not len(others):
            continue
        faint[family] |= left[index] > _ROUNDING * grain[index]
        # A copy or a sum is explained by columns that are far apart. The next power is not.
        explaining = upper[:count, others] / (grain[others] if is_inexact else 1)
        lost[family] |= np.linalg.svd(explaining, compute_uv=False)[-1] < _BARE
        if is_inexact:
            mixing[entries[index], entries[index]] = 0
            mixing[entries[:count], entries[index]] = shares * sizes[index] / sizes[:count]
    flat[entries[rank:]], upper[rank:] = True, np.eye(len(upper))[rank:]
    least = float(left[:rank].min(initial=1.0))
    return Basis(entries, upper * sizes, least, flat, sp.csr_array(mixing), weak, faint, lost)
