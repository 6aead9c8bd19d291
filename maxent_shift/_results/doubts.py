"""What is wrong or doubtful about a solved stage, in words."""

from collections.abc import Sequence

from .._base.errors import listed
from .._compile.stages import SolvedStage
from .._solve.directions import diverging_terms, newly_certain_share
from .._solve.limits import Limits

_STRAINED_SHARE = 0.05


def first_failure(solved: Sequence[SolvedStage], *, several: bool) -> str | None:
    failed = next((each for each in solved if not each.answer.certified), None)
    if failed is None:
        return None
    answer, found = failed.answer, failed.answer.certificate
    where = f"On {failed.rows}: " if several else ""
    why = f" ({answer.stopped})" if answer.stopped else ""
    limited = "max_iter" in why or "time_limit" in why
    remedy = "Raise that limit" if limited else "Try another solver, a wider set or a narrower clip"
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
    if limits.is_late() and not solved.answer.certified:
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
