"""What is wrong or doubtful about a solved stage, in words."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress

from .._base.arrays import Bools, Floats
from .._base.errors import InfeasibleError, listed
from .._compile.stages import SolvedStage, Stage
from .._outcomes.normal import Normal
from .._program.program import Program
from .._solve.collinear import collinear_entries
from .._solve.directions import diverging_terms, newly_certain_share
from .._solve.limits import LimitReached, Limits
from .._solve.newton import solve_newton

_STRAINED_SHARE = 0.05
_DETOUR = 0.04  # in nats. On real tables, a longer one nearly always costs log loss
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
    if isinstance(failed.stage.outcome, Normal) and not limited:
        remedy += (
            ". If the features fit y exactly, its variance has no minimum above 0. A Gaussian's "
            "stated mean and scale should be of y's size"
        )
    if collinear.lost.any() or (collinear.weak.any() and not limited):
        names = _names(failed, collinear.lost if collinear.lost.any() else collinear.weak)
        remedy = f"The features {names} are nearly collinear. {_PART_THEM}"
    return (
        f"{where}The result of {answer.solver} is not certified{why}: gap {found.gap:.1e}, "
        f"violation {found.violation:.1e}, next Newton step {found.newton_step:.1e}, "
        f"with tol={found.tol:g}. {remedy}; strict=False returns the result as it is."
    )


def strain_of(solved: Sequence[SolvedStage]) -> str | None:
    """Whether the joint program had to go far out of its way to meet the statements."""
    last = solved[-1]
    program, theta = last.program, last.answer.at.theta
    if not last.stage.carries:
        return None
    if (share := newly_certain_share(program, theta)) >= _STRAINED_SHARE:
        effect = f"takes {share:.0%} of the target rows to near certainty"
    else:
        moved = _divergence(program, theta)
        if moved <= _DETOUR or moved - (needed := _least_divergence(solved)) <= _DETOUR:
            return None
        effect = f"moves the predictions by {moved:.2g} nats, where {needed:.2g} would do"
    return (
        f"The statements about the target nearly conflict with the other constraints: meeting "
        f'them all {effect}. Use Spec(..., statements="override"), which makes the least change, '
        "or widen a set or raise a Ridge's strength"
        + (
            ". The intervals may have shrunk to pay for it."
            if isinstance(last.stage.outcome, Normal)
            else "; problem.influence() shows which."
        )
    )


def _divergence(program: Program, theta: Floats) -> float:
    """The mean KL divergence of theta's predictions from the anchor's."""
    at, anchor = program.evaluate(theta), program.anchor
    return float(program.evaluate(anchor).value - at.value - at.residual @ (anchor - theta))


def _least_divergence(solved: Sequence[SolvedStage]) -> float:
    """The same if the statements about the target overrode the rest."""
    last = solved[-1].stage
    own = tuple(statement for statement in last.statements if statement.sample is last.sample)
    program = Stage(last.sample, own, last.outcome, overrides=True).program(solved[:-1])
    answer = solve_newton(program, Limits())
    return _divergence(program, answer.at.theta) if answer.certified else math.inf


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
        offset = stage.sample.offset(stage.outcome)
        if offset is not None and not stage.outcome.possible(offset).all():
            message += " The prior gives some labels probability 0, and they count as impossible."
        error.args = (preamble + message,)
        raise


def divergence_of(solved: SolvedStage, limits: Limits) -> str | None:
    if not solved.answer.certified and (
        limits.is_late() or collinear_entries(solved.program).weak.any()
    ):
        return None
    names = diverging_terms(solved.program, solved.answer.at.theta)
    if not names:
        return None
    if not any(term.is_match for term in solved.program.terms if term.name in names) or (
        not solved.program.is_labelled
    ):
        return (
            f"The multipliers of {listed(names)} have no finite optimum: the constraints force "
            f"some of {solved.rows} to certainty, as separable labels do. Widen a set."
        )
    return (
        f"The labels are separable, on all rows or on some, by the features of {listed(names)}. "
        "So theta has no finite optimum, and those rows are predicted with false certainty. "
        "Relax the constraint, as with within=Ball(0.05), Ridge(0.01) or SamplingError()."
    )
