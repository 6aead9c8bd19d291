"""What the constraints allow on the target rows: extreme means, and the worst-case log loss."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Floats
from .._base.errors import DataError
from .._base.printing import Printable, Section
from .._compile.stages import Compilation, Stage
from .._compile.statements import fit_statement
from .._constraints.kinds import Expect, checked
from .._features.base import BaseFeature
from .._program.program import Program
from .._sets.box import Box
from .linear import LabelSets, weighted_logits

_CAVEAT = "only as true as the assumptions and the estimated ratio"


@dataclass(frozen=True, repr=False, eq=False)
class Bounds(Printable):
    """The lowest and highest target mean that the constraints allow.

    Each field is a number for a feature with one entry, and otherwise an array.

    Attributes:
        lower: The lowest mean.
        upper: The highest.
        estimate: The mean under the maximum-entropy solution.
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
        note = f"These bounds are {_CAVEAT}. They are not a confidence interval."
        return [Section("Target means", ("mean", "lower", "estimate", "upper"), rows, [note])]


class WorstCaseLoss(float):
    """A log loss in nats, which prints with its caveat."""

    def __repr__(self) -> str:
        return f"{float(self):.6g} nats ({self / math.log(2):.6g} bits) at worst; {_CAVEAT}"


def allowed_labels(program: Program, theta: Floats) -> LabelSets:
    """The target-row program, with each `Ridge` read as the ball that the solution touches."""
    residual = program.evaluate(theta).residual
    hard = program.with_sets(term.set.hardened(residual[span]) for term, span in program.spans)
    return LabelSets(hard, program.predicting(theta))


def mean_bounds(
    compilation: Compilation, sets: LabelSets, feature: BaseFeature, where: Any
) -> Bounds:
    question, outcome = checked(Expect(feature, within=Box(), where=where)), compilation.outcome
    statement = fit_statement(question, "", compilation.weighted, outcome)
    asked = Stage(statement.sample, (statement,), outcome).program()
    statement.sample.forget(statement.fitted)
    found = np.empty((3, statement.layout.size))
    for index, entry in enumerate(np.eye(statement.layout.size)):
        gain = weighted_logits(asked, entry)
        estimate = (gain * sets.reference).sum()
        # Rounding must not carry a bound past the estimate, or past what any labels could give.
        lower = np.clip(-sets.maximum(-gain), gain.min(axis=0).sum(), estimate)
        found[:, index] = (
            lower,
            np.clip(sets.maximum(gain), estimate, gain.max(axis=0).sum()),
            estimate,
        )
    lower, upper, estimate = found[:, 0].tolist() if found.size == 3 else found
    return Bounds(lower, upper, estimate, statement.fitted.moment_names(outcome))


def worst_case_loss(sets: LabelSets, proba: Any) -> WorstCaseLoss:
    n_classes, n_rows = sets.reference.shape
    try:
        given = np.asarray(proba, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"proba must hold probabilities: {error}") from error
    if given.shape != (n_rows, n_classes):
        raise DataError(
            f"proba has shape {given.shape}, but there are {n_rows} target rows and "
            f"{n_classes} classes. Pass predict_proba(X_target)."
        )
    if not ((given >= 0).all() and np.allclose(given.sum(axis=1), 1, rtol=0, atol=1e-5)):
        raise DataError("Each row of proba must be non-negative and sum to 1. Pass probabilities.")
    impossible = given.T == 0
    if impossible.any() and sets.maximum(impossible * 1.0) > 1e-5 * impossible.sum():
        return WorstCaseLoss(math.inf)
    return WorstCaseLoss(sets.maximum(-np.log(np.where(impossible, 1.0, given.T)) * sets.mass))
