"""What is wrong or doubtful about a solved stage, in words."""

from collections.abc import Sequence
from itertools import compress

from .._base.arrays import Bools
from .._base.errors import listed
from .._compile.stages import SolvedStage
from .._solve.collinear import collinear_entries
from .._solve.directions import diverging_terms, newly_certain_share
from .._solve.limits import LimitReached, Limits

_STRAINED_SHARE = 0.05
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
    if collinear.lost.any() or (collinear.weak.any() and not limited):
        names = _names(failed, collinear.lost if collinear.lost.any() else collinear.weak)
        remedy = f"The features {names} are nearly collinear. {_PART_THEM}"
    return (
        f"{where}The result of {answer.solver} is not certified{why}: gap {found.gap:.1e}, "
        f"violation {found.violation:.1e}, next Newton step {found.newton_step:.1e}, "
        f"with tol={found.tol:g}. {remedy}; strict=False returns the result as it is."
    )


def strain_of(solved: SolvedStage) -> str | None:
    share = newly_certain_share(solved.program, solved.answer.at.theta)
    if share < _STRAINED_SHARE:
        return None
    return (
        f"The statements about the target nearly conflict with the other constraints: meeting "
        f"them all takes {share:.0%} of the target rows to near certainty. Widen a set or raise a "
        "Ridge's strength; problem.influence() shows which."
    )


def divergence_of(solved: SolvedStage, limits: Limits) -> str | None:
    if not solved.answer.certified and (
        limits.is_late() or collinear_entries(solved.program).weak.any()
    ):
        return None
    names = diverging_terms(solved.program, solved.answer.at.theta)
    if not names:
        return None
    if not solved.program.is_labelled:
        return (
            f"The multipliers of {listed(names)} have no finite optimum: the constraints force "
            f"some of {solved.rows} to certainty, as separable labels do. Widen a set."
        )
    return (
        f"The labels are separable, on all rows or on some, by the features of {listed(names)}. "
        "So theta has no finite optimum, and those rows are predicted with false certainty. "
        "Relax the constraint, as with within=Ball(0.05), Ridge(0.01) or SamplingError()."
    )
