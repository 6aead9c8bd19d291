"""The native solver: proximal Newton on the dual, with a line search.

Each step minimises a quadratic model of the loss, plus the sets' dual terms as they are. It goes on
until the certificate passes, and leaves a program on which it wanders to `rescue`.

With many rows it starts from a subsample's solution and that subsample's Hessian, which BFGS
updates improve. Most passes over the rows then need no more than two matrix-vector products.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._base.arrays import Floats
from .._base.blocks import own_threads
from .._program.program import Evaluation, Program
from .answer import Answer, history_of
from .certificate import certify, measures_at
from .curvature import (
    Curvature,
    DenseCurvature,
    ImplicitCurvature,
    dense_curvature,
    has_dense_hessian,
    hessian_at,
)
from .directions import collinear_entries
from .options import LimitReached, Options, Stopped
from .rescue import candidates, has_path
from .step import best_length, unhindered_point

_USUAL_MOST = 500  # steps
_FEW = 10  # steps, where no number of them could be certified
_PATIENCE = 60  # steps, where there is an interior path to turn to
_MOST_ROUGH_STEPS = 25
_MOST_DENSE_ROUGH = 500  # moments


@own_threads()
def solve_newton(program: Program, options: Options, start: Floats | None = None) -> Answer:
    hopeless = collinear_entries(program).lost.any()
    most = _USUAL_MOST if options.max_iter is None else options.max_iter
    options = replace(options, max_iter=min(most, _FEW) if hopeless else most)
    with options.progress("NEWTON") as advance:
        descent = _Descent(program, options, advance, has_dense_hessian(program))
        descent.begin(start)
        best, stopped = descent.to_certificate(_PATIENCE if has_path(program) else math.inf)
        if not best.certified and not isinstance(stopped, LimitReached):
            for at in candidates(program, descent.visited, options, advance):
                if (certificate := certify(program, at, options.tol)).certified:
                    best = replace(best, at=at, certificate=certificate)
                    break
            stopped = options.reached(descent.iterations) or stopped
    history = history_of([measures_at(program, at) for at in descent.visited])
    return replace(best, iterations=len(history), stopped=stopped, history=history)


def solve_roughly(
    program: Program, at: Evaluation | None, gain: float
) -> tuple[Evaluation, Floats]:
    """Descend until a step would gain less than this, which is far short of a certificate.

    Gives the last evaluation, from which a solve under other sets can start, and the theta that
    the next step would reach.
    """
    # A few products with the Hessian give a rough step for far less than it costs to build.
    smooth = all(term.set.is_smooth for term in program.terms)
    dense = has_dense_hessian(program) and not (smooth and program.design.size > _MOST_DENSE_ROUGH)
    descent = _Descent(program, Options(max_iter=_MOST_ROUGH_STEPS), lambda _: None, dense)
    descent.refresh(at or program.evaluate(program.anchor, hessian=dense))
    stopped = descent.run(math.sqrt(2 * gain / min(program.totals.mass, 1.0)))
    return descent.at, descent.at.theta if stopped else descent.point


class _Descent:
    """The state of one run of Newton's method.

    The `decrement` is the latest step's length in the Hessian's norm, which measures the distance
    left to go. While `is_approximate`, the curvature is a subsample's and not that of all rows.
    """

    at: Evaluation
    curvature: Curvature
    point: Floats  # where the latest Newton step pointed

    def __init__(
        self, program: Program, options: Options, advance: Callable[[float], None], dense: bool
    ) -> None:
        self.program, self.options, self.advance, self.dense = program, options, advance, dense
        self.decrement, self.is_approximate = math.inf, False
        self.visited: list[Evaluation] = []
        self.damping = 0.0  # Levenberg-Marquardt, and only after a step has run off
        # Under a set with room in it, theta is finite even for separable labels. The descent must
        # then go on to find it, since predictions on new rows depend on its size.
        self.has_slack = program.ridge.any() or any(
            term.is_match and term.set.surrounds_zero for term in program.terms
        )

    @property
    def iterations(self) -> int:
        return len(self.visited)

    def begin(self, start: Floats | None) -> None:
        """Stand at `start`, or else at a subsample's solution, or else at the anchor."""
        program = self.program
        theta = program.admissible(program.anchor if start is None else start)
        some = program.subsample if self.dense and program.basis is None else None
        at = hessian = None
        if some is not None and start is None and not program.may_be_infeasible:
            rough = _Descent(some, replace(self.options, max_iter=15), lambda _: None, True)
            rough.begin(None)
            stopped = rough.run(0.1 * math.sqrt(len(theta) / some.rows.n_rows))
            # A subsample can be separable where the sample is not, and then misleads.
            at, hessian = program.evaluate(rough.at.theta), rough.at.hessian
            if stopped or not program.objective(at) < program.totals.value_at_zero:
                some = None
        if some is None:
            self.refresh(program.evaluate(theta, hessian=self.dense))
        else:
            self.at, self.is_approximate = at or program.evaluate(theta), True
            hessian = hessian_at(some, self.at.theta) if hessian is None else hessian
            # The bare matrix hides its damping from `unhindered_point`, which would otherwise
            # replace this cheap Hessian by a costly one from all the rows.
            self.curvature = DenseCurvature(DenseCurvature.of(some, hessian).matrix)
        if start is not None and not self.at.value < math.inf:  # outside the outcome's domain
            self.begin(None)

    def refresh(self, at: Evaluation) -> None:
        """Stand at this point, with its exact curvature."""
        program, self.is_approximate = self.program, False
        if self.dense:
            self.at = program.evaluate(at.theta, hessian=True) if at.hessian is None else at
            self.curvature = dense_curvature(program, self.at, self.damping)
            return
        accuracy = min(max(math.sqrt(self.decrement), 1e-3), 0.1)
        # Damping keeps conjugate gradients out of directions in which the rows give no curvature.
        damping = max(self.damping, 0.1 * min(self.decrement, 0.1))
        self.at = at
        self.curvature = ImplicitCurvature(program, at.theta, accuracy, damping)

    def to_certificate(self, patience: float) -> tuple[Answer, Stopped | None]:
        """Descend ever further until that is certified. Gives the best, and why it stopped."""
        program, tol = self.program, self.options.tol
        # The decrement is a root mean square over rows, and the certificate looks at the worst.
        accuracy = tol / (1e4 if program.is_native and not self.is_approximate else 15)
        # Rows near certainty make convergence slow. Then settle for what the lightest row needs.
        if_slow = 10 * tol * math.sqrt(program.totals.least_mass / program.totals.mass)
        found: list[Answer] = []
        for _ in range(5):
            stopped = self.run(accuracy, 0.0 if found else if_slow, patience)
            if found and found[-1].at is self.at:
                break
            certificate = certify(program, self.at, tol)
            found.append(Answer(self.at, certificate, "NEWTON", "dual", 0))
            if stopped or (certificate.certified and certificate.newton_step <= 20 * tol):
                break
            accuracy = min(accuracy, self.decrement) / 100
        return min(found, key=Answer.shortfall), stopped

    def run(
        self, accuracy: float, if_slow: float = 0.0, patience: float = math.inf
    ) -> Stopped | None:
        """Iterate until the decrement is below `accuracy`. Gives None, or why it stopped short.

        `if_slow` is enough once a step shrinks the decrement less than fivefold. `patience` is the
        most steps to take before leaving the rest to `rescue`.
        """
        with self.options.deadline.enforced():
            return self._iterate(accuracy, if_slow, patience)
        return self.options.out_of_time

    def _iterate(self, accuracy: float, if_slow: float, patience: float) -> Stopped | None:
        program, stalls, least, entropy = self.program, 0, self.decrement, math.inf
        while True:
            previous = self.decrement
            self.point, self.curvature = unhindered_point(program, self.at, self.curvature)
            step = self.point - self.at.theta
            if not np.isfinite(step).all():
                if self._damp():
                    continue
                return self.options.reached(0) or Stopped("its Newton step could not be computed")
            squared = self.curvature.square(step)
            self.decrement = math.sqrt(squared / min(program.totals.mass, 1.0))
            # Where little entropy is left, a small decrement can still be a long step.
            slow = if_slow * (math.sqrt(min(abs(entropy), 1)) if self.has_slack else 1)
            enough = max(accuracy, slow * (self.decrement > 0.2 * previous))
            if self.decrement <= enough and self.damping <= 1e-12:
                return None
            if stopped := self.options.reached(self.iterations):
                return stopped
            if self.iterations >= patience:
                return Stopped("its steps made too little progress")
            if self.is_approximate and self.decrement > 0.5 * previous:
                self.refresh(self.at)
                continue
            before, (length, gain) = self.at, self._search(step, squared)
            if length == 0 and not self.is_approximate:
                if self.decrement >= 1e-6 and self._damp():
                    continue
                return (
                    None if self.decrement < 1e-6 else Stopped("its line search made no progress")
                )
            self.visited.append(replace(self.at, hessian=None))
            self.damping *= min(0.1, self.decrement) if length == 1 else 1 if length > 0.1 else 10
            if self.is_approximate and length == 1 and self.at.hessian is None:
                assert isinstance(self.curvature, DenseCurvature)
                change = self.at.residual - before.residual + program.ridge * step
                self.curvature = self.curvature.updated(step, change)
            else:
                self.refresh(self.at)
            self.advance(self.objective)
            if program.may_be_infeasible and self.objective < program.floor:
                return Stopped("the dual has no minimum")
            entropy = self.objective + program.totals.prior_loss
            if not self.has_slack and 0 <= entropy < self.options.tol * program.totals.least_mass:
                return None  # no entropy is left: the labels are separable, and theta only grows
            stalls = 0 if gain or self.decrement < 0.9 * least else stalls + 1
            least = self.decrement if gain else min(least, self.decrement)
            if stalls >= 3:
                return None  # rounding error is all that is left; the certificate decides

    def _damp(self) -> bool:
        """Shorten the next step, unless that has been tried enough."""
        if self.damping >= 1e4:
            return False
        self.damping = max(100 * self.damping, 1e-4)
        self.refresh(self.at)
        return True

    def _search(self, step: Floats, squared: float) -> tuple[float, bool]:
        """Move along the step. Gives its length, and whether the value fell beyond rounding."""
        program, at = self.program, self.at
        value, noise = program.objective(at), program.rounding(at)

        def tried(length: float, hessian: bool) -> tuple[Evaluation, float, float]:
            trial = program.evaluate(at.theta + length * step, hessian=hessian)
            return trial, length, value - trial.value - program.penalty(trial.theta, at.residual)

        trial, length, fall = tried(1.0, self.dense and not self.is_approximate)
        # Below rounding the values say nothing, but the change in the gradient still does.
        bend = (trial.residual - at.residual + program.ridge * step) @ step
        if not (fall > max(0.1 * squared, noise) or (fall > -noise and bend <= 1.5 * squared)):
            trial, length, fall = tried(best_length(program, at, step, squared), self.dense)
        if not fall > -10 * noise:
            trial, length, fall = at, 0.0, 0.0
        self.at, self.objective = trial, value - fall
        return length, bool(fall > noise)
