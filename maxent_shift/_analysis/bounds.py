"""What the constraints allow on the target rows: extreme means, and the worst-case log loss.

Both are linear in the rows' label probabilities, so each is one call of `AllowedLabels.maximum`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.errors import DataError, InfeasibleError
from .._base.printing import Printable, Section
from .._compile.stages import Stage
from .._compile.statements import Statement
from .._outcomes.classes import Classes
from .._program.program import Program
from .._program.rows import Block
from .allowed import AllowedLabels
from .conflicts import raise_any_conflict
from .cooling import weighted_logits

_ROOM = 1e-6
_CAVEAT = "only as true as the assumptions and the estimated ratio"
NO_INTERVAL = f"These bounds are {_CAVEAT}. They are not a confidence interval."


@dataclass(frozen=True, repr=False, eq=False)
class Bounds(Printable):
    """The lowest and highest target mean that the constraints allow.

    Each field is a number for a feature with one entry, and otherwise an array.

    Attributes:
        lower: The lowest mean.
        upper: The highest.
        estimate: The mean under the solution. Where statements override, it can lie outside.
        names: The entries' names.
    """

    lower: Any
    upper: Any
    estimate: Any
    names: tuple[str, ...]

    def _columns(self) -> dict[str, Any]:
        ends = {"lower": self.lower, "estimate": self.estimate, "upper": self.upper}
        return {"name": self.names, **ends}

    def _sections(self) -> list[Section]:
        columns = (np.atleast_1d(part).tolist() for part in (self.lower, self.estimate, self.upper))
        rows = list(zip(self.names, *columns, strict=True))
        return [
            Section("Target means", ("mean", "lower", "estimate", "upper"), rows, [NO_INTERVAL])
        ]


class WorstCaseLoss(float):
    """A log loss in nats, which prints with its caveat.

    Attributes:
        is_regret: Whether the prior's own loss was subtracted.
    """

    is_regret = False

    def __repr__(self) -> str:
        figure = f"{float(self):.6g} nats ({self / math.log(2):.6g} bits) at worst; {_CAVEAT}"
        return "Regret against the prior: " * self.is_regret + figure


def allowed_labels(program: Program, proba: Floats, *, is_solution: bool) -> AllowedLabels:
    """The target-row program, with each `Ridge` read as the ball that these predictions touch.

    Unless they are this program's solution, it may allow no labels at all.
    """

    def reference(block: Block) -> Floats:
        return proba[:, block.span]

    residual = program.moments(reference) - program.centre
    hard = program.with_sets(term.set.hardened(residual[span]) for term, span in program.spans)
    sets = AllowedLabels.on(hard, reference)
    if is_solution or hard.violation(residual) < _ROOM:
        return sets
    sets.allows_reference, steps = False, {term.name: term.unit for term in hard.terms}
    if sets.smallest_move(list(steps), steps, _ROOM) > _ROOM:
        raise_any_conflict(hard)
        raise InfeasibleError("No labels meet them all. Widen a set.", list(steps))
    return sets


def mean_bounds(sets: AllowedLabels, statement: Statement) -> Bounds:
    asked = Stage(statement.sample, (statement,), statement.outcome).program()
    statement.sample.forget(statement.fitted)
    found = np.empty((3, statement.layout.size))
    for index, entry in enumerate(np.eye(statement.layout.size)):
        gain = weighted_logits(asked, entry)
        estimate = (gain * sets.reference).sum()
        ends = [-sets.maximum(-gain), sets.maximum(gain)]
        # Rounding must not carry a bound past what any labels could give, or past the estimate.
        ends += [estimate] * sets.allows_reference
        widest = -sets.widest(-gain), sets.widest(gain)
        found[:, index] = *np.clip([min(ends), max(ends)], *widest), estimate
    lower, upper, estimate = found[:, 0].tolist() if statement.layout.size == 1 else found
    return Bounds(lower, upper, estimate, statement.fitted.moment_names(statement.outcome))


def worst_case_loss(
    sets: AllowedLabels, proba: Any, classes: Classes, prior: Floats | None, counted: Bools
) -> WorstCaseLoss:
    """With a `prior`'s `eta`, it is the regret. `counted` marks the rows of positive weight."""
    n_classes, n_rows = sets.reference.shape
    try:
        given = np.asarray(proba, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"proba must hold probabilities: {error}") from error
    if given.shape == (len(counted), n_classes):
        given = given[counted]
    if given.shape != (n_rows, n_classes):
        raise DataError(
            f"proba has shape {given.shape}, but there are {n_rows} target rows and "
            f"{n_classes} classes. Pass predict_proba(X_target)."
        )
    given = given[:, classes.columns_in(proba, "proba")]
    if not ((given >= 0).all() and np.allclose(given.sum(axis=1), 1, rtol=0, atol=1e-5)):
        raise DataError("Each row of proba must be non-negative and sum to 1. Pass probabilities.")
    impossible, worst = (given.T == 0) & sets.possible, math.inf
    base = 0.0 if prior is None else classes.log_proba(prior)
    if not (impossible.any() and sets.maximum(impossible * 1.0) > 1e-5 * impossible.sum()):
        losses = np.where(sets.possible & ~impossible, base - np.log(given.T + (given.T == 0)), 0.0)
        worst = sets.maximum(losses * sets.mass)
    loss = WorstCaseLoss(worst)
    loss.is_regret = prior is not None
    return loss
