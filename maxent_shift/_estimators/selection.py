"""Choose how tightly a spec's matches hold, from the source labels and their weights alone.

One factor loosens all of them together, as a sample that many times smaller would call for: it
multiplies a ridge's strength, and its square root multiplies a radius or a box's bounds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax as normalised_exp

from .._base.arrays import Floats
from .._base.errors import NotCertifiedError, SpecError
from .._base.printing import Printable, Section
from .._compile.compiler import Compilation
from .._compile.statements import Statement
from .._constraints.kinds import Constraint, Match
from .._data.folds import Folds
from .._outcomes.softmax import softmax
from .._program.program import Evaluation, Program, margins
from .._sets.base import BaseSet
from .._sets.sets import Ball, Box, Exact, Ridge
from .._solve.curvature import Curvature, DenseCurvature, ImplicitCurvature, has_dense_hessian
from .._solve.step import newton_point

_STEP = math.log(10) / 2  # between the logarithms of the factors that are tried
_FIRST, _FURTHEST = 2, 12  # in steps
_PRIOR_DEVIATION = 2.5  # of the factor's logarithm, about the spec as written
_HOPELESS = 2.5  # in nats of the whole held-out sample: odds of 1 to 12 against the best factor
_CLOSE_ENOUGH = 0.3  # likewise in nats; the Newton step that gains less than this is the last
_MOST_NEWTON_STEPS = 25
_MOST_DENSE = 500
_LEAST_PROBABILITY = 1e-15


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

    def _sections(self) -> list[Section]:
        rows = [
            (f"{factor:.3g}", f"{loss / math.log(2):.4f}")
            for factor, loss in zip(self.factors, self.log_losses, strict=True)
        ]
        title = f"Strength selection: factor {self.factor:.3g}"
        return [Section(title, ("factor", "held-out log loss (bits)"), rows)]


def loosened(constraint: Constraint, factor: float) -> BaseSet | None:
    """The constraint's set under a factor, or None if it has no width for one to change."""
    within, root = constraint.within, math.sqrt(factor)

    def scaled(bound: Any) -> Any:
        return None if bound is None else (np.asarray(bound, dtype=np.float64) * root).tolist()

    if not isinstance(constraint, Match):
        return None  # an expert's tolerance is not for the labels to overrule
    if type(within) is Ridge and within.strength:
        return Ridge(within.strength * factor)
    if type(within) is Ball and within.radius:
        return Ball(within.radius * root, within.norm)
    if type(within) is Box:
        return Box(scaled(within.lower), scaled(within.upper))
    return None


def loosen(statements: Sequence[Statement], factor: float) -> list[Statement]:
    sets = [loosened(statement.declared, factor) for statement in statements]
    return [s if new is None else s.with_set(new) for s, new in zip(statements, sets, strict=True)]


def select_strength(compilation: Compilation, folds: Folds) -> tuple[Selection, Floats | None]:
    """The posterior mean of the factor's logarithm, with the held-out labels as the evidence.

    The factor with the least loss would do for a large sample, but jumps about in a small one.
    Also gives a theta near the solution's, if the spec has matches alone.
    """
    matches = [s for s in compilation.statements if isinstance(s.declared, Match)]
    if all(loosened(statement.declared, 1.0) is None for statement in matches):
        raise SpecError(
            "cv chooses the width of the Match constraints' sets, but this spec has none to "
            "choose. Give a Match within=Ridge(...), Ball(...) or Box(...), or pass cv=None."
        )
    program = compilation.variant(matches).source_program
    pairs = zip(folds.trained, folds.held_out, strict=True)
    trials = [_Trial(program, *pair, folds.sample_size * folds.used) for pair in pairs]
    trials = [trial for trial in trials if trial.weights.size]
    if not trials:  # no held-out row has a class that was trained on
        return Selection(1.0, np.zeros(0), np.zeros(0)), None
    weights = np.concatenate([trial.weights for trial in trials])
    evidence = _effective_size(program, folds)

    def loss_at(step: int) -> float:
        statements = loosen(matches, math.exp(step * _STEP) / folds.used)
        losses = np.concatenate([trial.losses(statements, step) for trial in trials])
        return float(losses @ weights / weights.sum())

    losses = {_FIRST: loss_at(_FIRST)}

    def cost(step: int) -> float:
        return evidence * losses[step] + (step * _STEP / _PRIOR_DEVIATION) ** 2 / 2

    for direction in (-1, 1):
        step = _FIRST
        while abs(step) < _FURTHEST:
            # Sets too wide to bind all give one loss, and the first that binds may be far below.
            gain = evidence * (losses[_FIRST] - losses[step])
            too_wide = direction < 0 and -1e-9 <= gain < _HOPELESS and _is_least(losses, step)
            if cost(step) > min(map(cost, losses)) + _HOPELESS and not too_wide:
                break
            step += direction
            losses[step] = loss_at(step)
    steps = sorted(losses)
    mean = normalised_exp([-cost(step) for step in steps]) @ steps
    # Rounding keeps the rough solves' last digits out of the model.
    factor = math.exp(round(4 * mean) / 4 * _STEP)
    tried = np.exp(np.array(steps) * _STEP)
    selection = Selection(factor, tried, np.array([losses[step] for step in steps]))
    # Without a ridge, a fold's theta may have run off along a direction that the fold separates.
    if len(matches) < len(compilation.statements) or not program.ridge.all():
        return selection, None
    return selection, np.mean([trial.thetas[round(mean)] for trial in trials], axis=0)


def _is_least(losses: dict[int, float], step: int) -> bool:
    return losses[step] <= min(losses.values()) + 1e-9


def _effective_size(program: Program, folds: Folds) -> float:
    """Kish's size of the held-out rows. A row that is held out several times counts once."""
    counts = program.counts * np.minimum(np.sum(folds.held_out, axis=0), 1)
    counts *= folds.sample_size / program.counts.sum()
    importance = program.mass / program.counts
    importance /= importance[counts > 0].max()
    return float((counts @ importance) ** 2 / (counts @ importance**2))


class _Trial:
    """One fold: its training program, its held-out rows, and the solutions so far."""

    def __init__(self, whole: Program, trained: Floats, held_out: Floats, size: float) -> None:
        assert whole.labels is not None
        # A class that the fold never saw is hopeless at every strength, and would add only noise.
        seen = np.bincount(whole.labels, trained, minlength=whole.design.n_classes) > 0
        rows = np.flatnonzero(held_out * seen[whole.labels])
        self.weights = (whole.mass * held_out)[rows]
        if not len(rows):
            return
        self._held_out, self._labels = whole.design.take(rows), whole.labels[rows]
        counts = whole.counts * trained
        mass = whole.mass * trained * (whole.counts.sum() / counts.sum())
        self._program = replace(whole, mass=mass, counts=counts).take(np.flatnonzero(trained))
        self._tolerance = _CLOSE_ENOUGH * self._program.total_mass / size
        self._solved: dict[int, Evaluation] = {}
        self.thetas: dict[int, Floats] = {}

    def losses(self, statements: Sequence[Statement], step: int) -> Floats:
        """The held-out rows' log losses under these sets."""
        pairs = zip(self._program.terms, statements, strict=True)
        terms = tuple(replace(term, region=statement.region) for term, statement in pairs)
        program = replace(self._program, terms=terms)
        start = self._solved.get(step + 1) or self._solved.get(step - 1)
        self._solved[step], theta = _solve_roughly(program, start, self._tolerance)
        self.thetas[step] = theta
        self._solved = {k: at for k, at in self._solved.items() if k in (step, _FIRST)}
        proba = softmax(margins(self._held_out, theta))[self._labels, np.arange(len(self._labels))]
        return -np.log(np.maximum(proba, _LEAST_PROBABILITY))


def _solve_roughly(
    program: Program, at: Evaluation | None, tolerance: float
) -> tuple[Evaluation, Floats]:
    """Newton's method to a statistical accuracy, far short of what a certificate would cost.

    Gives its last evaluation, which holds under any sets and so starts the next solve, and theta.
    """
    # A few products with the Hessian give a rough step for far less than it costs to build.
    smooth = all(isinstance(term.region, Exact | Ridge) for term in program.terms)
    dense = has_dense_hessian(program) and not (smooth and program.design.size > _MOST_DENSE)
    if at is None:
        at = program.evaluate(program.anchor, hessian=dense)
    for _ in range(_MOST_NEWTON_STEPS):
        curvature: Curvature = (
            ImplicitCurvature(program, at.theta, 0.1)
            if at.hessian is None
            else DenseCurvature.of(program, at.hessian)
        )
        step = newton_point(program, at, curvature) - at.theta
        if not np.isfinite(step).all():
            raise NotCertifiedError(
                "A Newton step could not be computed on a cross-validation fold. Check the "
                "features for extreme values, or fix the strength with cv=None."
            )
        if step @ curvature.times(step) / 2 <= tolerance:
            return at, at.theta + step
        value = at.value + program.penalty(at.theta, at.residual)
        for length in 0.5 ** np.arange(30):
            trial = program.evaluate(at.theta + length * step, hessian=dense)
            if trial.value + program.penalty(trial.theta, trial.residual) < value:
                at = trial
                break
        else:
            break
    return at, at.theta
