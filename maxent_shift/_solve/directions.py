"""Directions of theta that the rows leave free, or push to infinity."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.blocks import sum_blocks
from .._outcomes.softmax import softmax
from .._program.program import Program, margins
from .._sets.sets import Exact
from .curvature import DenseCurvature, has_dense_hessian, squared_columns
from .step import newton_point

_NULL = 1e-11
_FAINT = 1e-8
_CERTAIN = 1e-3  # a certified model can leave this much on the wrong side of a separation
_CERTAIN_WITHOUT_LABELS = 1e-7


def _row_weights(program: Program) -> Floats:
    """Weights that make every row count alike, whatever its ratio."""
    largest = np.full(len(program.mass), 1e-100)
    for rows in program.design.constraints:
        np.maximum(largest, 1.0 if rows.rho is None else rows.rho, out=largest)
    return program.counts / largest**2


def _gram(program: Program, live: Callable[[slice], Floats]) -> Floats:
    """The Gram matrix of the logit differences between each row's live classes."""
    design, weights = program.design, _row_weights(program)

    def sums(rows: slice) -> tuple[Floats]:
        return (design.chunk(rows).covariance(live(rows), weights[rows]),)

    return design.hessian(sum_blocks(sums, design.blocks)[0])


def _full_gram(program: Program) -> Floats:
    return _gram(program, lambda rows: np.ones((program.design.n_classes, rows.stop - rows.start)))


def _null_space(gram: Floats, scale: Floats) -> Floats:
    """An orthonormal basis of the null space, for the variables theta * scale."""
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    return vectors[:, values <= _NULL * max(values[-1], 1.0)]


def _scale(gram: Floats) -> Floats:
    return np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))


def nearest_to_anchor(program: Program, theta: Floats) -> Floats:
    """Of the thetas that are as good and predict alike on these rows, the nearest to the anchor.

    Collinear columns leave theta open, and new rows can tell the choices apart. So every solver
    must make the same choice.
    """
    free = program.joined(lambda term, _: not term.region._is_round()) > 0
    if not free.any() or not has_dense_hessian(program):
        return theta
    for part in filter(None, (program.sample, program)):
        at = part.evaluate(theta, hessian=True)
        hessian = at.hessian
        assert hessian is not None
        if not _null_space(hessian[np.ix_(free, free)], _scale(hessian)[free]).size:
            return theta  # the usual case, known without another pass over the rows
    assert hessian is not None
    gram = _full_gram(program)[np.ix_(free, free)]
    scale = _scale(gram)
    basis = _null_space(gram, scale)
    if not basis.size:
        return theta
    away = theta - program.anchor
    if all(term.region._is_round() or isinstance(term.region, Exact) for term in program.terms):
        moved = theta.copy()
        moved[free] -= basis @ (away[free] * scale @ basis) / scale
        return moved
    # Other sets let theta move only along their flat faces. A Newton step with a faint pull
    # towards the anchor follows those, and is too weak to leave them.
    pull = np.zeros_like(hessian)
    stretched = basis * scale[:, None]
    pull[np.ix_(free, free)] = _FAINT / program.counts.sum() * stretched @ stretched.T
    pulled = replace(at, residual=at.residual + pull @ away)
    moved = newton_point(program, pulled, DenseCurvature.of(program, hessian + pull), accuracy=1e-6)
    # Where a corner blocks it, the pull has strained theta a little. A step without it lets go.
    released = replace(at, theta=moved, residual=at.residual + hessian @ (moved - theta))
    moved = newton_point(program, released, DenseCurvature.of(program, hessian), accuracy=1e-6)
    return moved if np.isfinite(moved).all() else theta


def newly_certain_share(program: Program, theta: Floats) -> float:
    """The share of rows on which theta all but rules out a class that the anchor allowed."""
    if np.array_equal(theta, program.anchor):
        return 0.0
    before, after = (softmax(margins(program.design, at)) for at in (program.anchor, theta))
    return float(((after < 1e-6) & (before > _CERTAIN)).any(axis=0).mean())


def diverging_terms(program: Program, theta: Floats) -> list[str]:
    """The constraints whose multipliers have no finite optimum, as with separable labels.

    That is so when theta has a part which acts only on rows that it has made certain.
    """
    bounded = program.joined(
        lambda term, _: (
            term.region._ridge() > 0 or (term.is_match and term.region._surrounds_zero())
        )
    )
    suspects: Bools = (bounded == 0) & (theta != 0)
    if not suspects.any():
        return []
    proba = softmax(margins(program.design, theta))
    live = proba > (_CERTAIN_WITHOUT_LABELS if program.labels is None else _CERTAIN)
    if program.labels is not None:
        live[program.labels, np.arange(len(program.labels))] = True
    if live.all():
        return []
    part = np.zeros(len(theta))
    if has_dense_hessian(program):
        pairs = np.ix_(suspects, suspects)
        gram = _gram(program, lambda rows: live[:, rows].astype(np.float64))[pairs]
        scale = _scale(gram)
        basis = _null_space(gram, scale)
        part[suspects] = basis @ (theta[suspects] * scale @ basis) / scale
    else:  # only single columns, and the case where every row is certain, can be seen
        undecided = live * (live.sum(axis=0) > 1) * _row_weights(program)
        part = np.where(suspects & (squared_columns(program, undecided) == 0), theta, 0.0)
    if not part.any() or np.abs(margins(program.design, part)).max() < 1:
        return []
    size = np.abs(part * program.unit)
    return [term.name for term, span in program.each() if size[span].max() > 1e-3 * size.max()]
