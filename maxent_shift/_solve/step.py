"""One Newton step: where it points, and how far to follow it.

Under `Exact` and `Ridge` the direction is a linear solve. Other built-in sets have kinks, so it
minimises a `Model`. A user's own set is known only through cvxpy, which then finds the direction.
"""

import math

import numpy as np

from .._base.arrays import Floats
from .._base.conic import cp, solve_small
from .._program.program import Evaluation, Program
from .._program.rows import Block
from .curvature import ABOVE_ROUNDING, Curvature, DenseCurvature, RootCurvature
from .subproblem import (
    MOST_FOR_BARRIER,
    Model,
    Multipliers,
    by_barrier,
    by_corners,
    is_far_among_corners,
    line_minimum,
)


def newton_point(
    program: Program, at: Evaluation, curvature: Curvature, accuracy: float = 0.03
) -> Floats:
    """Where a full Newton step from `at` lands, or NaN if none was found.

    `accuracy` is the error to allow, as a share of the step.
    """
    gradient = program.gradient(at)
    if not (sets := program.kinked):
        return at.theta - curvature.solve(gradient) if len(gradient) else at.theta
    if not program.is_native:
        assert isinstance(curvature, DenseCurvature)
        return program.admissible(_through_cvxpy(program, at.theta, gradient, curvature))
    # The dual cannot fall below its floor, so a step that promises far more is not worth finding.
    scale = program.totals.mass + abs(at.value)
    most = 100 * (scale - program.floor)
    model = Model(sets, at.theta, gradient, curvature, accuracy, most)
    point = by_corners(model) if is_far_among_corners(model, scale) else model.unsolved
    if _descends(program, at, curvature, point):
        return point
    has_fallback = isinstance(curvature, DenseCurvature) and len(gradient) <= MOST_FOR_BARRIER
    point = Multipliers(model).solve(patient=not has_fallback)
    if np.isfinite(point).all():
        point = program.admissible(point)  # rounding can leave it just outside the dual's domain
    if has_fallback and not _descends(program, at, curvature, point):
        far = 100 * (program.unit + np.abs(at.residual))
        return program.admissible(by_barrier(model, far, scale))
    return point


def unhindered_point(
    program: Program, at: Evaluation, curvature: Curvature
) -> tuple[Floats, Curvature]:
    """`newton_point`, and the curvature that gave it, which may be a less damped one.

    A Hessian has a little added to its diagonal, to stay above rounding. If that damping is what
    keeps the step short, the step is found again with a million times less. But a stated mean, or
    one carried from an earlier stage, has an error of its own that an undamped step would chase.
    So a program with those gets the second try only if its columns are nearly collinear.
    """
    point = newton_point(program, at, curvature)
    held, noise = curvature.square_of_damping(point - at.theta), 1e-19 * abs(at.value)
    doubtful = program.may_be_infeasible and program.basis is None
    if doubtful or not held > max(curvature.square(point - at.theta) / 2, noise):
        return point, curvature
    finer = RootCurvature(program, at.theta, 1e-6 * ABOVE_ROUNDING)
    return newton_point(program, at, finer), finer


def _descends(program: Program, at: Evaluation, curvature: Curvature, point: Floats) -> bool:
    """Whether the step gains half of what a true Newton step of its length must."""
    step = point - at.theta
    if not np.isfinite(step).all():
        return False
    return program.slope_towards(at, point) <= program.rounding(at) - curvature.square(step) / 2


def _through_cvxpy(
    program: Program, theta: Floats, gradient: Floats, curvature: DenseCurvature
) -> Floats:
    """The same step from the sets' primal forms: their new theta is a constraint's multiplier.

    The smooth entries are solved for in NumPy, where no tolerance can hide a weak direction.
    """
    smooth = program.joined(lambda term, _: term.set.is_smooth) > 0
    count, order = int(smooth.sum()), np.argsort(~smooth, kind="stable")
    upper = np.asarray(np.linalg.qr(curvature.factor().T[:, order], mode="r"))
    first, mixed, rest = upper[:count, :count], upper[:count, count:], upper[count:, count:]
    # With whitened = upper @ step, the predicted residual is gradient + upper.T @ whitened.
    known = -np.linalg.solve(first.T, gradient[smooth])
    unit, whitened = program.unit[~smooth], cp.Variable(len(rest))
    terms = [term for term in program.terms if not term.set.is_smooth]
    scaled = [cp.Variable(len(term.unit)) for term in terms]
    start = (gradient[~smooth] + known @ mixed) / unit
    predicted = start + (rest / unit).T @ whitened == cp.hstack(scaled)
    objective = cp.sum_squares(whitened) / 2 + (theta[~smooth] * unit) @ cp.hstack(scaled)
    constraints = [predicted]
    for term, variable in zip(terms, scaled, strict=True):
        payment, limits = term.set.primal(cp.multiply(term.unit, variable), 1.0)
        objective, constraints = objective + payment, constraints + limits
    if not solve_small(cp.Problem(cp.Minimize(objective), constraints)):
        return np.full(len(theta), np.nan)
    step = np.empty(len(theta))
    step[~smooth] = -predicted.dual_value / unit
    step[smooth] = np.linalg.solve(first, known - mixed @ step[~smooth])
    return theta + step


def best_length(program: Program, at: Evaluation, step: Floats, squared: float) -> float:
    """The length in [0, 1] that minimises the dual along a Newton step, given that step's square.

    A row with a huge ratio bends the dual almost like a hinge. Backtracking stops short of such a
    bend again and again. The exact minimum lands on it, so that the next Hessian includes it.
    The sets' dual terms are replaced by their chord, which lies above them.
    """
    design, ridge = program.design, float(step**2 @ program.ridge)
    origin, direction = design.for_eta(at.theta), design.for_eta(step)
    if not (slope := program.slope_towards(at, at.theta + step)) < -program.rounding(at):
        slope = -squared

    def line(block: Block) -> tuple[Floats, ...]:
        start, change = block.eta(origin), block.columns.forward(direction)
        return start, change, design.row(block).loss_and_slope(start.copy(), block.labels)[1]

    rows = program.rows.keeping(line)

    def slope_at(length: float) -> float:
        def rise(block: Block) -> tuple[float]:
            start, change, before = block.kept
            loss, after = design.row(block).loss_and_slope(start + length * change, block.labels)
            if not loss.max() < math.inf:  # outside the outcome's domain
                return (math.nan,)
            return (float(((after - before) * change).sum(axis=0) @ block.mass),)

        return slope + rows.reduce(rise)[0] + length * ridge

    return line_minimum(slope_at, slope) if slope < 0 else 0.0
