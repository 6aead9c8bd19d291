"""Declarations and samples become a list of stages, each one program on one sample.

A statement must hold on its own sample. So the constraints of the samples before that one are
solved first. The joint program then carries them to its rows with their centres moved. A stage
that overrides takes their solution as its prior instead. Under `Hidden` every stage overrides,
those after the source's are limited about its solution, and the last one is the target's.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._base.arrays import Floats, Name
from .._base.checks import blaming
from .._base.errors import SpecError, unheard
from .._constraints.kinds import Constraint, Expect, Hidden, Match
from .._outcomes.base import Outcome
from .._outcomes.limited import Limited
from .._priors import FittedPrior, check_observed
from .._program.program import Evaluation, Program, Term, Totals
from .._samples.samples import Samples
from .._solve.answer import Answer
from .._solve.curvature import has_dense_hessian
from .._weighting.base import BaseWeighting, FittedWeighting, fit_weighting
from .._weighting.diagnostics import WeightDiagnostics
from .._weighting.known import NoShift
from .._weighting.ratio import Ratio
from .fitted import HiddenSelection, RatioTable, eta_on
from .statements import Statement, fit_statement
from .weighted import Offset, WeightedSample, WeightedSamples


@dataclass(frozen=True)
class Stage:
    sample: WeightedSample
    statements: tuple[Statement, ...]
    outcome: Outcome
    carries: bool = False  # the earlier stages' constraints are among its own
    overrides: bool = False  # their solution is its prior
    hidden: HiddenSelection | None = None

    @property
    def prior_name(self) -> str | None:
        if self.overrides:
            return "the solution of the stages before"
        return None if self.sample.prior is None else self.sample.prior.name

    def at(self, gamma: float) -> Stage:
        """The same stage under this much hidden selection."""
        assert self.hidden is not None
        return replace(self, hidden=replace(self.hidden, gamma=gamma))

    def _after(self, solved: Sequence[SolvedStage]) -> Offset:
        """The function that gives any rows' natural parameters under those stages' solution."""
        earlier = [statement.fitted for each in solved for statement in each.stage.statements]
        theta = np.concatenate([np.zeros(0), *(each.answer.at.theta for each in solved)])
        return partial(eta_on, constraints=earlier, theta=theta, outcome=self.outcome)

    def program(self, solved: Sequence[SolvedStage] = ()) -> Program:
        """The stage in numbers, given the solutions of those before it."""
        sample, fitted = self.sample, tuple(statement.fitted for statement in self.statements)
        if self.overrides or self.hidden:
            source = [each for each in solved if each.stage.sample.labels is not None]
            centre = self._after(source), self.outcome
            limits = partial(_limits, self.hidden, *centre) if self.hidden else None
            design, rows = sample.under(self._after(solved), fitted, self.outcome, limits)
            totals = Totals.of(design, rows)
        else:
            design, rows, totals = sample.laid_out(fitted, self.outcome)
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
        if not self.carries:
            return program
        return _carried(program, solved[-1].program, solved[-1].answer.at)


def _limits(hidden: HiddenSelection, centre: Offset, outcome: Outcome, rows: RatioTable) -> Limited:
    return hidden.on(rows, None if hidden.is_inherited else centre(rows), outcome)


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
    outcome: Outcome
    statements: tuple[Statement, ...]
    weighting: FittedWeighting
    levels: tuple[tuple[Name, tuple[str, ...]], ...]  # the categories that were encoded
    overrides: bool = False
    insists: bool = False  # on the joint program, however far its statements bend the model
    hidden: HiddenSelection | None = None

    @property
    def samples(self) -> Samples:
        return self.weighted.samples

    def variant(self, statements: Iterable[Statement]) -> Compilation:
        """The same rows under other statements."""
        return replace(self, statements=tuple(statements))

    @property
    def prior(self) -> FittedPrior | None:
        return self.weighted.in_order[0].prior

    @property
    def diagnostics(self) -> WeightDiagnostics | None:
        return None if self.weighted.source is None else self.weighting.diagnostics

    def fitted(self, declared: Match | Expect, name: str) -> Statement:
        """A declaration from `checked` as a statement about these rows."""
        with blaming(name):
            return fit_statement(declared, name, self.weighted, self.outcome, self.overrides)

    def hiding(self, hidden: HiddenSelection) -> Compilation:
        """The same statements, under hidden selection."""
        with blaming(hidden.name):
            self.samples.required_target("Hidden")
            if self.prior is None and all(s.value is not None for s in self.statements):
                raise SpecError(
                    "Hidden limits how far the target's rule lies from the source's, and this spec "
                    "has no such rule. Add a Match, or a prior such as a fitted model."
                )
        for statement in self.statements:
            with blaming(statement.name):
                statement.check_limited()
        return replace(self, hidden=hidden, overrides=True)

    def joint(self) -> Compilation:
        """The same statements, all held together."""
        order, held = self.weighted.in_order, []
        for statement in self.statements:
            with blaming(statement.name):
                held.append(statement if statement.sample in order else statement.on(order[0]))
        return replace(self, statements=tuple(held), overrides=False)

    def stages(self, through: WeightedSample | None = None) -> list[Stage]:
        """One for each sample that has statements. The joint program can go on `through` one."""
        stages: list[Stage] = []
        order = self.weighted.in_order
        if self.overrides:
            used = [*(s.sample for s in self.statements), *order[-1:] * bool(self.hidden)]
            for sample in sorted(dict.fromkeys(used), key=self._turn):
                own = tuple(s for s in self.statements if s.sample is sample)
                hidden = self.hidden if sample.labels is None else None
                stages.append(Stage(sample, own, self.outcome, False, bool(stages), hidden))
            return stages or [Stage(order[0], (), self.outcome)]
        for index, sample in enumerate(order):
            held = tuple(s for s in self.statements if s.sample in order[: index + 1])
            if not stages or sample is through or held != stages[-1].statements:
                stages.append(Stage(sample, held, self.outcome, carries=bool(stages)))
        return stages

    def _turn(self, sample: WeightedSample) -> tuple[bool, bool]:
        """The source comes first and the target last."""
        return sample.labels is None, sample in self.weighted.in_order


def compile_constraints(
    constraints: Mapping[str, Constraint],
    samples: Samples,
    weighting: BaseWeighting,
    prior: FittedPrior | None = None,
    overrides: bool = False,
    ratio: Ratio | None = None,
) -> Compilation:
    """Without labels, a `ratio` that was fitted before takes the place of the weighting's."""
    outcome, labelled = samples.labels.outcome, samples.labels.codes is not None
    with contextlib.nullcontext() if labelled else unheard():  # no row has a weight to warn of
        fitted = fit_weighting(weighting, samples)
    fitted = replace(fitted, ratio=ratio or fitted.ratio)
    weighted = WeightedSamples.of(samples, weighting, fitted, prior)
    if weighted.source is not None and prior is not None:
        weighted.source.chunks.reduce(partial(_check_prior, outcome))
    hidden = [HiddenSelection(n, c.gamma) for n, c in constraints.items() if isinstance(c, Hidden)]
    empty = Compilation(
        weighted, outcome, (), fitted, (), overrides or bool(hidden) or not labelled
    )
    statements = tuple(
        empty.fitted(declared, name)
        for name, declared in constraints.items()
        if not isinstance(declared, Hidden)
    )
    if not labelled and ratio is None and (weighting.needs_target or type(weighting) is NoShift):
        _refuse_the_source(statements)
    compiled = replace(empty, statements=statements, levels=tuple(samples.encoded_levels().items()))
    return compiled.hiding(*hidden) if hidden else compiled


def _check_prior(outcome: Outcome, rows: WeightedSample) -> tuple[()]:
    if (offset := rows.offset(outcome)) is not None:
        check_observed(offset, rows.labels, outcome)
    return ()


def _refuse_the_source(statements: Iterable[Statement]) -> None:
    for statement in statements:
        if statement.fitted.population.from_ratio and not statement.fitted.population.is_target:
            raise SpecError(
                f"Constraint {statement.name!r}: {statement.declared.over!r} is defined by the "
                "source, and there are no source rows. Use Generalization(sample=rows)."
            )


def _carried(program: Program, earlier: Program, solved: Evaluation) -> Program:
    """Move the earlier constraints' centres, so that their solution stays optimal on these rows."""
    spans = {term.name: span for term, span in earlier.spans}
    anchor = program.joined(lambda t, _: solved.theta[spans[t.name]] if t.name in spans else 0)
    moments = program.evaluate(anchor).residual + program.centre

    residual = _settled(earlier, solved)

    def moved(term: Term, span: slice) -> Term:
        known = term.name in spans
        return replace(term, centre=moments[span] - residual[spans[term.name]]) if known else term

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
