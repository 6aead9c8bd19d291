"""The certificate: recomputed from theta alone, whichever solver found it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._base.arrays import Floats
from .._base.printing import Printable, Section
from .._base.records import record
from .._program.program import Evaluation, Program, Term
from .curvature import DenseCurvature, curvature_at, has_dense_hessian
from .step import newton_point

LARGEST_STEP = 1e-4


@record("certificate")
@dataclass(frozen=True, repr=False)
class Certificate(Printable):
    """Evidence that the predicting model, softmax z, solves its program.

    It is about the optimisation, and says nothing of how well the model predicts.

    Attributes:
        primal_value: The model's entropy, less any `Ridge` payments, in nats.
        dual_value: The dual objective at theta, an upper bound on the optimum, in nats.
        gap: The absolute difference between the two.
        violation: The furthest that any moment lies outside its set, as a share of that
            feature's root mean square.
        newton_step: The most that one more Newton step would move any probability. With many
            rows it is an overestimate, from the curvature of a part of them. NaN if it was not
            computed.
        tol: The tolerance for the violation, and for the gap over `max(1, |dual_value|)`.
        certified: Gap and violation are within it, and `newton_step` is at most 1e-4.
    """

    primal_value: float
    dual_value: float
    gap: float
    violation: float
    newton_step: float
    tol: float
    certified: bool

    @property
    def _shortfall(self) -> float:
        """The worst of the three measures, as a multiple of its limit."""
        gap = self.gap / max(1.0, abs(self.dual_value))
        worst = np.max([gap / self.tol, self.violation / self.tol, self.newton_step / LARGEST_STEP])
        return math.inf if np.isnan(worst) else float(worst)

    def _sections(self) -> list[Section]:
        gap_limit = self.tol * max(1.0, abs(self.dual_value))
        rows = [
            ("primal value (nats)", f"{self.primal_value:.9g}", ""),
            ("dual value (nats)", f"{self.dual_value:.9g}", ""),
            ("gap", f"{self.gap:.1e}", f"limit {gap_limit:.1e}"),
            ("violation", f"{self.violation:.1e}", f"limit {self.tol:.1e}"),
            ("next Newton step", f"{self.newton_step:.1e}", f"limit {LARGEST_STEP:.1e}"),
        ]
        title = f"Certificate: {'certified' if self.certified else 'NOT CERTIFIED'}"
        note = "This checks the optimisation only. It is no statistical guarantee."
        return [Section(title, rows=rows, notes=[note])]


def violation_of(term: Term, residual: Floats) -> float:
    return float(np.abs((residual - term.region._project(residual)) / term.unit).max())


def _newton_step(program: Program, at: Evaluation) -> float:
    """How far one more Newton step would move any probability."""
    sample = program.sample if at.hessian is None and has_dense_hessian(program) else None
    if sample is not None:
        # Some rows have less curvature than all of them, so their Hessian overstates the step.
        # If even that is well within the limit, the costly full Hessian is not needed.
        hessian = sample.evaluate(at.theta, hessian=True).hessian
        assert hessian is not None
        part = DenseCurvature.of(program, hessian * (sample.counts.sum() / program.counts.sum()))
        overstated = program.largest_shift(newton_point(program, at, part) - at.theta)
        if overstated <= LARGEST_STEP / 5:
            return overstated
    at, curvature = curvature_at(program, at.theta, accuracy=1e-4)
    return program.largest_move(at.theta, newton_point(program, at, curvature))


def certify(program: Program, theta: Floats, tol: float) -> Certificate:
    """Judge a theta that is admissible, so that the dual is finite at it."""
    at = program.evaluate(theta, hessian=has_dense_hessian(program) and program.sample is None)
    if not np.isfinite([at.value, *at.residual]).all():
        return Certificate(math.nan, math.nan, math.inf, math.inf, math.inf, tol, False)
    soft = program.ridge > 0
    payment = float(at.residual[soft] ** 2 @ (0.5 / program.ridge[soft]))
    penalty = program.penalty(theta, at.residual)
    # For p = softmax z the entropy is exactly value - theta . residual. So the gap can be formed
    # without subtracting two nearly equal totals.
    slope = float(theta @ at.residual)
    primal, dual, gap = (
        at.value - slope - payment,
        at.value + penalty,
        abs(slope + penalty + payment),
    )
    violation = max((violation_of(t, at.residual[s]) for t, s in program.each()), default=0.0)
    close = gap <= tol * max(1.0, abs(dual)) and violation <= tol
    # Without a Hessian the step is costly, and by then it could not change the verdict.
    step = _newton_step(program, at) if close or has_dense_hessian(program) else math.nan
    return Certificate(
        primal, dual, gap, violation, step, tol, bool(close and step <= LARGEST_STEP)
    )
