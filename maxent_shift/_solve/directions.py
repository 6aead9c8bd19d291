"""Directions in which the rows do not pin theta down.

Collinear columns leave theta free along a direction, and `nearest_to_anchor` picks one point on it.
Separable labels push theta to infinity, and `diverging_terms` names the constraints at fault.
Nearly collinear columns leave a direction that rounding can hide, which `collinear_entries` finds.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.arrays import Bools, Floats
from .._program.program import Evaluation, Program, Term
from .._program.rows import Block
from .._program.span import FAINT, even_weights, root_of
from .curvature import DenseCurvature, has_dense_hessian, hessian_at
from .step import newton_point

_NULL = 1e-11
_FAINT_PULL = 1e-8
_CERTAIN = 1e-3  # a certified model can leave this much on the wrong side of a separation
_CERTAIN_WITHOUT_LABELS = 1e-7
_SLIGHT = 1e-10  # a direction that is lost in rounding moves a moment by less than this share
_SLIGHT_FOR_CVXPY = 1e-6  # likewise for one that is lost in Clarabel's tolerance


def _free_directions(
    program: Program, entries: Bools, live: Callable[[Block], Floats]
) -> tuple[Floats, Floats]:
    """The directions in some entries that change no row's odds between live classes.

    `live` marks the classes that count in each row. The directions come as an orthonormal basis
    for the variables theta * scale, with that scale.
    """
    design, outcome = program.design, program.design.outcome
    if program.basis is None:

        def sums(block: Block) -> tuple[Floats]:
            curvature = outcome.curvature(live(block))
            return (block.columns.gram(curvature, even_weights(block), design.order),)

        return _null_space(design.hessian(program.rows.reduce(sums)[0])[np.ix_(entries, entries)])

    def weigh(block: Block, eta: Floats) -> Floats:
        return outcome.root_times(live(block), eta) * np.sqrt(even_weights(block))

    root = root_of(design, program.rows, np.flatnonzero(entries), weigh)
    scale = np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1.0)
    _, values, axes = np.linalg.svd(root / scale)
    return axes[values < FAINT].T, scale


def _null_space(gram: Floats) -> tuple[Floats, Floats]:
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    return vectors[:, values <= _NULL * max(values[-1], 1.0)], scale


def nearest_to_anchor(program: Program, at: Evaluation, *, polish: bool) -> Floats:
    """Of the thetas that are as good and predict alike on these rows, the nearest to the anchor.

    Collinear columns leave theta open, and new rows can tell the choices apart. So every solver
    must make the same choice. With `polish`, the step that finds it may also improve theta.
    """
    theta, free = at.theta, program.joined(lambda term, _: not term.set.is_round) > 0
    free &= program.ridge == 0
    if not free.any() or not has_dense_hessian(program):
        return theta
    for part in filter(None, (program.subsample, program)):
        hessian = hessian_at(part, theta) if at.hessian is None else at.hessian
        if not _null_space(hessian[np.ix_(free, free)])[0].size:
            return theta  # the usual case, known without another pass over the rows
    order, means = program.design.order, program.design.outcome.means
    basis, scale = _free_directions(program, free, lambda b: means(np.zeros((order, len(b.mass)))))
    if not basis.size:
        return theta

    def freely(step: Floats) -> Floats:
        moved = theta.copy()
        moved[free] += basis @ (step[free] * scale @ basis) / scale
        return moved

    away = theta - program.anchor
    if all(term.set.is_round or term.set.is_smooth for term in program.terms):
        return freely(-away)
    # Other sets let theta move only along their flat faces. A Newton step with a faint pull
    # towards the anchor follows those, and is too weak to leave them.
    pull = np.zeros_like(hessian)
    stretched = basis * scale[:, None]
    pull[np.ix_(free, free)] = _FAINT_PULL / program.totals.count * stretched @ stretched.T
    pulled = replace(at, residual=at.residual + pull @ away)
    moved = newton_point(program, pulled, DenseCurvature.of(program, hessian + pull), accuracy=1e-6)
    # The pull has also moved theta slightly off the optimum. A step without it undoes that.
    released = replace(at, theta=moved, residual=at.residual + hessian @ (moved - theta))
    moved = newton_point(program, released, DenseCurvature.of(program, hessian), accuracy=1e-6)
    if not np.isfinite(moved).all():
        return theta
    return moved if polish else program.admissible(freely(moved - theta))


def diverging_terms(program: Program, theta: Floats) -> list[str]:
    """The constraints whose multipliers have no finite optimum, as with separable labels.

    That is so when theta has a part which acts only on rows that it has made certain.
    """
    bounded = program.joined(
        lambda term, _: not term.set.is_hard or (term.is_match and term.set.surrounds_zero)
    )
    suspects: Bools = (bounded == 0) & (theta != 0) & (program.ridge == 0)
    if not suspects.any():
        return []
    design, predict, is_labelled = program.design, program.predicting(theta), program.is_labelled

    def live(block: Block) -> Floats:
        if not is_labelled:
            return design.outcome.live(predict(block), _CERTAIN_WITHOUT_LABELS)
        observed = design.outcome.statistics(block.labels) != 0
        return np.maximum(design.outcome.live(predict(block), _CERTAIN), observed)

    if not program.rows.largest(lambda block: 1 - live(block).min()):
        return []
    part = np.zeros(len(theta))
    if has_dense_hessian(program):
        basis, scale = _free_directions(program, suspects, live)
        part[suspects] = basis @ (theta[suspects] * scale @ basis) / scale
    else:  # only single columns, and the case where every row is certain, can be seen
        sums = program.rows.reduce(
            lambda b: b.columns.squares(design.outcome.variances(live(b)) * even_weights(b))
        )
        part = np.where(suspects & (design.squares(*sums) == 0), theta, 0.0)
    if not part.any() or program.largest_shift(part) < 0.25:
        return []
    return program.names_along(part)


class Collinear(NamedTuple):
    """Masks over theta. What parts two nearly collinear columns is their tiny difference.

    Only entries under a tight set are marked. Under a loose one that difference cannot matter.
    """

    weak: Bools  # their columns are nearly collinear
    faint: Bools  # what little parts them was taken for rounding error
    lost: Bools  # no Newton step can see what parts them


def collinear_entries(program: Program) -> Collinear:
    none, dense = np.zeros(program.design.size, dtype=bool), has_dense_hessian(program)
    # A dense solve has found the basis already. Otherwise it is costly, so look at the sets first.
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
    """Whether the set forbids even a slight residual, or charges heavily for it."""
    if not term.set.is_hard:
        return term.set.payment(_SLIGHT * term.unit) > mass
    slight = _SLIGHT if term.set.is_native else _SLIGHT_FOR_CVXPY
    return max(term.violation(sign * slight * term.unit) for sign in (-1, 1)) > slight / 10
