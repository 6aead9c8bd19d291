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
from .._compile.stages import Compilation, Stage
from .._compile.statements import Statement, fit_statement, with_population
from .._constraints.groups import By, Where
from .._constraints.kinds import Expect, checked
from .._features.base import BaseFeature
from .._results.doubts import explaining
from .._results.fit import Fit
from .._results.predictor import Predictor
from .._results.solution import predictor_of
from .._sets.box import Box, NumericBox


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
        program, before, model = solved[-1].program, [], predictor_of(solution)
        if last != solved[-1].stage:
            for stage in earlier:  # the source's, if there is one
                if stage != solved[0].stage:
                    solved = Fit(joint.variant(stage.statements), fit.witness).by_default[1]
                before.append(solved[0])
            program = last.program(before)
        means = model.outcome.means(model.eta_on(last.sample))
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


def question_about(fit: Fit, feature: BaseFeature, where: Where, by: By) -> Statement:
    """A target mean, as a statement that does not limit it."""
    compilation, asked = fit.compilation, checked(Expect(feature, within=Box(), where=where, by=by))
    question = fit_statement(asked, "", compilation.weighted, compilation.outcome)
    question.check_limited()
    return question


def tipping_points(fit: Fit, question: Statement, value: Any) -> Floats:
    """For each of its means: the least gamma under which it can take that value."""
    if not np.isfinite(values := question.layout.per_entry(value, "value")).all():
        raise SpecError(f"tipping needs a finite value for the mean to reach, not {value!r}.")
    fit = fit if fit.compilation.hidden else Fit(_with_hidden(fit.compilation), fit.witness)
    on_source = (s for s in fit.compilation.statements if s.sample.labels is not None)
    source = fit.variant(on_source).earlier()
    *others, target = (stage for stage in fit.stages if stage.hidden)
    stated = target.statements
    if any(s.set.unpaid() is not s.set for s in stated):  # as bounds reads them
        terms = Allowed.of(fit).labels.program.terms
        stated = tuple(replace(s, set=term.set) for s, term in zip(stated, terms, strict=True))
    found = []
    for room in np.where(np.eye(len(values)), 0.0, np.inf):  # one mean at a time takes its value
        reached = replace(question, set=NumericBox(-room, room), value=values)
        found.append(least_gamma(replace(target, statements=(*stated, reached)), source)[0])
    question.sample.forget(question.fitted)
    return np.maximum(found, max((least_gamma(each, source)[0] for each in others), default=1.0))


def _with_hidden(compilation: Compilation) -> Compilation:
    """As if the spec had a `Hidden`, under which a statement holds on its population's own rows."""
    weighted, outcome = compilation.weighted.apart(), compilation.outcome
    statements = (
        s
        if s.value is None or s.sample.labels is None
        else with_population(s, s.declared.over, weighted, outcome, overrides=True)
        for s in compilation.statements
    )
    return compilation.variant(statements).hiding(HiddenSelection("hidden", 1.0))
