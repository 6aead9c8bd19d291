"""Questions about all the labels that the constraints allow, and not only about the solution."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._analysis.allowed import AllowedLabels
from .._analysis.bounds import Bounds, allowed_labels, mean_bounds
from .._analysis.least_gamma import least_gamma
from .._base.arrays import Floats
from .._base.errors import SpecError, listed, warn
from .._compile.fitted import HiddenSelection
from .._compile.stages import Stage
from .._compile.statements import Statement, fit_statement
from .._constraints.kinds import Expect, checked
from .._features.base import BaseFeature
from .._sets.box import Box, NumericBox
from .doubts import explaining
from .fit import Fit
from .predictor import Predictor


@dataclass(frozen=True, eq=False)
class Allowed:
    """The stage on the target rows that holds every constraint, and the labels that it allows."""

    stage: Stage
    labels: AllowedLabels
    model: Predictor  # the spec's solution

    @classmethod
    def of(cls, fit: Fit) -> Allowed:
        compilation = fit.compilation
        if not compilation.hidden:
            remedy = "Add Hidden(gamma), or for a mean with an interval use estimate_mean."
            compilation.outcome.classes_for("A bound or a worst case", remedy)
        solution, solved = fit.by_default
        joint = compilation if compilation.hidden else compilation.joint()
        *earlier, last = joint.stages(joint.weighted.target)
        program, before, model = solved[-1].program, [], solution._predictor
        if last != solved[-1].stage:
            for stage in earlier:  # the source's, if there is one
                if stage != solved[0].stage:
                    solved = Fit(joint.variant(stage.statements), fit.witness).by_default[1]
                before.append(solved[0])
            program = last.program(before)
        means = model.outcome.means(model.margins_on(last.sample))
        with explaining(last, "bounds and worst_case_loss hold all constraints together. "):
            is_solution = bool(compilation.hidden) or not compilation.overrides
            return cls(last, allowed_labels(program, means, is_solution=is_solution), model)

    def bounds(self, question: Statement) -> Bounds:
        if paying := [s.name for s in self.stage.statements if s.set.unpaid() is not s.set]:
            warn(
                f"These bounds leave out sampling error: the Ridge or Penalty of {listed(paying)} "
                "is read as the least set that holds the solution, so they often miss the truth. "
                "For a confidence interval, use estimate_mean."
            )
        return mean_bounds(self.labels, question)


def question_about(fit: Fit, feature: BaseFeature, where: Any, by: Any) -> Statement:
    """A target mean, as a statement that does not limit it."""
    compilation, asked = fit.compilation, checked(Expect(feature, within=Box(), where=where, by=by))
    question = fit_statement(asked, "", compilation.weighted, compilation.outcome)
    question.check_limited()
    return question


def tipping_points(fit: Fit, question: Statement, value: Any) -> Floats:
    """For each of its means: the least gamma under which it can take that value."""
    compilation, size = fit.compilation, question.layout.size
    if not np.isfinite(values := question.layout.per_entry(value, "value")).all():
        raise SpecError(f"tipping needs a finite value for the mean to reach, not {value!r}.")
    if compilation.hidden is None:
        fit = Fit(compilation.hiding(HiddenSelection("hidden", 1.0)), fit.witness)
    stage = fit.stages[-1]
    stated, source = (
        stage.statements,
        [s for s in compilation.statements if s.sample.labels is not None],
    )
    earlier = fit.variant(source).earlier()
    if any(s.set.unpaid() is not s.set for s in stated):  # as bounds reads them
        terms = Allowed.of(fit).labels.program.terms
        stated = tuple(replace(s, set=term.set) for s, term in zip(stated, terms, strict=True))
    found = np.empty(size)
    for index, is_asked in enumerate(np.eye(size, dtype=bool)):
        room = np.where(is_asked, 0.0, np.inf)
        reached = replace(question, set=NumericBox(-room, room), value=values)
        found[index], _ = least_gamma(replace(stage, statements=(*stated, reached)), earlier)
    question.sample.forget(question.fitted)
    return found
