"""Search for the factor by which to loosen a program's sets, on held-out rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from .._base.arrays import Floats
from .._program.program import Evaluation, Program
from .._program.rows import Block
from .._sets.numeric import NumericSet
from .._solve.newton import solve_roughly

STEP = math.log(10) / 2  # between the logarithms of the factors that are tried
_FIRST, _FURTHEST = 2, 12  # in steps
_PRIOR_DEVIATION = 2.5  # of the factor's logarithm, about the sets as written
_HOPELESS = 2.5  # in nats of the whole held-out sample: odds of 1 to 12 against the best factor
_CLOSE_ENOUGH = 0.3  # likewise in nats; the Newton step that gains less than this is the last
_MOST_LOSS = -math.log(1e-15)  # of one row


class Trial:
    """One fold: its training program, its held-out rows, and the solutions so far."""

    def __init__(self, whole: Program, trained: Floats, held_out: Floats, size: float) -> None:
        self._program, self._held_out = (
            whole.on(whole.rows.take(np.flatnonzero(shares), shares[shares > 0]))
            for shares in (trained, held_out)
        )
        self.weight = self._held_out.totals.mass
        self._gain = _CLOSE_ENOUGH * self._program.totals.mass / size
        self._solved: dict[int, Evaluation] = {}
        self.thetas: dict[int, Floats] = {}

    def solved(self, sets: Sequence[NumericSet], step: int = 0) -> Floats:
        """A rough theta under these sets. It starts from a neighbouring step's."""
        program = self._program.with_sets(sets)
        start = self._solved.get(step + 1) or self._solved.get(step - 1)
        self._solved[step], self.thetas[step] = solve_roughly(program, start, self._gain)
        self._solved = {k: at for k, at in self._solved.items() if k in (step, _FIRST)}
        return self.thetas[step]

    def loss(self, sets: Sequence[NumericSet], step: int) -> float:
        """The held-out rows' mean log loss under these sets."""
        design = self._program.design
        coefficients = design.for_eta(self.solved(sets, step))

        def total(block: Block) -> tuple[Any]:
            losses, _ = design.outcome.loss_and_slope(block.eta(coefficients), block.labels)
            return (block.mass @ np.minimum(losses, _MOST_LOSS),)

        return self._held_out.rows.reduce(total)[0] / self._held_out.totals.mass


def search(
    trials: Sequence[Trial],
    sets: Callable[[float], Sequence[NumericSet]],
    size: float,
    may_tighten: bool = True,
    as_log_loss: Callable[[float], float] = float,
) -> tuple[float, dict[int, float]]:
    """The posterior mean of the step, and the loss at each step tried. `sets` takes a factor.

    The held-out labels count as `size` rows. The step with the least loss would do for a large
    sample, but jumps about in a small one.
    """

    def loss_at(step: int) -> float:
        loose, weights = sets(math.exp(step * STEP)), [trial.weight for trial in trials]
        return as_log_loss(
            np.average([trial.loss(loose, step) for trial in trials], weights=weights)
        )

    losses = {_FIRST: loss_at(_FIRST)}

    def cost(step: int) -> float:
        return size * losses[step] + (step * STEP / _PRIOR_DEVIATION) ** 2 / 2

    for direction in (-1, 1):
        step = _FIRST
        while -_FURTHEST * may_tighten <= step + direction <= _FURTHEST:
            # Sets too wide to bind all give one loss, and the first that binds may be far below.
            gain = size * (losses[_FIRST] - losses[step])
            is_least = losses[step] <= min(losses.values()) + 1e-9
            too_wide = direction < 0 and -1e-9 <= gain < _HOPELESS and is_least
            if cost(step) > min(map(cost, losses)) + _HOPELESS and not too_wide:
                break
            step += direction
            losses[step] = loss_at(step)
    steps = sorted(losses)
    return softmax([-cost(step) for step in steps]) @ steps, {step: losses[step] for step in steps}
