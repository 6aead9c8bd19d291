"""Choose how tightly a spec's matches hold, from the source labels and their weights alone.

One factor loosens all of them together, as a sample that many times smaller would call for: it
multiplies a ridge's strength, and its square root multiplies a radius or a box's bounds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from .._base.arrays import Floats
from .._base.errors import SpecError
from .._base.printing import Printable, Section
from .._compile.samples import WeightedSample
from .._compile.stages import Compilation
from .._compile.statements import Statement
from .._constraints.kinds import Match
from .._data.folds import Folds
from .._program.program import Evaluation, Program
from .._program.rows import Block
from .._sets.base import loosened
from .._solve.newton import solve_roughly

_STEP = math.log(10) / 2  # between the logarithms of the factors that are tried
_FIRST, _FURTHEST = 2, 12  # in steps
_PRIOR_DEVIATION = 2.5  # of the factor's logarithm, about the spec as written
_HOPELESS = 2.5  # in nats of the whole held-out sample: odds of 1 to 12 against the best factor
_CLOSE_ENOUGH = 0.3  # likewise in nats; the Newton step that gains less than this is the last
_MOST_LOSS = -math.log(1e-15)  # of one row


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Printable):
    """How a `RobustClassifier` chose its strength.

    Attributes:
        factor: The choice. It multiplied each `Ridge` strength, and its square root multiplied
            each `Ball` radius and `Box` bound, of the spec's `Match` constraints.
        factors: Those that were tried, in increasing order.
        log_losses: For each, the importance-weighted log loss of the held-out rows, in nats.
    """

    factor: float
    factors: Floats
    log_losses: Floats

    def _columns(self) -> dict[str, Floats]:
        return {"factor": self.factors, "log_loss": self.log_losses}

    def _sections(self) -> list[Section]:
        rows = [
            (f"{factor:.3g}", f"{loss / math.log(2):.4f}")
            for factor, loss in zip(self.factors, self.log_losses, strict=True)
        ]
        title = f"Strength selection: factor {self.factor:.3g}"
        return [Section(title, ("factor", "held-out log loss (bits)"), rows)]


def loosen(statements: Sequence[Statement], factor: float) -> list[Statement]:
    """An expert's tolerance is not for the labels to overrule, so only matches change."""
    sets = [loosened(s.within, factor) if s.value is None else None for s in statements]
    return [s if new is None else s.with_set(new) for s, new in zip(statements, sets, strict=True)]


def select_strength(compilation: Compilation, folds: Folds) -> tuple[Selection, Floats | None]:
    """The posterior mean of the factor's logarithm, with the held-out labels as the evidence.

    The factor with the least loss would do for a large sample, but jumps about in a small one.
    Also gives a theta near the solution's, if the spec has matches alone.
    """
    matches = [s for s in compilation.statements if isinstance(s.declared, Match)]
    if all(loosened(statement.within, 1.0) is None for statement in matches):
        raise SpecError(
            "cv chooses the width of the Match constraints' sets, but this spec has none to "
            "choose. Give a Match within=Ridge(...), Ball(...) or Box(...), or pass cv=None."
        )
    program = compilation.variant(matches).stages()[0].program()
    source = compilation.weighted.in_order[0]
    pairs = zip(folds.trained, folds.held_out, strict=True)
    trials = [_Trial(program, source, *pair, folds.sample_size * folds.used) for pair in pairs]
    trials = [trial for trial in trials if trial.weight]
    if not trials:  # no held-out row has a class that was trained on
        return Selection(1.0, np.zeros(0), np.zeros(0)), None
    weights, evidence = [trial.weight for trial in trials], _effective_size(source, folds)

    def loss_at(step: int) -> float:
        statements = loosen(matches, math.exp(step * _STEP) / folds.used)
        return float(np.average([t.loss(statements, step) for t in trials], weights=weights))

    losses = {_FIRST: loss_at(_FIRST)}

    def cost(step: int) -> float:
        return evidence * losses[step] + (step * _STEP / _PRIOR_DEVIATION) ** 2 / 2

    for direction in (-1, 1):
        step = _FIRST
        while abs(step) < _FURTHEST:
            # Sets too wide to bind all give one loss, and the first that binds may be far below.
            gain = evidence * (losses[_FIRST] - losses[step])
            is_least = losses[step] <= min(losses.values()) + 1e-9
            too_wide = direction < 0 and -1e-9 <= gain < _HOPELESS and is_least
            if cost(step) > min(map(cost, losses)) + _HOPELESS and not too_wide:
                break
            step += direction
            losses[step] = loss_at(step)
    steps = sorted(losses)
    mean = softmax([-cost(step) for step in steps]) @ steps
    # Rounding keeps the rough solves' last digits out of the model.
    factor = math.exp(round(4 * mean) / 4 * _STEP)
    tried = np.exp(np.array(steps) * _STEP)
    selection = Selection(factor, tried, np.array([losses[step] for step in steps]))
    # Without a ridge, a fold's theta may have run off along a direction that the fold separates.
    if len(matches) < len(compilation.statements) or not program.ridge.all():
        return selection, None
    return selection, np.mean([trial.thetas[round(mean)] for trial in trials], axis=0)


def _effective_size(source: WeightedSample, folds: Folds) -> float:
    """Kish's size of the held-out rows. A row that is held out several times counts once."""
    counts = source.counts * np.minimum(np.sum(folds.held_out, axis=0), 1)
    counts *= folds.sample_size / source.counts.sum()
    importance, design = source.mass / source.counts, source.counts / source.frequencies
    importance /= importance[counts > 0].max()
    return float((counts @ importance) ** 2 / (counts @ (importance**2 * design)))


class _Trial:
    """One fold: its training program, its held-out rows, and the solutions so far."""

    def __init__(
        self, whole: Program, source: WeightedSample, trained: Floats, held_out: Floats, size: float
    ) -> None:
        # A class that the fold never saw is hopeless at every strength, and would add only noise.
        seen = np.bincount(source.labels, trained, minlength=whole.design.n_logits) > 0
        held_out = held_out * seen[source.labels]
        self.weight = float(source.mass @ held_out)
        if not self.weight:
            return
        self._program, self._held_out = (
            whole.on(whole.rows.take(np.flatnonzero(shares), shares[shares > 0]))
            for shares in (trained, held_out)
        )
        self._gain = _CLOSE_ENOUGH * self._program.totals.mass / size
        self._solved: dict[int, Evaluation] = {}
        self.thetas: dict[int, Floats] = {}

    def loss(self, statements: Sequence[Statement], step: int) -> float:
        """The held-out rows' mean log loss under these sets."""
        program = self._program.with_sets(statement.set for statement in statements)
        start = self._solved.get(step + 1) or self._solved.get(step - 1)
        self._solved[step], self.thetas[step] = solve_roughly(program, start, self._gain)
        self._solved = {k: at for k, at in self._solved.items() if k in (step, _FIRST)}
        design, coefficients = program.design, program.design.for_margins(self.thetas[step])

        def total(block: Block) -> tuple[Any]:
            losses, _ = design.outcome.loss_and_slope(block.margins(coefficients), block.labels)
            return (block.mass @ np.minimum(losses, _MOST_LOSS),)

        return self._held_out.rows.reduce(total)[0] / self._held_out.totals.mass
