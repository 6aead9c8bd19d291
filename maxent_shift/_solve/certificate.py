"""Decide whether a theta solves its program, without trusting the solver that found it.

Three measures are recomputed from theta alone: the gap between the primal and dual values, how far
the moments lie outside their sets, and how far one more Newton step would move a prediction. The
third is needed because a row of tiny mass can be badly wrong while the first two are tiny.
"""

import math

import numpy as np

from .._base.printing import Printable, Section
from .._base.records import record
from .._program.program import Evaluation, Program
from .curvature import (
    DenseCurvature,
    ImplicitCurvature,
    dense_curvature,
    has_dense_hessian,
    hessian_at,
)
from .directions import collinear_entries
from .step import best_length, newton_point, unhindered_point

LARGEST_STEP = 1e-4
_MODEL_RANGE = 0.025  # a step that could move a probability further changes the curvature
_FOLLOW_UPS = 10


@record("certificate", eq=True)
class Certificate(Printable):
    """Evidence that the predicting model, softmax z, solves its program.

    It is about the optimisation, and says nothing of how well the model predicts.

    Attributes:
        primal_value: The model's entropy, less any `Ridge` payments, in nats. With a prior, minus
            the divergence from it stands for the entropy.
        dual_value: The dual objective at theta, an upper bound on the optimum, in nats.
        gap: The absolute difference between the two.
        violation: The furthest that any moment lies outside its set, as a share of that
            feature's root mean square.
        newton_step: The most that one more Newton step would move any probability, with up to
            ten further ones where it changes the curvature. With many rows it is an overestimate,
            from the curvature of a part of them. NaN if it was not computed. For a number, it is
            the move of a mean or a deviation, in deviations.
        tol: The tolerance for the violation, and for the gap over `max(1, |dual_value|)`.
        certified: Gap and violation are within it, and `newton_step` is at most 1e-4.
        rows: The rows that the program stands on.
    """

    primal_value: float
    dual_value: float
    gap: float
    violation: float
    newton_step: float
    tol: float
    certified: bool
    rows: str = "the program's rows"

    def _sections(self) -> list[Section]:
        gap_limit = self.tol * max(1.0, abs(self.dual_value))
        lines = [
            ("primal value (nats)", f"{self.primal_value:.9g}", ""),
            ("dual value (nats)", f"{self.dual_value:.9g}", ""),
            ("gap", f"{self.gap:.1e}", f"limit {gap_limit:.1e}"),
            ("violation", f"{self.violation:.1e}", f"limit {self.tol:.1e}"),
            ("next Newton step", f"{self.newton_step:.1e}", f"limit {LARGEST_STEP:.1e}"),
        ]
        title = f"Certificate: {'certified' if self.certified else 'NOT CERTIFIED'}"
        note = f"This checks the optimisation on {self.rows} only. It is no statistical guarantee."
        return [Section(title, rows=lines, notes=[note])]


def values_at(program: Program, at: Evaluation) -> tuple[float, list[float]]:
    """The dual value at theta, and each term's part of its excess over the model's primal value.

    The model's entropy is exactly value - theta . residual. So the gap can be formed without
    subtracting two nearly equal totals.
    """
    dual, parts = at.value, []
    for term, span in program.spans:
        theta, residual = at.theta[span], at.residual[span]
        dual += (paid := term.set.dual_term(-theta, residual))
        parts.append(float(theta @ residual) + paid + term.set.payment(residual))
    return dual, parts


def gap_shares(program: Program, at: Evaluation) -> dict[str, float]:
    """Each term's share of the certificate's gap. Away from the optimum one can be negative."""
    parts = values_at(program, at)[1]
    sign = math.copysign(1.0, sum(parts))
    return {term.name: sign * part for term, part in zip(program.terms, parts, strict=True)}


def measures_at(program: Program, at: Evaluation) -> tuple[float, float, float]:
    """A line of the history: dual value, gap and violation."""
    dual, parts = values_at(program, at)
    return dual, abs(sum(parts)), violation_at(program, at)


def violation_at(program: Program, at: Evaluation) -> float:
    return program.violation(at.residual)


def certify(program: Program, at: Evaluation, tol: float) -> Certificate:
    """Judge a theta. It must come from `Program.admissible`, so that the dual is finite."""
    if not np.isfinite([at.value, *at.residual]).all():
        return Certificate(math.nan, math.nan, math.inf, math.inf, math.inf, tol, False)
    dual, parts = values_at(program, at)
    primal, gap, violation = dual - sum(parts), abs(sum(parts, 0.0)), violation_at(program, at)
    close = gap <= tol * max(1.0, abs(dual)) and violation <= tol
    # Without a dense Hessian the step is costly, so it is skipped once another measure has failed.
    wanted = (close or has_dense_hessian(program)) and not collinear_entries(program).lost.any()
    step = _newton_step(program, at) if wanted else math.nan
    certified = bool(close and step <= LARGEST_STEP)
    return Certificate(primal, dual, gap, violation, step, tol, certified)


def _newton_step(program: Program, at: Evaluation) -> float:
    """How far one more Newton step would move any probability, with those that it calls for.

    One step can understate the error. A heavy row whose probability is near 1 barely moves, but
    its curvature keeps the step short, and so hides how far a light row has yet to go. So if a
    step is long enough to change the curvature, up to ten more are taken.
    """
    dense = has_dense_hessian(program)
    if dense and at.hessian is None and program.basis is None and (some := program.subsample):
        # Some rows have less curvature than all of them, so their Hessian overstates the step.
        # If even that is well within the limit, the costly full Hessian is not needed.
        hessian = hessian_at(some, at.theta) * (some.totals.count / program.totals.count)
        part = DenseCurvature.of(program, hessian)
        overstated = program.largest_shift(newton_point(program, at, part) - at.theta)
        if overstated <= LARGEST_STEP / 5:
            return overstated
    theta, moves = at.theta, list[float]()
    while True:
        if dense:
            point, curvature = unhindered_point(program, at, dense_curvature(program, at))
        else:
            curvature = ImplicitCurvature(program, at.theta, 1e-4)
            point = newton_point(program, at, curvature)
        step = point - at.theta
        if moves and np.isfinite(step).all():  # so far from its model, a full step can overshoot
            point = at.theta + best_length(program, at, step, curvature.square(step)) * step
        moves.append(program.largest_move(theta, point))
        if (
            not moves[-1] <= LARGEST_STEP
            or len(moves) > _FOLLOW_UPS
            or curvature.square(step) <= program.totals.least_mass * LARGEST_STEP**2
            or program.largest_shift(step) <= _MODEL_RANGE
        ):
            return max(moves)  # a NaN counts only if it is the first move
        at = program.evaluate(point, hessian=dense)
