"""What is wrong or doubtful about a solved stage, in words."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from .._base.arrays import Bools, Floats
from .._base.errors import InfeasibleError, listed
from .._compile.among import excess_in
from .._compile.fitted import FittedConstraint, eta_on
from .._compile.stages import SolvedStage, Stage
from .._compile.statements import unbounded
from .._compile.weighted import WeightedSample
from .._features.response import LabelIndicator
from .._outcomes.base import Outcome
from .._program.program import Evaluation, Program
from .._solve.directions import collinear_entries, diverging_terms
from .._solve.newton import solve_newton
from .._solve.options import LimitReached, Options

# These two were chosen on problems like those of benchmarks/statements.py.
_DETOUR = 0.01  # in nats
_CREDIT = 0.75  # the share of overriding's gain that the joint program may lose
_VANISHED = 1e-6  # a class's share
_PART_THEM = "Centre and scale a column before taking its powers, as Moments does, or drop some"


def _names(solved: SolvedStage, entries: Bools) -> str:
    stage = solved.stage
    names = (name for s in stage.statements for name in s.fitted.moment_names(stage.outcome))
    return listed(list(compress(names, entries)))


def collinearity_of(solved: SolvedStage) -> str | None:
    faint = collinear_entries(solved.program).faint
    if not (solved.answer.certified and faint.any()):
        return None
    return (
        f"The features {_names(solved, faint)} are collinear to their last digits, and what parts "
        f"them is taken for rounding error. If it is real, it is not fitted. {_PART_THEM}."
    )


def first_failure(solved: Sequence[SolvedStage], *, several: bool) -> str | None:
    failed = next((each for each in solved if not each.answer.certified), None)
    if failed is None:
        return None
    answer, found = failed.answer, failed.answer.certificate
    where = f"On {failed.rows}: " if several else ""
    collinear = collinear_entries(failed.program)
    why = f" ({answer.stopped})" if answer.stopped and not collinear.lost.any() else ""
    limited = isinstance(answer.stopped, LimitReached)
    remedy = "Raise that limit" if limited else "Try another solver, a wider set or a narrower clip"
    remedy += "" if limited else failed.stage.outcome.advice
    if collinear.lost.any() or (collinear.weak.any() and not limited):
        names = _names(failed, collinear.lost if collinear.lost.any() else collinear.weak)
        remedy = f"The features {names} are nearly collinear. {_PART_THEM}"
    return (
        f"{where}The result of {answer.solver} is not certified{why}: gap {found.gap:.1e}, "
        f"violation {found.violation:.1e}, next Newton step {found.newton_step:.1e}, "
        f"with tol={found.tol:g}. {remedy}; strict=False returns the result as it is."
    )


def strain_of(solved: Sequence[SolvedStage]) -> str | None:
    """Whether the joint program had to go far out of its way to meet some statements.

    Overriding is the least change that meets them, so it stands in for the truth. Where the joint
    program departs from it and fits the labelled rows no worse, it has likely mended the model.
    """
    for index, each in enumerate(solved):
        stage, program, joint = each.stage, each.program, each.answer.at
        own = tuple(s for s in stage.statements if s.sample is stage.sample and s.value is not None)
        spans = [span for term, span in program.spans if term.name in {s.name for s in own}]
        if len(own) == len(stage.statements) or not any(joint.theta[s].any() for s in spans):
            continue
        before, untold = solved[:index], program.anchor.copy()
        stated = np.r_[tuple(spans)]
        if not stage.carries:
            others = tuple(s for s in stage.statements if s not in own)
            before = [_solved(replace(stage, statements=others), [])]
            untold[np.setdiff1d(np.arange(len(untold)), stated)] = before[0].answer.at.theta
        least = _solved(Stage(stage.sample, own, stage.outcome, overrides=True), before).answer
        overridden = untold.copy()
        overridden[stated] = least.at.theta
        truth = program.evaluate(overridden)
        loss, gain = (_divergence(program, truth, theta) for theta in (joint.theta, untold))
        if not least.certified or loss <= _CREDIT * gain + _DETOUR:
            continue
        fitted = [statement.fitted for statement in stage.statements]
        worse = partial(_added_loss, fitted, stage.outcome, [overridden, joint.theta])
        added, count = solved[0].stage.sample.chunks.reduce(worse)
        if added / count <= _DETOUR:
            continue
        return (
            f"{listed([s.name for s in own])} and the other constraints nearly conflict: meeting "
            f"them all takes the predictions on {each.rows} {loss:.2g} nats from the least change "
            "that would do. That can wreck a model even if all are true. Use "
            'Spec(..., statements="override") or solution.given(...), which make that least '
            "change, or give a Match a wider set or a stronger Ridge."
        )
    return None


def _added_loss(
    fitted: list[FittedConstraint], outcome: Outcome, thetas: list[Floats], rows: WeightedSample
) -> tuple[float, float]:
    """How much a change of theta adds to the log loss of labelled rows, and how many they are."""
    eta = (eta_on(rows, fitted, theta, outcome) for theta in thetas)
    before, after = (outcome.loss_and_slope(each, rows.labels)[0] for each in eta)
    return float(rows.counts @ (after - before)), rows.counts.sum()


def _solved(stage: Stage, before: Sequence[SolvedStage]) -> SolvedStage:
    program = stage.program(before)
    return SolvedStage(stage, program, solve_newton(program, Options()))


def _divergence(program: Program, at: Evaluation, theta: Floats) -> float:
    """The mean log loss that theta adds, if the labels follow the predictions of `at`."""
    rise = program.evaluate(theta).value - at.value - at.residual @ (theta - at.theta)
    return float(rise / program.totals.mass)


def check_classes_remain(solved: Sequence[SolvedStage]) -> None:
    """A class with no rows meets any statement about its mean, so that is no solution."""
    for index, each in enumerate(solved):
        for statement in each.stage.statements:
            excess = excess_in(statement.fitted)
            if not excess or not each.answer.certified or each.stage.hidden:
                continue
            label = LabelIndicator(excess.position, excess.parts[0].text)
            fitted = replace(statement.fitted, features=(label,), widths=(1,))
            share = unbounded(fitted, each.stage.sample, each.stage.outcome)
            asked = Stage(share.sample, (share,), share.outcome, overrides=True)
            program = asked.program(solved[0 if each.stage.overrides else index : index + 1])
            shares = program.evaluate(program.anchor).residual
            share.sample.forget(share.fitted)
            if ((shares > 0) & (shares < _VANISHED)).any():
                raise InfeasibleError(
                    f"Constraint {statement.name!r} holds only if no row has the class "
                    f"{label.text!r}: the rows, or the other constraints, put that mean out of "
                    "reach. Check its units, or widen it.",
                    [statement.name],
                )


@contextmanager
def explaining(stage: Stage, preamble: str = "") -> Iterator[None]:
    """Say in a conflict's message what the stage's rows, prior or mode have to do with it."""
    try:
        yield
    except InfeasibleError as error:
        involved = [s for s in stage.statements if s.name in error.conflict]
        by_proxy = [
            s.name
            for s in involved
            if s.value is not None and s.sample.labels is not None
            if not s.fitted.population.is_source
        ]
        message = str(error)
        if by_proxy:
            others = [name for name in error.conflict if name not in by_proxy]
            message = (
                f"The reweighted source rows cannot reach {listed(by_proxy)}"
                f"{f' while {listed(others)} must hold' * bool(others)}. That does not show that "
                "the statement is false: these rows may be too few, or too unlike its population. "
                "Widen its set."
            )
            if not preamble:  # which says that the mode makes no difference
                message += (
                    ' Under statements="override", a statement about a Generalization holds on '
                    "that population's own rows."
                )
        elif stage.carries and not preamble and any(s.value is None for s in involved):
            message += ' To let the statements overrule the labels, use statements="override".'
        if earlier := [s.name for s in involved if s.declared is None]:
            message += (
                f" The new statements would undo {listed(earlier)}, which this model was told "
                "before. To replace a statement, give the new one its name."
            )
        offset = stage.sample.chunks.example.offset(stage.outcome)
        if offset is not None and not stage.outcome.possible(offset).all():
            message += " The prior gives some labels probability 0, and they count as impossible."
        error.args = (preamble + message,)
        raise


class Divergence(NamedTuple):
    """Theta has no finite optimum."""

    words: str
    is_separable: bool  # the labels are at fault, and not a statement that asks for certainty


def divergence_of(solved: SolvedStage, options: Options) -> Divergence | None:
    if not solved.answer.certified and (
        options.deadline.has_passed() or collinear_entries(solved.program).weak.any()
    ):
        return None
    names = diverging_terms(solved.program, solved.answer.at.theta)
    if not names:
        return None
    if not any(term.is_match for term in solved.program.terms if term.name in names) or (
        not solved.program.is_labelled
    ):
        return Divergence(
            f"The multipliers of {listed(names)} have no finite optimum: the constraints force "
            f"some of {solved.rows} to certainty, as separable labels do. Widen a set.",
            False,
        )
    return Divergence(
        f"The labels are separable, on all rows or on some, by the features of {listed(names)}. "
        "So theta has no finite optimum, and those rows are predicted with false certainty. "
        "Relax the constraint, as with within=Ball(0.05), Ridge(0.01) or SamplingError().",
        True,
    )
