"""Declarations and samples become a list of stages, each one program on one sample.

A statement must hold on its own sample. So the constraints of the samples before that one are
solved first, and then carried to its rows with their centres moved.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.arrays import Floats, Name
from .._base.checks import blaming
from .._constraints.kinds import Expect, Match
from .._data.samples import Samples
from .._outcomes.base import Outcome
from .._outcomes.classes import Classes
from .._program.program import Evaluation, Program, Term
from .._solve.certificate import Answer
from .._solve.curvature import has_dense_hessian
from .._weighting.base import BaseWeighting, FittedWeighting, fit_weighting
from .samples import WeightedSample, WeightedSamples
from .statements import Statement, fit_statement


@dataclass(frozen=True)
class Stage:
    sample: WeightedSample
    statements: tuple[Statement, ...]
    outcome: Outcome

    def program(self, solved: Sequence[SolvedStage] = ()) -> Program:
        """The stage in numbers, given the solutions of those before it."""
        fitted = tuple(statement.fitted for statement in self.statements)
        design, rows, totals = self.sample.laid_out(fitted, self.outcome)
        ends = np.cumsum([statement.layout.size for statement in self.statements], dtype=np.intp)
        terms = tuple(
            statement.term(observed if statement.value is None else statement.value)
            for statement, observed in zip(
                self.statements, np.split(totals.observed, ends), strict=False
            )
        )
        labelled = self.sample.labels is not None
        program = Program(design, rows, totals, terms, labelled, np.zeros(design.size))
        program = program.without_noise() if has_dense_hessian(program) else program
        return _carried(program, solved[-1].program, solved[-1].answer.at) if solved else program


@dataclass(frozen=True, eq=False)
class SolvedStage:
    stage: Stage
    program: Program
    answer: Answer

    @property
    def rows(self) -> str:
        return f"the {self.stage.sample.name} rows"


def _carried(program: Program, earlier: Program, solved: Evaluation) -> Program:
    """Move the earlier constraints' centres, so that their solution stays optimal on these rows."""
    spans = {term.name: span for term, span in earlier.spans}
    anchor = program.joined(lambda t, _: solved.theta[spans[t.name]] if t.name in spans else 0)
    moments = program.evaluate(anchor).residual + program.centre

    residual = _settled(earlier, solved)

    def moved(term: Term, span: slice) -> Term:
        carried = term.name in spans
        return replace(term, centre=moments[span] - residual[spans[term.name]]) if carried else term

    return replace(program, terms=tuple(moved(*pair) for pair in program.spans), anchor=anchor)


def _settled(program: Program, at: Evaluation) -> Floats:
    """The residual without its rounding error, which would drive theta along free directions."""

    def settle(residual: Floats) -> Floats:
        return program.joined(lambda t, span: t.set.settled(at.theta[span], residual[span], t.unit))

    settled = settle(at.residual)
    error = settled - at.residual
    if at.hessian is None or (pinned := error != 0).all():
        return settled
    # A slack moment has no set to tell its error, but shares that of the moments like it.
    damping = np.diag(
        1e-9 * np.maximum(at.hessian.diagonal(), program.unit**2 / program.totals.mass)
    )
    step = np.linalg.solve((at.hessian + damping)[np.ix_(pinned, pinned)], error[pinned])
    return settle(at.residual + np.where(pinned, error, at.hessian[:, pinned] @ step))


@dataclass(frozen=True, eq=False)
class Compilation:
    weighted: WeightedSamples
    outcome: Classes
    statements: tuple[Statement, ...]
    weighting: FittedWeighting
    levels: tuple[tuple[Name, tuple[str, ...]], ...]  # the categories that were encoded

    @property
    def samples(self) -> Samples:
        return self.weighted.samples

    def variant(self, statements: Iterable[Statement]) -> Compilation:
        """The same rows under other statements."""
        return replace(self, statements=tuple(statements))

    def stages(self, through: WeightedSample | None = None) -> list[Stage]:
        """The source's, and one for each later sample that has statements or is `through`."""
        stages: list[Stage] = []
        order = self.weighted.in_order
        for index, sample in enumerate(order):
            held = tuple(s for s in self.statements if s.sample in order[: index + 1])
            if not stages or sample is through or held != stages[-1].statements:
                stages.append(Stage(sample, held, self.outcome))
        return stages


def compile_constraints(
    constraints: Mapping[str, Match | Expect], samples: Samples, weighting: BaseWeighting
) -> Compilation:
    assert samples.labels is not None
    fitted, outcome = fit_weighting(weighting, samples), Classes(samples.labels.classes)
    weighted, statements = WeightedSamples.of(samples, weighting, fitted), []
    for name, declared in constraints.items():
        with blaming(name):
            statements.append(fit_statement(declared, name, weighted, outcome))
    levels = tuple(samples.encoded_levels().items())
    return Compilation(weighted, outcome, tuple(statements), fitted, levels)
