"""Hold the package's answer to a hard problem against the oracle's."""

import warnings

import numpy as np

import maxent_shift as ms

WRONG_BY = 1e-3  # in a probability: ten times the Newton step that a certificate allows
VERDICTS = {
    "right": "Certified, and within 0.001 of the oracle's optimum",
    "rightly infeasible": "`InfeasibleError`, and the oracle proves it",
    "wrong": "A certificate or an `InfeasibleError` that the oracle disproves",
    "refused": "Another of the package's errors, on a problem that the oracle decides",
    "refused as collinear": "The same, with a message that says so",
    "stalled": "Stopped by the time limit",
    "raw exception": "An error that is not the package's own",
    "undecided": "The oracle proves nothing",
}


def judge(problem, time_limit=None):
    """One of `VERDICTS`, and what led to it."""
    status = problem.decision.status
    try:
        with warnings.catch_warnings(action="ignore"):
            solution = _certified(problem.compile(), time_limit)
            found = solution.predict_proba(problem.judged)
    except ms.MaxentShiftError as error:
        return _of_refusal(error, status), f"{type(error).__name__}: {error}"
    except Exception as error:
        return "raw exception", repr(error)
    if status != "solved":
        return "wrong" if status == "infeasible" else "undecided", f"certified, though {status}"
    off = np.abs(found - problem.decision.proba.astype(float)).max()
    return "right" if off <= WRONG_BY else "wrong", f"certified, and off by {off:.1e}"


def _certified(problem, time_limit):
    """An optimum that is refused as a poor model must still be the right optimum."""
    try:
        return problem.solve(time_limit=time_limit)
    except ms.NotCertifiedError as error:
        if error.solution is None or not error.solution.certificate.certified:
            raise
        return error.solution


def _of_refusal(error, status):
    if "time_limit" in str(error):
        return "stalled"
    if status == "undecided":
        return "undecided"
    if isinstance(error, ms.InfeasibleError):
        return "rightly infeasible" if status == "infeasible" else "wrong"
    return "refused as collinear" if "collinear" in str(error) else "refused"
