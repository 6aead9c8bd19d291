"""The dual as a cvxpy problem: penalised log loss in theta."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from .._base.arrays import Floats
from .._base.checks import blaming
from .conic_form import ConicForm, check_conic_size, wide_matrix
from .program import Program


def build_dual(program: Program) -> ConicForm:
    design = program.design
    check_conic_size(design)
    scale = design.n_rows
    weights = scale * program.mass
    wide = wide_matrix(design, weights)
    scaled_theta = cp.Variable(design.size, name="theta_times_unit")
    partition = cp.Variable(scale, name="partition")
    shares = [cp.Variable(scale, name=f"share{k}") for k in range(design.n_classes)]

    # The perspective form of partition >= weights * logsumexp(z). Solvers fail far more often on
    # cvxpy's log_sum_exp when the weights span many orders of magnitude.
    constraints = [sum(shares[1:], shares[0]) <= weights]
    for label, share in enumerate(shares):
        lift = design.class_lift(label) @ sp.diags_array(1 / program.unit)
        logits: Any = np.zeros(scale)
        if lift.nnz and design.is_sparse:  # multiplying out would fill in the centred columns
            coefficients = cp.Variable(design.width)
            constraints.append(coefficients == sp.csc_array(lift) @ scaled_theta)
            logits = sp.csc_array(wide) @ coefficients
        elif lift.nnz:
            logits = sp.csc_array(wide @ lift) @ scaled_theta
        constraints.append(cp.ExpCone(logits - partition, weights, share))

    objective = cp.sum(partition) - (scale * program.centre / program.unit) @ scaled_theta
    for term, span in program.each():
        # A set's support function is homogeneous and the ridge is quadratic; either takes the
        # scale inside, which keeps the solver's helper variables near 1.
        inside = np.sqrt(scale) if term.region._ridge() else 1.0
        with blaming(term.name):
            support, domain = term.region._dual(
                cp.multiply(-inside / term.unit, scaled_theta[span])
            )
        objective += support if term.region._ridge() else scale * support
        constraints += domain

    def theta() -> Floats | None:
        return None if scaled_theta.value is None else scaled_theta.value / program.unit

    return ConicForm(cp.Problem(cp.Minimize(objective), constraints), theta)
