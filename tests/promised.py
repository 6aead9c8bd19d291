"""Tolerances that follow from a certificate, and so hold on every processor and BLAS.

How far inside its limits a solver lands is luck, so no test may count on it. These bounds use the
certificate's own figures. A test that needs them to be smaller asks the solver for a smaller `tol`.
"""

import numpy as np

TIGHT = 1e-14
"""A `tol` that pins theta to about 1e-6 under `Ridge(0.02)`. Only Newton's method reaches it."""

_REFERENCE_ERROR = 1e-8  # of scikit-learn's or an oracle's answer
_GAP_ROUNDING = 1e-16


def theta_tolerance(strength, *solutions):
    """How far theta may lie from the optimum, if every constraint is under `Ridge(strength)`.

    The dual is then strongly convex: it exceeds its least value by at least
    `strength / 2 * |theta - optimum|^2`. The gap bounds that excess. Given several solutions, this
    is how far they may lie from each other.
    """
    gaps = np.array([c.gap for c in _certificates(solutions)]) + _GAP_ROUNDING
    return np.sqrt(2 * gaps / strength).sum() + _REFERENCE_ERROR


def tolerance_on(columns, strength, *solutions):
    """The same bound for probabilities on any rows, whose logits are `columns @ theta`.

    A probability's gradient in the logits is never longer than 1/2.
    """
    return np.linalg.norm(columns, axis=1).max() / 2 * theta_tolerance(strength, *solutions)


def probability_tolerance(*solutions):
    """How far a probability on the program's rows, or a mean of them, may lie from the optimum's.

    Near the optimum, a Newton step is the error itself but for terms of second order. Doubling it
    covers those, and `tol` covers the step's own inner solve. A certified step is at most 1e-4.
    Nothing is promised for other rows.
    """
    return sum(2 * c.newton_step + c.tol for c in _certificates(solutions)) + _REFERENCE_ERROR


def _certificates(solutions):
    for certificate in (solution.certificate for solution in solutions):
        assert certificate.certified
        assert certificate.gap <= certificate.tol * max(1, abs(certificate.dual_value))
        assert certificate.newton_step <= 1e-4
        yield certificate
