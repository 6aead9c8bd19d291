"""The least hidden selection under which some statements can hold.

If they cannot hold at some gamma, a direction in the space of their moments proves it: along it, no
allowed labels reach the sets. The same direction proves it up to a larger gamma, which is cheap to
find. So we go there and look again, until the statements hold. That takes a few rounds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from .._base.arrays import Floats
from .._base.errors import InfeasibleError, listed
from .._compile.stages import SolvedStage, Stage
from .._constraints.kinds import LARGEST_GAMMA
from .._program.program import Program
from .._program.rows import Block
from .._solve.newton import solve_roughly
from .allowed import LimitedLabels, unsolved
from .conflicts import raise_any_conflict

_ROUNDS = 50


def raise_if_beyond(stage: Stage, earlier: Sequence[SolvedStage]) -> None:
    """Raise `InfeasibleError` if its statements need more hidden selection than it allows."""
    assert stage.hidden is not None
    name, allowed, program = stage.hidden.name, stage.hidden.gamma, stage.program(earlier)
    if program.rows.in_memory:
        gamma, direction = least_gamma(stage, earlier, allowed)
        needs = "The least gamma that would do is"
    else:  # on Dask only one round is possible, with the direction in which the dual runs off
        direction = solve_roughly(program := program.unpaid(), None, 1e-14)[0].theta
        gamma, needs = _proven(program, direction), "It needs a gamma of at least"
    if gamma <= allowed:
        return
    if gamma == math.inf:
        raise_any_conflict(replace(stage, hidden=None).program(earlier))
        remedy = "No gamma would do, up to a billion. Check the units, or widen a set."
    else:
        unit = 10 ** (math.floor(math.log10(gamma)) - 3)  # round up, so that it is enough
        remedy = f"{needs} {math.ceil(gamma / unit) * unit:.4g}. Allow that, or widen a set."
    names = program.names_along(direction)
    raise InfeasibleError(
        f"{listed(names)} cannot hold under {name!r}, which allows hidden selection up to a gamma "
        f"of {allowed:g}. {remedy}",
        [name, *names],
        {name: gamma - allowed},
        gamma,
    )


def least_gamma(
    stage: Stage, earlier: Sequence[SolvedStage], gamma: float = 1.0
) -> tuple[float, Floats]:
    """The least gamma from this one up, and the direction that rules out any less."""
    direction = np.zeros(0)
    for _ in range(_ROUNDS):
        program = stage.at(gamma).program(earlier).unpaid()
        labels = LimitedLabels(program, program.predicting(program.anchor))
        steps = {term.name: term.unit for term in program.terms}
        if not labels.smallest_move(list(steps), steps):
            return gamma, direction
        direction, before, gamma = labels.theta, gamma, _proven(program, labels.theta)
        if not before * (1 + 1e-9) < gamma < math.inf:
            return max(gamma, before), direction
    raise unsolved()


def _proven(program: Program, direction: Floats) -> float:
    """The gamma below which no allowed labels reach the sets, as seen along this direction."""
    if not 0 < (length := np.abs(direction * program.unit).max()) < math.inf:
        return 1.0
    direction = direction / length
    coefficients = program.design.for_logits(direction)
    rows = program.rows.keeping(lambda block: block.columns.forward(coefficients) * block.mass)
    needed = direction @ program.centre - program.penalty(direction, 0 * direction)

    def surplus(log_gamma: float) -> float:
        def most(block: Block) -> tuple[float]:
            assert block.limited is not None
            return (np.vdot(block.kept, block.limited.at(math.exp(log_gamma)).extreme(block.kept)),)

        return rows.reduce(most)[0] - needed

    if surplus(0.0) >= 0:
        return 1.0
    if surplus(highest := math.log(LARGEST_GAMMA)) < 0:
        return math.inf
    return math.exp(brentq(surplus, 0.0, highest, xtol=1e-10))
