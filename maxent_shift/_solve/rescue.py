"""A second search for a theta that certifies, where Newton's method ends without one.

That happens in two ways. Rows that are all but certain leave the dual nearly flat between the sets'
kinks, so steps wander. And a statement on the edge of what is possible has its optimum at infinity.
An interior path avoids both. It rounds off the kinks and adds a ridge, the tether, that pulls theta
towards the anchor. Then it weakens both, level by level.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, islice, pairwise

import numpy as np
from scipy.optimize import brentq

from .._base.arrays import Floats
from .._program.program import Evaluation, Program
from .certificate import measures_at, values_at, violation_at
from .curvature import RootCurvature, has_dense_hessian
from .options import Options
from .subproblem import MOST_FOR_BARRIER, Rounded

_LEVELS = 30.0 ** -np.arange(20)
_STEPS = 30  # at one level, or without a better point
_TRIES = 8


def has_path(program: Program) -> bool:
    small = program.design.size <= MOST_FOR_BARRIER
    return small and program.is_native and has_dense_hessian(program)


def candidates(
    program: Program, visited: list[Evaluation], options: Options, advance: Callable[[float], None]
) -> Iterator[Evaluation]:
    """Points to certify, the most promising first. The path's steps are added to `visited`."""
    tol, close, best = options.tol, dict[int, float](), math.inf
    infeasible = bool(visited) and program.objective(visited[-1]) < program.floor
    infeasible = infeasible and min(violation_at(program, at) for at in visited) > 100 * tol
    for at in _interior_path(program) if has_path(program) and not infeasible else ():
        if options.reached(len(visited)):
            return
        dual, gap, violation = measures_at(program, at)
        if (shortfall := max(gap / max(1.0, abs(dual)), violation)) <= tol:
            close[len(visited)] = shortfall
            best = min(close, key=close.__getitem__)
        visited.append(at)
        advance(dual)
        if not dual >= program.floor or len(visited) > best + _STEPS:
            break
    nearest = (visited[index] for index in sorted(close, key=close.__getitem__))
    for at in chain(islice(nearest, _TRIES), islice(_without_gap(program, visited, tol), _TRIES)):
        if options.deadline.has_passed():
            return
        yield at


def _interior_path(program: Program) -> Iterator[Evaluation]:
    """Where each of its Newton steps lands."""
    anchor, mass, unit = program.anchor, program.totals.mass, program.unit

    def slope(step: Floats) -> Floats:
        at = program.evaluate(anchor + step)
        return program.gradient(at) + (tether * step if at.value < math.inf else math.nan)

    def root(step: Floats) -> Floats:
        rows = RootCurvature(program, anchor + step, 1e-30).root
        return np.vstack([rows, np.diag(np.sqrt(tether))])

    far, step = 100 * (unit + np.abs(program.centre)), np.zeros(len(anchor))
    rounded = Rounded(program.kinked, anchor, far, slope, root, quadratic=False)
    for level in _LEVELS:
        tether = 1e-3 * level * unit**2 / mass
        barrier = max(level * mass, 1e-16 * float(np.abs(anchor + step) @ unit))
        for _ in range(_STEPS):
            before, (step, done) = step, rounded.improved(step, barrier)
            yield program.evaluate(program.admissible(anchor + step))
            if done or np.array_equal(step, before):
                break


def _without_gap(program: Program, visited: list[Evaluation], tol: float) -> Iterator[Evaluation]:
    """Points on the way, latest first, that are feasible and have no gap.

    Where theta is huge, the gap is theta times a rounding error, and takes either sign. So between
    two visited points whose gaps differ in sign there is one with none. Failing that, the last
    theta is scaled slightly, since the gap is also the dual's slope in that direction.
    """

    @cache
    def excess(at: Evaluation) -> float:
        dual, parts = values_at(program, at)
        return sum(parts) * (abs(sum(parts)) > tol * max(1.0, abs(dual)))

    def between(share: float, first: Evaluation, second: Evaluation) -> Evaluation:
        return program.evaluate(first.theta + share * (second.theta - first.theta))

    feasible = [at for at in visited if violation_at(program, at) <= tol][::-1]
    stretched = (
        (at, program.evaluate(at.theta * (1 - np.sign(excess(at)) * stretch)))
        for at in feasible[:1]
        for stretch in (1e-10, 1e-8, 1e-6, 1e-4)
    )
    for pair in chain(pairwise(feasible), stretched):
        if excess(pair[0]) * excess(pair[1]) <= 0:
            with contextlib.suppress(ValueError):  # rounding took the change of sign away
                share = brentq(lambda s, p=pair: excess(between(s, *p)), 0, 1, disp=False)
                if not excess(at := between(share, *pair)):
                    yield at
