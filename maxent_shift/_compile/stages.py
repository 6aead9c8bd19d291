"""Declarations and samples become a list of stages, each one program on one sample.

A statement must hold on its own sample. So the constraints of the samples before that one are
solved first, and then carried to its rows with their centres moved.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.arrays import Name
from .._base.checks import blaming
from .._constraints.kinds import Expect, Match
from .._data.samples import Samples
from .._outcomes.base import Outcome
from .._outcomes.classes import Classes
from .._program.program import Program
from .._solve.certificate import Answer
from .._solve.curvature import has_dense_hessian
from .._weighting.base import BaseWeighting, FittedWeighting, fit_weighting
from .carrying import carried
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
        return carried(program, solved[-1].program, solved[-1].answer.at) if solved else program


@dataclass(frozen=True, eq=False)
class SolvedStage:
    stage: Stage
    program: Program
    answer: Answer

    @property
    def rows(self) -> str:
        return f"the {self.stage.sample.name} rows"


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
