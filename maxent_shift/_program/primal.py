"""The primal as a cvxpy problem: maximum entropy under the constraints."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from .._base.arrays import Floats
from .._base.checks import blaming
from .conic_form import ConicForm, check_conic_size, moment_expression, wide_matrix
from .program import Program


def build_primal(program: Program) -> ConicForm:
    design = program.design
    check_conic_size(design)
    scale = design.n_rows
    weights = scale * program.mass
    proba = [cp.Variable(scale, name=f"p{k}") for k in range(design.n_classes)]
    entropy = [cp.Variable(scale, name=f"entropy{k}") for k in range(design.n_classes)]
    # The cones say entropy <= -weights * p * log(p). With the weights inside them, rows of tiny
    # mass stay visible to a solver; and p needs no bound of its own, which ECOS stumbles on.
    constraints = [sum(proba[1:], proba[0]) == 1]
    constraints += [
        cp.ExpCone(h, cp.multiply(weights, p), weights) for h, p in zip(entropy, proba, strict=True)
    ]
    objective = sum(cp.sum(h) for h in entropy)

    residuals = []
    for term in program.terms:
        free, strength = (
            cp.Variable(len(term.unit), name=f"residual[{term.name}]"),
            term.region._ridge(),
        )
        size = np.sqrt(strength / scale) if strength else term.unit / scale
        residuals.append(cp.multiply(size, free))
        if strength:
            objective -= cp.sum(cp.square(free)) / 2
        with blaming(term.name):
            constraints += term.region.constraints(residuals[-1])

    row_scale = scale / program.unit
    moments, links = moment_expression(
        design, wide_matrix(design, weights), proba, 1 / program.unit
    )
    matching = moments - row_scale * program.centre == cp.multiply(row_scale, cp.hstack(residuals))

    def theta() -> Floats | None:
        return None if matching.dual_value is None else -matching.dual_value / program.unit

    return ConicForm(cp.Problem(cp.Maximize(objective), [matching, *constraints, *links]), theta)
