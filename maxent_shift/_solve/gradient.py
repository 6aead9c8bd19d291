"""Algorithm 1 of Liu and Ziebart, "Robust Classification Under Sample Selection Bias".

The printed update adds the penalty's gradient where it must subtract it. Here the penalty is
applied by its proximal map, which is that corrected update wherever the penalty is smooth, and is
also defined at theta = 0 and for every other set.
"""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from .._base.arrays import Floats
from .._base.checks import check_number
from .._program.program import Evaluation, Program
from .._user_code.calling import call_user
from .answer import Answer, history_of
from .certificate import certify, measures_at
from .curvature import DenseCurvature
from .options import Options, Stopped
from .step import newton_point

_USUAL_MOST = 20_000
_MEMORY = 10


@np.errstate(over="ignore", invalid="ignore")  # a rate that is too high ends in "it diverged"
def solve_gradient(program: Program, options: Options) -> Answer:
    learning_rate = options.learning_rate
    at = program.evaluate(program.admissible(program.anchor))
    # Without a schedule, steps are in each feature's own unit, and their length adapts.
    metric = program.unit**2
    recent, lines = deque([program.objective(at)], maxlen=_MEMORY), []
    rate, threshold, iterations = 1.0, options.tol, 0
    stopped: Stopped | None
    with options.progress("GRADIENT") as advance:
        while not (stopped := options.reached(iterations, _USUAL_MOST)):
            iterations, before = iterations + 1, at
            if learning_rate is None:
                at, rate = _adaptive_step(program, at, metric, rate, max(recent))
            else:
                rate = _scheduled(learning_rate, iterations)
                at = program.evaluate(_proximal_step(program, at, np.full(len(metric), rate)))
            lines.append(measures_at(program, at))
            recent.append(lines[-1][0])
            advance(recent[-1])
            step = at.theta - before.theta
            if not math.isfinite(recent[-1]) or np.abs(at.theta * program.unit).max() > 1e12:
                stopped = Stopped("it diverged")
                break
            slope = np.abs(step * (metric if learning_rate is None else 1) / program.unit).max()
            if slope <= threshold * rate:
                if slope == 0 or certify(program, at, options.tol).certified:
                    break
                threshold = slope / rate / 3
            bend = float(step @ (at.residual - before.residual))
            # Barzilai and Borwein's step size.
            rate = min(float(step**2 @ metric) / bend, 1e10) if bend > 0 else 2 * rate
    certificate = certify(program, at, options.tol)
    return Answer(
        at, certificate, "GRADIENT", "dual", iterations, stopped, history=history_of(lines)
    )


def _scheduled(rate: float | Callable[[int], float], iteration: int) -> float:
    rate = call_user(rate, "learning_rate", iteration) if callable(rate) else rate
    return check_number("solve", "learning_rate", rate, least=0, exclusive=True)


def _adaptive_step(
    program: Program, at: Evaluation, metric: Floats, rate: float, ceiling: float
) -> tuple[Evaluation, float]:
    for _ in range(80):
        trial = program.evaluate(_proximal_step(program, at, rate / metric))
        needed = 1e-4 * ((trial.theta - at.theta) ** 2 @ metric) / rate
        if program.objective(trial) <= ceiling - needed + 1e-14 * abs(ceiling):
            break
        rate /= 3
    return trial, rate


def _proximal_step(program: Program, at: Evaluation, rates: Floats) -> Floats:
    if not program.is_native:
        return newton_point(program, at, DenseCurvature(np.diag(1 / rates + program.ridge)))
    moved = (at.theta - rates * (at.residual - program.pull)) / (1 + rates * program.ridge)
    probe = -moved / rates
    return program.joined(
        lambda term, span: (
            moved[span]
            if term.set.is_smooth
            else rates[span] * (term.set.project(probe[span], rates[span] ** -0.5) - probe[span])
        )
    )
